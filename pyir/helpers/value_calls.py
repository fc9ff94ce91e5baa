"""The builder's spellings of constants, comparisons, casts and vector ops."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers.memory_calls import type_of
from pyir.helpers.methods import OpMethods
from pyir.helpers.presets import Comparison, Operand, PresetCast, TypedConstant, also_named, preset
from pyir.ir import BF16, F16, F32, I1, I32, I64, DataType, ScalarType, Type, UsageError, Value, VectorType
from pyir.ir.limits import MAX_VECTOR_LENGTH
from pyir.ir.types import SCALAR_TYPES, whole_number
from pyir.registry import Builder


def _element(type: Type) -> ScalarType:
    if not isinstance(type, DataType):
        raise UsageError(f"expected a type such as F32, got {type!r}")
    return type.element


def _lane_count(v: Value) -> int:
    type = type_of(v, "v")
    if not isinstance(type, VectorType):
        raise UsageError(f"expected a vector, got {type}")
    return type.count


class ValueCalls(Builder, OpMethods):
    const_i32: TypedConstant = preset(Builder.const, type=I32)
    const_i64: TypedConstant = preset(Builder.const, type=I64)
    const_f32: TypedConstant = preset(Builder.const, type=F32)

    def _compare(self, a: Operand, b: Operand, *, pred: str) -> Value:
        return self.cmp(a, b, pred=pred)

    cmp_lt: Comparison = preset(_compare, pred="lt")
    cmp_le: Comparison = preset(_compare, pred="le")
    cmp_gt: Comparison = preset(_compare, pred="gt")
    cmp_ge: Comparison = preset(_compare, pred="ge")
    cmp_eq: Comparison = preset(_compare, pred="eq")
    cmp_ne: Comparison = preset(_compare, pred="ne")

    def fcmp(self, pred: str, a: Operand, b: Operand) -> Value:
        return self.arith.fcmp(a, b, pred=pred)

    def neg(self, v: Value) -> Value:
        """Minus an integer; the most negative one wraps to itself."""
        return self.sub(0, v)

    def abs(self, v: Value) -> Value:
        """A number's magnitude; the most negative integer wraps to itself."""
        if type_of(v, "v").element.is_float:
            return self.fabs(v)
        return self.smax(v, self.neg(v)) if v.type.element.is_signed else v

    def cast(self, v: Operand, type: Type) -> Value:
        """Convert each lane to `type`; nothing is built if `v` has it already."""
        if not isinstance(v, Value):
            return self.const(v, type)
        if isinstance(type, VectorType) and type.count != _lane_count(v):
            raise UsageError(f"a cast keeps the number of lanes, so {v.type} cannot become {type}")
        if isinstance(v.type, DataType) and v.type.element is _element(type):
            return v
        return self.arith.cast(v, to=_element(type))

    def _resize(self, call: str, v: Value, type: Type, *, prefix: str) -> Value:
        source, to = type_of(v, "v").element, _element(type)
        wrong_way = to.bits > source.bits if call == "trunc" else to.bits < source.bits
        if source.is_float or to.is_float or wrong_way:
            raise UsageError(f"{call} cannot take {v.type} to {type}")
        if source is I1 and call == "sext" and to is not I1:
            return self.neg(self.cast(v, type))
        if to.bits == source.bits:
            return self.cast(v, type)
        return self.cast(self.cast(v, SCALAR_TYPES.get(f"{prefix}{source.bits}", source)), type)

    @also_named("target", "type")
    def zext(self, v: Value, type: Type) -> Value:
        return self._resize("zext", v, type, prefix="u")

    @also_named("target", "type")
    def sext(self, v: Value, type: Type) -> Value:
        return self._resize("sext", v, type, prefix="i")

    @also_named("target", "type")
    def trunc(self, v: Value, type: Type) -> Value:
        return self._resize("trunc", v, type, prefix="")

    def cast_to_f32(self, v: Value) -> Value:
        return self.cast(v, F32)

    @also_named("target", "type")
    def cast_f32_to(self, v: Operand, type: Type) -> Value:
        if isinstance(v, Value) and v.type.element is not F32:
            raise UsageError(f"expected an f32 value, got {v.type}")
        return self.cast(v, type)

    trunc_f32_to_f16: PresetCast = preset(cast_f32_to, type=F16)
    trunc_f32_to_bf16: PresetCast = preset(cast_f32_to, type=BF16)
    vec_cast_f32_to = cast_f32_to

    def sitofp_f32(self, v: Value) -> Value:
        if type_of(v, "v").element.is_float:
            raise UsageError(f"expected an integer, got {v.type}")
        return self.cast(v, F32)

    @also_named("target", "type")
    def bitcast(self, v: Operand, type: Type) -> Value:
        return v if isinstance(v, Value) and v.type == type else self.arith.bitcast(v, to=type)

    vec_bitcast = bitcast

    def vec_extract(self, v: Value, i: int) -> Value:
        return self.vector.extract(v, index=i)

    def vec_insert(self, v: Value, scalar: Operand, i: int) -> Value:
        return self.vector.insert(v, scalar, index=i)

    @also_named("components", "values")
    def vec_pack(self, values: Sequence[Operand], elem: ScalarType | None = None) -> Value:
        if not isinstance(values, list | tuple):
            raise UsageError(f"vec_pack takes a list of scalars, got {values!r}")
        if elem is not None:
            values = [v if isinstance(v, Value) else self.const(v, elem) for v in values]
            for wrong in (v for v in values if isinstance(v, Value) and v.type != elem):
                raise UsageError(f"a vector of {elem} cannot hold {wrong.type}")
        return self.vector.pack(*values)

    def vec_unpack(self, v: Value) -> list[Value]:
        """Every lane, as scalars."""
        return [self.vec_extract(v, i) for i in range(_lane_count(v))]

    def vec_splat(self, scalar: Operand, n: int) -> Value:
        return self.vector.pack(*[scalar] * whole_number(n, "n", 1, MAX_VECTOR_LENGTH))

    def vec_slice(self, v: Value, start: int, n: int) -> Value:
        start = whole_number(start, "start", 0, _lane_count(v) - 1)
        lanes = range(start, start + whole_number(n, "n", 1, _lane_count(v) - start))
        return self.vector.shuffle(v, lanes=tuple(lanes))

    def vec_concat(self, a: Value, b: Value) -> Value:
        if _lane_count(a) != _lane_count(b):
            return self.vec_pack(self.vec_unpack(a) + self.vec_unpack(b))
        return self.vector.shuffle(a, b, lanes=tuple(range(2 * _lane_count(a))))
