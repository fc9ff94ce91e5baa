"""LLVM's types and values, for many threads at once."""

from __future__ import annotations

import functools
import re
from typing import Any

import attrs
import ml_dtypes
import numpy as np

from pyir.ir import Array, Error

FLOATS: dict[str, np.dtype[Any]] = {
    "half": np.dtype(np.float16),
    "bfloat": np.dtype(ml_dtypes.bfloat16),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}


class NoModel(Error):
    """The text holds something that cannot be run without a GPU."""


@attrs.frozen(slots=False)
class Type:
    """A scalar is a vector of one lane, and so is a struct of equal fields. A pointer is an integer."""

    width: int
    lanes: int = 1
    float_dtype: np.dtype[Any] | None = None

    @functools.cached_property
    def storage(self) -> np.dtype[Any]:
        return np.min_scalar_type((1 << self.width) - 1)

    @functools.cached_property
    def nbytes(self) -> int:
        return self.storage.itemsize * self.lanes


@functools.cache
def type_named(text: str) -> Type:
    if text in FLOATS:
        return Type(8 * FLOATS[text].itemsize, float_dtype=FLOATS[text])
    if text == "ptr addrspace(8)":  # the four fields of a buffer descriptor
        return Type(64, 4)
    if text.startswith("ptr"):
        return Type(64)
    if re.fullmatch(r"i\d+", text) and int(text[1:]) <= 64:
        return Type(int(text[1:]))
    if vector := re.fullmatch(r"<(\d+) x (.+)>", text):
        return attrs.evolve(type_named(vector[2]), lanes=int(vector[1]))
    if outcome := re.fullmatch(r"\{ (i\d+), i1 \}", text):  # of a compare-and-swap, whose flag is held as wide
        return attrs.evolve(type_named(outcome[1]), lanes=2)
    fields = [field.strip() for field in text.strip("{}").split(",")]
    if text.startswith("{") and len(set(fields)) == 1 and type_named(fields[0]).lanes == 1:
        return attrs.evolve(type_named(fields[0]), lanes=len(fields))
    raise NoModel(f"there is no model of the type {text}")


@attrs.define(eq=False)
class Value:
    """`bits` is unsigned and indexed by [thread, lane]; a single row stands for every thread.

    `poison` has the same shape, and holds 0 or the number of the line that made the element poison.
    """

    type: Type
    bits: Array
    poison: Array | None = None

    @property
    def signed(self) -> Array:
        size = self.bits.itemsize
        spare = 8 * size - self.type.width
        return (self.bits << spare).view(f"i{size}") >> spare if spare else self.bits.view(f"i{size}")

    @property
    def floats(self) -> Array:
        """As float64, which holds every float exactly."""
        assert self.type.float_dtype is not None
        return self.bits.view(self.type.float_dtype).astype(np.float64)

    @property
    def immediate(self) -> int:
        return int(self.bits[0, 0])

    @property
    def origins(self) -> Array:
        """`poison`, as an array even where there is none."""
        return np.zeros(self.bits.shape, np.int32) if self.poison is None else self.poison


def to_odd(nearest: Array, error: Array) -> Array:
    """Of the two floats around `nearest + error`, the odd one. Rounding that to a narrower float rounds only once."""
    is_even = nearest.view(f"u{nearest.itemsize}") % 2 == 0
    other = np.nextafter(nearest, np.where(error > 0, np.inf, -np.inf).astype(nearest.dtype))
    return np.where(is_even & np.isfinite(nearest) & (np.abs(error) > 0), other, nearest)


def encode(numbers: Array, type: Type) -> Array:
    """The bits of `numbers` in `type`. Floats round to nearest even, and integers wrap."""
    if type.float_dtype is None:
        bits = numbers.astype(type.storage, copy=False)
        return bits if type.width == 8 * bits.itemsize else bits & ((1 << type.width) - 1)
    if type.float_dtype == FLOATS["bfloat"]:  # ml_dtypes goes through float32, and so would round twice
        single = numbers.astype(np.float32)
        numbers = to_odd(single, numbers - single)
    return numbers.astype(type.float_dtype).view(type.storage)


def reinterpret(value: Value, type: Type) -> Value:
    """The same bits as another type. Lane 0 holds the lowest."""
    width, rows = value.type.width, len(value.bits)
    if width == type.width:
        return Value(type, value.bits, value.poison)
    raw = np.ascontiguousarray(value.bits)
    if width == 8 * raw.itemsize and type.width == 8 * type.storage.itemsize:
        bits = raw.view(type.storage)
    else:
        digits = (raw[..., None] >> np.arange(width, dtype=np.uint64)) & 1
        places = np.arange(type.width, dtype=np.uint64)
        bits = (digits.reshape(rows, type.lanes, -1) << places).sum(axis=2).astype(type.storage)
    if value.poison is None:
        return Value(type, bits)
    return Value(type, bits, value.poison.repeat(type.lanes, axis=1).reshape(rows, type.lanes, -1).max(axis=2))


def choose(condition: Array, a: Value, b: Value) -> Value:
    clean = a.poison is None and b.poison is None
    poison = None if clean else np.where(condition, a.origins, b.origins)
    return Value(a.type, np.where(condition, a.bits, b.bits), poison if poison is not None and poison.any() else None)


def concatenate(*values: Value) -> Value:
    """One vector of all their lanes."""
    rows = max(len(value.bits) for value in values)

    def joined(arrays: list[Array]) -> Array:
        return np.concatenate([array if len(array) == rows else array.repeat(rows, axis=0) for array in arrays], axis=1)

    bits = joined([value.bits for value in values])
    poison = None if all(value.poison is None for value in values) else joined([value.origins for value in values])
    return Value(Type(values[0].type.width, bits.shape[1], values[0].type.float_dtype), bits, poison)


def flushed(numbers: Array, dtype: np.dtype[Any] | None = FLOATS["float"]) -> Array:
    """With the subnormals of `dtype` as zeros of their sign."""
    smallest = float(ml_dtypes.finfo(dtype).smallest_normal)  # type: ignore[no-untyped-call]
    return np.where(np.abs(numbers) < smallest, np.copysign(0.0, numbers), numbers)
