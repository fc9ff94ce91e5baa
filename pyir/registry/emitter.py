"""What a `lower` hook can ask of the LLVM text emitter."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Protocol

import attrs

from pyir.ir.constant import Number
from pyir.ir.errors import CompileError
from pyir.ir.graph import Op, Region, Value
from pyir.ir.records import Type
from pyir.ir.types import BF16, F16, F32, F64, DataType, PtrType, ScalarType, SmemType, VectorType
from pyir.targets import Intrinsic, LLVMType, Target

_FLOAT_NAMES = {F16.format: "half", BF16.format: "bfloat", F32.format: "float", F64.format: "double"}


@functools.lru_cache(maxsize=1024)
def llvm_type(type: Type) -> str:
    """A vector of one lane is its scalar, because LLVM's back ends mishandle `<1 x T>`.

    A float format that LLVM lacks is an integer of its size.
    """
    if isinstance(type, DataType) and type.lanes == 1:
        return _FLOAT_NAMES.get(type.element.format) or f"i{type.element.bits}"
    if isinstance(type, VectorType):
        return f"<{type.count} x {llvm_type(type.elem)}>"
    if isinstance(type, PtrType | SmemType):
        return "ptr addrspace(1)" if isinstance(type, PtrType) else "ptr addrspace(3)"
    if isinstance(type, LLVMType):
        return type.text
    raise CompileError(f"a value of type {type} has no form in machine code")


def llvm_suffix(type: DataType) -> str:
    """How the name of an overloaded intrinsic spells `type`."""
    element = type.element
    scalar = element.name if element.format in _FLOAT_NAMES else f"i{element.bits}"
    return f"v{type.lanes}{scalar}" if type.lanes > 1 else scalar


@attrs.frozen
class LLVMValue:
    """A value in LLVM text: `ref` is its bare name, and it formats with its type, as in `float %3`."""

    type: Type
    ref: str

    def __str__(self) -> str:
        return f"{llvm_type(self.type)} {self.ref}"


class Emitter(Protocol):
    op: Op
    target: Target
    block: str
    """The label of the basic block being written."""
    float_flags: str
    """The fast-math flags that the user allowed, each followed by a space."""
    members: LLVMValue
    """Where lanes are independent, the mask of those that run this op together."""

    @property
    def op_counts(self) -> Counter[str]:
        """How often each op stands in the kernel, by name."""

    @property
    def vector_lengths(self) -> frozenset[int]:
        """The lengths of all vectors that the kernel's ops give."""

    def emit(self, type: Type, instruction: str) -> LLVMValue:
        """Write an instruction that gives a value."""

    def statement(self, instruction: str) -> None:
        """Write an instruction that gives none."""

    def intrinsic(self, row: Intrinsic, *args: LLVMValue | Number, flags: str = "", after: str = "") -> LLVMValue:
        """Call a declared intrinsic. A number takes its parameter's type. `flags` go before the call's type, and the
        attributes in `after` behind its arguments."""

    def call(self, name: str, type: Type, *args: LLVMValue, flags: str = "") -> LLVMValue:
        """Call an intrinsic by name, with the signature that `type` and `args` give it."""

    def call_void(self, name: str, *args: LLVMValue) -> None: ...

    def declare(self, name: str, result: str, *args: LLVMValue) -> str:
        """Declare an intrinsic whose result is the LLVM type `result`; gives the text that follows `call`."""

    def struct(self, fields: Sequence[Type]) -> LLVMType:
        """The type of inline assembly that gives several values. It has a name, so each use of it is short."""

    def constant(self, value: Number, type: DataType) -> LLVMValue: ...

    def convert(self, instruction: str, value: LLVMValue, type: Type) -> LLVMValue:
        """One of LLVM's casts; nothing if LLVM sees no change of type."""

    def address(self, memory: Value, index: Value, element: ScalarType) -> LLVMValue:
        """A pointer to an element, in the form that addresses most cheaply."""

    def allocate(self, type: SmemType) -> LLVMValue: ...

    def alias_scope(self, memory: LLVMValue) -> str:
        """The metadata that goes behind an access to `memory`."""

    def hidden_parameter(self, key: Hashable) -> LLVMValue:
        """One that the launcher adds to the kernel's own, such as a tensor map."""

    def fresh(self, type: Type) -> LLVMValue:
        """A name to define later, for phis."""

    def label(self) -> str: ...

    def begin(self, label: str) -> None: ...

    def phi(self, value: LLVMValue, incoming: Sequence[tuple[LLVMValue, str]], block: str) -> LLVMValue:
        """Define `value` at the top of `block`."""

    def region(self, region: Region, args: Sequence[LLVMValue], members: LLVMValue) -> Sequence[LLVMValue] | None:
        """Write a region's ops and give what it yields; None if it ends the thread."""

    def members_where(self, condition: LLVMValue, members: LLVMValue, region: Region) -> LLVMValue:
        """Those of `members` in which `condition` holds, if `region` needs to know."""

    def trip_condition(self, again: LLVMValue, body: Region) -> LLVMValue:
        """`again`, in a form that keeps a cross-lane op before a break inside its loop."""
