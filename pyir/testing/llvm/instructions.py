"""LLVM's instructions for control, memory and the lanes of a vector."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pyir.index.layout import next_power_of_two
from pyir.ir import Array
from pyir.testing.llvm.machine import Machine, model
from pyir.testing.llvm.values import NoModel, Type, Value, choose, concatenate, reinterpret


@model("br")
def _branch(m: Machine, condition: Value | None = None) -> None:
    if condition is None:
        return m.branch((m.active, m.instruction.labels[0]))
    m.require_defined(condition, "the condition")
    taken, (then, otherwise) = m.scalars(condition) == 1, m.instruction.labels
    m.branch((m.active & taken, then), (m.active & ~taken, otherwise))


model("ret")(Machine.end)
model(r"unreachable|llvm\.trap")(lambda m: m.report(m.active, "a thread gets here"))
model(r'asm "", "(~\{memory\})?"')(lambda m: None)
model(r"llvm\.arithmetic\.fence\..+|addrspacecast")(lambda m, x: x)
model("bitcast")(lambda m, x: reinterpret(x, m.instruction.type))
model("freeze")(lambda m, x: Value(x.type, x.bits))


@model("fence")
def _fence(m: Machine) -> None:
    """Memory is up to date here but for copies, and AMD's end at a block's release. Nothing else shows a fence."""
    if 'syncscope("workgroup") release' in m.text:
        m.memory.end_copies(m.active, 0)


@model(r"llvm\.assume")
def _assume(m: Machine, condition: Value) -> None:
    m.require_defined(condition, "the condition")
    m.report(m.active & (m.scalars(condition) == 0), "the condition is false")


@model("select")
def _select(m: Machine, condition: Value, a: Value, b: Value) -> Value:
    return m.tainted(choose(condition.bits == 1, a, b), condition)


def _lanes(vector: Value, lanes: Array | slice) -> Value:
    bits = vector.bits[:, lanes]
    poison = None if vector.poison is None or not vector.poison[:, lanes].any() else vector.poison[:, lanes]
    return Value(Type(vector.type.width, bits.shape[1], vector.type.float_dtype), bits, poison)


@model("extractelement|extractvalue")
def _extract(m: Machine, vector: Value, index: Value) -> Value:
    outside = index.bits >= vector.type.lanes
    first, *others = np.unique(np.where(outside, 0, index.bits)).tolist()
    value = _lanes(vector, slice(first, first + 1))
    for lane in others:
        value = choose(index.bits == lane, _lanes(vector, slice(lane, lane + 1)), value)
    if ", i1 } " in m.text and first == 1:  # a struct's flag is held as wide as its other field
        value = Value(Type(1), value.bits.astype(np.uint8), value.poison)
    return m.tainted(value, index, poison=outside)


@model("insertelement|insertvalue")
def _insert(m: Machine, vector: Value, scalar: Value, index: Value) -> Value:
    value = choose(index.bits != np.arange(vector.type.lanes), vector, scalar)
    return m.tainted(value, index, poison=index.bits >= vector.type.lanes)


@model("shufflevector")
def _shuffle(m: Machine, a: Value, b: Value, mask: Value) -> Value:
    return m.tainted(_lanes(concatenate(a, b), mask.bits[0]), mask)


@model("getelementptr")
def _advance(m: Machine, pointer: Value, index: Value) -> Value:
    flags, stride = m.instruction.flags, next_power_of_two(m.instruction.type.nbytes)
    address = pointer.bits + (index.signed.astype(np.int64) * stride).view(np.uint64)
    broken: Array = (index.signed < 0) & ("nuw" in flags)
    if "inbounds" in flags:
        broken = broken | ((index.bits != 0) & ~(m.memory.in_bounds(pointer.bits) & m.memory.in_bounds(address)))
    return m.result(address, pointer, index, poison=broken, type=pointer.type)


def load(m: Machine, addresses: Array, type: Type, align: int, threads: Array) -> Value:
    data, undefined = m.memory.read(addresses, type.nbytes, align, threads)
    poison = np.asarray(undefined.reshape(len(data), type.lanes, -1).any(axis=2)) if undefined.any() else None
    return m.tainted(Value(type, data.view(type.storage)), poison=poison)


def store(m: Machine, addresses: Array, value: Value, align: int, threads: Array) -> None:
    undefined = None
    if value.poison is not None:
        m.require_defined(value, "the value", threads & ~m.memory.is_lds(addresses))
        undefined = m.spread(value.poison > 0).repeat(value.bits.itemsize, axis=1)
    m.memory.write(addresses, np.ascontiguousarray(m.spread(value.bits)).view(np.uint8), align, threads, undefined)


def addresses_of(m: Machine, pointer: Value, threads: Array | None = None) -> Array:
    m.require_defined(pointer, "the address", threads)
    return m.scalars(pointer)


@model("load")
def _(m: Machine, pointer: Value) -> Value:
    type = m.instruction.type
    return load(m, addresses_of(m, pointer), type, m.instruction.align or type.nbytes, m.active)


@model("store")
def _(m: Machine, value: Value, pointer: Value) -> None:
    store(m, addresses_of(m, pointer), value, m.instruction.align or value.type.nbytes, m.active)


_ATOMICS: dict[str, Callable[[Value, Value], Array]] = {
    "add": lambda old, new: old.bits + new.bits,
    "sub": lambda old, new: old.bits - new.bits,
    "and": lambda old, new: old.bits & new.bits,
    "or": lambda old, new: old.bits | new.bits,
    "xor": lambda old, new: old.bits ^ new.bits,
    "max": lambda old, new: np.maximum(old.signed, new.signed),
    "min": lambda old, new: np.minimum(old.signed, new.signed),
    "umax": lambda old, new: np.maximum(old.bits, new.bits),
    "umin": lambda old, new: np.minimum(old.bits, new.bits),
    "fadd": lambda old, new: old.floats + new.floats,
    "fmax": lambda old, new: np.fmax(old.floats, new.floats),
    "fmin": lambda old, new: np.fmin(old.floats, new.floats),
    "xchg": lambda old, new: new.bits if new.type.float_dtype is None else new.floats,
}


@model("atomicrmw")
def _atomic(m: Machine, pointer: Value, value: Value) -> Value:
    if not (operations := m.instruction.flags & _ATOMICS.keys()):
        raise NoModel(f"there is no model of atomicrmw {' '.join(m.instruction.flags)}")
    combine, type = _ATOMICS[min(operations)], value.type
    return take_turns(m, pointer, type, lambda old: m.result(combine(old, value), old, value, type=type))


def take_turns(m: Machine, pointer: Value, type: Type, update: Callable[[Value], Value]) -> Value:
    """Threads update a cell in the order of their numbers. Gives what each found."""
    addresses = addresses_of(m, pointer)
    cells = np.stack([addresses, (m.block * m.memory.is_lds(addresses)).astype(np.uint64)], axis=1)
    cells = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    seen, left = Value(type, np.zeros((1, type.lanes), type.storage)), m.active
    while left.any():
        turn = np.zeros_like(left)
        turn[np.flatnonzero(left)[np.unique(cells[left], return_index=True)[1]]] = True
        old = load(m, addresses, type, type.nbytes, turn)
        store(m, addresses, update(old), type.nbytes, turn)
        seen, left = choose(turn[:, None], old, seen), left & ~turn
    return seen
