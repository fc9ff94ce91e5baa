"""A nest with `tensor.attention` becomes the tile program, whose epilogue is the rest of the nest."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import attrs

from pyir.frontend.library.builder import StageBuilder, is_near
from pyir.frontend.library.epilogue import Epilogue, Writer
from pyir.frontend.library.strided import Place, Strided, deepest, places_of
from pyir.index.expr import ZERO, Call, Expr, maximum, minimum
from pyir.index.layout import next_power_of_two
from pyir.ir import F32, Op, Value
from pyir.kernels.flash import program
from pyir.kernels.flash.blocks import LEAST_KEYS_A_SPLIT, MOST_PACKED_QUERIES, Blocks, default_blocks, padded_depth
from pyir.ops import tensor
from pyir.ops.tensor.products import scale_of
from pyir.ops.tensor.shapes import extents
from pyir.passes.tensor.nest import Axis, Nest
from pyir.passes.tensor.rows.draft import ceiling
from pyir.passes.tensor.stage import LibraryKernel, Stage
from pyir.targets import Target

_LARGE = 1 << 20


@attrs.frozen
class _Operands:
    """As the program sees them. `axes` are the batch, heads, rows and depth of the result, and `point` is the op's."""

    q: Strided
    k: Strided
    v: Strided
    mask: Strided | None
    axes: tuple[Axis, ...]
    point: tuple[Expr, ...]

    @staticmethod
    def of(op: Op) -> _Operands:
        (q, k, v), mask = op.operands[:3], op.operand("mask")
        names = ("batch", "head", "row", "column")
        batch, head, row, column = axes = tuple(map(Axis, names, extents(op.result.type)))
        keys, values = _shared(k, v)
        depth, key = Axis("depth", keys.shape[3]), Axis("key", keys.shape[2])
        by_query = [(q, depth), *([] if mask is None else [(mask, key)])]
        places = [(_deepest(x, (batch, head, row, last)), last) for x, last in by_query]

        def walked(axes: tuple[Axis, ...], point: tuple[Expr, ...]) -> _Operands | None:
            indices = dict(zip(names, point, strict=True))
            found = [own.replaced(indices).along((*axes[:3], last)) for own, last in places]
            if found[0] is None or found[-1] is None:
                return None
            return _Operands(found[0], keys, values, None if mask is None else found[1], axes, point)

        # A few queries would leave most of a tile empty, so the heads that share keys become its rows.
        length, heads, shared_heads = row.extent.constant, head.extent.constant, keys.shape[1].constant
        if length and length <= MOST_PACKED_QUERIES and heads and shared_heads and heads > shared_heads:
            run = heads // shared_heads
            shared, packed = Axis("shared", Expr.of(shared_heads)), Axis("packed", Expr.of(run * length))
            point = batch.index, shared.index * run + packed.index // length, packed.index % length, column.index
            if found := walked((batch, shared, packed, column), point):
                return found
        found = walked(axes, tuple(axis.index for axis in axes))
        assert found is not None
        return found

    @property
    def all(self) -> list[Strided]:
        return [self.q, self.k, self.v, *([] if self.mask is None else [self.mask])]

    @property
    def depths(self) -> tuple[int, int]:
        return padded_depth(self.k.shape[3].evaluate({})), padded_depth(self.v.shape[3].evaluate({}))


def _deepest(x: Value, axes: Sequence[Axis]) -> Place:
    return deepest(places_of(x, [axis.index for axis in axes]), axes)


def _shared(k: Value, v: Value) -> tuple[Strided, Strided]:
    """Where a view repeats each of their heads, they have so many fewer."""
    axes = [[*map(Axis, ("batch", "head", "key", "depth"), extents(x.type))] for x in (k, v)]
    places = [places_of(x, [axis.index for axis in own]) for x, own in zip((k, v), axes, strict=True)]
    head = axes[0][1]

    def with_runs(run: int, places: Sequence[Place], own: Sequence[Axis]) -> Strided | None:
        shared, copy = Axis("shared", head.extent // run), Axis("copy", Expr.of(run))
        for place in places:
            once = place.replaced({head.name: shared.index * run + copy.index})
            if copy.index.symbols.isdisjoint(once.offset.symbols) and (found := once.along([own[0], shared, *own[2:]])):
                return found
        return None

    for run in (*_runs(places[0][0].offset, head), 1):
        keys, values = (with_runs(run, *pair) for pair in zip(places, axes, strict=True))
        if keys and values:
            return keys, values
    raise AssertionError("a dense tensor has strides")


def _runs(offset: Expr, head: Axis) -> Iterator[int]:
    """How many neighbouring heads may be one."""
    if (heads := head.extent.constant) and head.index.symbols.isdisjoint(offset.symbols):
        yield heads
    for atom in (atom for atoms, _ in offset.terms for atom in atoms):
        is_of_head = isinstance(atom, Call) and atom.operator == "//" and atom.left == head.index
        if is_of_head and isinstance(atom, Call) and (run := atom.right.constant) and head.extent % run == ZERO:
            yield run


@attrs.frozen
class _Form:
    """`blocks.splits` is the most. How many there are follows from the sizes, so one form serves a growing cache."""

    blocks: Blocks
    is_near: bool


@tensor.attention.implements
class _Attention(LibraryKernel):
    takes_epilogue = True

    @functools.cached_property
    def _operands(self) -> _Operands:
        return _Operands.of(self.op)

    def inputs(self) -> Sequence[Value]:
        return [own.array for own in self._operands.all]

    def key(self) -> Hashable:
        return tuple((own.start, own.shape, own.strides) for own in self._operands.all)

    def choose(self, nest: Nest, target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> _Form:
        own = self._operands

        def known(size: Expr) -> int:
            return max(size.evaluate(sizes or {}), 1) if sizes is not None or size.constant is not None else _LARGE

        (batch, heads, rows, _), keys, dtype = own.q.shape, own.k.shape[2], own.q.array.type.element
        most_keys = 0 if sizes is None else _LARGE if keys.constant is None else keys.constant
        fixed = {"heads": known(batch * heads), "keys": most_keys, "depth": max(own.depths)}
        blocks_for = functools.partial(default_blocks, target, **fixed, dtype=dtype, has_mask=own.mask is not None)
        blocks = blocks_for(queries=known(rows))
        most = 1 if blocks.splits == 1 else next_power_of_two(blocks_for(queries=rows.constant or 1).splits)
        return _Form(attrs.evolve(blocks, splits=most), is_near(own.all, sizes))

    def stages(self, name: str, nest: Nest, target: Target, choice: _Form) -> list[Stage]:
        own, blocks = self._operands, choice.blocks
        (batch, heads, rows, depth), (DK, DV) = (axis.extent for axis in own.axes), own.depths
        epilogue, length = Epilogue(nest, own.axes, own.point), extents(self.op.result.type)[2]
        scale = scale_of(self.op.attrs["scale"], own.k.shape[3].evaluate({}))
        scales_first = program.must_scale_first(scale, own.mask.array.type.element if own.mask else None)
        causal = self.op.attrs["causal"] and length.constant != 1
        row_blocks = ceiling(rows, blocks.queries)
        splits = _splits(row_blocks * heads * batch, own.k.shape[2], blocks.splits, target)
        widths = [] if splits.constant == 1 else [depth, Expr.of(2)]
        parts = [Strided.temporary(F32, (batch, heads, splits, rows, width)) for width in widths]

        first = StageBuilder(name, blocks.waves, target)
        first.declare(reads=self.inputs(), writes=[part.array for part in parts])
        epilogue.declare(first)
        with first.tracing():
            q, k, v, mask = (x and first.strided(x, is_near=choice.is_near) for x in (own.q, own.k, own.v, own.mask))
            program.attend(
                *(q, k, v, mask, *(map(first.strided, parts) if parts else (None, None))),
                first.b.const(scale, F32),
                first.count(length),
                BM=blocks.queries,
                BN=blocks.keys,
                DK=DK,
                DV=DV,
                stages=blocks.stages,
                causal=causal,
                is_packed=causal and rows != length,
                scales_first=scales_first,
                finish=Writer(first, epilogue),
            )
        grid = row_blocks * splits, heads, batch
        stages = [first.stage(grid, f"attention, {blocks.queries} queries by {blocks.keys} keys, with its epilogue")]
        if not parts:
            return stages

        second = StageBuilder(f"{name}_merge", 1, target)
        second.declare(reads=[part.array for part in parts])
        epilogue.declare(second)
        with second.tracing():
            most, finish = blocks.splits, Writer(second, epilogue)
            program.merge(
                *map(second.strided, parts), None, SPLITS=most, DV=DV, scales_first=scales_first, finish=finish
            )
        grid = rows * minimum(splits - 1, 1), heads, batch
        return [*stages, second.stage(grid, "the merge of its parts, if there are keys enough to be split")]


def _splits(blocks: Expr, keys: Expr, most: int, target: Target) -> Expr:
    """As `default_blocks` chooses them."""
    if most == 1:
        return Expr.of(1)
    room = minimum(Expr.of(target.tuning.blocks_to_fill) // maximum(blocks, 1), most)
    return maximum(minimum(keys // LEAST_KEYS_A_SPLIT, room), 1)
