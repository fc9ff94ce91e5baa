"""The row-kernel generator at the lengths where its form changes."""

import re

import numpy as np
import pytest

import pyir
from pyir import tensor

# Powers of two and their neighbours, each remainder of a vector, and both sides of the limit of registers.
LENGTHS = [2, 5, 12, 63, 127, 129, 130, 133, 134, 135, 1025, 4100, 8191, 16_384, 16_399, 16_401, 49_161, 65_536, 65_537]


@pyir.jit
def formula(x, weight, keep):
    scaled = tensor.where(keep, x * weight, 0)
    return scaled - scaled.max(-1, keepdims=True), scaled.astype(np.float32).sum(-1), (x + weight).argmin(-1)


@pytest.mark.parametrize("length", LENGTHS)
def test_each_element_is_taken_once(each_wave_size, length):
    options = each_wave_size.options
    if options == {"device": "sim", "target": "gfx1100"}:
        options["target"] = "sm_90"  # the same wave size, and its own way to load a misaligned weight
    rng = np.random.default_rng(length)
    rows = 9 if length < 10_000 else 3  # nine rows start at every offset within a vector
    x, weight = (rng.integers(-30, 30, shape).astype(np.float16) for shape in [(rows, length), length])
    keep = rng.random(length) < 0.8
    x[-1, -1], weight[-1] = -64, -1  # the least sum is the very last
    scaled = np.where(keep, x * weight, 0)
    expected = scaled - scaled.max(-1, keepdims=True), scaled.sum(-1, np.float32), (x + weight).argmin(-1)
    for result, exact in zip(formula(x, weight, keep, **options), expected, strict=True):
        np.testing.assert_array_equal(result, exact, strict=True)


@pytest.mark.parametrize(
    ("length", "form"), [(64, "rows a block"), (4099, "in registers.* accesses of 8"), (131_072, "streaming")]
)
def test_the_form_follows_the_length(length, form):
    x = np.empty((1024, length), np.float16)
    assert re.search(form, pyir.kernels.softmax.lower(x).explain())
