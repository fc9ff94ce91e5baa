"""The data that the tables of calls work on: a row for each thread."""

import operator

import numpy as np

from pyir.helpers.rocke import BF16, F16
from tests.rocke.rows import THREADS
from tests.support import bits

RNG = np.random.default_rng(0)
I, J, K = RNG.integers(-(2**31), 2**31, (3, THREADS), np.int32)  # noqa: E741
J[::5] = I[::5]
LONG = RNG.integers(-(2**63), 2**63, THREADS, np.int64)
X, Y, Z = RNG.normal(0, 4, (3, THREADS)).astype(np.float32)
POSITIVE = np.abs(X) + np.float32(0.01)
SMALL = RNG.integers(-30, 31, (3, THREADS, 4)).astype(np.float32)  # their sums and products are exact
V, W = RNG.integers(-(2**31), 2**31, (2, THREADS, 4), np.int32)
FLOATS = RNG.normal(0, 4, (THREADS, 4)).astype(np.float32)
BYTES = RNG.integers(0, 256, (THREADS, 16), np.uint8)
HALVES = (("f16", F16), ("bf16", BF16))
RELATIONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


def each(value, dtype, *lanes):
    return np.full((THREADS, *lanes), value, dtype)


def signed(array):
    return array.view(f"i{array.itemsize}")


def joined(high, low):
    return bits(high).astype(np.uint64) << np.uint64(32) | bits(low)
