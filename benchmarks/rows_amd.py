"""Static counts of `pyir.kernels` beside Triton's, for gfx942, f16 and rows of 4096. They are not speed."""

import numpy as np
import rows_triton
import triton
from support import Counts, table, triton_for_amd

import pyir

WIDTH = 4096


def ours(name):
    x, row = np.empty((8, WIDTH), np.float16), np.empty(WIDTH, np.float16)
    arguments = {"rmsnorm": (x, row), "layernorm": (x, row, row)}.get(name, (x,))
    (binary,) = getattr(pyir.kernels, name).lower(*arguments, target="gfx942").compile()
    return Counts.of(binary.asm), binary.kernel.block_size // 64


def theirs(name, waves):
    """With as many waves, 64-bit row offsets, 16-byte alignment and no contraction, as in pyir."""
    function = getattr(rows_triton, name)
    types = {"eps": "fp32", "out": "*i64" if name == "argmax" else "*fp16"}
    signature = {argument: types.get(argument, "*fp16") for argument in function.arg_names[:-2]}
    pointers = [argument for argument in signature if argument != "eps"]
    constants = {"N": WIDTH, "BLOCK": WIDTH}
    return Counts.of(
        triton_for_amd(function, signature, constants, aligned=pointers, num_warps=waves, enable_fp_fusion=False)
    )


def main():
    rows = []
    for name in ("rmsnorm", "layernorm", "softmax", "argmax"):
        own, waves = ours(name)
        figures = [(c.instructions, c.vgprs, c.matching("s_barrier")) for c in (own, theirs(name, waves))]
        rows.append([name, *[f"{mine} / {other}" for mine, other in zip(*figures, strict=True)]])
    print(f"pyir / Triton {triton.__version__}")
    print(table(["kernel", "instructions", "VGPRs", "barriers"], rows))


if __name__ == "__main__":
    main()
