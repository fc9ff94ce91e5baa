"""`Tensor`: what a jit function gets in place of an array.

A tile is a `Tensor` too. The `Level` that is active decides which ops they become.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pyir.frontend import bytecode, lookalikes
from pyir.frontend.catalog import FUNCTIONS, function_named
from pyir.frontend.dtypes import shown_dtype
from pyir.frontend.level import level
from pyir.frontend.trace import shown_class
from pyir.ir import F64, ScalarType, UsageError, Value
from pyir.ir.errors import SymbolicValueError, unknown_operation
from pyir.ops.tensor import shape_of

if TYPE_CHECKING:
    from pyir.frontend.selection import Alias

HOOKS: dict[str, Callable[..., Any]] = {}
"""Subscripts and updates, which the modules that build on this one define."""


def _method(name: str, *, reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        result: Tensor = function_named(name)(*((*args, self) if reflected else (self, *args)), **options)
        lookalikes.check_method(name, args, options)
        return result

    method.__doc__ = f"See `pyir.tensor.{name}`."
    return method


def _both_ways(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _method(name), _method(name, reflected=True)


def _all_ways(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor], Callable[..., Tensor]]:
    """`x + y`, `y + x` and `x += y`."""
    forward, reflected = _both_ways(name)

    def in_place(self: Tensor, other: Any) -> Tensor:
        result: Tensor = HOOKS["update"](self, other, forward(self, other))
        return result

    return forward, reflected, in_place


def _spread(name: str) -> Callable[..., Tensor]:
    """A method that takes its numbers one by one, or as one tuple."""

    def method(self: Tensor, *numbers: Any, **options: Any) -> Tensor:
        result: Tensor = FUNCTIONS[name](self, *([numbers] if len(numbers) > 1 else numbers), **options)
        lookalikes.check_method(name, numbers, options)
        return result

    method.__doc__ = f"See `pyir.tensor.{name}`."
    return method


def is_numpy_scalar(x: Tensor) -> bool:
    """Whether NumPy would have a number here, which cannot change, and not an array with no axes."""
    return not x.ndim and x.value.op is not None


class Tensor:
    """An array whose dtype and shape are known, and whose elements are not.

    An f32 that stands for NumPy's f64 may come with `unrounded`, that f64, which later ops read in its place.
    A write gives a tensor another `value`. A view has an `alias`, by which it follows its source's.
    """

    __slots__ = ("alias", "is_updated_in_place", "misfits", "read_only", "unrounded", "value")

    def __init__(self, value: Value, unrounded: Value | None = None) -> None:
        self.value, self.unrounded = value, unrounded
        self.alias: Alias | None = None
        self.read_only: str | None = None  # what it is, if it cannot be written
        self.is_updated_in_place = False  # whether `+=` writes it
        self.misfits: ScalarType | None = None  # of the result of an `x += y` that NumPy refuses, x's dtype

    def become(self, other: Tensor) -> None:
        self.value, self.unrounded = other.value, other.unrounded

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`, it is of the class of the array that it stands for."""
        return shown_class(self.value, sys._getframe(1)) or type(self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Tensor:
        name = getattr(function, "__name__", "function")
        if name == "__getitem__":
            result: Tensor = FUNCTIONS["asarray"](args[0])[args[1]]
            return result
        raise UsageError(f"torch's {name} cannot run inside a jit function; use pyir.tensor, and pass tensors in")

    @property
    def dtype(self) -> ScalarType:
        dtype: ScalarType = shown_dtype(self.value.type.element, sys._getframe(1))
        return dtype

    @property
    def ndim(self) -> int:
        return len(shape_of(self.value.type))

    @property
    def shape(self) -> tuple[Any, ...]:
        """Its sizes. One that may differ in the next call acts as an int, without tying the kernel to its value."""
        return level().shape(value_of(self))

    @property
    def size(self) -> Any:
        if bytecode.is_calling(sys._getframe(1), "size"):
            raise UsageError("size counts the elements, as in NumPy; for torch's x.size(0) write x.shape[0]")
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    __add__, __radd__, __iadd__ = _all_ways("add")
    __sub__, __rsub__, __isub__ = _all_ways("subtract")
    __mul__, __rmul__, __imul__ = _all_ways("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _all_ways("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_ways("floor_divide")
    __mod__, __rmod__, __imod__ = _all_ways("remainder")
    __pow__, __rpow__, __ipow__ = _all_ways("power")
    __matmul__, __rmatmul__, __imatmul__ = _all_ways("matmul")
    __and__, __rand__, __iand__ = _all_ways("bitwise_and")
    __or__, __ror__, __ior__ = _all_ways("bitwise_or")
    __xor__, __rxor__, __ixor__ = _all_ways("bitwise_xor")
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "positive", "abs", "invert"))
    __lshift__, __rlshift__, __ilshift__ = _all_ways("left_shift")
    __rshift__, __rrshift__, __irshift__ = _all_ways("right_shift")
    __divmod__, __rdivmod__ = _both_ways("divmod")
    __round__ = round = _method("round")
    astype, clip, any, all = map(_method, ("astype", "clip", "any", "all"))
    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    cumsum, cumprod, argsort, trace = map(_method, ("cumsum", "cumprod", "argsort", "trace"))
    swapaxes, squeeze, ravel, diagonal = map(_method, ("swapaxes", "squeeze", "ravel", "diagonal"))
    copy, repeat, take = map(_method, ("copy", "repeat", "take"))
    reshape, transpose = _spread("reshape"), _spread("transpose")

    def flatten(self, *args: Any, **options: Any) -> Tensor:
        if options.keys() & {"start_dim", "end_dim"} or not all(isinstance(order, str) for order in args):
            raise UsageError("flatten takes no axes; for torch's x.flatten(1) write x.reshape(x.shape[0], -1)")
        return self.ravel(*args, **options).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **options: Any) -> None:
        """In place, as NumPy's method."""
        lookalikes.check_method("sort", args, options)
        self[...] = FUNCTIONS["sort"](self, *args, **options)

    def __getitem__(self, index: Any) -> Tensor:
        result: Tensor = HOOKS["get"](self, index)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        HOOKS["set"](self, index, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if type(inputs[0]) is np.ndarray and not inputs[0].ndim:
            inputs = (inputs[0][()], *inputs[1:])  # NumPy wraps the scalar of `np.float32(1) < x` in an array
        out = options.pop("out", None)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = function_named(name)(*inputs, **options)
        if out is None:
            return result
        if len(out) == 1:
            return HOOKS["into"](out[0], result, inputs)
        return tuple(part if x is None else HOOKS["into"](x, part, inputs) for x, part in zip(out, result, strict=True))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        is_namesake = function.__module__ not in ("numpy", "numpy.linalg")  # np.emath.sqrt is not np.sqrt
        name = f"{function.__module__}.{function.__name__}" if is_namesake else function.__name__
        usual = {"order": "C", "device": None}  # with `like=`, NumPy passes its defaults on
        given = {key: x for key, x in options.items() if key not in usual or x != usual[key]}
        return function_named(name)(*args, **given)

    def _unknown(self, *args: Any, **options: Any) -> NoReturn:
        raise SymbolicValueError(
            "a tensor's elements are known only when the kernel runs, so Python cannot test or convert them; use "
            "pyir.tensor's functions, such as where and maximum, and & or | for 'and' and 'or'"
        )

    __bool__ = __int__ = __float__ = __index__ = _unknown

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise SymbolicValueError(
            "a tensor's elements are known only when the kernel runs, so NumPy cannot hold them or index by them; make "
            "arrays with pyir.tensor, such as zeros and stack, and index a NumPy array w as tensor.asarray(w)[ids]"
        )

    def __iter__(self) -> Iterator[Tensor]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        if not self.ndim:
            raise UsageError("a tensor with no axes has no length")
        return int(self.shape[0])

    def __getattr__(self, name: str) -> NoReturn:
        lookalikes.check_missing(name, sys._getframe(1))
        raise unknown_operation(
            "tensor attribute", name, [known for known in dir(Tensor) if known[0] != "_" and known not in _OWN]
        )

    def __repr__(self) -> str:
        return f"<{self.value.type}>"


_OWN = (*Tensor.__slots__, "become")


def value_of(x: Tensor) -> Value:
    region = x.value.region
    if region is None or region.kernel is not level().b.kernel:
        raise UsageError("this tensor was kept from another call of a jit function; pass it as an argument")
    if x.alias is not None:
        x.alias.refresh(x)
    if x.dtype is F64:
        level().doubles[x.value] = True
    return x.value


def precise_value(x: Tensor) -> Value:
    value = value_of(x)
    return value if x.unrounded is None else x.unrounded
