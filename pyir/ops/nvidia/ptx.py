"""What NVIDIA's asynchronous instructions share: inline PTX, and queues of groups."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyir.ir import F32, I1, I32, DeduceError, Trait, Type, Value
from pyir.registry import REGISTER_OP, Attr, Emitter, LLVMValue
from pyir.targets import LLVMType

GENERIC_POINTER = LLVMType("ptr")
GROUPS = Attr("groups", int, 0, "How many may stay in flight")
_CONSTRAINTS: dict[Type, str] = {I1: "b", I32: "r", F32: "f", GENERIC_POINTER: "l"}

define_fence = functools.partial(REGISTER_OP, category="NVVM", barrier=True, traits=[Trait.THREAD_FENCE])


def check_groups(groups: int) -> None:
    if not 0 <= groups < 64:
        raise DeduceError(f"groups must be from 0 to 63, got {groups}")


def ptx(
    llvm: Emitter, text: str, *inputs: LLVMValue, mask: LLVMValue | None = None, updated: Sequence[LLVMValue] = ()
) -> list[LLVMValue]:
    """Write `text`, in which `$0` and so on are the `updated` registers and then the inputs. Gives the former.

    With a mask, which is the last input, only its threads run each statement.
    """
    if mask is not None:
        text = " ".join(f"@${len(updated) + len(inputs)} {statement.strip()};" for statement in text.split(";")[:-1])
        inputs = (*inputs, mask)
    constraints = [
        *[f"={_CONSTRAINTS[register.type]}" for register in updated],
        *[_CONSTRAINTS[value.type] for value in inputs],
        *map(str, range(len(updated))),
        "~{memory}",
    ]
    call = f'asm sideeffect "{text}", "{",".join(constraints)}"({", ".join(map(str, [*inputs, *updated]))}) convergent'
    if not updated:
        llvm.statement(f"call void {call}")
        return []
    fields = llvm.struct([register.type for register in updated])
    struct = llvm.emit(fields, f"call {fields} {call}")
    return [llvm.emit(register.type, f"extractvalue {struct}, {slot}") for slot, register in enumerate(updated)]


def lds_address(llvm: Emitter, buffer: Value, index: Value) -> LLVMValue:
    return llvm.convert("ptrtoint", llvm.address(buffer, index, buffer.type.element), I32)
