"""Random formulas agree with NumPy, fused and unfused.

Sums run over small whole numbers, so their order cannot matter, and every other op is exact. That lets the
comparison be one of equality, which a dropped or an added rounding would fail.
"""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir

STEPS = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "maximum": np.maximum,
    "where": lambda x, y: np.where(x < y, x, -y),
    "scale": lambda x, y: x * 0.3 + 1,
    "root": lambda x, y: np.sqrt(abs(x)),
    "to f16": lambda x, y: x.astype(np.float16),
    "to f32": lambda x, y: x.astype(np.float32),
    "new axis": lambda x, y: x[..., None] if x.ndim < 3 else x,
    "max": lambda x, y: x.max(-1, keepdims=True),
    "min": lambda x, y: x.min(-1),
    "argmax": lambda x, y: x.argmax(-1, keepdims=True).astype(np.float32),
    "sum": lambda x, y: np.rint(x).clip(-9, 9).astype(np.float32).sum(-1, keepdims=True),
    "mean": lambda x, y: np.rint(x).clip(-9, 9).astype(np.float32).mean(-1),
}


def evaluate(steps, results, inputs):
    values = list(inputs)
    for name, first, second in steps:
        values.append(STEPS[name](values[first], values[second]))
    return [values[index] for index in results]


@st.composite
def formulas(draw):
    rows, length = draw(st.sampled_from([1, 3, 5])), draw(st.sampled_from([1, 3, 5, 16, 131, 520]))
    shapes = st.sampled_from([(rows, length), (2, rows, length), (length,), (rows, 1), (2, 1, length), (rows,)])
    rng, inputs = np.random.default_rng(draw(st.integers(0, 9))), []
    for shape in [(rows, length), draw(shapes), draw(shapes)]:
        array = (rng.standard_normal(shape) * 3).astype(draw(st.sampled_from([np.float16, np.float32])))
        array.flat[rng.integers(array.size)] = draw(st.sampled_from([1, 1, 1, 0, np.nan, np.inf, -np.inf]))
        inputs.append(array)
    values, steps = list(inputs), []
    for _ in range(draw(st.integers(3, 12))):
        first, second = (len(values) - 1 - draw(st.integers(0, min(len(values) - 1, 4))) for _ in range(2))
        name = draw(st.sampled_from(list(STEPS)))
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(STEPS[name](values[first], values[second]))
        except ValueError:  # the shapes do not broadcast
            continue
        if values[first].ndim and value.size <= 20_000:
            values.append(value)
            steps.append((name, first, second))
    results = [len(values) - 1, *draw(st.lists(st.integers(0, len(values) - 1), max_size=2))]
    return steps, results, inputs, [values[index] for index in results]


@settings(max_examples=30)
@given(formulas())
def test_fused_and_unfused_agree_with_numpy(each_wave_size, formula):
    steps, results, inputs, expected = formula
    for fuse in (True, False):
        function = pyir.jit(lambda *inputs: evaluate(steps, results, inputs), fuse=fuse)
        for result, exact in zip(function(*inputs, **each_wave_size.options), expected, strict=True):
            np.testing.assert_array_equal(result, exact, strict=True)
