"""`vf-fuse`: rewrites of VF programs that keep every bit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import attrs

from pyir import registry
from pyir.helpers import IRBuilder
from pyir.ir import F32, Kernel, Op, ScalarType, Trait, Value
from pyir.ops.vf.aligned import distribution, load_align, store_align
from pyir.ops.vf.declare import create_mask, scope_enter, scope_exit
from pyir.ops.vf.define import declared, is_variable, is_vf, operand, read_variables, tile_of, written_variables
from pyir.ops.vf.types import REGISTER_BYTES, CursorType, RegisterType
from pyir.passes.analysis import Linear, linear_form, may_alias, own_accesses
from pyir.passes.definition import REGISTER_PASS

_SUB, _EXP = registry.get("vf.Sub"), registry.get("vf.Exp")
_LOOKBACK = 256  # keeps the pass linear on long, unrolled programs


def _before(op: Op) -> Iterator[Op]:
    """The ops that lead up to `op` in its region and scope, nearest first."""
    for _ in range(_LOOKBACK):
        if op.prev is None or op.prev.definition is scope_enter:
            return
        op = op.prev
        yield op


def _after(op: Op) -> Iterator[Op]:
    while op.next is not None:
        op = op.next
        yield op


def _written(op: Op) -> set[Value]:
    return {variable for inner in op.walk() for variable in _own(inner, written_variables)}


def _read(op: Op) -> set[Value]:
    return {variable for inner in op.walk() for variable in _own(inner, read_variables)}


def _own(op: Op, of_vf_op: Callable[[Op], Iterable[Value]]) -> Iterable[Value]:
    """Another dialect's op may do anything to the variables that it is given."""
    return of_vf_op(op) if is_vf(op) else [declared(value) for value in op.operands if is_variable(value)]


def _variable(op: Op, name: str) -> Value:
    return declared(operand(op, name))


def _is_read_in(ops: Iterable[Op], register: Value) -> bool | None:
    """Whether `ops` may read the register before they overwrite it; None if they may do neither."""
    for op in ops:
        if register in _read(op):
            return True
        if op.definition is scope_exit or (is_vf(op) and register in written_variables(op)):
            return False
    return None


def _is_read_after(op: Op, register: Value) -> bool:
    while (is_read := _is_read_in(_after(op), register)) is None:
        region, owner = op.region, op.parent
        if region is None or owner is None or region is register.region:
            return False
        if not owner.has(Trait.BRANCH) and _is_read_in(region, register):  # in the loop's next trip
            return True
        op = owner
    return is_read


@attrs.define
class _Fuser:
    b: IRBuilder
    changed: set[Value]  # the variables that any op writes

    def _is_full(self, mask: Value, dtype: ScalarType) -> bool:
        """Whether the mask always enables every lane of `dtype`."""
        op = mask.op
        if op is None or op.definition is not create_mask or mask in self.changed:
            return False
        return bool(op.attrs["pattern"] == "ALL" and op.attrs["dtype"].bits <= dtype.bits)

    def exp_of_difference(self, exp: Op) -> bool:
        """In f32, FusedExpSub rounds as Sub then Exp do. In f16 it would skip a rounding."""
        if exp.attrs["mode"] != "ZEROING" or exp.result.type.element is not F32:
            return False
        difference, mask = _variable(exp, "src"), _variable(exp, "mask")
        changed: set[Value] = set()
        for sub in _before(exp):
            written = _written(sub)
            if difference in written or difference in _read(sub):
                break
            changed |= written
        else:
            return False
        if sub.definition is not _SUB or _variable(sub, "dst") is not difference:
            return False
        x, top, sub_mask = (_variable(sub, name) for name in ("src0", "src1", "mask"))
        covers = (sub_mask is mask and mask not in changed) or self._is_full(sub_mask, F32)
        if not covers or changed & {x, top}:
            return False
        if difference is not _variable(exp, "dst") and _is_read_after(exp, difference):
            return False
        exp.replace_with(self.b.at(exp).vf.FusedExpSub(x, top, exp.operand("dst"), mask))
        sub.replace_with(difference)
        return True

    def forward_store(self, load: Op) -> bool:
        if not _is_plain(load):
            return False
        tile, changed = _variable(load, "tile"), set[Value]()
        for store in _before(load):
            if store.definition is store_align and _is_plain(store) and _variable(store, "tile") is tile:
                distance = _distance(store, load)
                if distance == 0:
                    return self._forward(store, load, changed)
                if distance is not None and distance * tile.type.element.nbytes >= REGISTER_BYTES:
                    continue
            changed |= _written(store)
            if tile in changed or _may_write(store, tile_of(tile)):
                break
        return False

    def _forward(self, store: Op, load: Op, changed: set[Value]) -> bool:
        src, dst, stored_under = _variable(store, "src"), _variable(load, "dst"), _variable(store, "mask")
        dtype, mask = src.type.element, load.operand("mask")
        same_lanes = mask is not None and declared(mask) is stored_under and stored_under not in changed
        if dtype.bits != dst.type.element.bits or not (same_lanes or self._is_full(stored_under, dtype)):
            return False
        if src in changed or src.type != dst.type:  # registers cost nothing once they are SSA values
            vf = self.b.at(store).vf
            src = vf.BitCast(src, vf.RegTensor(dtype=dst.type.element))
        load.replace_with(self.b.at(load).vf.Move(src, dst, mask, mode="ZEROING"))
        return True


def _is_plain(access: Op) -> bool:
    """Whether an aligned access moves a register's lanes to or from 256 consecutive bytes, and no cursor."""
    type, attrs = access.operands[0].type, access.attrs
    if not isinstance(type, RegisterType) or attrs["post_update"] or attrs["data_copy_mode"] != "NORM":
        return False
    return distribution(attrs["dist"], type.dtype) == ("NORM", type.dtype)


def _distance(first: Op, second: Op) -> int | None:
    """How many elements apart two accesses start at least, if their offsets differ by a constant."""
    offsets = [access.operand("offset") for access in (first, second)]
    types = {offset.type.element for offset in offsets if offset is not None}
    if len(types) > 1:
        return None
    one, other = (Linear({}) if offset is None else linear_form(offset) for offset in offsets)
    gap, modulus = one.plus(other.times(-1)), 1 << (types.pop().bits if types else 0)
    return None if gap.terms else min(gap.offset % modulus, -gap.offset % modulus)


def _may_write(op: Op, memory: Value) -> bool:
    written = [access.memory for inner in op.walk() for access in own_accesses(inner) if access.writes]
    places = [None if place is None else tile_of(place) for place in written]
    return any(may_alias(place, memory) for place in places if place is None or not _is_register(place))


def _is_register(value: Value) -> bool:
    return is_variable(value) and not isinstance(value.type, CursorType)


@REGISTER_PASS("vf-fuse")
def vf_fuse(kernel: Kernel) -> int:
    """Turn Sub then Exp into FusedExpSub, and forward a store to the load that reads it back."""
    candidates = [op for op in kernel.body.flatten() if op.definition is _EXP or op.definition is load_align]
    if not candidates:
        return 0
    with IRBuilder.editing(kernel) as b:
        fuser = _Fuser(b, {variable for op in kernel.body for variable in _written(op)})
        return sum(
            fuser.exp_of_difference(op) if op.definition is _EXP else fuser.forward_store(op) for op in candidates
        )
