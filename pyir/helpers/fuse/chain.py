"""Chains of epilogue ops."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import typing
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.dtypes import float_type
from pyir.helpers.fuse.base import EpilogueOp, LoadKind, Slice, SliceOp
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Index
from pyir.ir import F16, Error, ScalarType, UsageError, Value, VectorType
from pyir.ir.errors import unknown_name
from pyir.ir.location import raised_at

_LATEST: contextvars.ContextVar[weakref.ref[IRBuilder]] = contextvars.ContextVar("the builder that epilogues last saw")


def _call(op: EpilogueOp, hook: str, /, *args: object, **options: object) -> Any:
    """Run a method that a user may have written."""
    try:
        return getattr(op, hook)(*args, **options)
    except Error:
        raise
    except Exception as error:
        message = f"{type(op).__name__}.{hook} failed: {type(error).__name__}: {error}"
        raise UsageError(message, raised_at(error)) from error


def _by_name(op: EpilogueOp, hook: str, *args: object) -> Mapping[str, Any]:
    given = _call(op, hook, *args)
    if not isinstance(given, Mapping):
        raise UsageError(f"{type(op).__name__}.{hook} must give a dict by name, got {given!r}")
    return given


def _tag(op: EpilogueOp) -> str:
    tag = _call(op, "tag")
    if not isinstance(tag, str):
        raise UsageError(f"{type(op).__name__}.tag must give a string, got {tag!r}")
    return tag


def _ops(ops: Iterable[EpilogueOp]) -> tuple[EpilogueOp, ...]:
    if not isinstance(ops, Iterable):
        raise UsageError(f"an epilogue takes a list of ops, got {ops!r}")
    chain = tuple(ops)
    for wrong in (op for op in chain if not isinstance(op, EpilogueOp)):
        raise UsageError(f"an epilogue is made of ops such as ReLU(), got {wrong!r}")
    for op in chain:
        _check_fields(op)
    names = [name for op in chain for name in _by_name(op, "operand_shapes", 1, 1)]
    for repeated in (name for name in names if names.count(name) > 1):
        raise UsageError(f"two operands of the epilogue are called {repeated!r}; give one another param_name")
    return chain


def _check_fields(op: EpilogueOp) -> None:
    """A dataclass does not see the fields of an attrs base, and leaves them unset."""
    kind = type(op)
    if attrs.has(kind) and (unset := [field.name for field in attrs.fields(kind) if not hasattr(op, field.name)]):
        raise UsageError(
            f"{kind.__name__} does not set its field {unset[0]!r}; "
            "to add fields to a built-in op, decorate the subclass with @attrs.frozen"
        )


def _integer(b: IRBuilder, index: Index, name: str) -> Value:
    value = index if isinstance(index, Value) else b.literal(index)
    if not isinstance(value.type, ScalarType) or value.type.is_float:
        raise UsageError(f"{name} must be an integer, got {value.type}")
    return value


def _check_load_kind(kind: LoadKind) -> None:
    if kind not in typing.get_args(LoadKind):
        raise unknown_name("load_kind", kind, typing.get_args(LoadKind))


@dataclasses.dataclass(frozen=True)
class FusedEpilogue:
    """Runs `ops` in order and converts the result to `dtype`, that of the output.

    In each kernel, call `declare_params`, then `record_runtime`, then `apply_scalar` or `apply_vec`.
    """

    ops: Sequence[EpilogueOp] = ()
    dtype: Any = F16
    load_kind: ClassVar[LoadKind] = "stock"

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", _ops(self.ops))
        object.__setattr__(self, "dtype", float_type(self.dtype))
        _check_load_kind(self.load_kind)

    @functools.cached_property
    def _key(self) -> object:
        """What is known of a kernel stays with its builder, under this key, so that an epilogue serves many."""
        return object()

    @property
    def _live_params(self) -> dict[str, Value]:
        """For subclasses from rocke: the parameters in the kernel that was last begun."""
        latest = _LATEST.get(None)
        b = latest and latest()
        return self._params(b) if b else {}

    def _ir_dtype(self) -> ScalarType:
        return float_type(self.dtype)

    def kernel_name_suffix(self) -> str:
        return "_".join(map(_tag, self.ops)) or "id"

    def _params(self, b: IRBuilder) -> dict[str, Value]:
        _LATEST.set(weakref.ref(b))
        params: dict[str, Value] = b.notes.setdefault(self._key, {})
        return params

    def declare_params(self, b: IRBuilder) -> dict[str, Value]:
        """Add every op's parameters to the kernel, in order, and give them by name."""
        declared: dict[str, Value] = {}
        for op in self.ops:
            for name, value in _by_name(op, "declare_params", b).items():
                if name in ("__N", "__stride_m"):
                    raise UsageError(f"an operand cannot be called {name!r}, which record_runtime sets; rename it")
                if declared.setdefault(name, value) is not value:
                    raise UsageError(f"two operands of the epilogue are called {name!r}")
        self._params(b).update(declared)
        return declared

    def record_runtime(self, b: IRBuilder, *, N: Index, stride_m: Index | None = None) -> None:
        """Note the output's width, and the residuals' row stride where that is not N."""
        params = self._params(b)
        params.pop("__stride_m", None)
        for name, size in (("N", N), ("stride_m", stride_m)):
            if size is not None:
                params[f"__{name}"] = _integer(b, size, name)

    def apply_scalar(self, b: IRBuilder, v: Value, m: Index, n: Index) -> Value:
        """The output at row `m`, column `n`."""
        if not isinstance(type_of(v, "v"), ScalarType):
            raise UsageError(f"apply_scalar takes a scalar, got {v.type}; use apply_vec")
        return b.vec_extract(self.apply_vec(b, b.vec_pack([v]), m, n, n_elems=1), 0)

    def apply_vec(self, b: IRBuilder, v: Value, m: Index, n: Index, *, n_elems: int, aligned: bool = False) -> Value:
        """`n_elems` outputs from row `m`, column `n`. `aligned` promises that they divide `n` and the row stride."""
        type = type_of(v, "v")
        if isinstance(type, ScalarType) and n_elems == 1:
            return self.apply_scalar(b, v, m, n)
        if not isinstance(type, VectorType) or type.count != n_elems:
            raise UsageError(f"n_elems is {n_elems!r}, but the value is {type}")
        m, n = _integer(b, m, "m"), _integer(b, n, "n")
        at = Slice(b, m, n, type.count, self._params(b), self.load_kind, aligned)
        for op in self.ops:
            v = _apply(op, v, at)
        return b.cast(v, self.dtype)


def _apply(op: EpilogueOp, v: Value, at: Slice) -> Value:
    b, name = at.b, type(op).__name__
    if isinstance(op, SliceOp) and type(op).apply_element is SliceOp.apply_element:
        result: Value = _call(op, "apply_slice", b, v, at)
        given = type_of(result, f"the result of {name}.apply_slice")
        if not isinstance(given, VectorType) or given.count != at.lanes:
            raise UsageError(f"{name}.apply_slice must give a vector of {at.lanes}, got {given}")
        return result
    lanes = [
        _call(op, "apply_element", b, x, m=at.m, n=at.n, elem_idx=i, params=at.params)
        for i, x in enumerate(b.vec_unpack(v))
    ]
    for lane in lanes:
        type_of(lane, f"the result of {name}.apply_element")
    return b.vec_pack(lanes)


@dataclasses.dataclass(frozen=True)
class MultiDEpilogue(FusedEpilogue):
    """The values of `FusedEpilogue`, with cheaper loads.

    `tiled` computes a slice's offset once; `vector` also loads each operand once, where the slice has 2, 4 or 8
    elements; `stock` is the plain form.
    """

    load_kind: LoadKind = dataclasses.field(default="vector", kw_only=True)  # type: ignore[misc]

    @classmethod
    def from_ops(cls, ops: Iterable[EpilogueOp], dtype: Any = F16, *, load_kind: LoadKind = "vector") -> Self:
        return cls(_ops(ops), dtype, load_kind=load_kind)
