"""NVIDIA's copy from global memory to LDS, which passes through no register and ends in the background."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import attrs
import numpy as np

from pyir.ir import I32, Array, DeduceError, SmemType, Trait, Type, VectorType
from pyir.registry import INDEX, REGISTER_OP, Arg, Attr, Constraint, Emitter, LLVMValue, Machine
from pyir.registry.schema import POINTER

COPY_BYTES = 16
BUFFER = Arg("dst", "The LDS buffer", Constraint("an LDS buffer", lambda type: isinstance(type, SmemType)))
define = functools.partial(REGISTER_OP, category="NVVM", writes="dst", targets="nvidia")


@attrs.define
class _InFlight:
    """A simulated copy. `age` counts, for each thread, the commits since it began."""

    index: Array
    data: Array
    pending: Array
    age: Array


_in_flight: weakref.WeakKeyDictionary[Any, list[_InFlight]] = weakref.WeakKeyDictionary()


@define(
    "nvvm.cp_async",
    args=[
        BUFFER,
        Arg("dst_index", "Counts elements of dst", INDEX),
        Arg("src", "The array", POINTER),
        Arg("src_index", "Counts elements of src", INDEX),
    ],
    reads="src",
    traits=[Trait.MAY_FAULT],
)
def cp_async(dst: Type, dst_index: Type, src: Type, src_index: Type) -> None:
    """Begin to copy 16 aligned bytes. Until a wait covers the copy they are undefined: all ones, in the simulator."""


@cp_async.evaluate
def _(sim: Machine, dst: Any, dst_index: Array, src: Any, src_index: Array) -> None:
    to, source = (sim.op.operands[position].type.element for position in (0, 2))
    loaded = sim.load(src, src_index, VectorType(source, COPY_BYTES // source.nbytes), COPY_BYTES)
    data = np.ascontiguousarray(loaded).view(f"i{to.nbytes}")
    sim.store(dst, dst_index, np.full_like(data, -1), COPY_BYTES)
    _in_flight.setdefault(dst, []).append(_InFlight(dst_index, data, sim.active, np.zeros((1, 1), np.int32)))


@cp_async.lower
def _(llvm: Emitter, dst: LLVMValue, dst_index: LLVMValue, src: LLVMValue, src_index: LLVMValue) -> None:
    operands = llvm.op.operands
    addresses = [llvm.address(memory, index, memory.type.element) for memory, index in (operands[:2], operands[2:])]
    llvm.call_void("llvm.nvvm.cp.async.cg.shared.global.16", *addresses)


@define("nvvm.cp_async_commit", args=[BUFFER])
def commit(dst: Type) -> None:
    """Close a group: the copies into `dst` that this thread has begun since its last commit."""


@commit.evaluate
def _(sim: Machine, dst: Any) -> None:
    for copy in _in_flight.get(dst, ()):
        copy.age = copy.age + sim.active


commit.lower(lambda llvm, dst: llvm.call_void("llvm.nvvm.cp.async.commit.group"))


@define("nvvm.cp_async_wait", args=[BUFFER], attrs=[Attr("groups", int, 0, "How many may stay in flight")])
def wait(dst: Type, *, groups: int) -> None:
    """Wait for all but this thread's newest groups. Other threads see the data after the next barrier."""
    if not 0 <= groups < 64:
        raise DeduceError(f"groups must be from 0 to 63, got {groups}")


@wait.evaluate
def _(sim: Machine, dst: Any, *, groups: int) -> None:
    for copy in _in_flight.get(dst, ()):
        landing = copy.pending & sim.active & (copy.age > groups)
        sim.store(dst, copy.index, copy.data, COPY_BYTES, landing)
        copy.pending = copy.pending & ~landing
    _in_flight[dst] = [copy for copy in _in_flight.get(dst, ()) if copy.pending.any()]


wait.lower(lambda llvm, dst, *, groups: llvm.call_void("llvm.nvvm.cp.async.wait.group", llvm.constant(groups, I32)))
