import pytest
from hypothesis import Phase, find, given, settings

import pyir
from pyir.testing import assert_preserves
from pyir.testing.strategies import kernels, programs
from tests.support import count


def test_a_wrong_rule_on_a_new_op_is_found_and_shrinks_to_a_small_kernel(scratch_registry):
    @pyir.REGISTER_OP("my.average", args=[pyir.Arg("a", type=pyir.I32), pyir.Arg("b", type=pyir.I32)], pure=True)
    def average(a, b):
        return a

    average.expand(lambda builder, a, b: (a + b) >> 1)
    pyir.REGISTER_RULE("my.average(x, x) -> x")  # wrong where the sum wraps

    def is_miscompiled(program):
        try:
            assert_preserves("fold", program.kernel, program.args, program.grid)
        except AssertionError:
            return True
        return False

    shrinking = settings(phases=[Phase.generate, Phase.shrink])
    kernel = find(programs("my.*", max_steps=4, max_depth=1), is_miscompiled, settings=shrinking).kernel
    assert count(kernel, "my.average") == 1 and len(list(kernel.walk())) <= 8


@settings(max_examples=15)
@given(kernels(["arith.xor"], memory=False, max_depth=0))
def test_options_narrow_what_is_drawn(kernel):
    assert not any(op.regions or op.definition.effects.barrier or op.name.startswith("math") for op in kernel.walk())


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [("arith.xorr", {}, "did you mean"), ("math.exp", {"exact": True}, "exact"), ("nvvm.shfl", {}, "every target")],
)
def test_an_op_that_cannot_be_drawn_is_refused(ops, options, message):
    with pytest.raises(pyir.UsageError, match=message):
        kernels(ops, **options)
