"""Generated kernels against every pass, the text form, every target and the device. tools/sweep.py runs more."""

import pickle
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyir
from pyir.passes import DEFAULT_PIPELINE, get_pass, pass_names
from pyir.runtime.results import difference, results_of
from pyir.testing import assert_agrees, assert_preserves, assert_round_trips, assert_verifies
from pyir.testing.strategies import programs
from tests.targets import KINDS_OF_TARGET
from tests.testing.effort import examples

EXACT_PASSES = [name for name in pass_names() if get_pass(name).exact]
INEXACT_PASSES = ["expand{fast_math}", *[name for name in pass_names() if not get_pass(name).exact]]
TARGETS = st.sampled_from(list(pyir.TARGETS))


@examples(18)
@given(programs(), st.permutations(EXACT_PASSES), TARGETS)
def test_every_exact_pass_keeps_the_bits_in_any_order(program, order, target):
    assert_preserves(order, program.kernel, program.args, program.grid, target)


@examples(12)
@given(programs(), st.permutations(INEXACT_PASSES), TARGETS)
def test_inexact_passes_leave_valid_ir(program, order, target):
    pyir.Pipeline(order).run(program.kernel, target, verify_each=True)
    assert_verifies(program.kernel, target)


@examples(14)
@given(programs())
def test_text_and_pickle_keep_the_bits(program):
    expected = results_of(program.kernel, program.args, program.grid)
    for copy in (assert_round_trips(program.kernel), pickle.loads(pickle.dumps(program.kernel))):
        assert difference(results_of(copy, program.args, program.grid), expected) is None


@pytest.mark.parametrize("target", KINDS_OF_TARGET)
@examples(3)
@given(data=st.data())
def test_compiles(target, data):
    program = data.draw(programs(target=target))
    with warnings.catch_warnings(action="ignore", category=pyir.SpillWarning):
        binary = pyir.compile(program.kernel, target, fast_math=data.draw(st.booleans()))
    assert binary.symbol.encode() in binary.image
    assert_round_trips(binary.kernel)


@pytest.mark.filterwarnings("ignore::pyir.SpillWarning")
@examples(12)
@given(programs(exact=True))
def test_exact_kernels_agree_with_the_simulator(each_wave_size, program):
    device = each_wave_size
    pipeline = device.pipeline or (None if device.name != "sim" else DEFAULT_PIPELINE)
    assert_agrees(program.kernel, program.args, program.grid, **device.options, pipeline=pipeline)
