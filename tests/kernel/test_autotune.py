"""`pyir.autotune`, wherever the tests run. What it times and remembers is tested with the mock driver."""

import numpy as np
import pytest

import pyir
from pyir import tile


def doubling(choices):
    @pyir.autotune(choices)
    @pyir.kernel(waves=1)
    def step(p, out, *, N, BIAS=1):
        assert N > 0, "N must be positive"
        start = tile.block_id(0) * N
        tile.store(out, start, 2 * tile.load(p, start, N) + BIAS)

    return step


def blocks(choice):
    return -(-2 // max(choice["N"], 1))


def test_the_arrays_end_as_after_one_run(one_device):
    step, p = doubling([{"N": 1}, {"N": 2, "waves": 2}, {"N": 64, "waves": 4}]), np.array([1, 2], np.float32)
    step(p, p, grid=blocks, **one_device.options)
    assert p.tolist() == [3, 5]
    step(p, p, grid=blocks, **one_device.options)
    tuning = step.tune(p, p, grid=blocks, **one_device.options)
    assert p.tolist() == [7, 11]
    timed = [trial.seconds > 0 for trial in tuning.trials if trial.seconds is not None]
    assert timed == ([] if one_device.name == "sim" else [True] * 3)


def test_a_choice_that_does_not_fit_is_skipped_and_said(one_device):
    step, (p, out) = doubling([{"N": 0}, {"N": 2, "waves": 64}, {"N": 1}]), np.array([[1, 2], [0, 0]], np.float32)
    with pytest.warns(pyir.TuningWarning) as said:
        step(p, out, grid=blocks, **one_device.options)
    assert out.tolist() == [3, 5]
    assert [warning.filename for warning in said] == [__file__] * 2
    assert "step with N=0: skipped, AssertionError('N must be positive" in str(said[0].message)
    assert "N=2, waves=64: skipped, waves must be" in str(said[1].message)
    assert step.lower(p, out, **one_device.options).kernels[0].waves == 1


def test_the_plain_kernel_takes_the_same_grid_function():
    @pyir.kernel(block_size=1)
    def mark(out, *, N, more=1):
        out[pyir.builder().block_id_x()] = 1

    out = np.zeros(5, np.int32)
    mark(out, grid=lambda given: given["N"] + given["more"], N=2)
    assert out.tolist() == [1, 1, 1, 0, 0]
    for kernel in mark, pyir.autotune([{"N": 1}])(mark):
        with pytest.raises(pyir.UsageError, match=r"grid by keyword, as in mark\("):
            kernel[(1,)](out)


def test_mistakes():
    kernel, p = doubling([{}]).kernel, np.ones(2, np.float32)
    for message, mistake in {
        "goes above @pyir.kernel": lambda: pyir.autotune([{}])(kernel.__wrapped__),
        "needs its choices": lambda: pyir.autotune(kernel),
        "a list of dicts": lambda: pyir.autotune({"N": [1, 2]})(kernel),
        "did you mean 'BIAS'": lambda: pyir.autotune([{"BAIS": 1}])(kernel),
        "key must be a function": lambda: pyir.autotune([{}], key=["N"])(kernel),
        "something hashable": lambda: pyir.autotune([{"N": 1}], key=lambda p, out: ([1],))(kernel)(p, p, grid=1),
        "autotune chooses N": lambda: doubling([{"N": 1}])(p, p, grid=1, N=2),
        "no other choice fits": lambda: doubling([{"N": 1.5}, {"N": 2.5}])(p, p, grid=1),
    }.items():
        with pytest.raises(pyir.UsageError, match=message):
            mistake()
    assert p.tolist() == [1, 1]
