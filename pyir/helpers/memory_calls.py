"""The builder's typed spellings of the one load and the one store."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyir.helpers.hints import TemporalHint, is_streaming
from pyir.helpers.methods import OpMethods
from pyir.helpers.presets import GlobalLoad, Index, Operand, SmemStore, SmemVectorLoad, SmemVectorStore, preset
from pyir.ir import (
    BF16,
    F16,
    F32,
    I32,
    I64,
    DataType,
    MemoryType,
    ScalarType,
    SmemType,
    Type,
    UsageError,
    Value,
    VectorType,
)
from pyir.ir.kernel import check_alignment
from pyir.ir.types import COMMON_TYPES
from pyir.registry import Builder

_BY_A_VIEW = "; b.view gives a buffer another type or shape"


def type_of(value: object, what: str) -> Type:
    if not isinstance(value, Value):
        raise UsageError(f"{what} must be a value that a builder made, got {value!r}")
    return value.type


def require_builder(b: object) -> None:
    if not isinstance(b, Builder):
        raise UsageError(f"the first argument must be the builder, got {b!r:.80}")


def ordering_named(name: str) -> str:
    """What rocke calls monotonic, after LLVM, is relaxed."""
    return "relaxed" if name == "monotonic" else name


def _check_lanes(value: Operand, n: int) -> None:
    lanes = value.type.count if isinstance(value, Value) and isinstance(value.type, VectorType) else 1
    if lanes != n:
        raise UsageError(f"n is {n}, but the value has {lanes} lanes")


def _refuse_missing_cast(ptr: object, value: object) -> None:
    """A store writes its value's own bytes. Kernels from rocke rely on that, but for no f64 or fp8 array."""
    if isinstance(ptr, Value) and isinstance(ptr.type, MemoryType) and isinstance(value, Value):
        held, given = ptr.type.element, value.type.element if isinstance(value.type, DataType) else None
        if given and given.is_float and held.is_float and given is not held and held not in COMMON_TYPES:
            raise UsageError(
                f"cannot store {value.type} in {ptr.type}; convert it with b.cast, or store through b.view"
            )


def _at_least_one_element(align: int | None, type: Type) -> int | None:
    """rocke writes `align=1` for no promise. An element is always aligned to its size."""
    has_elements = isinstance(type, DataType | MemoryType)
    return max(check_alignment(align), type.element.nbytes) if align is not None and has_elements else align


class MemoryCalls(Builder, OpMethods):
    """Indices count elements of the accessed scalar type. `align` is by default the access's size, at most 16."""

    def global_load(self, ptr: Value, idx: Index, dtype: Type | None = None, *, align: int | None = None) -> Value:
        """Load `dtype`, by default the pointer's own."""
        dtype = dtype or type_of(ptr, "ptr").element
        return self.memref.load(ptr, idx, type=dtype, align=_at_least_one_element(align, dtype))

    global_load_f16: GlobalLoad = preset(global_load, dtype=F16)
    global_load_bf16: GlobalLoad = preset(global_load, dtype=BF16)
    global_load_f32: GlobalLoad = preset(global_load, dtype=F32)
    global_load_i32: GlobalLoad = preset(global_load, dtype=I32)
    global_load_i64: GlobalLoad = preset(global_load, dtype=I64)

    def global_load_vN(
        self,
        ptr: Value,
        idx: Index,
        dtype: ScalarType,
        n: int,
        *,
        align: int | None = None,
        temporal_hint: TemporalHint = TemporalHint.DEFAULT,
    ) -> Value:
        type, streaming = VectorType(dtype, n), is_streaming(temporal_hint)
        return self.memref.load(ptr, idx, type=type, align=_at_least_one_element(align, type), streaming=streaming)

    def global_load_vN_f16(self, ptr: Value, idx: Index, n: int, *, align: int | None = None) -> Value:
        return self.global_load_vN(ptr, idx, F16, n, align=align)

    def masked_global_load(
        self,
        ptr: Value,
        idx: Index,
        mask: Value | None,
        other: Operand | None,
        dtype: Type,
        *,
        align: int | None = None,
    ) -> Value:
        """Load where `mask` holds; other threads touch no memory and get `other`."""
        if other is not None and not isinstance(other, Value):
            other = self.const(other, dtype)
        return self.memref.load(ptr, idx, mask, other, type=dtype, align=_at_least_one_element(align, dtype))

    def global_store(
        self,
        ptr: Value,
        idx: Index,
        value: Operand,
        *,
        align: int | None = None,
        mask: Value | None = None,
        any_wins: bool = False,
        streaming: bool = False,
    ) -> None:
        _refuse_missing_cast(ptr, value)
        align = _at_least_one_element(align, value.type if isinstance(value, Value) else type_of(ptr, "ptr"))
        self.memref.store(ptr, idx, value, mask, align=align, any_wins=any_wins, streaming=streaming)

    def global_store_vN(
        self,
        ptr: Value,
        idx: Index,
        value: Value,
        n: int,
        *,
        align: int | None = None,
        mask: Value | None = None,
        temporal_hint: TemporalHint = TemporalHint.DEFAULT,
    ) -> None:
        _check_lanes(value, n)
        self.global_store(ptr, idx, value, align=align, mask=mask, streaming=is_streaming(temporal_hint))

    def global_atomic_add(
        self,
        ptr: Value,
        idx: Index,
        value: Operand,
        *,
        align: int | None = None,
        mask: Value | None = None,
        ordering: str = "relaxed",
    ) -> Value:
        """Add atomically; gives the old value. It needs its element's alignment, and gains nothing from more."""
        if align is not None and check_alignment(align) < type_of(ptr, "ptr").element.nbytes:
            raise UsageError(f"align={align} is less than the size of one {ptr.type.element}")
        if ordering_named(ordering) == "relaxed":
            return self.atomic_add(ptr, idx, value, mask)
        return self.atomic(ptr, idx, value, mask, ordering=ordering)

    def smem_alloc(
        self,
        elem: ScalarType,
        shape: Sequence[int],
        name_hint: str | None = None,
        exclusive: bool = False,
        *,
        align: int = SmemType.ALIGN,
    ) -> Value:
        """An LDS buffer that starts at a multiple of `align` bytes. rocke's `exclusive` changes nothing."""
        buffer: Value = self.memref.alloc(type=SmemType(elem, shape, align))  # type: ignore[arg-type]
        buffer.name = name_hint
        return buffer

    def view(self, source: Value, offset: Index = 0, type: MemoryType | None = None) -> Value:
        """A pointer or an LDS buffer from `offset` elements on, as `type` if given. `source + offset` does it too."""
        return self.memref.view(source, offset, type=type)

    def _smem_index(self, smem: Value, indices: Sequence[Index], dtype: ScalarType | None) -> Index:
        type = type_of(smem, "smem")
        if not isinstance(type, SmemType) or dtype not in (None, type.elem):
            advice = _BY_A_VIEW if isinstance(type, SmemType) else ""
            raise UsageError(f"expected an LDS buffer{f' of {dtype}' if dtype else ''}, got {type}{advice}")
        if not isinstance(indices, list | tuple) or len(indices) != len(type.shape):
            raise UsageError(f"{type} takes a list of {len(type.shape)} indices, got {indices!r}{_BY_A_VIEW}")
        flat: Index = indices[0]
        for size, index in zip(type.shape[1:], indices[1:], strict=True):
            if isinstance(index, int | np.integer) and not 0 <= index < size:
                raise UsageError(f"index {index} is outside a dimension of {size} in {type}")
            if isinstance(index, Value):
                self.sim.require_index(index, size=size)
            flat = self.add(self.mul(flat, size, no_overflow=True), index, no_overflow=True)
        return flat

    def smem_load(self, smem: Value, *indices: Index) -> Value:
        """One element, as a scalar."""
        return self.global_load(smem, self._smem_index(smem, indices, None))

    def smem_load_vN(
        self, smem: Value, *indices: Index, n: int, dtype: ScalarType | None = None, align: int | None = None
    ) -> Value:
        """`n` consecutive elements: a vector, even for n=1."""
        index = self._smem_index(smem, indices, dtype)
        return self.global_load_vN(smem, index, smem.type.element, n, align=align)

    def smem_store_vN(
        self,
        smem: Value,
        indices: Sequence[Index],
        value: Operand,
        n: int,
        *,
        dtype: ScalarType | None = None,
        align: int | None = None,
    ) -> None:
        """`n` consecutive elements; n=1 takes a scalar."""
        index = self._smem_index(smem, indices, dtype)
        _check_lanes(value, n)
        if isinstance(value, Value) and value.type.element is not smem.type.element:
            raise UsageError(f"cannot store {value.type} in {smem.type}{_BY_A_VIEW}")
        self.memref.store(smem, index, value, align=align)

    smem_store: SmemStore = preset(smem_store_vN, n=1)
    smem_load_vN_f16: SmemVectorLoad = preset(smem_load_vN, dtype=F16)
    smem_load_vN_bf16: SmemVectorLoad = preset(smem_load_vN, dtype=BF16)
    smem_load_vN_f32: SmemVectorLoad = preset(smem_load_vN, dtype=F32)
    smem_load_vN_i32: SmemVectorLoad = preset(smem_load_vN, dtype=I32)
    smem_store_vN_f16: SmemVectorStore = preset(smem_store_vN, dtype=F16)
    smem_store_vN_bf16: SmemVectorStore = preset(smem_store_vN, dtype=BF16)
    smem_store_vN_f32: SmemVectorStore = preset(smem_store_vN, dtype=F32)
    smem_store_vN_i32: SmemVectorStore = preset(smem_store_vN, dtype=I32)
