"""rocke's spellings of types."""

from __future__ import annotations

import functools
import re

from pyir.ir import PtrType, SmemType, Type, UsageError, VectorType
from pyir.ir.errors import suggestion
from pyir.ir.types import SCALAR_TYPES, ScalarType

_SIZE = r"[0-9]{1,10}"
_VECTOR = re.compile(rf"vec<\s*(\w+)x({_SIZE})\s*>")
_POINTER = re.compile(r"ptr<\s*(\w+)\s*,\s*(\w+)\s*>")
_BUFFER = re.compile(rf"smem<\s*(\w+)\s*,\s*\[\s*({_SIZE}(?:x{_SIZE})*+)\s*\]\s*>")


def _scalar(name: str) -> ScalarType:
    if name not in SCALAR_TYPES:
        raise UsageError(f"the type {name!r:.80} is not supported{suggestion(name, SCALAR_TYPES)}")
    return SCALAR_TYPES[name]


@functools.lru_cache(maxsize=1024)
def read_type(text: str) -> Type:
    if "<" not in text:
        return _scalar(text)
    if vector := _VECTOR.fullmatch(text):
        return VectorType(_scalar(vector[1]), int(vector[2]))
    if pointer := _POINTER.fullmatch(text):
        return PtrType(_scalar(pointer[1]), pointer[2])
    if buffer := _BUFFER.fullmatch(text):
        return SmemType(_scalar(buffer[1]), tuple(map(int, buffer[2].split("x"))))
    raise UsageError(f"expected a type such as vec<f16x8>, ptr<f16,global> or smem<f16, [8x8]>, got {text!r:.80}")
