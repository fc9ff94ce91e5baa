"""A test on an "optimised" device must run what the passes give, or a broken pass would go unseen."""

from unittest import mock

import numpy as np
import pytest

import pyir
from pyir.runtime import executables

X = np.ones((2, 16), np.float16)


@pytest.mark.parametrize(("function", "arguments"), [(pyir.kernels.softmax, [X]), (pyir.kernels.gemm, [X, X])])
def test_array_calls_run_the_devices_pipeline(each_wave_size, monkeypatch, function, arguments):
    if each_wave_size.name != "sim":
        pytest.skip("a GPU always runs the default passes")

    def ops_simulated():
        with mock.patch.object(executables, "simulate") as simulate:
            function(*arguments, **each_wave_size.options)
        return len(list(simulate.call_args.args[0].walk()))

    on_the_device = ops_simulated()
    monkeypatch.undo()  # what the first call has left in a cache must not matter
    assert (on_the_device < ops_simulated()) == bool(each_wave_size.pipeline)
