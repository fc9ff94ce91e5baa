"""A kernel's arguments and results, as the command line gives and takes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyir.cli.arrays import SUFFIXES, npy_dtype, open_arrays, suffix_of
from pyir.cli.sources import split_assignment
from pyir.ir import I1, Array, Kernel, Param, PtrType, UsageError
from pyir.ir.errors import suggestion
from pyir.ops.tensor import TensorType
from pyir.text.files import refuse_read_only

_FILE = re.compile(rf"(?P<path>.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?::(?P<key>.+))?", re.IGNORECASE)
_MADE = re.compile(r"(?P<kind>zeros|ones|arange|random):(?P<shape>.*)")
_ARRAY_FORMS = "FILE, FILE:KEY, zeros:SHAPE, ones:SHAPE, arange:SHAPE or random:SHAPE"


def parse_sizes(text: str, what: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*[0-9]{1,18}(\s*[x,]\s*[0-9]{1,18})*\s*", text):
        raise UsageError(f"{what} must be whole numbers such as 64 or 64x128, got {text!r}")
    return tuple(int(size) for size in re.split("[x,]", text))


def _param(kernel: Kernel, name: str) -> Param:
    params = {param.name: param for param in kernel.params}
    if name not in params:
        raise UsageError(f"{kernel.name} has no parameter {name!r}{suggestion(name, params)}")
    return params[name]


def _is_array(param: Param) -> bool:
    return isinstance(param.type, PtrType | TensorType)


def _number(param: Param, text: str) -> int | float:
    if param.type is I1 and text.lower() in ("true", "false"):
        return text.lower() == "true"
    readers: list[Callable[[str], int | float]] = [float] if param.type.element.is_float else [int, _hexadecimal]
    for read in readers:
        try:
            return read(text)
        except ValueError:
            continue
    wanted = "a number" if param.type.element.is_float else "a whole number"
    raise UsageError(f"parameter {param.name!r} is {param.type}, so it needs {wanted}, got {text!r}")


def _hexadecimal(text: str) -> int:
    return int(text, 0)


def _fitted(param: Param, array: Array) -> Array:
    if array.dtype == npy_dtype(param.type.element.dtype):
        array = array.view(param.type.element.dtype)
    if not _is_array(param) and array.size == 1:
        return array.reshape(())
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, native, ["C", "W"])


def _from_file(param: Param, path: str, key: str | None) -> Array:
    readers = open_arrays(path)
    key = key or (next(iter(readers)) if len(readers) == 1 else param.name)
    if key not in readers:
        raise UsageError(f"{path} has no array {key!r} for parameter {param.name!r}{suggestion(key, readers)}")
    return _fitted(param, readers[key]())


def _made(param: Param, kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    element = param.type.element
    try:
        array = np.zeros(shape, element.dtype)
        if kind == "random":
            array[...] = rng.standard_normal(shape, np.float32) if element.is_float else rng.integers(0, 100, shape)
        elif kind != "zeros":
            array[...] = 1 if kind == "ones" else np.arange(array.size).reshape(shape)
    except (MemoryError, ValueError):
        raise UsageError(f"parameter {param.name!r}: an array of shape {shape} is too large") from None
    return array


def bind_arguments(kernel: Kernel, assignments: Sequence[str], inputs: Sequence[str]) -> dict[str, Any]:
    """An argument for each parameter: from `NAME=VALUE`, or else from the last input file that has its name."""
    texts: dict[str, str] = {}
    for assignment in assignments:
        name, text = split_assignment(assignment, "NAME=VALUE")
        if _param(kernel, name).name in texts:
            raise UsageError(f"parameter {name!r} is given twice")
        texts[name] = text
    stored = {name: read for path in inputs for name, read in open_arrays(path).items()}
    arguments: dict[str, Any] = {}
    pending: list[tuple[Param, re.Match[str]]] = []
    for param in kernel.params:
        is_array, given = _is_array(param), texts.get(param.name)
        if given is None:
            if param.name not in stored:
                forms = f"{param.name}=FILE or {param.name}=zeros:SHAPE" if is_array else f"{param.name}=NUMBER"
                held = f"; the input files hold {', '.join(list(stored)[:10])}" if stored else ""
                raise UsageError(f"parameter {param.name!r} ({param.type}) has no argument; give {forms}{held}")
            arguments[param.name] = _fitted(param, stored[param.name]())
        elif file := _FILE.fullmatch(given):
            arguments[param.name] = _from_file(param, file["path"], file["key"])
        elif not is_array:
            arguments[param.name] = _number(param, given)
        elif made := _MADE.fullmatch(given):
            pending.append((param, made))
        else:
            raise UsageError(f"parameter {param.name!r} is {param.type}, so it needs {_ARRAY_FORMS}, got {given!r}")
    rng = np.random.default_rng(0)
    for param, made in pending:
        model = arguments.get(made["shape"])
        what = f"the shape of {param.name!r}, unless it names a parameter that has an array,"
        shape = model.shape if isinstance(model, np.ndarray) else parse_sizes(made["shape"], what)
        arguments[param.name] = _made(param, made["kind"], shape, rng)
    return arguments


def plan_outputs(kernel: Kernel, outputs: Sequence[str], written: Sequence[str]) -> Mapping[str, list[str]]:
    """The parameters that go into each output file: `NAME=FILE` takes one, and `FILE` all that are written."""
    plan: dict[str, list[str]] = {}
    for output in outputs:
        name, equals, path = output.partition("=")
        if equals and name.isidentifier():
            if name not in written and not _is_array(_param(kernel, name)):
                raise UsageError(f"parameter {name!r} is no array, so there is nothing to write")
            plan.setdefault(path, []).append(name)
        else:
            plan.setdefault(output, []).extend(written)
    for path, names in plan.items():
        refuse_read_only(path)  # before the run, and before any other output is written
        if not names:
            raise UsageError(f"{kernel.name} writes no array, so there is nothing to put in {path}")
        if suffix_of(path) == ".npy" and len(set(names)) > 1:
            raise UsageError(f"{path} holds one array, not {', '.join(names)}; use -o NAME={path}, or a .npz file")
    return plan
