"""One wave's share of a tile: its fragments, its products and its slices of C."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from pyir.helpers.builder import IRBuilder
from pyir.helpers.gemm.layout import CHUNK, CHUNK_WORDS, COLUMNS, ROWS, Order, Swizzle, round_k
from pyir.helpers.gemm.tile import Tile
from pyir.ir import F32, Target, Value, VectorType
from pyir.ops.primitives.matrix import Fragment

Lane = tuple[Value, int]


def gather(b: IRBuilder, lanes: Sequence[Lane]) -> Value:
    """A vector of the given lanes of equally long vectors."""
    sources = list(dict.fromkeys(vector for vector, _ in lanes))
    if len(sources) > 2:
        return b.vec_pack([b.vec_extract(vector, lane) for vector, lane in lanes])
    assert isinstance(sources[0].type, VectorType)
    picks = tuple(sources.index(vector) * sources[0].type.count + lane for vector, lane in lanes)
    result: Value = b.vector.shuffle(*sources, lanes=picks)
    return result


def _slots(fragment: Fragment) -> list[list[int]]:
    """The row and column of each slot of lane 0."""
    places: list[list[int]] = np.stack(fragment.coordinates, axis=-1)[0].tolist()
    return places


class WaveLayout:
    """The wave computes its part of Cᵀ = B · Aᵀ, because a lane's sums run down the atom's rows.

    Two freedoms make every access 16 bytes wide. The order of K does not matter if A and B agree on it, so a lane
    reads whole chunks. The order of B's rows in LDS is ours, so a lane's sums are whole chunks of a row of C.
    """

    def __init__(self, b: IRBuilder, tile: Tile, target: Target) -> None:
        assert tile.atom is not None and tile.waves is not None
        self.b, self.tile, self.atom = b, tile, tile.atom
        self.m, self.n = tile.m // tile.waves[0], tile.n // tile.waves[1]
        self.swizzle = Swizzle.choose(self.atom, tile.k, target)
        self.k_order = Order.in_chunks(self.atom.a, COLUMNS, tile.k)
        self.n_order = Order.in_chunks(self.atom.c, ROWS, self.n)
        self.round_k = round_k(self.atom)
        self.lane = b.thread_id_x()
        wave = self.lane >> target.wave_size.bit_length() - 1
        self.first_m = (wave >> tile.waves[1].bit_length() - 1) * self.m
        self.first_n = (wave & tile.waves[1] - 1) * self.n
        rows, columns, _ = self.atom.shape
        self.corners = [(m, n) for m in range(0, self.m, columns) for n in range(0, self.n, rows)]
        self._first_words = {
            "a": self._first_word(self.atom.b, self.first_m),
            "b": self._first_word(self.atom.a, self.first_n),
        }

    def _first_word(self, fragment: Fragment, first_row: Value) -> Value:
        row = first_row | Order.plain(fragment.shape[ROWS]).of_lane(self.b, self.lane, fragment, ROWS)
        column = self.k_order.of_lane(self.b, self.lane, fragment, COLUMNS)
        return self.swizzle.word(row, column >> CHUNK.bit_length() - 1)

    def zeros(self) -> list[Value]:
        return [self.b.const(0.0, VectorType(F32, self.atom.c.slots))] * len(self.corners)

    def multiply(self, lds: Value, stage: Value, sums: Sequence[Value]) -> list[Value]:
        """Add the products of the K tile that starts at the word `stage`, A's rows first, then B's."""
        b, atom = self.b, self.atom
        starts = {"a": 0, "b": self.tile.m * self.swizzle.row_words}
        slots = {"a": _slots(atom.b), "b": _slots(atom.a)}

        @functools.cache
        def chunk(operand: str, row: int, number: int) -> Value:
            word, offset = self.swizzle.moved(self._first_words[operand], row, number)
            return b.smem_load_vN(lds, stage + word + (starts[operand] + offset), n=CHUNK_WORDS)

        @functools.cache
        def fragment(operand: str, first_row: int, first_k: int) -> Value:
            words = []
            for row, column in slots[operand][::2]:  # a word holds two neighbours along K
                number, element = divmod(self.k_order.of(first_k + column), CHUNK)
                words.append((chunk(operand, first_row + row, number), element // 2))
            return b.bitcast(gather(b, words), VectorType(atom.dtype, 2 * len(words)))

        def read(first_k: int) -> list[list[tuple[Value, Value]]]:
            depths = range(first_k, first_k + self.round_k, atom.shape[2])
            return [[(fragment("b", n, k), fragment("a", m, k)) for m, n in self.corners] for k in depths]

        # Each round's reads go out before the previous round's products, which hide them.
        following = read(0)
        for done in range(self.round_k, self.tile.k + 1, self.round_k):
            current, following = following, read(done) if done < self.tile.k else []
            b.schedule_fence(unique=True)
            for pairs in current:
                sums = [b.mma(atom, *pair, total) for pair, total in zip(pairs, sums, strict=True)]
        return list(sums)

    def origin(self) -> tuple[Value, Value]:
        """The row and column, in the tile, from which this thread's `results` count."""
        sums = self.atom.c
        return (
            self.first_m | Order.plain(self.m).of_lane(self.b, self.lane, sums, COLUMNS),
            self.first_n | self.n_order.of_lane(self.b, self.lane, sums, ROWS),
        )

    def results(self, sums: Sequence[Value], widest: int) -> dict[int, dict[int, list[Lane]]]:
        """This thread's sums as runs of up to `widest`, by row and then by first column."""
        held = {
            (m + column, self.n_order.of(n + row)): (total, slot)
            for (m, n), total in zip(self.corners, sums, strict=True)
            for slot, (row, column) in enumerate(_slots(self.atom.c))
        }
        rows: dict[int, dict[int, list[Lane]]] = {}
        for row, column in sorted(held):
            rows.setdefault(row, {}).setdefault(column - column % widest, []).append(held[row, column])
        return rows
