"""Static counts of `pyir.kernels` beside Triton's, for gfx942, f16 and rows of 4096. They are not speed.

Also the registers of a fused cross-entropy with its gradient, and the time from rmsnorm's source to its code object.
"""

import ml_dtypes
import numpy as np
import rows_triton
import triton
from support import Counts, forget_layouts, median_seconds, table, triton_for_amd

import pyir
from pyir import tensor

WIDTH = 4096
VOCABULARIES = (1000, 10239, 16384, 32000, 49152, 50257, 65535, 128256, 151936, 262144)


def ours(name):
    """Traced and compiled afresh."""
    x, row = np.empty((8, WIDTH), np.float16), np.empty(WIDTH, np.float16)
    arguments = {"rmsnorm": (x, row), "layernorm": (x, row, row)}.get(name, (x,))
    forget_layouts()
    (binary,) = pyir.jit(getattr(pyir.kernels, name).__wrapped__).lower(*arguments, target="gfx942").compile()
    return binary


def theirs(name, waves):
    """With as many waves, 64-bit row offsets, 16-byte alignment and no contraction, as in pyir."""
    function = getattr(rows_triton, name)
    types = {"eps": "fp32", "out": "*i64" if name == "argmax" else "*fp16"}
    signature = {argument: types.get(argument, "*fp16") for argument in function.arg_names[:-2]}
    pointers = [argument for argument in signature if argument != "eps"]
    constants = {"N": WIDTH, "BLOCK": WIDTH}
    return triton_for_amd(function, signature, constants, aligned=pointers, num_warps=waves, enable_fp_fusion=False)


@pyir.jit(dynamic=False)
def cross_entropy(logits, targets):
    """Each row's loss, and its gradient."""
    h = logits.astype(pyir.F32)
    shifted = h - h.max(axis=-1, keepdims=True)
    total = tensor.exp(shifted).sum(axis=-1, keepdims=True)
    is_target = tensor.arange(logits.shape[1]) == targets[:, None]
    loss = tensor.log(total[:, 0]) - tensor.where(is_target, shifted, 0).sum(axis=-1)
    return loss, (tensor.exp(shifted) / total - is_target.astype(pyir.F32)).astype(logits.dtype)


def static_counts():
    rows = []
    for name in ("rmsnorm", "layernorm", "softmax", "argmax"):
        binary = ours(name)
        counts = map(Counts.of, (binary.asm, theirs(name, binary.kernel.block_size // 64)))
        figures = [(c.instructions, c.vgprs, c.matching("s_barrier")) for c in counts]
        rows.append([name, *[f"{mine} / {other}" for mine, other in zip(*figures, strict=True)]])
    print(f"pyir / Triton {triton.__version__}")
    print(table(["kernel", "instructions", "VGPRs", "barriers"], rows))


def spills():
    rows = []
    for size in VOCABULARIES:
        arguments = np.empty((1024, size), ml_dtypes.bfloat16), np.empty(1024, np.int64)
        (binary,) = cross_entropy.lower(*arguments, target="gfx942").compile()
        rows.append([size, binary.kernel.block_size, binary.report.vgprs, binary.report.spills])
    print("\n" + table(["cross-entropy of bf16, vocabulary", "threads", "VGPRs", "spills"], rows))


def compile_time():
    own, peer = median_seconds(lambda: ours("rmsnorm"), lambda: theirs("rmsnorm", 4), repeats=31)
    print(f"\nrmsnorm, uncached: pyir {own * 1e3:.1f} ms, Triton {peer * 1e3:.1f} ms: {peer / own:.1f} times faster")


if __name__ == "__main__":
    static_counts()
    spills()
    compile_time()
