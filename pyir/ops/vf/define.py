"""How a VF op is registered, and the checks that many of them share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyir.ir import DeduceError, Op, ScalarType, Trait, Type, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.interfaces import Interface, ViewLike
from pyir.ir.variables import declaration_of
from pyir.ops.vf.types import MASK, SPECIAL, TILE, WHOLE_NUMBER, MaskType, VFType, either_of
from pyir.registry import REGISTER_OP, SCALAR, Arg, Attr, Builder, OpDef
from pyir.targets import Target

MODE = Attr("mode", str, "ZEROING", "Inactive lanes become 0, or keep their old value", ("ZEROING", "MERGING"))
ACTIVE = Arg("mask", "The active lanes", MASK)
MAYBE_ACTIVE = Arg("mask", "The active lanes; all by default", MASK, optional=True)
MEMORY = Arg("tile", "The memory, or a cursor into it", TILE)

_NARROW_TYPE = re.compile(r"hf[48]|e8m0|fp4|float4|\b[iu]4\b|int4", re.IGNORECASE)


class VFOp(Interface):
    """An op of the dialect: a whole wave runs it, inside a scope."""

    def accumulates(self) -> bool:
        """Whether it always reads what it writes."""
        return False


class Unscoped(Interface):
    """A VF op that may also stand outside a scope. A variable that it declares outlives scopes."""


class _Accumulating(VFOp):
    def accumulates(self) -> bool:
        return True


class _Destination(ViewLike):
    def source(self) -> Value:
        return operand(self.op, self.op.definition.effects.writes[0])

    def check(self) -> None:
        """An op that writes and gives nothing has no alias to name."""


def vf_op(
    name: str,
    args: Sequence[Arg] = (),
    attrs: Sequence[Attr] = (),
    *,
    writes: Sequence[str] = ("dst",),
    accumulates: bool = False,
    reorder: Callable[[list[Any]], None] | None = None,
    **options: Any,
) -> Callable[[Callable[..., Any]], OpDef]:
    """Register `name`, by default in the dialect `vf`, by its deduce function.

    It reads every variable and tile that it does not write.

    Its result, if it has one, is the first operand in `writes`. `accumulates` says that it always reads what
    it writes. `reorder` takes the positional operands of another call form to the schema's.
    """
    may_keep = accumulates or any(attr.name == "mode" for attr in attrs)
    overwritten = () if may_keep else [arg.name for arg in args if arg.name in writes and arg.type is not SPECIAL]
    reads = [arg.name for arg in args if arg.type not in (SCALAR, WHOLE_NUMBER) and arg.name not in overwritten]
    effects: dict[str, Any] = {} if "pure" in options else {"reads": reads, "writes": writes}

    def register(deduce: Callable[..., Any]) -> OpDef:
        definition = REGISTER_OP(
            name if "." in name else f"vf.{name}",
            category="VFOp",
            args=args,
            attrs=attrs,
            convergent=True,
            **effects,
            **options,
        )(deduce)
        definition.implements(_Accumulating if accumulates else VFOp)
        if definition.effects.writes and MEMORY.name not in writes:
            definition.implements(_Destination)

        @definition.arrange
        def _(b: Builder, operands: list[Any], named: dict[str, Any]) -> None:
            if reorder is not None:
                reorder(operands)
            _refuse_narrow_types(named)
            _type_literal(b, definition, operands, named)

        return definition

    return register


def declaration(name: str, args: Sequence[Arg] = (), attrs: Sequence[Attr] = ()) -> Callable[..., OpDef]:
    """Register an op that makes a new variable."""
    return vf_op(name, args, attrs, pure=True, traits=[Trait.ALLOCATES])


def _refuse_narrow_types(named: dict[str, Any]) -> None:
    for name, value in named.items():
        if name.endswith("dtype") and not isinstance(value, Type) and _NARROW_TYPE.search(str(value)):
            raise DeduceError("hf8, e8m0 and 4-bit types are not supported yet")


def _type_literal(b: Builder, definition: OpDef, operands: list[Any], named: dict[str, Any]) -> None:
    """A Python number takes the lanes' dtype. A fraction that meets integer lanes converts as a value would."""

    def place(name: str) -> tuple[Any, Any]:
        position = definition.positions[name]
        return (operands, position) if position < len(operands) else (named, name)

    def given(name: str) -> Any:
        holder, key = place(name)
        return holder[key] if holder is operands or key in named else None

    for arg in definition.args:
        if arg.like is None or not isinstance(number := given(arg.name), NUMBER_CLASSES) or isinstance(number, bool):
            continue
        model = given(arg.like)
        dtype = named.get("cmp_dtype") or (model.type.element if isinstance(model, Value) else None)
        if isinstance(dtype, ScalarType):
            holder, key = place(arg.name)
            fits = dtype.is_float or hasattr(number, "__index__")
            holder[key] = b.const(number, dtype) if fits else b.literal(number)


def is_vf(op: Op) -> bool:
    return op.implements(VFOp)


def is_vf_variable(value: Value) -> bool:
    return isinstance(value.type, VFType)


def operand(op: Op, name: str) -> Value:
    """An operand that `op` cannot lack."""
    value = op.operand(name)
    assert value is not None
    return value


def _advances_cursor(op: Op) -> bool:
    has_stride = "stride" in op.definition.positions and op.operand("stride") is not None
    return bool(op.attrs.get("post_update", has_stride))


def written_variables(op: Op) -> Iterator[Value]:
    """The variables that a VF op changes."""
    for arg, value in op.definition.named_operands(op):
        if is_vf_variable(value) and (
            _advances_cursor(op) if arg is MEMORY else arg.name in op.definition.effects.writes
        ):
            yield value


def read_variables(op: Op) -> Iterator[Value]:
    """The variables whose content before a VF op can show after it."""
    keeps_old = ((vf := VFOp.of(op)) is not None and vf.accumulates()) or op.attrs.get("mode", "ZEROING") != "ZEROING"
    for arg, value in op.definition.named_operands(op):
        is_overwritten = arg.name in op.definition.effects.writes and arg.type not in (TILE, SPECIAL)
        if is_vf_variable(value) and (keeps_old or not is_overwritten):
            yield value


def same_dtype(**operands: Type | None) -> None:
    """Every operand given must have the type of the first."""
    (model_name, model), *others = [(name, type) for name, type in operands.items() if type is not None]
    for name, type in others:
        if type != model:
            raise DeduceError(f"operand {name} must be {model} like {model_name}, got {type}")


def same_width(**operands: Type | None) -> None:
    """For ops that copy bits: all masks, or all registers with lanes as wide as the first's."""
    (model_name, model), *others = [(name, type) for name, type in operands.items() if type is not None]
    for name, type in others:
        if _lane_kind(type) != _lane_kind(model):
            raise DeduceError(f"operand {name} must be {_lane_kind(model)} like {model_name}, got {type}")


def _lane_kind(type: Type) -> str:
    return "a mask" if isinstance(type, MaskType) else f"a register of {type.element.bits}-bit lanes"


def check_choice(name: str, value: object, choices: Sequence[object], context: str) -> None:
    if value not in choices:
        raise DeduceError(f"{context}, {name} must be {either_of(choices)}, got {value}")


def distinct(definition: OpDef, first: str, second: str) -> None:
    """Have the verifier refuse one variable as both destinations."""

    @definition.verify
    def _(op: Op, target: Target | None) -> None:
        one, other = op.operand(first), op.operand(second)
        if one is not None and other is not None and declaration_of(one) is declaration_of(other):
            raise DeduceError(f"operand {second} must be another variable than {first}")
