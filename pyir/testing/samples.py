"""Numbers that break things, mixed with ordinary ones."""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np

from pyir.ir import I1, I8, Array, ScalarType

EDGES = 12


def stored_as(element: ScalarType) -> ScalarType:
    """Memory cannot hold i1."""
    return I8 if element is I1 else element


@functools.cache
def edge_values(element: ScalarType) -> Array:
    """`EDGES` values, the plainest first."""
    if element.is_float:
        info = ml_dtypes.finfo(element.dtype)  # type: ignore[no-untyped-call]
        extremes = [float(info.smallest_subnormal), float(info.smallest_normal), float(info.max)]
        return np.array([0, 1, -0.0, -1, 2, 0.5, -2.5, math.inf, math.nan, *extremes]).astype(element.dtype)
    top = 1 << element.bits - 1
    patterns = [value % (2 * top) for value in (0, 1, -1, 2, 3, 4, 8, -2, element.bits, top, top - 1, top + 1)]
    return np.array(patterns, f"u{element.nbytes}").view(stored_as(element).dtype)


def random_values(element: ScalarType, count: int, rng: np.random.Generator) -> Array:
    """Half of them small, and half of them any bits."""
    dtype = stored_as(element).dtype
    if element is I1:
        return rng.integers(0, 2, count).astype(dtype)
    small = (rng.standard_normal(count) * 4 if element.is_float else rng.integers(-8, 40, count)).astype(dtype)
    values = np.where(rng.random(count) < 0.5, small, np.frombuffer(rng.bytes(count * dtype.itemsize), dtype))
    if element.is_float:  # what hardware makes of a signalling NaN is its own affair
        with np.errstate(invalid="ignore"):
            values[values != values] = math.nan
    return values


def mixed_values(element: ScalarType, count: int, rng: np.random.Generator) -> Array:
    return np.where(
        rng.random(count) < 0.3, rng.choice(edge_values(element), count), random_values(element, count, rng)
    )
