"""Compare-and-swap, the barrier for staggered waves, and the size of the grid."""

from __future__ import annotations

import numpy as np

from pyir.testing.llvm.instructions import take_turns
from pyir.testing.llvm.machine import Machine, model
from pyir.testing.llvm.memory import Region
from pyir.testing.llvm.values import Type, Value, choose, concatenate


@model("cmpxchg")
def _compare_and_swap(m: Machine, pointer: Value, expected: Value, new: Value) -> Value:
    old = take_turns(m, pointer, new.type, lambda old: m.tainted(choose(old.bits == expected.bits, new, old), expected))
    return concatenate(old, m.result(old.bits == expected.bits, old, expected, type=new.type))


model(r"llvm\.nvvm\.barrier\.cta\.sync\.all")(lambda m, number: m.wait_for_block())


@model(r"llvm\.nvvm\.read\.ptx\.sreg\.nctaid\.(?P<axis>[xyz])")
def _grid_size(m: Machine, axis: str) -> Value:
    return m.result(np.full((1, 1), m.grid["xyz".index(axis)]))


@model(r"llvm\.amdgcn\.implicitarg\.ptr")
def _hidden_arguments(m: Machine) -> Value:
    """In version 5 of the code object they begin with the three block counts."""
    counts = np.array([m.grid], np.uint32).view(np.uint8)
    address = m.memory.add(Region("the hidden arguments", counts, ["readonly"]))
    return Value(Type(64), np.full((1, 1), address, np.uint64))
