"""A whole LLVM module for one kernel: its symbol, signature, LDS and attributes."""

from __future__ import annotations

import re

import attrs

from pyir.codegen.emitter import LDS_SYMBOL, BodyEmitter
from pyir.ir import I1, Kernel, Param, PtrType, ScalarType, SmemType, Target
from pyir.ir.types import INT_OF_BITS
from pyir.passes.analysis import written_params
from pyir.registry import LLVMValue, llvm_type

_STATIC_LDS_LIMIT = 48 << 10  # NVIDIA gives more only as dynamic shared memory
_RESERVED_IN_PTX = {"_", "WARP_SZ", "function_name", "inlined_at"}
_UNUSED_INPUTS = (
    "completion-action default-queue dispatch-id dispatch-ptr flat-scratch-init heap-ptr hostcall-ptr "
    "implicitarg-ptr lds-kernel-id multigrid-sync-arg queue-ptr workitem-id-y workitem-id-z"
)


@attrs.frozen
class Module:
    text: str
    symbol: str
    lds_bytes: int
    dynamic_lds: int


def symbol_for(name: str) -> str:
    """A kernel's name as an identifier that LLVM, ELF and PTX all take."""
    symbol = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", name, flags=re.ASCII)
    return f"k_{symbol}" if symbol[0].isdigit() or symbol in _RESERVED_IN_PTX else symbol


def _promised(kernel: Kernel, body: BodyEmitter) -> list[Param]:
    """The parameters, with only those promises that hold in LLVM's sense.

    To LLVM, `noalias` also says that no other thread writes the array, and so that a barrier cannot change it.
    AMD's fences hold stores in place regardless.
    """
    at_risk = body.target.vendor == "nvidia" or body.reads_what_it_writes
    if not (at_risk and any(op.definition.effects.barrier for op in kernel.walk())):
        return kernel.params
    pairs = zip(kernel.params, written_params(kernel), strict=True)
    return [attrs.evolve(param, noalias=False) if written else param for param, written in pairs]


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
    if target.vendor == "nvidia":
        return f'"nvvm.reqntid"="{threads}"'
    # What a kernel is not known to leave unused costs it scalar registers and set-up.
    unused = [*_UNUSED_INPUTS.split(), *[f"workgroup-id-{axis}" for axis in "yz"]]
    used = {name.removeprefix("llvm.amdgcn.").replace(".", "-") for name in body.declarations}
    flags = " ".join(f'"amdgpu-no-{name}"' for name in unused if name not in used)
    return f'"amdgpu-flat-work-group-size"="{threads},{threads}" "uniform-work-group-size"="true" {flags}'


def emit_module(kernel: Kernel, target: Target, *, fast_math: bool) -> Module:
    """LLVM text for a kernel in which every op has a `lower` hook."""
    symbol, threads = symbol_for(kernel.name), kernel.threads(target)
    lds_bytes = kernel.lds_bytes()
    pooled = target.vendor == "nvidia" and lds_bytes > _STATIC_LDS_LIMIT
    body = BodyEmitter(kernel, target, fast_math=fast_math, pooled_lds=pooled)
    parameters = [_parameter(param, number, body) for number, param in enumerate(_promised(kernel, body))]
    if body.region(kernel.body, [value for _, value in parameters], body.members) is not None:
        body.statement("ret void")

    if pooled:
        lines = [f"{LDS_SYMBOL}0 = external addrspace(3) global [0 x i8], align {SmemType.ALIGN}"]
    else:
        lines = [
            f"{LDS_SYMBOL}{number} = internal addrspace(3) global [{buffer.nbytes} x i8] poison, align {SmemType.ALIGN}"
            for number, buffer in enumerate(body.buffers)
        ]
    convention = "amdgpu_kernel" if target.vendor == "amd" else "ptx_kernel"
    signature = f"{convention} void @{symbol}({', '.join(declaration for declaration, _ in parameters)})"
    lines += [
        f"define {signature} #0 !reqd_work_group_size !0 {{",
        body.text(),
        "}",
        *body.declarations.values(),
        f"attributes #0 = {{ convergent nounwind {_function_attributes(target, threads, body)} }}",
        f"!0 = !{{i32 {threads}, i32 1, i32 1}}",
    ]
    if target.vendor == "amd":
        lines += ["!llvm.module.flags = !{!1}", '!1 = !{i32 1, !"amdhsa_code_object_version", i32 500}']
    return Module("\n".join([*lines, ""]), symbol, lds_bytes, lds_bytes if pooled else 0)
