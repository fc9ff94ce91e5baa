"""`tile-decompose`: the convenient forms of tile ops, written with the basic ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyir.helpers import IRBuilder
from pyir.ir import BF16, F32, I1, I32, Kernel, Op, ScalarType, Value
from pyir.ops.combine import best_of, combine_pair
from pyir.ops.tile.dot import dot
from pyir.ops.tile.reduce import reduce
from pyir.ops.tile.types import is_tile, tile_type
from pyir.ops.tile.values import map_
from pyir.passes.definition import REGISTER_PASS
from pyir.registry import OpDef
from pyir.targets import Target
from pyir.targets.matrix import atoms_for

_COMBINES = {"sum": "sum", "prod": "prod", "max": "maximum", "min": "minimum", "nanmax": "max", "nanmin": "min"}


def _cast(b: IRBuilder, tile: Value, to: ScalarType) -> Any:
    return tile if tile.type.element is to else b.tile.map(tile, op="arith.cast", options=(("to", to),))


def _position_of_best(b: IRBuilder, x: Value, relation: str, axis: int, keepdims: bool) -> Any:
    def combine(first: Value, i: Value, second: Value, j: Value) -> Any:
        if first.type.element.is_float:
            return best_of(f"o{relation}")(b, (first, i), (second, j))
        keep = b.select(b.cmp_eq(first, second), i < j, b.cmp(first, second, pred=relation))
        return b.select(keep, first, second), b.select(keep, i, j)

    shape = tile_type(x).shape
    positions = b.tile.reshape(b.tile.arange(size=shape[axis]), shape=(shape[axis], *[1] * len(shape[axis:][1:])))
    positions = b.tile.broadcast(positions, shape=shape)
    return b.tile.fold(x, positions, axis=axis, keepdims=keepdims, symmetric=True, combine=combine)[1]


def _reduce(b: IRBuilder, op: Op) -> Any:
    kind, axis, keepdims = op.attrs["kind"], op.attrs["axis"], op.attrs["keepdims"]
    elem, result = op.operands[0].type.element, op.result.type.element
    widened = result if kind in ("sum", "prod") else elem
    x = _cast(b, op.operands[0], F32 if elem.is_float and elem.bits < 32 else I32 if widened is I1 else widened)
    if kind in _COMBINES:
        folded = b.tile.fold(
            x, axis=axis, keepdims=keepdims, symmetric=True, combine=lambda p, q: combine_pair(b, _COMBINES[kind], p, q)
        )
    else:
        folded = _position_of_best(b, x, "gt" if kind == "argmax" else "lt", axis, keepdims)
    return _cast(b, folded, result)


def _dot(b: IRBuilder, op: Op) -> Any:
    factors, c, result = op.operands[:2], op.operand("c"), tile_type(op.result)
    first, second = (factor.type.element for factor in factors)
    if first.is_storage_only and not (first is second and b.known_target and atoms_for(b.target, first)):
        factors = tuple(_cast(b, factor, BF16) for factor in factors)
    elif c is not None:
        return None
    return b.tile.dot(
        factors[0], factors[1], b.tile.full(b.const(0, result.elem), shape=result.shape) if c is None else c
    )


def _map_of_scalars(b: IRBuilder, op: Op) -> Any:
    first, *others = op.operands
    return None if any(map(is_tile, op.operands)) else b.tile.map(b.tile.full(first, shape=()), *others, **op.attrs)


_REWRITES: dict[OpDef, Callable[[IRBuilder, Op], Value | None]] = {reduce: _reduce, dot: _dot, map_: _map_of_scalars}


@REGISTER_PASS("tile-decompose")
def tile_decompose(kernel: Kernel, *, target: Target | None = None) -> int:
    """Write each `tile.reduce` as a `tile.fold`. Give each `tile.dot` an addend, and widen fp8 if it must."""
    changes = 0
    with IRBuilder.editing(kernel, target) as b:
        for op in kernel.walk():
            if op.definition in _REWRITES and (new := _REWRITES[op.definition](b.at(op), op)) is not None:
                wanted = tile_type(op.result)
                op.replace_with(new if new.type == wanted else b.tile.convert(new, layout=wanted.layout))
                changes += 1
    return changes
