"""Keys under which traces and launches are kept."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np

from pyir.index.layout import Layout
from pyir.ir.constant import NUMBER_CLASSES
from pyir.passes.pipeline import Pipeline, Steps
from pyir.registry.numbers import natural_type

_BY_VALUE = (int, bool, str, types.NoneType, Layout)


def hashable_steps(pipeline: Steps | None) -> str | Pipeline | None:
    return pipeline if pipeline is None or isinstance(pipeline, str) else Pipeline(pipeline)


def passed_key(argument: Any) -> Hashable:
    """Equal for two positional arguments, which are no plain tensors, only if they are passed alike."""
    if not isinstance(argument, NUMBER_CLASSES):
        return constant_key(argument)
    return argument.dtype if isinstance(argument, np.generic) else natural_type(argument)


def constant_key(argument: Any) -> Hashable:
    """Equal only for two objects that no code can tell apart but by identity. A proof guards what may change."""
    kind: Any = type(argument)
    if kind in _BY_VALUE:
        return kind, argument
    if kind is float or isinstance(argument, np.generic):
        return kind, repr(argument)
    if kind is tuple or (isinstance(argument, tuple) and not hasattr(argument, "__dict__")):
        return kind, *map(constant_key, argument)
    if kind is types.MethodType:
        return kind, constant_key(argument.__func__), constant_key(argument.__self__)
    if hasattr(kind, "__dataclass_params__") and kind.__dataclass_params__.frozen:
        attributes = _attributes(argument)
        if attributes.keys() == {field.name for field in dataclasses.fields(kind)}:
            return kind, *[(name, constant_key(value)) for name, value in attributes.items()]
    return _Identity(id(argument), argument)


def _attributes(record: object) -> dict[str, object]:
    """Not only its fields: `__post_init__` or a subclass may have set others."""
    state: Any = object.__getstate__(record)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


@attrs.frozen(cache_hash=True)
class _Identity:
    address: int
    kept_alive: object = attrs.field(eq=False)
