"""A whole LLVM module for one kernel: its symbol, signature, LDS and attributes."""

from __future__ import annotations

import re

import attrs

from pyir.codegen.emitter import LDS_SYMBOL, SCOPE_OF_COPIES, BodyEmitter
from pyir.codegen.intrinsics import Callee
from pyir.ir import I1, Kernel, Param, PtrType, ScalarType
from pyir.ir.interfaces.memory import Ordered, ordering_of
from pyir.ir.types import INT_OF_BITS
from pyir.ops.nvidia.launches import may_start_early
from pyir.ops.nvidia.tensor_map import declare_stand_ins, tensor_maps
from pyir.ops.printing import BUFFER, Records
from pyir.passes.analysis import own_accesses, written_params
from pyir.registry import LLVMValue, llvm_type
from pyir.targets import Target

_RESERVED_IN_PTX = {"_", "WARP_SZ", "function_name", "inlined_at"}


@attrs.frozen
class LLVMModule:
    text: str
    symbol: str
    lds_bytes: int
    dynamic_lds: int
    callees: tuple[Callee, ...]


def symbol_for(name: str) -> str:
    """A kernel's name as an identifier that LLVM, ELF and PTX all take."""
    symbol = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", name, flags=re.ASCII)
    return f"k_{symbol}" if symbol[0].isdigit() or symbol in _RESERVED_IN_PTX else symbol


def _promised(kernel: Kernel, body: BodyEmitter) -> list[Param]:
    """The parameters, with only those promises that hold in LLVM's sense.

    To LLVM, `noalias` also says that no other thread writes the array, and so that no barrier or acquire can change it.
    Where a barrier has fences, they hold stores in place regardless.
    """
    if may_start_early(kernel):  # the launch before may still be writing any of them
        return [attrs.evolve(param, noalias=False) for param in kernel.params]
    ops = [op for op in kernel.walk() if op.definition.effects.barrier or op.implements(Ordered)]
    shows_stores = any(op.definition.effects.barrier or ordering_of(op) != "relaxed" for op in ops)
    at_risk = shows_stores and (body.target.workarounds.drop_noalias_at_barriers or body.reads_what_it_writes)
    written = written_params(kernel) if at_risk else [False] * len(kernel.params)
    # LLVM takes an array that is noalias and never written for constant, and crashes on an atomic load from it.
    loads = [op for op in ops if op.implements(Ordered) and not op.definition.effects.writes]
    polled = {access.root for op in loads for access in own_accesses(op)}
    return [
        attrs.evolve(param, noalias=False) if is_written or value in polled else param
        for param, value, is_written in zip(kernel.params, kernel.body.args, written, strict=True)
    ]


def _parameter(param: Param, number: int, body: BodyEmitter) -> tuple[str, LLVMValue]:
    """The parameter's declaration and its value. Small scalars travel as integers of their size."""
    name, type = f"%arg{number}", param.type
    if isinstance(type, PtrType):
        promises = [flag for flag in ("noalias", "readonly", "writeonly") if getattr(param, flag)]
        align = max(param.align or 1, type.pointee.nbytes)
        return " ".join([llvm_type(type), *promises, f"align {align}", name]), LLVMValue(type, name)
    is_small = isinstance(type, ScalarType) and type.bits < 32
    passed = LLVMValue(INT_OF_BITS[8 * type.element.nbytes] if is_small else type, name)
    return str(passed), body.convert("trunc" if type is I1 else "bitcast", passed, type)


def _function_attributes(target: Target, threads: int, body: BodyEmitter) -> str:
    unused = [flag for intrinsic, flag in target.backend.optional_inputs if intrinsic not in body.declarations]
    return " ".join([target.backend.kernel_attributes.replace("{threads}", str(threads)), *unused])


def emit_module(kernel: Kernel, target: Target, *, fast_math: bool) -> LLVMModule:
    """LLVM text for a kernel in which every op has a `lower` hook."""
    symbol, threads = symbol_for(kernel.name), kernel.threads(target)
    lds_bytes = kernel.lds_bytes()
    pooled = lds_bytes > (target.hardware.static_lds_bytes or lds_bytes)
    body = BodyEmitter(kernel, target, fast_math=fast_math, pooled_lds=pooled)
    parameters = [_parameter(param, number, body) for number, param in enumerate(_promised(kernel, body))]
    args = [value for _, value in parameters]
    if Records.of(kernel):
        parameters.append((str(BUFFER), BUFFER))
    maps = tensor_maps(kernel)
    for number, array in enumerate(maps):
        parameters.append(array.declare(body, f"%map{number}"))
        _, body.hidden[array] = parameters[-1]
    if body.region(kernel.body, args, body.members) is not None:
        body.statement("ret void")

    if pooled:
        align = max(buffer.align for buffer in body.buffers.values())
        lines = [f"{LDS_SYMBOL}0 = external addrspace(3) global [0 x i8], align {align}"]
    else:
        lines = [
            f"{LDS_SYMBOL}{number} = internal addrspace(3) global [{buffer.nbytes} x i8] poison, align {buffer.align}"
            for number, buffer in enumerate(body.buffers.values())
        ]
    convention = target.backend.calling_convention
    signature = f"{convention} void @{symbol}({', '.join(declaration for declaration, _ in parameters)})"
    lines += [
        *[f"{name} = type {{ {fields} }}" for fields, name in body.structs.items()],
        *declare_stand_ins(maps),
        f"define {signature} #0 !reqd_work_group_size !0 {{",
        body.text(),
        "}",
        *[callee.declaration for callee in body.declarations.values()],
        f"attributes #0 = {{ convergent nounwind {_function_attributes(target, threads, body)} }}",
        f"!0 = !{{i32 {threads}, i32 1, i32 1}}",
        *(SCOPE_OF_COPIES if body.waits_by_itself else ()),
    ]
    if flags := dict(enumerate(target.backend.module_flags, 1)):
        lines.append(f"!llvm.module.flags = !{{{', '.join(f'!{number}' for number in flags)}}}")
        lines += [f"!{number} = !{{{flag}}}" for number, flag in flags.items()]
    callees = tuple(body.declarations.values())
    return LLVMModule("\n".join([*lines, ""]), symbol, lds_bytes, lds_bytes if pooled else 0, callees)
