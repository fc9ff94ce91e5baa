"""Writes the body of a kernel as LLVM text, by calling each op's `lower` hook."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pyir.codegen.addressing import address
from pyir.codegen.intrinsics import Callee, arguments_of
from pyir.ir import (
    I1,
    I32,
    CompileError,
    Constant,
    DataType,
    Error,
    Kernel,
    Op,
    Region,
    ScalarType,
    SmemType,
    Trait,
    Type,
    Uniformity,
    Value,
    VectorType,
)
from pyir.ir.constant import Number
from pyir.ir.interfaces import Exit, LoopLike, Yield
from pyir.ir.interfaces.memory import ACQUIRING, Ordered, ordering_of
from pyir.ir.records import part_types
from pyir.ir.types import lds_offsets
from pyir.passes.analysis import UniformityAnalysis, is_convergent, may_alias, own_accesses
from pyir.registry import LLVMValue, llvm_type
from pyir.registry.definition import as_results
from pyir.targets import Intrinsic, LLVMType, Target

_NOTHING = LLVMValue(LLVMType("void"), "")
LDS_SYMBOL = "@lds$"  # no kernel's symbol holds a dollar sign
SCOPE_OF_COPIES = ("!100 = !{!101}", '!101 = !{!"copies", !102}', '!102 = !{!"lds"}')


def _is_lds(memory: Value | None) -> bool:
    return memory is not None and isinstance(memory.type, SmemType)


@functools.lru_cache(maxsize=4096)
def _written(constant: Constant) -> LLVMValue:
    type, element, bits = constant.type, constant.type.element, constant.bits
    if element is I1:
        text = "true" if bits else "false"
    elif element.is_float and not element.is_storage_only:
        text = f"bitcast (i{element.bits} {bits} to {llvm_type(element)})"
    else:
        text = str(bits - ((bits >> (element.bits - 1)) << element.bits))
    return LLVMValue(type, f"splat ({llvm_type(element)} {text})" if type.lanes > 1 else text)


class BodyEmitter:
    """Implements `pyir.registry.Emitter`."""

    op: Op

    def __init__(self, kernel: Kernel, target: Target, *, fast_math: bool, pooled_lds: bool) -> None:
        self.kernel = kernel
        self.target = target
        self.float_flags = "contract afn arcp " if fast_math else ""
        self.members = self.constant(-1, I32)
        self.declarations: dict[str, Callee] = {}
        self.structs: dict[str, LLVMType] = {}  # by their fields
        self.buffers: dict[Op, SmemType] = {}
        self.hidden: dict[Hashable, LLVMValue] = {}
        self.values: dict[Value, Any] = {}
        self._pooled_lds = pooled_lds
        self._blocks: dict[str, tuple[list[str], list[str]]] = {}
        self._count = 0
        self.begin("entry")

    @functools.cached_property
    def uniformity(self) -> UniformityAnalysis:
        return UniformityAnalysis(self.kernel)

    @functools.cached_property
    def reads_what_it_writes(self) -> bool:
        """Whether the kernel may read global memory that it also writes."""
        touched = {(access.memory, access.writes) for op in self.kernel.walk() for access in own_accesses(op)}
        arrays = [(memory, writes) for memory, writes in touched if not _is_lds(memory)]
        written = [memory for memory, writes in arrays if writes]
        return any(may_alias(memory, other) for memory, writes in arrays if not writes for other in written)

    @functools.cached_property
    def op_counts(self) -> Counter[str]:
        return Counter(op.name for op in self.kernel.walk())

    @functools.cached_property
    def vector_lengths(self) -> frozenset[int]:
        types = (result.type for op in self.kernel.walk() for result in op.results)
        return frozenset(type.count for type in types if isinstance(type, VectorType))

    def text(self) -> str:
        return "\n".join("\n  ".join([f"{label}:", *phis, *lines]) for label, (phis, lines) in self._blocks.items())

    def fresh(self, type: Type) -> LLVMValue:
        self._count += 1
        return LLVMValue(type, f"%v{self._count}")

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def begin(self, label: str) -> None:
        self.block = label
        self._lines = self._blocks.setdefault(label, ([], []))[1]

    def statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> LLVMValue:
        value = self.fresh(type)
        self._lines.append(f"{value.ref} = {instruction}")
        return value

    def phi(self, value: LLVMValue, incoming: Sequence[tuple[LLVMValue, str]], block: str) -> LLVMValue:
        edges = ", ".join(f"[{source.ref}, %{label}]" for source, label in incoming)
        self._blocks[block][0].append(f"{value.ref} = phi {llvm_type(value.type)} {edges}")
        return value

    def declare(self, name: str, result: str, *args: LLVMValue) -> str:
        if name not in self.declarations:
            parameters = ", ".join(llvm_type(arg.type) for arg in args)
            self.declarations[name] = Callee.of(name, result, parameters, self.op)
        return f"{result} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, row: Intrinsic, *args: LLVMValue | Number, flags: str = "", after: str = "") -> LLVMValue:
        result = row.result or _NOTHING.type
        text = f"call {flags}{self.declare(row.name, llvm_type(result), *arguments_of(self, row, args))}{after}"
        if row.result is not None:
            return self.emit(result, text)
        self.statement(text)
        return _NOTHING

    def call(self, name: str, type: Type, *args: LLVMValue, flags: str = "") -> LLVMValue:
        return self.emit(type, f"call {flags}{self.declare(name, llvm_type(type), *args)}")

    def call_void(self, name: str, *args: LLVMValue) -> None:
        self.statement(f"call {self.declare(name, 'void', *args)}")

    def struct(self, fields: Sequence[Type]) -> LLVMType:
        return self.structs.setdefault(", ".join(map(llvm_type, fields)), LLVMType(f"%struct{len(self.structs)}"))

    def constant(self, value: Number, type: DataType) -> LLVMValue:
        return _written(Constant.of(value, type))

    def convert(self, instruction: str, value: LLVMValue, type: Type) -> LLVMValue:
        if llvm_type(value.type) == llvm_type(type):
            return LLVMValue(type, value.ref)
        return self.emit(type, f"{instruction} {value} to {llvm_type(type)}")

    def allocate(self, type: SmemType) -> LLVMValue:
        self.buffers[self.op] = type  # a hook may write a region more than once
        number = list(self.buffers).index(self.op)
        if self._pooled_lds:
            offset = lds_offsets(self.buffers.values())[number]
            return self.emit(type, f"getelementptr i8, ptr addrspace(3) {LDS_SYMBOL}0, i32 {offset}")
        return LLVMValue(type, f"{LDS_SYMBOL}{number}")

    @functools.cached_property
    def waits_by_itself(self) -> bool:
        """Whether the kernel keeps copies in flight across barriers."""
        return any(op.definition.effects.barrier and op.has(Trait.ASYNCHRONOUS) for op in self.kernel.body.flatten())

    def alias_scope(self, memory: LLVMValue) -> str:
        """Before an access to LDS, LLVM waits for every copy that it is not told goes elsewhere."""
        if not (isinstance(memory.type, SmemType) and self.waits_by_itself):
            return ""
        return f", !{'alias.scope' if self.op.has(Trait.ASYNCHRONOUS) else 'noalias'} !100"

    def hidden_parameter(self, key: Hashable) -> LLVMValue:
        return self.hidden[key]

    def address(self, memory: Value, index: Value, element: ScalarType) -> LLVMValue:
        return address(self, memory, index, element)

    def members_where(self, condition: LLVMValue, members: LLVMValue, region: Region) -> LLVMValue:
        if not self.target.hardware.independent_lanes or region.first is None or region.owner is None:
            return members
        level, _ = self.uniformity.control(region.first)
        if level is not Uniformity.VARYING or not any(map(is_convergent, region)):
            return members
        outer, self.members = self.members, members
        chosen = self.intrinsic(self.target.intrinsics.ballot, condition)
        self.members = outer
        return chosen

    def region(self, region: Region, args: Sequence[LLVMValue], members: LLVMValue) -> Sequence[LLVMValue] | None:
        values = self.values
        values.update(zip(region.args, args, strict=True))
        outer, self.members = self.members, members
        staying = None
        for op in region:
            interfaces = op.definition.interfaces
            if Exit in interfaces and self._leaves_cross_lane_loop(op):
                staying = self._pretend_to_choose()
            if Yield not in interfaces:
                values.update(zip(op.results, self._lower(op), strict=True))
            if op.definition.effects.barrier or (Ordered in interfaces and ordering_of(op) in ACQUIRING):
                self._hide_from_scalar_loads(op)
        self.members = outer
        if region.owner is not None:
            self.op = region.owner
        if staying is not None:
            self.begin(staying)
            return self._unreached(region)
        return None if region.exits else [values[value] for value in region.yielded]

    def _unreached(self, region: Region) -> list[Any]:
        """What stands for the values of a region that has ended the thread."""

        def zeros(type: Type) -> Any:
            is_whole = not type.has_parts
            return LLVMValue(type, "zeroinitializer") if is_whole else tuple(map(zeros, part_types(type, self.target)))

        assert region.owner is not None
        return [zeros(type) for type in region.owner.definition.yield_types(region.owner, region)]

    def _as_function(self, region: Region) -> Callable[..., Any]:
        def write(*args: LLVMValue) -> Any:
            yielded = self.region(region, args, self.members)
            if yielded is None:
                self.begin(self.label())
                yielded = self._unreached(region)
            return yielded[0] if len(yielded) == 1 else tuple(yielded)

        return write

    def trip_condition(self, again: LLVMValue, body: Region) -> LLVMValue:
        if not self.target.workarounds.keep_exits_in_loops or body.first is None:
            return again
        if self.uniformity.control(body.first)[0] is not Uniformity.VARYING or not any(map(is_convergent, body)):
            return again
        hidden = self.emit(I32, f'call i32 asm sideeffect "", "=v,0"({self.convert("zext", again, I32)})')
        return self.emit(I1, f"icmp ne {hidden}, 0")

    def _leaves_cross_lane_loop(self, exit: Op) -> bool:
        """Whether lanes can reach `exit` in different trips of a loop that holds a cross-lane op."""
        if not self.target.workarounds.keep_exits_in_loops:
            return False
        if self.uniformity.control(exit)[0] is not Uniformity.VARYING:
            return False
        outer = exit.parent
        while outer is not None and not (outer.implements(LoopLike) and is_convergent(outer)):
            outer = outer.parent
        return outer is not None

    def _pretend_to_choose(self) -> str:
        """Branch on a hidden true, and give the label of the side that never runs.

        Code that can only end the thread is outside the loop to LLVM, which runs it once for the lanes of all trips.
        """
        leaving, staying = self.label(), self.label()
        hidden = self.emit(I32, 'call i32 asm sideeffect "", "=s,0"(i32 1)')
        self.statement(f"br {self.emit(I1, f'icmp ne {hidden}, 0')}, label %{leaving}, label %{staying}")
        self.begin(leaving)
        return staying

    def _hide_from_scalar_loads(self, op: Op) -> None:
        """A scalar cache misses other waves' stores, yet LLVM would use it after a barrier or an acquire."""
        sees_other_waves = not (op.has(Trait.WAVE_FENCE) or op.has(Trait.THREAD_FENCE))
        if sees_other_waves and self.target.workarounds.clobber_memory_at_barriers and self.reads_what_it_writes:
            self.statement('call void asm sideeffect "", "~{memory}"()')

    def _lower(self, op: Op) -> tuple[LLVMValue, ...]:
        self.op = op
        operands = op.spread([self.values[operand] for operand in op.operands])
        hook = op.definition.hooks["lower"]
        try:
            given = hook(self, *operands, **(self._with_bodies(op, hook) if op.regions else op.attrs))
        except Error as error:
            error.location = self.op.location
            raise
        except Exception as error:
            raise CompileError(
                f"{op.name}: its lower hook failed: {type(error).__name__}: {error}", op.location
            ) from error
        types = [result.type for result in op.results]
        if given.__class__ is LLVMValue and [given.type] == types:
            return (given,)
        results = () if given is _NOTHING else as_results(given, types)
        if not self._fit(results, types):
            expected = ", ".join(str(result.type) for result in op.results)
            raise CompileError(f"{op.name}: its lower hook must give ({expected}), got {results!r}", op.location)
        return results

    def _with_bodies(self, op: Op, hook: Callable[..., Any]) -> dict[str, Any]:
        regions = dict(zip(op.definition.regions, op.regions, strict=True))
        return {**op.attrs, **{name: self._as_function(regions[name]) for name in op.definition.bodies_for(hook)}}

    def _fit(self, given: Any, types: Sequence[Type]) -> bool:
        if not isinstance(given, tuple | list) or len(given) != len(types):
            return False
        return all(
            self._fit(value, part_types(type, self.target)) if type.has_parts else getattr(value, "type", None) == type
            for value, type in zip(given, types, strict=True)
        )
