from pathlib import Path

import numpy as np
import pytest

from examples import softmax
from tests.scripts import output_of

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
EXAMPLES = [path for path in EXAMPLES if path.stem != "smollm2_generate"]  # too long; test_models.py runs two layers


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_each_example_passes_its_own_check(script, tmp_path):
    assert output_of(script, tmp_path)


@pytest.mark.parametrize("width", [1, 100, 1000])
def test_softmax_of_any_width(device, width):
    x = np.random.default_rng(width).standard_normal((3, width), np.float32) * 5
    y = np.zeros_like(x)
    device.launch(softmax.build(), 3, [x, y, width])
    exact = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, exact / exact.sum(-1, keepdims=True), rtol=1e-5)
