"""Thread-level kernels of Hopper's copies and products."""

import ml_dtypes
import numpy as np

from pyir import BF16, F32, I32, I64, IRBuilder, PtrType, VectorType
from pyir.ops.nvidia.wgmma import Matrix


def whole_numbers(shape, dtype=ml_dtypes.bfloat16, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


class Panels:
    """A tile of `rows` by `columns` in LDS, as panels of `swizzle` bytes, or of 16 with no swizzle."""

    def __init__(self, b, elem, rows, columns, swizzle, stages=1):
        self.b, self.rows, self.columns, self.swizzle, self.itemsize = b, rows, columns, swizzle, elem.nbytes
        self.width, self.size = (swizzle or 16) // elem.nbytes, rows * columns
        self.buffer = b.smem_alloc(elem, [stages * self.size], align=1024)

    def load(self, stage, bars, mask, ptr, origin, sizes, stride):
        for column in range(0, self.columns, self.width):
            window = origin[0], origin[1] + column, *sizes, stride, 1
            index, box = stage * self.size + column * self.rows, (self.rows, self.width)
            self.b.nvvm.tma_load(
                self.buffer, index, bars, stage, mask, ptr, *window, box=box, swizzle_bytes=self.swizzle
            )

    def index(self, row, column):
        return column // self.width * self.rows * self.width + row * self.width + column % self.width

    def matrix(self, transposed):
        row_bytes = self.width * self.itemsize
        panel, eight_rows = self.rows * row_bytes, 8 * row_bytes
        if transposed and not self.swizzle:
            return Matrix(0, eight_rows, panel, True)
        return Matrix(self.swizzle, panel, eight_rows, transposed)


def places(t, slot, per_word=2):
    """The row and the column of a register, from the PTX manual's figures."""
    row = t // 32 * 16 + t % 32 // 4 + 8 * (slot // per_word % 2)
    return row, slot // (2 * per_word) * 4 * per_word + t % 4 * per_word + slot % per_word


def ring_gemm(
    *, elem=BF16, swizzle=128, a_form="rows", b_form="rows", n=64, depth=64, groups=1, stages=2, overlap=False, omit=""
):
    """c = a · bᵀ in blocks of n columns. A factor of the form "columns" is given transposed.

    With `overlap`, each trip's products stay in flight through the next. `omit` names a step to leave out.
    """
    m, total, step = 64 * groups, F32 if elem.is_float else I32, 32 // elem.nbytes
    b = IRBuilder("ring_gemm", block_size=128 * groups)
    x, y, c = (b.param(name, PtrType(type), align=16) for name, type in (("a", elem), ("b", elem), ("c", total)))
    rows, columns, k = (b.param(name, I32) for name in ("m", "n", "k"))
    t, top, side, trips = b.thread_id_x(), b.block_id_x() * m, b.block_id_y() * n, (k + (depth - 1)) // depth
    leader, full, empty = b.cmp_eq(t, 0), b.smem_alloc(I64, [stages]), b.smem_alloc(I64, [stages])
    shapes = {"rows": lambda size: (size, depth), "columns": lambda size: (depth, size)}
    left = None if a_form == "registers" else Panels(b, elem, *shapes[a_form](m), swizzle, stages)
    right = Panels(b, elem, *shapes[b_form](n), swizzle, stages)

    def fill(trip, mask):
        nbytes = sum(tile.size * elem.nbytes for tile in (left, right) if tile)
        b.nvvm.mbarrier_arrive(full, trip % stages, mask, expect_bytes=nbytes // (2 if omit == "bytes" else 1))
        for tile, form, ptr, start, size in ((left, a_form, x, top, rows), (right, b_form, y, side, columns)):
            if form == "rows":
                tile.load(trip % stages, full, mask, ptr, (start, trip * depth), (size, k), k)
            elif form == "columns":
                tile.load(trip % stages, full, mask, ptr, (trip * depth, start), (k, size), size)

    def operand(tile, form, stage, start):
        spots = [(0, at) if form == "rows" else (at, 0) for at in range(0, depth, step)]
        first = tile.index(start, 0) if form == "rows" else tile.index(0, start)
        return stage * tile.size + first, tile.matrix(form == "columns"), [tile.index(*spot) for spot in spots]

    def from_memory(trip):
        held = []
        for slot in range(depth // 2):
            row, column = places(t, slot, 4 // elem.nbytes)
            row, column = top + row, trip * depth + column
            held.append(b.memref.load(x, row * k + column, (row < rows) & (column < k), type=elem))
        return b.vec_pack(held, elem)

    def release(trip, is_real):
        b.nvvm.mbarrier_arrive(empty, trip % stages, is_real & b.cmp_eq(t % 32, 0))
        refills = is_real & leader & (trip + stages < trips)
        if omit != "empty":
            b.nvvm.mbarrier_wait(empty, trip % stages, trip // stages % 2, refills)
        fill(trip + stages, refills)

    b.nvvm.mbarrier_init(full, t, t < stages, count=1)
    b.nvvm.mbarrier_init(empty, t, t < stages, count=4 * groups)
    if omit != "sync":
        b.sync()
    for trip in range(stages):
        fill(trip, leader & (trips > trip))
    start = b.nvvm.wgmma_begin(n=n, elem=total) if overlap else b.const(0, VectorType(total, n // 2))
    loop = b.scf_for_iter(0, trips, 1, [("sums", start)])
    with loop as (trip, (carried,)):
        if omit != "full":
            b.nvvm.mbarrier_wait(full, trip % stages, trip // stages % 2)
        b_index, b_matrix, b_steps = operand(right, b_form, trip % stages, 0)
        if left is None:
            a, a_index, a_matrix, a_steps = from_memory(trip), None, None, [0] * len(b_steps)
        else:
            a, (a_index, a_matrix, a_steps) = left.buffer, operand(left, a_form, trip % stages, t // 128 * 64)
        sums, steps = carried if overlap else b.nvvm.wgmma_begin(carried), tuple(zip(a_steps, b_steps, strict=True))
        sums = b.nvvm.wgmma(sums, a, a_index, right.buffer, b_index, a_matrix=a_matrix, b_matrix=b_matrix, steps=steps)
        b.nvvm.wgmma_commit()
        if omit != "products":
            b.nvvm.wgmma_wait(groups=int(overlap))
        result = sums if overlap else b.nvvm.wgmma_end(sums)
        release(b.smax(trip - int(overlap), 0), trip >= int(overlap))
        b.scf_yield(result)
    b.nvvm.wgmma_wait()
    for slot, value in enumerate(b.vec_unpack(b.nvvm.wgmma_end(loop.results[0]) if overlap else loop.results[0])):
        row, column = places(t, slot)
        row, column = top + row, side + column
        b.memref.store(c, row * columns + column, value, (row < rows) & (column < columns))
    return b.kernel
