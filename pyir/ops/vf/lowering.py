"""Attaches an expansion to a VF op, and chooses how the wave runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyir.ir import Op, ScalarType, Value
from pyir.ir.interfaces import ViewLike
from pyir.ops.vf.pairs import PairedWave
from pyir.ops.vf.types import MaskType, RegisterType, VFType, share_bytes
from pyir.ops.vf.wave import Content, Variable, Wave, declared_dtype
from pyir.registry import OpDef
from pyir.registry.definition import Hook

if TYPE_CHECKING:
    from pyir.passes.parts.builder import ExpansionBuilder


def _widest_lane(op: Op, operands: list[Value]) -> int:
    """In bytes. The width that a mask was declared with counts only in an op that has no register."""
    variables = [value for value in (*operands, *op.results) if isinstance(value.type, RegisterType)]
    variables = variables or [value for value in operands if isinstance(value.type, MaskType)]
    dtypes = [*map(declared_dtype, variables), *[kind for kind in op.attrs.values() if isinstance(kind, ScalarType)]]
    return max((dtype.nbytes for dtype in dtypes), default=0)


def lowering(definition: OpDef) -> Callable[[Hook], Hook]:
    """Attach `hook(wave, *operands, **attrs)` as the op's expansion. It gets a `Variable` for each variable."""

    def attach(hook: Hook) -> Hook:
        @definition.expand
        def _(b: ExpansionBuilder, *operands: Value | None, **attrs: Any) -> Any:
            fits = _widest_lane(b.expanded, [value for value in operands if value is not None]) <= share_bytes(b.target)
            wave = Wave(b, b.target.wave_size) if fits else PairedWave(b, b.target.wave_size // 2)
            variables: dict[Value | None, Variable] = {}
            for arg, value in definition.named_operands(wave.op):
                if isinstance(value.type, VFType) and value not in variables:
                    variables[value] = Variable(wave, value, arg.name)
            result = hook(wave, *[variables.get(value, value) for value in operands], **attrs)
            if isinstance(result, Content):
                return wave.as_parts(result, wave.op.result)
            if not wave.op.results:
                return None
            view = ViewLike.of(wave.op)
            return result if view is None else view.source()

        return hook

    return attach
