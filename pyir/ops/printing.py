"""`printf`. A thread writes its values into a record of a buffer, and the host formats them after the launch.

The buffer comes after a kernel's parameters. It holds a 64-bit count of all calls, and then the first records.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir import I1, I8, I32, I64, Array, DataType, DeduceError, Kernel, Op, PtrType, Trait, Type, VectorType
from pyir.ir.constant import as_bits
from pyir.ir.types import aligned
from pyir.ops.elementwise import data_type
from pyir.ops.memory import lower_masked
from pyir.registry import DATA, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine

RECORDS = 1 << 16
COUNT_BYTES = 8
BUFFER = LLVMValue(PtrType(I8), "%printed")
HEADER = ("z", "y", "x", "thread", "call")
_VALUE_BYTES = 256
_CONVERSION = re.compile(r"%(?:%|(?P<style>[-+ #0]{0,5}\d{0,3}(?:\.\d{0,3})?)(?:hh?|ll?|z)?(?P<letter>[diuxXeEfFgG]))?")


def _conversions(format: str) -> list[re.Match[str]]:
    found = list(_CONVERSION.finditer(format))
    if unknown := next((match for match in found if match[0] == "%"), None):
        known = "d, i, u, x, X, e, E, f, F, g and G, and %% for a percent sign"
        raise DeduceError(f"the format has {format[unknown.start() :][:6]!r}, but the conversions are {known}")
    return [match for match in found if match["letter"]]


@REGISTER_OP(
    "gpu.printf",
    category="Control",
    args=[Arg("values", "One for each conversion", DATA, variadic=True)],
    attrs=[Attr("format", str, description="As in C, where a conversion serves a value of any width, or a vector")],
    pure=True,
    traits=[Trait.ANCHORED, Trait.RAW_BITS],
)
def printf(*values: DataType, format: str) -> None:
    """Print to Python's standard output when the launch has ended, by block and thread."""
    if re.search("[\ud800-\udfff]", format):
        raise DeduceError("the format holds a lone surrogate, which cannot be printed")
    conversions = _conversions(format)
    if len(conversions) != len(values):
        raise DeduceError(f"the format {format!r:.80} takes {len(conversions)} values, got {len(values)}")
    for number, (conversion, type) in enumerate(zip(conversions, values, strict=True), 1):
        if (wants_float := conversion["letter"] in "eEfFgG") != type.element.is_float:
            wanted = "a float" if wants_float else "an integer"
            raise DeduceError(f"{conversion[0]} takes {wanted}, but value {number} is {type}")
    if (size := sum(type.element.nbytes * type.lanes for type in values)) > _VALUE_BYTES:
        raise DeduceError(f"one call prints at most {_VALUE_BYTES} bytes of values, got {size}")


def _formatted(conversion: re.Match[str], value: Array) -> str:
    style, letter = conversion["style"], conversion["letter"]
    if letter in "uxX":
        value = as_bits(value)
    numbers = value.astype(np.float64) if letter in "eEfFgG" else value
    texts = [f"%{style}{letter}" % number for number in numbers.ravel().tolist()]
    return f"[{', '.join(texts)}]" if value.ndim else texts[0]


def text_of(format: str, values: Sequence[Array]) -> str:
    """What one thread prints."""
    following = iter(values)
    return _CONVERSION.sub(lambda match: _formatted(match, next(following)) if match["letter"] else "%", format)


@attrs.frozen(slots=False)
class Records:
    """A kernel's calls of `printf`, each with its format and types, and how they lie in the buffer."""

    calls: Sequence[tuple[str, Sequence[Type]]]

    @classmethod
    def of(cls, kernel: Kernel) -> Records | None:
        calls = [(op.attrs["format"], [value.type for value in op.operands]) for op in _calls(kernel)]
        return cls(calls) if calls else None

    @functools.cached_property
    def layouts(self) -> list[np.dtype[Any]]:
        """For each call the header and then its values. All are equally long."""
        fields = [[(name, np.dtype(np.int32)) for name in HEADER] for _ in self.calls]
        for own, (_, types) in zip(fields, self.calls, strict=True):
            own += [(f"value{number}", _dtype(type)) for number, type in enumerate(types)]
        packed = [np.dtype(own, align=True) for own in fields]
        size = aligned(max(layout.itemsize for layout in packed), COUNT_BYTES)
        return [_padded(layout, size) for layout in packed]

    @property
    def nbytes(self) -> int:
        return COUNT_BYTES + RECORDS * self.layouts[0].itemsize


def _calls(kernel: Kernel) -> list[Op]:
    return [op for op in kernel.body.flatten() if op.definition is printf]


def _dtype(type: Type) -> np.dtype[Any]:
    return np.dtype((type.element.dtype, (type.count,))) if isinstance(type, VectorType) else type.element.dtype


def _padded(layout: np.dtype[Any], size: int) -> np.dtype[Any]:
    assert layout.fields is not None
    formats, offsets = [field[0] for field in layout.fields.values()], [field[1] for field in layout.fields.values()]
    return np.dtype({"names": list(layout.fields), "formats": formats, "offsets": offsets, "itemsize": size})


@printf.evaluate
def _(sim: Machine, *values: Array, format: str) -> None:
    sim.print(functools.partial(text_of, format), *values)


@printf.lower
def _(llvm: Emitter, *values: LLVMValue, format: str) -> None:
    assert llvm.op.region is not None
    kernel, rows = llvm.op.region.kernel, llvm.target.intrinsics
    records, call = Records.of(kernel), _calls(kernel).index(llvm.op)
    assert records is not None
    layout = records.layouts[call]
    slot = llvm.emit(I64, f'atomicrmw add {BUFFER}, i64 1 syncscope("{llvm.target.backend.device_scope}") monotonic')

    def write() -> None:
        assert layout.fields is not None
        start = llvm.emit(I64, f"mul {slot}, {layout.itemsize}")
        record = llvm.emit(BUFFER.type, f"getelementptr i8, {BUFFER}, {start}")
        header = [*map(llvm.intrinsic, [*reversed(rows.block_ids), rows.thread_id]), llvm.constant(call, I32)]
        for value, (_, offset, *_) in zip([*header, *values], layout.fields.values(), strict=True):
            type = data_type(value)
            stored = llvm.convert("zext", value, type.of(I8)) if type.element is I1 else value
            field = llvm.emit(BUFFER.type, f"getelementptr i8, {record}, i64 {COUNT_BYTES + offset}")
            llvm.statement(f"store {stored}, {field}, align {type.element.nbytes}")

    lower_masked(llvm, llvm.emit(I1, f"icmp ult {slot}, {RECORDS}"), write)
