"""Runs one function on NumPy arrays and through jit, and compares what it gives and what it writes."""

import types

import numpy as np

import pyir
from pyir.frontend.inputs import Input
from pyir.frontend.runner import Runner
from pyir.ir import Constant
from pyir.ops.tensor import TensorType
from pyir.runtime.sim.formulas import evaluate


def run_op_by_op(monkeypatch):
    """From now on formulas are verified and evaluated without kernels, which is some twenty times cheaper."""

    def prepare(runner, sizes, arguments, place):
        pyir.verify(runner.formula)

        def run(arguments, scalars):
            sources, bits = iter(runner._sources), iter(scalars)

            def given(type):
                if not isinstance(type, TensorType):
                    return Constant(type, next(bits))
                source = next(sources)
                span = None if source.lead is None else type.shape[0]
                array = Input("x", source.position, None, span, source.lead or 0).memory(arguments, sizes)
                return array.view(type.elem.dtype)

            return evaluate(runner.formula, [given(param.type) for param in runner.formula.params], sizes)

        return types.SimpleNamespace(run=run)

    monkeypatch.setattr(Runner, "prepare", prepare)


def counting(*shape, dtype=np.int32):
    """Distinct small numbers, in no order."""
    return np.random.default_rng(0).permutation(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def _listed(result):
    return [] if result is None else list(result) if isinstance(result, tuple | list) else [result]


def assert_as_numpy(function, *given, compiled=None, cut=lambda *arrays: arrays, **options):
    """`cut` makes the arguments, which may be views, from copies of those given."""
    theirs, ours = ([x.copy() if isinstance(x, np.ndarray) else x for x in given] for _ in range(2))
    with np.errstate(all="ignore"):
        wanted = [np.array(x) for x in _listed(function(*cut(*theirs)))]
    results = _listed((compiled or pyir.jit(function))(*cut(*ours), **options))
    for number, (result, exact) in enumerate(zip(results, wanted, strict=True)):
        stands_in = exact.dtype == np.float64 and result.dtype == np.float32
        np.testing.assert_array_equal(
            result, exact.astype(np.float32) if stands_in else exact, str(number), strict=True
        )
    for array, exact in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(array, exact, "an argument")
