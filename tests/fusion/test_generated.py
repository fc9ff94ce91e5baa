"""Drawn formulas give, once fused, what they give op by op."""

import numpy as np
import pytest

import pyir
from pyir.frontend.routine import Place
from pyir.frontend.runner import Runner
from pyir.ir import I64, Constant
from pyir.passes.tensor.fusion import groups_of, number_groups
from pyir.runtime.sim.formulas import evaluate
from tests.fusion.graphs import Graph
from tests.fusion.nests import copied, run_nests
from tests.testing.effort import seeds


def check(graph, run):
    """Both the results, and what becomes of the arguments."""
    expected, given = copied(graph.arguments), copied(graph.arguments)
    expected += evaluate(graph.formula, expected, graph.sizes)
    for found, exact in zip([*given, *run(given)], expected, strict=True):
        np.testing.assert_array_equal(found, exact, strict=True)


def check_nests(graph):
    def run(arguments):
        number_groups(graph.formula)
        pyir.verify(graph.formula)
        text, keys = str(graph.formula), [group.key for group in groups_of(graph.formula)]
        assert [group.key for group in groups_of(graph.formula.clone())] == keys  # the attributes alone say it all
        assert number_groups(graph.formula) == 0 and str(graph.formula) == text
        return run_nests(graph.formula, arguments, graph.sizes)

    check(graph, run)


def check_kernels(graph, **options):
    def run(arguments):
        arrays = [own for own in arguments if isinstance(own, np.ndarray)]
        scalars = [Constant.of(own, I64).bits for own in arguments if not isinstance(own, np.ndarray)]
        call = Runner(graph.formula).prepare(graph.sizes, arrays, Place.of(arrays, **options))
        return call.run(arrays, scalars)

    check(graph, run)


def test_nests():
    for seed in seeds(100):
        print(seed)
        check_nests(Graph(seed, steps=12))


@pytest.mark.parametrize("seed", seeds(8))
def test_kernels(seed, one_device):
    """The simulator stops at a race between blocks, so some arrays are longer than one block's share."""
    check_kernels(Graph(seed, steps=8, long=[8, 200][seed % 2]), **one_device.options)
