"""`x += y` and `out=x`, by NumPy's rule for what may be written into x."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from pyir.frontend.level import level
from pyir.frontend.operands import common_type, converted, tensor_of
from pyir.frontend.selection import overwrite
from pyir.frontend.traced import HOOKS, Tensor, is_numpy_scalar
from pyir.ir import I64, ScalarType, UsageError

_KINDS = ("bool", "unsigned", "signed", "float")  # NumPy writes a result into its own kind, or a later one


def _fits(result: Tensor, x: Tensor, operands: Sequence[Any]) -> bool:
    """Whether NumPy would write `result` into x. An i64 may stand for its u64, as the sum of unsigned numbers does."""
    if x.dtype.kind == "unsigned" and result.dtype is I64 and I64 in map(common_type, operands):
        return True
    return _KINDS.index(result.dtype.kind) <= _KINDS.index(x.dtype.kind)


def refuse_write(result: ScalarType, destination: ScalarType) -> NoReturn:
    raise UsageError(f"a result of {result} cannot be written into {destination}; convert it with astype")


def into(x: Tensor, result: Tensor, operands: Sequence[Any]) -> Tensor:
    """NumPy's `out=x`."""
    if not isinstance(x, Tensor):
        raise UsageError("a NumPy array cannot hold a tensor's elements; make it with pyir.tensor, such as zeros")
    if not _fits(result, x, operands):
        refuse_write(result.dtype, x.dtype)
    overwrite(x, result)
    return x


def _updated(x: Tensor, other: Any, result: Tensor) -> Tensor:
    """Where nothing is written and NumPy would refuse, `x += y` is `x = x + y`."""
    if x.is_updated_in_place:
        return into(x, result, [other])
    if not _fits(result, x, [other]):
        result.misfits = None if is_numpy_scalar(x) and x.alias is None else x.dtype
    elif not is_numpy_scalar(x) and x.unrounded is None:
        result = tensor_of(converted(result, x.dtype))
        level().note_update(x, result)
    return result


HOOKS.update(update=_updated, into=into)
