"""SmolLM2's first RMSNorm (bf16, 576 wide) on rows of its own embedding table, against float64.

    python examples/smollm2_rmsnorm.py [sim | hip | cuda] [folder with model.safetensors and config.json]

Without a folder it downloads HuggingFaceTB/SmolLM2-135M-Instruct, which needs `huggingface_hub`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import rmsnorm
from safetensors import safe_open

import pyir

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_file(name, folder=None):
    if folder:
        return Path(folder, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MODEL, name))


def load_weights(*names, folder=None):
    with safe_open(model_file("model.safetensors", folder), framework="numpy") as model:
        return [model.get_tensor(name) for name in names]


def main(device="sim", folder=None):
    table, weight = load_weights("model.embed_tokens.weight", "model.layers.0.input_layernorm.weight", folder=folder)
    eps = json.loads(model_file("config.json", folder).read_text())["rms_norm_eps"]
    x = table[:: max(1, len(table) // 512)]
    exact = rmsnorm.reference(x, weight, eps)
    step = np.ldexp(1.0, np.frexp(exact)[1] - 8)  # bf16 has 8 significant bits

    kernel = rmsnorm.build(width=x.shape[1], dtype="bf16", block_size=128, eps=eps)
    for target in ("gfx942", "gfx1100") if device == "sim" else (None,):
        y = np.zeros(x.shape, x.dtype)
        pyir.launch(kernel, grid=(len(x),), args=[x, weight, y], device=device, target=target)
        worst = np.max(np.abs(y.astype(np.float64) - exact) / step)
        print(
            f"{len(x)} rows on {device}{f' as {target}' if target else ''}: at most {worst:.3f} bf16 steps from float64"
        )
        assert worst <= 1


if __name__ == "__main__":
    main(*sys.argv[1:])
