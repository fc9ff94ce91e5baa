"""A gated MLP block with a user's own activation. What follows each matrix product becomes its epilogue."""

import numpy as np

import pyir
from pyir import F32, REGISTER_OP, Arg, kernels, tensor


@REGISTER_OP("example.mish", category="Math", args=[Arg("x", "The input", F32)], pure=True)
def mish(x):
    """x * tanh(log(1 + exp(x)))."""
    return x


@mish.expand
def _(b, x):
    return x * b.tanh(b.log(b.exp(x) + 1.0))


@pyir.jit
def block(x, norm, up, gate, down):
    h = kernels.rmsnorm(x, norm)
    hidden = tensor.map(mish, tensor.matmul(h, gate.T, dtype=F32)) * (h @ up.T)
    return x + hidden.astype(x.dtype) @ down.T


def reference(x, norm, up, gate, down):
    h = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * norm
    gated = h @ gate.T
    return x + (gated * np.tanh(np.log1p(np.exp(gated))) * (h @ up.T)) @ down.T


def main():
    rng = np.random.default_rng(0)
    x, norm = rng.standard_normal((2, 9, 64)), rng.standard_normal(64)
    weights = [rng.standard_normal(shape) / 12 for shape in [(160, 64), (160, 64), (64, 160)]]
    arrays = [array.astype(np.float16) for array in (x, norm, *weights)]
    np.testing.assert_allclose(block(*arrays), reference(*[array.astype(np.float64) for array in arrays]), atol=4e-3)
    print(block.lower(*arrays).explain())


if __name__ == "__main__":
    main()
