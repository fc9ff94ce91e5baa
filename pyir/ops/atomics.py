"""Atomics on global memory and LDS, and the fence that orders other accesses around them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from pyir.ir import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U32,
    U64,
    Array,
    DataType,
    DeduceError,
    MemoryType,
    Op,
    SmemType,
    Trait,
    Type,
    Uniformity,
    Value,
    VectorType,
)
from pyir.ir.interfaces.memory import ACQUIRING, ORDERINGS, RELEASING, Ordered
from pyir.ir.types import INT_OF_BITS
from pyir.ops.elementwise import data_type
from pyir.ops.memory import MASK, POSITION, PTR, lower_masked
from pyir.ops.subnormals import FlushingAdd
from pyir.registry import NUMERIC, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, llvm_type
from pyir.targets import LLVMType

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

INTEGERS = (I32, U32, I64, U64)
WORDS = (*INTEGERS, F32, F64)
SWAPPED = (*WORDS, I8, I16)
HALVES = (F16, BF16, VectorType(F16, 2), VectorType(BF16, 2))

define = functools.partial(REGISTER_OP, category="Memory", uniformity=Uniformity.VARYING)
updating = functools.partial(define, reads="ptr", writes="ptr", traits=[Trait.MAY_FAULT])


def _ordering(default: str, *, without: tuple[str, ...] = ()) -> Attr:
    choices = [ordering for ordering in ORDERINGS if ordering not in without]
    return Attr("ordering", str, default, "How it orders the thread's other accesses", choices=choices)


class _ByAttribute(Ordered):
    def ordering(self) -> str:
        return str(self.op.attrs["ordering"])


class _Exchange:
    """As much of a ufunc as a simulated atomic needs."""

    def __call__(self, old: Array, new: Array) -> Array:
        return new

    def accumulate(self, terms: Array, dtype: DTypeLike) -> Array:
        return terms


_KINDS: dict[str, tuple[Any, tuple[DataType, ...]]] = {
    "add": (np.add, WORDS + HALVES),
    "min": (np.fmin, WORDS),
    "max": (np.fmax, WORDS),
    "and": (np.bitwise_and, INTEGERS),
    "or": (np.bitwise_or, INTEGERS),
    "xor": (np.bitwise_xor, INTEGERS),
    "exchange": (_Exchange(), WORDS),
}
KIND = Attr("kind", str, "add", "How to combine them", choices=_KINDS)


def check_kind(kind: str, value: DataType) -> None:
    if value not in _KINDS[kind][1]:
        raise DeduceError(f"an atomic {kind} takes {', '.join(map(str, _KINDS[kind][1]))}, but not {value}")


def _check_element(ptr: MemoryType, value: DataType) -> None:
    if value.element is not ptr.element:
        raise DeduceError(f"the value is {value}, which is no element of {ptr}")


def _is_global(op: Op) -> bool:
    return not isinstance(op.operands[0].type, SmemType)


def _syncscope(llvm: Emitter, *, is_device: bool) -> str:
    backend = llvm.target.backend
    return f'syncscope("{backend.device_scope if is_device else backend.block_scope}")'


def _access(llvm: Emitter) -> tuple[LLVMValue, str]:
    """An atomic's address and scope."""
    memory, index = llvm.op.operands[:2]
    return llvm.address(memory, index, memory.type.element), _syncscope(llvm, is_device=_is_global(llvm.op))


def _in_llvm(ordering: str) -> str:
    return "monotonic" if ordering == "relaxed" else ordering


@updating(
    "memref.atomic",
    args=[PTR, POSITION, Arg("value", "What to combine the element with", NUMERIC, like="ptr"), MASK],
    attrs=[KIND, _ordering("relaxed")],
    method="atomic",
)
def atomic(ptr: MemoryType, index: Type, value: DataType, mask: Type | None, *, kind: str, ordering: str) -> DataType:
    """Change one element atomically and give its old value (zero where masked off).

    Elements have 32 or 64 bits. `add` also takes f16 and bf16, singly or as a pair at an even index. `min` and `max`
    pass over a NaN, and give either of two zeros. In global memory an f32 add takes subnormals for zero on gfx90a
    and on NVIDIA.
    """
    _check_element(ptr, value)
    check_kind(kind, value)
    return value


atomic.implements(_ByAttribute)


@atomic.evaluate
def _(sim: Machine, ptr: Any, index: Array, value: Array, mask: Array | None, *, kind: str, ordering: str) -> Array:
    adds_global_f32 = kind == "add" and sim.op.result.type is F32 and _is_global(sim.op)
    flushes = adds_global_f32 and sim.target.hardware.float_atomics_flush
    return sim.atomic(ptr, index, value, FlushingAdd() if flushes else _KINDS[kind][0], mask, ordering=ordering)


def _operation(kind: str, type: DataType) -> str:
    if kind == "exchange":
        return "xchg"
    if type.element.is_float:
        return f"f{kind}"
    return f"u{kind}" if kind in ("min", "max") and not type.element.is_signed else kind


def _between_fences(llvm: Emitter, ordering: str, scope: str, relaxed: Callable[[], LLVMValue]) -> LLVMValue:
    """For a back end that writes every `atomicrmw` as a relaxed one, whatever its ordering."""
    if ordering in RELEASING:
        llvm.statement(f"fence {scope} {'seq_cst' if ordering == 'seq_cst' else 'release'}")
    old = relaxed()
    if ordering in ACQUIRING:
        llvm.statement(f"fence {scope} acquire")
    return old


@atomic.lower
def _(
    llvm: Emitter,
    ptr: LLVMValue,
    index: LLVMValue,
    value: LLVMValue,
    mask: LLVMValue | None,
    *,
    kind: str,
    ordering: str,
) -> LLVMValue | None:
    type, (address, scope) = data_type(value), _access(llvm)
    hints = "".join(f", !{hint} !{{}}" for hint in llvm.target.backend.atomic_hints if _is_global(llvm.op))

    def update(ordering: str = "relaxed") -> LLVMValue:
        operation = _operation(kind, type)
        return llvm.emit(type, f"atomicrmw {operation} {address}, {value} {scope} {_in_llvm(ordering)}{hints}")

    if llvm.target.workarounds.fence_ordered_atomics:
        return lower_masked(llvm, mask, lambda: _between_fences(llvm, ordering, scope, update))
    return lower_masked(llvm, mask, lambda: update(ordering))


@updating(
    "memref.atomic_add", args=[PTR, POSITION, Arg("value", "What to add", WORDS, like="ptr"), MASK], method="atomic_add"
)
def atomic_add(ptr: MemoryType, index: Type, value: DataType, mask: Type | None) -> DataType:
    """A relaxed `memref.atomic` that adds."""
    if value != ptr.element:
        raise DeduceError(f"cannot add {value} to an element of {ptr}")
    return value


@atomic_add.expand
def _(b: IRBuilder, ptr: Value, index: Value, value: Value, mask: Value | None) -> Value:
    return b.atomic(ptr, index, value, mask)


@updating(
    "memref.atomic_cas",
    args=[
        PTR,
        POSITION,
        Arg("expected", "The bits that the element must have", SWAPPED, like="ptr"),
        Arg("value", "What to write if it has them", SWAPPED, like="ptr"),
        MASK,
    ],
    attrs=[_ordering("relaxed")],
    method="atomic_cas",
)
def atomic_cas(
    ptr: MemoryType, index: Type, expected: DataType, value: DataType, mask: Type | None, *, ordering: str
) -> DataType:
    """Compare and swap. It gives the old value (zero where masked off), and releases only if it writes."""
    _check_element(ptr, expected)
    _check_element(ptr, value)
    return value


atomic_cas.implements(_ByAttribute)


@atomic_cas.evaluate
def _(sim: Machine, ptr: Any, index: Array, expected: Array, value: Array, mask: Array | None, *, ordering: str) -> Any:
    return sim.compare_and_swap(ptr, index, expected, value, mask, ordering=ordering)


@atomic_cas.lower
def _(
    llvm: Emitter,
    ptr: LLVMValue,
    index: LLVMValue,
    expected: LLVMValue,
    value: LLVMValue,
    mask: LLVMValue | None,
    *,
    ordering: str,
) -> LLVMValue | None:
    word, (address, scope) = INT_OF_BITS[data_type(value).element.bits], _access(llvm)
    old, new = (llvm.convert("bitcast", operand, word) for operand in (expected, value))
    on_failure = {"release": "relaxed", "acq_rel": "acquire"}.get(ordering, ordering)

    def swap() -> LLVMValue:
        text = f"cmpxchg {address}, {old}, {new} {scope} {_in_llvm(ordering)} {_in_llvm(on_failure)}"
        outcome = llvm.emit(LLVMType(f"{{ {llvm_type(word)}, i1 }}"), text)
        return llvm.convert("bitcast", llvm.emit(word, f"extractvalue {outcome}, 0"), value.type)

    return lower_masked(llvm, mask, swap)


@define(
    "memref.atomic_load",
    args=[PTR, POSITION, MASK],
    attrs=[_ordering("acquire", without=("release", "acq_rel"))],
    reads="ptr",
    traits=[Trait.MAY_FAULT, Trait.ANCHORED],
    method="atomic_load",
)
def atomic_load(ptr: MemoryType, index: Type, mask: Type | None, *, ordering: str) -> DataType:
    """Read an element of 32 or 64 bits that other threads may be changing with atomics (zero where masked off)."""
    if ptr.element not in WORDS:
        raise DeduceError(f"it reads an element of 32 or 64 bits, but got {ptr}")
    return ptr.element


atomic_load.implements(_ByAttribute)


@atomic_load.evaluate
def _(sim: Machine, ptr: Any, index: Array, mask: Array | None, *, ordering: str) -> Array:
    return sim.atomic_load(ptr, index, sim.op.result.type.element, mask, ordering=ordering)


@atomic_load.lower
def _(llvm: Emitter, ptr: LLVMValue, index: LLVMValue, mask: LLVMValue | None, *, ordering: str) -> LLVMValue | None:
    type, (address, scope) = ptr.type.element, _access(llvm)
    text = f"load atomic {llvm_type(type)}, {address} {scope} {_in_llvm(ordering)}, align {type.nbytes}"
    return lower_masked(llvm, mask, lambda: llvm.emit(type, text))


@define(
    "memref.atomic_store",
    args=[PTR, POSITION, Arg("value", "What to write", NUMERIC, like="ptr"), MASK],
    attrs=[_ordering("release", without=("acquire", "acq_rel"))],
    writes="ptr",
    traits=[Trait.MAY_FAULT],
    uniformity=None,
    method="atomic_store",
)
def atomic_store(ptr: MemoryType, index: Type, value: DataType, mask: Type | None, *, ordering: str) -> None:
    """Write an element of 32 or 64 bits that other threads may be reading or changing with atomics.

    A relaxed one may also write a smaller element, or up to 16 aligned bytes of them, where others only do the same.
    Each element then comes from one of the writers.
    """
    _check_element(ptr, value)
    if value not in WORDS and (ordering != "relaxed" or value.nbytes not in (1, 2, 4, 8, 16)):
        raise DeduceError(f"it writes an element of 32 or 64 bits, or if relaxed up to 16 bytes, but not {value}")


atomic_store.implements(_ByAttribute)


@atomic_store.evaluate
def _(sim: Machine, ptr: Any, index: Array, value: Array, mask: Array | None, *, ordering: str) -> None:
    sim.atomic_store(ptr, index, value, mask, ordering=ordering)


@atomic_store.lower
def _(
    llvm: Emitter, ptr: LLVMValue, index: LLVMValue, value: LLVMValue, mask: LLVMValue | None, *, ordering: str
) -> None:
    address, scope = _access(llvm)
    access = f"atomic {value}, {address} {scope} {_in_llvm(ordering)}" if value.type in WORDS else f"{value}, {address}"
    text = f"store {access}, align {data_type(value).nbytes}"
    lower_masked(llvm, mask, lambda: llvm.statement(text))


@REGISTER_OP(
    "memref.fence",
    category="Memory",
    attrs=[
        _ordering("acq_rel", without=("relaxed",)),
        Attr("scope", str, "device", "The threads for which it orders them", choices=("block", "device")),
    ],
    method="memory_fence",
)
def fence(*, ordering: str, scope: str) -> None:
    """Make the thread's later atomics release what came before it, and its earlier ones acquire. Nobody waits."""


fence.implements(_ByAttribute)
fence.evaluate(lambda sim, *, ordering, scope: sim.fence(ordering, scope))


@fence.lower
def _(llvm: Emitter, *, ordering: str, scope: str) -> None:
    llvm.statement(f"fence {_syncscope(llvm, is_device=scope == 'device')} {ordering}")
