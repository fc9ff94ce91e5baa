"""The host's time for a cached call on GPU tensors, beside a Triton launch of the same work.

python benchmarks/launch.py

The kernels are so small that the GPU finishes them faster than it is fed. Where pyir allocates the result, so does
the Triton side, as a user would; the last column is Triton's launch alone, into a given array.
"""

import functools
import itertools

import rows_triton
import torch
import triton
import triton.language as tl
from support import machine, median_seconds, table

import pyir
from pyir import tile
from pyir.helpers import fuse
from pyir.runtime.launch import choose_device, choose_target

CALLS, ROUNDS = 500, 31
ROWS, LENGTH, SIDE, EPS = 8, 256, 32, 1e-6


@triton.jit
def triton_axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, alpha * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def triton_gemm(a, b, c, m, bias, SIDE: tl.constexpr):
    """Like pyir's, it has N and K compiled in and takes no strides."""
    i = tl.arange(0, SIDE)
    at, inside = i[:, None] * SIDE + i[None, :], i[:, None] < m
    total = tl.dot(tl.load(a + at, inside), tl.trans(tl.load(b + at)))
    if bias is not None:
        total += tl.load(bias + i)[None, :]
    tl.store(c + at, total, inside)


def pyir_axpy():
    b = pyir.IRBuilder("axpy", block_size=LENGTH)
    x, y, out = (b.param(name, pyir.PtrType(pyir.F32), noalias=True) for name in ("x", "y", "out"))
    alpha, n = b.param("alpha", pyir.F32), b.param("n", pyir.I32)
    i = b.block_id_x() * LENGTH + b.thread_id_x()
    with b.scf_if(i < n):
        b.global_store(out, i, alpha * b.global_load(x, i) + b.global_load(y, i))
    return pyir.compile(b.kernel, choose_target(choose_device(None, [torch.empty(1, device="cuda")])[0], None))


@pyir.kernel(block_size=LENGTH)
def tile_axpy(x, y, out, alpha, *, BLOCK):
    origin = (tile.block_id(0), 0)
    tile.store(out, origin, alpha * tile.load(x, origin, BLOCK) + tile.load(y, origin, BLOCK))


def cases():
    """For each: pyir's call, Triton's into a given array, how that array is allocated, and the exact result."""
    x, y, out = (torch.randn(ROWS, LENGTH, device="cuda") for _ in range(3))
    weight, n = torch.randn(LENGTH, device="cuda"), x.numel()
    a, b, bias = (torch.randn(shape, device="cuda").half() for shape in ((SIDE, SIDE), (SIDE, SIDE), SIDE))
    binary, axpy, epilogue = pyir_axpy(), pyir.jit(lambda x, y, alpha: alpha * x + y), [fuse.BiasAdd()]
    like_x, product = functools.partial(torch.empty_like, x), a.float() @ b.float().T
    like_c = functools.partial(torch.empty, (SIDE, SIDE), dtype=a.dtype, device=a.device)

    def our_axpy():
        pyir.launch(binary, ROWS, [x, y, out, 2.0, n])
        return out

    def our_kernel():
        tile_axpy(x, y, out, 2.0, grid=ROWS, BLOCK=LENGTH)
        return out

    def their_axpy(out):
        triton_axpy[(ROWS,)](x, y, out, 2.0, n, LENGTH)

    return {
        "launch of a Binary": (
            our_axpy,
            their_axpy,
            None,
            2 * x + y,
        ),
        "a kernel function": (our_kernel, their_axpy, None, 2 * x + y),
        "jit, alpha * x + y": (lambda: axpy(x, y, 2.0), their_axpy, like_x, 2 * x + y),
        "kernels.rmsnorm": (
            lambda: pyir.kernels.rmsnorm(x, weight, EPS),
            lambda out: rows_triton.rmsnorm[(ROWS,)](x, weight, out, EPS, LENGTH, LENGTH),
            like_x,
            torch.nn.functional.rms_norm(x, (LENGTH,), weight, EPS),
        ),
        "kernels.gemm": (
            lambda: pyir.kernels.gemm(a, b),
            lambda c: triton_gemm[(1,)](a, b, c, SIDE, None, SIDE),
            like_c,
            product.half(),
        ),
        "kernels.gemm with a bias": (
            lambda: pyir.kernels.gemm(a, b, epilogue, bias=bias),
            lambda c: triton_gemm[(1,)](a, b, c, SIDE, bias, SIDE),
            like_c,
            (product + bias).half(),
        ),
    }


def repeated(call):
    def run():
        for _ in itertools.repeat(None, CALLS):
            call()
        torch.cuda.synchronize()  # so that no round inherits a queue; it adds one kernel's time to them all

    return run


def measure(name, ours, theirs, allocate, exact):
    given = torch.empty_like(exact)
    theirs(given)
    for result in (ours(), given):
        torch.testing.assert_close(result, exact, rtol=2**-9, atol=2**-7)
    alone = functools.partial(theirs, given)
    calls = [ours, (lambda: theirs(allocate())) if allocate else alone, alone]
    own, same_work, bare = (t / CALLS * 1e6 for t in median_seconds(*map(repeated, calls), repeats=ROUNDS))
    return name, "both" if allocate else "neither", own, same_work, own / same_work, bare


def main():
    rows = [measure(name, *case) for name, case in cases().items()]
    print(f"{torch.cuda.get_device_name()}; {machine()}; Triton {triton.__version__}, torch {torch.__version__}\n")
    print(table(["cached call", "allocates", "pyir µs", "Triton µs", "pyir / Triton", "Triton alone µs"], rows))


if __name__ == "__main__":
    main()
