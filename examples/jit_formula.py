"""A formula that no library has, fused into one kernel: the masked cross-entropy of each row, and its best guess."""

import numpy as np

import pyir
from pyir import F32, tensor


@pyir.jit
def cross_entropy(logits, wanted, allowed, temperature=1.0):
    scores = tensor.where(allowed, logits.astype(F32) / temperature, -np.inf)
    shifted = scores - scores.max(axis=-1, keepdims=True)
    log_probability = shifted - tensor.log(tensor.exp(shifted).sum(axis=-1, keepdims=True))
    return -tensor.where(allowed, wanted * log_probability, 0).sum(axis=-1), scores.argmax(axis=-1)


def main():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((16, 5003)).astype(np.float16)
    allowed = rng.random(5003) < 0.9
    wanted = rng.dirichlet(np.ones(5003), 16).astype(np.float32)
    loss, guess = cross_entropy(logits, wanted, allowed, temperature=0.7)

    scores = logits[:, allowed].astype(np.float64) / 0.7
    log_probability = scores - np.log(np.exp(scores).sum(axis=-1, keepdims=True))
    np.testing.assert_allclose(loss, -(wanted[:, allowed] * log_probability).sum(axis=-1), rtol=1e-5)
    np.testing.assert_array_equal(guess, np.flatnonzero(allowed)[scores.argmax(axis=-1)])
    print(cross_entropy.lower(logits, wanted, allowed).explain())


if __name__ == "__main__":
    main()
