"""The steps that build VF scopes, and the ops in them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from pyir.ir import F16, F32, I32, U8, U16, ScalarType, Trait, Type, Value
from pyir.ir.variables import is_variable
from pyir.ops.vf.types import BLOCK_BYTES, DTYPES, UNSIGNED, MaskType, RegisterType, lane_count
from pyir.registry import OpDef
from pyir.testing.generate.draft import Dice, Step
from pyir.testing.generate.ops import OpSteps
from pyir.testing.harness import Domain
from pyir.testing.samples import edge_values
from pyir.testing.signatures import Signature, known_signatures
from pyir.testing.vf_harness import as_register, load_register, nonzero_lanes, store_register

_SMALLEST_WAVE, _LARGEST_WAVE = 32, 64


@functools.lru_cache(maxsize=8192)
def register_signatures(definition: OpDef, dtype: ScalarType) -> list[Signature]:
    """The calls that change registers or masks, and touch no memory."""
    effects = definition.effects
    if not effects.writes or effects.barrier or definition.regions:
        return []
    return [
        call
        for call in known_signatures(definition, dtype)
        if call.is_vf and all(isinstance(type, RegisterType | MaskType | ScalarType) for type in call.types)
    ]


def changes_registers(definition: OpDef) -> bool:
    is_possible = all(
        arg.optional or any(arg.constraint is not None and arg.constraint.accepts(type) for type in _OPERAND_TYPES)
        for arg in definition.args
    )
    return is_possible and any(register_signatures(definition, dtype) for dtype in _PLAINEST_FIRST)


_PLAINEST_FIRST = list(dict.fromkeys((F32, I32, F16, U8, U16, *DTYPES)))
_OPERAND_TYPES = (MaskType(), *DTYPES, *map(RegisterType, DTYPES))


class VFSteps(OpSteps):
    def scope(self, dice: Dice, body: Sequence[Step]) -> None:
        """Run `body` in a VF scope where one can stand, and store the variables that it has in the end."""
        has_ops = any(not definition.effects.pure for definition in self.vocabulary)
        if not has_ops or not self.together or self.place.in_scope or self.threads % _LARGEST_WAVE:
            self._steps(body)
            return
        first = len(self.variables)
        with self.b.vf.scope(), self._within(in_scope=True, may_exit=False, loop=None):
            self.lanes(dice)
            self._steps(body)
            for variable in self.variables[first:]:
                self._show_variable(variable)
        del self.variables[first:]

    def lanes(self, dice: Dice) -> None:
        """In a scope, a VF op that mostly changes a variable which exists already. Elsewhere, any other op."""
        definitions = [definition for definition in self.vocabulary if not definition.effects.pure]
        if not (definitions and self.place.in_scope and self.together):
            self.apply(dice)
            return
        definition = dice.among(definitions)
        dtypes = [value.type.element for value in self.variables[::-1] if isinstance(value.type, RegisterType)]
        preferred = dice.among([*dtypes[:3] * 3, *_PLAINEST_FIRST[: 3 if dtypes else None]])
        found = (register_signatures(definition, dtype) for dtype in (preferred, *_PLAINEST_FIRST))
        signature = dice.among(next(filter(None, found)))
        if self._domain(signature) is not Domain.ANY:
            return
        operands: list[Value | None] = []
        for position, type in enumerate(signature.operands):
            writes = definition.effects.writes
            taken = [value for at, value in enumerate(operands) if definition.arg_at(at).name in writes]
            is_written = definition.arg_at(position).name in writes
            operands.append(None if type is None else self._wave_operand(type, dice, taken if is_written else ()))
        if Trait.RAW_BITS in definition.traits:
            for at, operand in enumerate(operands):
                if operand is not None and definition.arg_at(at).name in definition.effects.reads:
                    self._settle_nans(operand)
        results = self.b.create(definition, operands, signature.attributes).results
        self._keep([result for result in results if not is_variable(result)], dice)
        if dice.below(6) == 5:
            self._show_variable(dice.among(self.variables[::-1]))

    def _settle_nans(self, operand: Value) -> None:
        """The bits of a computed NaN differ between devices."""
        if isinstance(operand.type, RegisterType) and (dtype := operand.type.dtype).is_float:
            vf = self.b.vf
            is_number = vf.Eq(operand, operand, vf.MaskReg(dtype=dtype), vf.CreateMask(dtype=dtype))
            vf.Select(operand, vf.Duplicate(vf.RegTensor(dtype=dtype), math.nan), operand, is_number)

    def _wave_operand(self, type: Type, dice: Dice, taken: Sequence[Value | None]) -> Value:
        b, roll = self.b, dice.below(256)
        if isinstance(type, ScalarType):
            return b.cast(self._agreed(dice), type) if roll % 2 else b.const(edge_values(type)[roll // 2 % 7], type)
        fitting = [value for value in self.variables[::-1] if value.type == type and value not in taken]
        if fitting and roll % 4 < 3:
            return fitting[roll // 4 % len(fitting)]
        if isinstance(type, RegisterType):
            made = load_register(b, self._rows(f"in{len(self.args)}", type.dtype, readonly=True), self._wave())
        elif roll // 4 % 3 == 0:
            made = b.vf.CreateMask(pattern=dice.among(("ALL", "H", "M3", "VL1")), dtype=dice.among((U8, F32, F16)))
        elif roll // 4 % 3 == 1:
            made = b.vf.UpdateMask(self._agreed(dice) * 19)
        else:
            made = nonzero_lanes(b, self._wave_operand(RegisterType(dice.among((I32, U8))), dice, ()))
        self.variables.append(made)
        return made

    def _wave(self) -> Value:
        wave: Value = self.b.block_id_x() * (self.threads // _SMALLEST_WAVE) + self.b.wave_id()
        return wave

    def _rows(self, name: str, dtype: ScalarType, **promises: bool) -> Value:
        """An array with a register's worth for every wave."""
        return self._array(name, dtype, lane_count(dtype) // _SMALLEST_WAVE, align=BLOCK_BYTES, **promises)

    def _show_variable(self, variable: Value) -> None:
        register = as_register(self.b, variable, UNSIGNED[1]) if isinstance(variable.type, MaskType) else variable
        array = self._rows(f"out{len(self.args)}", register.type.element, noalias=True)
        store_register(self.b, array, self._wave(), register)
        if self.place.repeats:
            self.b.vf.MemBar()
