"""Builds a stage's kernel from tile programs. Its parameters are declared as they are needed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.builder import KernelBuilder
from pyir.frontend.kernel.facts import SHORT_STRIDE_BYTES
from pyir.frontend.kernel.regions import remove_unread
from pyir.frontend.kernel.tile_level import TileLevel
from pyir.frontend.library.strided import Strided
from pyir.index.expr import ZERO, Expr, Like, is_never_negative
from pyir.ir import I32, I64, PtrType, ScalarType, Value
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops.nvidia.tensor_map import LARGEST_SIZE
from pyir.ops.tensor.shapes import extents
from pyir.passes.tensor.nest import Axis
from pyir.passes.tensor.rows.draft import Draft
from pyir.passes.tensor.stage import ALIGN, stored_type
from pyir.targets import Target

_I32_LIMIT = 2**31


@attrs.frozen(eq=False, repr=False)
class Shifted(Array):
    """It starts some way behind its pointer, for `tile.load` and `tile.store` alone.

    The way is an outer axis of its windows, and no sum on the pointer, so that a copy engine can still address it.
    """

    outer: tuple[Value, Value, Value]
    """That axis's origin, size and stride."""

    def window(self, origin: Sequence[Value]) -> dict[str, Sequence[Value | int]]:
        parts = zip(super().window(origin).items(), self.outer, strict=True)
        return {name: [first, *others] for (name, others), first in parts}


def is_near(arrays: Iterable[Strided], sizes: Mapping[str, int] | None) -> bool:
    """Whether their starts, and the offsets within a tile of them, can have 32 bits."""

    def is_under(count: Expr, limit: int) -> bool:
        return (sizes is not None or count.constant is not None) and count.evaluate(sizes or {}) < limit

    return all(
        is_under(_steps_in(own), LARGEST_SIZE)
        and all(stride.constant is not None or is_under(stride, _short_stride(own)) for stride in own.strides[-2:])
        for own in arrays
    )


def _steps_in(own: Strided) -> Expr:
    """A bound on its start, in steps of what is known to divide that."""
    return ZERO if own.start == ZERO else Expr.of(math.prod(extents(own.array.type))) // own.start.multiple + 1


def _short_stride(own: Strided) -> int:
    return SHORT_STRIDE_BYTES // stored_type(own.array.type.element).nbytes


class StageBuilder(Draft):
    """`indices` holds what `bind` has been told."""

    builder_class = KernelBuilder
    b: KernelBuilder

    def __init__(self, name: str, waves: int, target: Target) -> None:
        super().__init__(name[:MAX_NAME_LENGTH], waves * target.wave_size, target, None)
        self.indices: dict[str, Expr] = {}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self.b.tracing(), TileLevel(self.b).emitting():
            yield
        remove_unread(self.b.kernel.body)

    def bind(self, axis: Axis, scalar: Value) -> None:
        """The block's index along that axis."""
        self.indices[axis.name] = self.named(scalar, axis.extent)

    def declare(self, *, reads: Iterable[Value] = (), writes: Iterable[Value] = ()) -> None:
        """Parameters for tensors and scalars of the formula."""
        for value in reads:
            self._declare(value, writeonly=False)
        for value in writes:
            self._declare(value, readonly=False)

    def append(self, name: str, argument: Value | Expr, *, is_written: bool = False) -> None:
        """The next parameter, even if the kernel will not need it, or has one for that argument. A count is an i32."""
        if isinstance(argument, Expr):
            self._params[argument, I32] = self.b.param(self.b.kernel.unused_name(name), I32)
        elif argument in self._params:
            name, pointer = self.b.kernel.unused_name(name), self._params[argument].type
            self._params[argument, name] = self.b.param(name, pointer, readonly=True)
        elif is_written:
            self._declare(argument, name, readonly=False)
        else:
            self._declare(argument, name, writeonly=False)

    def _declare(self, value: Value, name: str | None = None, **revoked: Any) -> None:
        """A pointer starts with the promises of both kinds, and each use revokes one."""
        kernel, is_scalar = self.b.kernel, isinstance(value.type, ScalarType)
        if value not in self._params:
            type = value.type if is_scalar else PtrType(stored_type(value.type.element))
            promises: Any = {} if is_scalar else {"noalias": True, "readonly": True, "writeonly": True, "align": ALIGN}
            name = kernel.unused_name(name or value.name or "array")
            self._params[value] = self.b.param(name, type, **promises | revoked)
        else:
            position = kernel.body.args.index(self._params[value])
            kernel.params[position] = attrs.evolve(kernel.params[position], **revoked)

    def _passed(self, count: Expr, type: ScalarType) -> Value:
        if (count, type) not in self._params:
            self._params[count, type] = self.b.param(self.b.kernel.unused_name(str(count)), type)
        return self._params[count, type]

    def count(self, count: Like, type: ScalarType = I32) -> Value:
        """An expression in sizes that is not negative. The host computes it, and checks that it fits."""
        count = Expr.of(count)
        if count.constant is not None:
            return self.b.const(count.constant, type)
        return self._shown(self._passed(count, type), count, 1 << (type.bits - 1))

    def _shown(self, value: Value, count: Expr, limit: int) -> Value:
        """Clearing the bits that are zero shows them to every analysis."""
        multiple = min(count.multiple & -count.multiple, limit // 2)
        if multiple == 1:
            return value & (limit - 1)
        return self.b.mul((value & (limit - 1)) >> (multiple.bit_length() - 1), multiple, no_overflow=True)

    def factor(self, factor: Expr, limit: int | None = None) -> Value:
        """An expression in sizes of either sign. With a `limit`, a power of two, the host checks that it is under."""
        if factor.constant is not None:
            return self.b.const(factor.constant, I32 if abs(factor.constant) < _I32_LIMIT else I64)
        if not is_never_negative(factor):
            return self.b.mul(self._passed(factor // factor.multiple, I64), factor.multiple, no_overflow=True)
        if limit is None:
            return self.count(factor, I64)
        scale = _I32_LIMIT // limit
        return self._shown(self._passed(factor * scale, I32) >> (scale.bit_length() - 1), factor, limit)

    def strided(self, own: Strided, *, is_near: bool = False) -> Array:
        """`is_near` is what the function of that name has said."""
        limits = [None] * len(own.strides[:-2]) + [_short_stride(own) if is_near else None] * len(own.strides[-2:])
        strides = tuple(map(self.factor, own.strides, limits))
        described = self.param(own.array), own.array.type.element, tuple(map(self.count, own.shape)), strides
        if own.start == ZERO:
            return Array(*described)
        step, type = own.start.multiple, I32 if is_near else I64
        origin = self.number((own.start // step).replaced(self.indices), type)
        return Shifted(*described, (origin, self.count(_steps_in(own), type), self.factor(Expr.of(step))))
