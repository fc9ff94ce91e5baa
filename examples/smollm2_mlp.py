"""SmolLM2's first MLP block on its real weights, in four kernels, against float64.

    python examples/smollm2_mlp.py [sim | hip | cuda] [folder with model.safetensors and config.json]

Without a folder it downloads HuggingFaceTB/SmolLM2-135M-Instruct, which needs `huggingface_hub`.
"""

import json
import sys

import numpy as np
import rmsnorm
from smollm2_rmsnorm import load_weights, model_file

import pyir
from pyir import BF16, F32
from pyir.helpers.fuse import FusedEpilogue, ResidualAdd, ResidualMul, SiLU
from pyir.helpers.preshuffle import PreshuffleBSpec, preshuffle

TOKENS = 29
LAYER = ["post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
SPEC = PreshuffleBSpec(block_n=64, block_k=64, elem_bytes=2)


def mlp(x, norm, gate, up, down, eps, **where):
    """x + down(silu(gate(h)) * up(h)), with h = rmsnorm(x). The down projection's weights are preshuffled."""
    h = np.empty_like(x)
    kernel = rmsnorm.build(width=x.shape[1], dtype="bf16", block_size=128, eps=eps)
    pyir.launch(kernel, grid=(len(x),), args=[x, norm, h], **where)
    lifted = pyir.kernels.gemm(h, up, **where)
    gating = FusedEpilogue([SiLU(F32), ResidualMul("up", BF16)], BF16)
    gated = pyir.kernels.gemm(h, gate, gating, up=lifted, **where)
    return pyir.kernels.gemm(gated, down, FusedEpilogue([ResidualAdd("x", BF16)], BF16), SPEC, x=x, **where)


def reference(x, norm, gate, up, down, eps):
    x, gate, up, down = (array.astype(np.float64) for array in (x, gate, up, down))
    h = rmsnorm.reference(x, norm, eps)
    gates = h @ gate.T
    return x + (gates / (1 + np.exp(-gates)) * (h @ up.T)) @ down.T


def main(device="sim", folder=None):
    names = ["model.embed_tokens.weight", *[f"model.layers.0.{name}.weight" for name in LAYER]]
    table, norm, gate, up, down = load_weights(*names, folder=folder)
    eps = json.loads(model_file("config.json", folder).read_text())["rms_norm_eps"]
    x = table[np.linspace(0, len(table) - 1, TOKENS).astype(int)]
    exact = reference(x, norm, gate, up, down, eps)

    for target in ("gfx942", "gfx1100") if device == "sim" else (None,):
        y = mlp(x, norm, gate, up, preshuffle(down, SPEC), eps, device=device, target=target)
        error = np.linalg.norm(y.astype(np.float64) - exact) / np.linalg.norm(exact)
        print(f"{TOKENS} tokens on {device}{f' as {target}' if target else ''}: {error:.4f} from float64, by norm")
        assert error < 2**-7, "more than bf16's epsilon"


if __name__ == "__main__":
    main(*sys.argv[1:])
