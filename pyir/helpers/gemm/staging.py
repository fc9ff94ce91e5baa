"""How K tiles of A and B get from global memory into LDS."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.gemm.layout import CHUNK, CHUNK_WORDS, Order, Swizzle, move_bits
from pyir.helpers.preshuffle import PreshuffleBSpec, emit_preshuffleb_offset
from pyir.ir import I32, I64, Target, Value, VectorType
from pyir.ops.primitives.buffer import BUFFER_BYTES, buffer_load

Place = tuple[Value, int]
"""A word in a stage: a thread's value, and a constant to add."""


@attrs.frozen
class Matrix:
    """A or B in global memory. `rows` is None where only the launch knows it."""

    ptr: Value
    rows: int | None
    columns: int
    preshuffle: PreshuffleBSpec | None = None

    @property
    def row_stride(self) -> int:
        return self.columns if self.preshuffle is None else self.preshuffle.block_k

    @property
    def alignment(self) -> int:
        """The elements, at most a chunk, that every row is aligned to."""
        return math.gcd(self.row_stride, CHUNK)

    def column_offset(self, b: IRBuilder, column: Value) -> Value:
        """Where a column of row 0 lies, in elements. Preshuffled or not, each further row adds `row_stride`."""
        if self.preshuffle is None:
            return column
        assert self.rows is not None
        spec = attrs.evolve(self.preshuffle, elem_bytes=1)
        k_tile, k_in_tile, count = column // spec.block_k, column % spec.block_k, self.rows // spec.block_n
        return emit_preshuffleb_offset(
            b, spec, n_tile=0, k_tile=k_tile, n_in_tile=0, k_in_tile=k_in_tile, n_tile_count=count
        )

    def span(self, rows: int, columns: int) -> int:
        """A bound on the distance between two elements of a tile."""
        panels = 0 if self.preshuffle is None else -(-columns // self.row_stride)
        return (rows + panels * (self.rows or 0)) * self.row_stride + columns


class Panel:
    """The rows of one matrix that a block needs. Each thread moves the same chunk of a few of them.

    Rows past the matrix's end repeat its last row: they reach only sums that are never stored.
    """

    def __init__(
        self,
        b: IRBuilder,
        matrix: Matrix,
        swizzle: Swizzle,
        order: Order,
        *,
        target: Target,
        first_row: Value,
        rows_left: Value | None,
        first_word: int,
    ) -> None:
        self.b, self.matrix, self.target = b, matrix, target
        rows, self.tile_k = 1 << len(order.moves), swizzle.chunks * CHUNK
        self.offset_type = I32 if matrix.span(rows, self.tile_k) < BUFFER_BYTES // 2 else I64
        # Whether a K tile's offset and that of a column within it simply add.
        stride = matrix.row_stride
        self.base_is_shared = not matrix.preshuffle or stride % self.tile_k == 0 or self.tile_k % stride == 0
        thread, rows_at_once = b.thread_id_x(), b.kernel.threads(target) // swizzle.chunks
        # Where there are more threads than chunks, the spare ones may repeat the work of others.
        lds_row, chunk = (thread >> swizzle.chunks.bit_length() - 1) & rows - 1, thread & swizzle.chunks - 1
        word, row = swizzle.word(lds_row, chunk), move_bits(b, lds_row, order.moves)
        self.is_needed = thread < rows * swizzle.chunks if rows < rows_at_once else None
        self.column = chunk * CHUNK
        self.base = b.cast(first_row, I64) * matrix.row_stride
        self.places: list[Place] = []
        self.row_offsets: list[Value] = []
        self.row_exists: list[Value | None] = []
        for step in range(0, rows, rows_at_once):
            moved, offset = swizzle.moved(word, step)
            self.places.append((moved, first_word + offset))
            wanted = row + order.of(step)
            self.row_exists.append(None if rows_left is None else wanted < rows_left)
            inside = wanted if rows_left is None else b.smin(wanted, rows_left - 1)
            self.row_offsets.append(b.cast(inside, self.offset_type) * matrix.row_stride)

    def indices(self, first_column: Value, column: Value) -> list[tuple[Value, Value]]:
        """The index of `first_column + column` in each of this thread's rows, as an i64 base and an offset."""
        b, matrix, first = self.b, self.matrix, self.b.cast(first_column, I64)
        if not self.base_is_shared:
            base = self.base + matrix.column_offset(b, first + b.cast(column, I64))
            return [(base, offset) for offset in self.row_offsets]
        base = self.base + matrix.column_offset(b, first)
        own = matrix.column_offset(b, b.cast(column, self.offset_type))
        return [(base, offset + own) for offset in self.row_offsets]

    def _load(self, base: Value, offset: Value, width: int) -> Value:
        b, ptr, alignment = self.b, self.matrix.ptr, self.matrix.alignment
        type = VectorType(ptr.type.element, width)
        if alignment == CHUNK and self.base_is_shared and offset.type is I32 and buffer_load.runs_on(self.target):
            value: Value = b.amdgcn.buffer_load(ptr, base, offset, type=type)
            return value
        return b.global_load(ptr, base + b.cast(offset, I64), type, align=alignment * type.elem.nbytes)

    def load(self, first_column: Value, columns: int) -> list[Value]:
        """This thread's chunks of a K tile that has `columns` columns. Those after them are zero."""
        b, matrix = self.b, self.matrix
        ragged = columns < self.tile_k
        width = matrix.alignment if ragged or matrix.preshuffle else CHUNK
        pieces = []
        for start in range(0, CHUNK, width):
            column = self.column + start
            indices = self.indices(first_column, b.smin(column, columns - width) if ragged else column)
            loaded = [self._load(base, offset, width) for base, offset in indices]
            if ragged:
                inside = column < columns
                loaded = [b.select(inside, piece, 0.0) for piece in loaded]
            pieces.append(loaded)
        return [b.bitcast(_joined(b, row), VectorType(I32, CHUNK_WORDS)) for row in zip(*pieces, strict=True)]


def _joined(b: IRBuilder, pieces: Sequence[Value]) -> Value:
    while len(pieces) > 1:
        pieces = [b.vec_concat(low, high) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


@attrs.frozen
class RegisterCopy:
    """Loads a tile into registers at `begin`, and writes it to its stage at `end`."""

    b: IRBuilder
    lds: Value
    panels: Sequence[Panel]

    def begin(self, first_column: Value, columns: int, stage: Value) -> list[tuple[Value, Value]]:
        return [
            (stage + word + offset, chunk)
            for panel in self.panels
            for (word, offset), chunk in zip(panel.places, panel.load(first_column, columns), strict=True)
        ]

    def end(self, held: Sequence[tuple[Value, Value]]) -> None:
        for word, chunk in held:
            self.b.smem_store_vN(self.lds, [word], chunk, CHUNK_WORDS)

    def wait(self, in_flight: int) -> None:
        """Have all but the newest `in_flight` tiles in LDS."""


@attrs.frozen
class AsyncCopy(RegisterCopy):
    """Sends whole, aligned tiles straight to LDS. It skips repeated rows, which would all queue at L2."""

    def begin(self, first_column: Value, columns: int, stage: Value) -> list[tuple[Value, Value]]:
        if columns < self.panels[0].tile_k:
            return super().begin(first_column, columns, stage)
        for panel in self.panels:
            indices = panel.indices(first_column, panel.column)
            with contextlib.nullcontext() if panel.is_needed is None else self.b.scf_if(panel.is_needed):
                for (word, words_on), (base, offset), exists in zip(
                    panel.places, indices, panel.row_exists, strict=True
                ):
                    source = base + self.b.cast(offset, I64)
                    self.b.nvvm.cp_async(self.lds, stage + word + words_on, panel.matrix.ptr, source, exists)
        self.b.nvvm.cp_async_commit(self.lds)
        return []

    def wait(self, in_flight: int) -> None:
        self.b.nvvm.cp_async_wait(self.lds, groups=in_flight)
