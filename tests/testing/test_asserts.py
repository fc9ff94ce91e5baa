import numpy as np
import pytest

import pyir
from pyir import testing

COPY = """pyir 1
kernel "copy" block_size=4 {
  param %x : ptr<f32>
  param %y : ptr<f32>
  %t = gpu.thread_id()
  %v = memref.load(%x, %t, type=f32)
  %zero = arith.constant(value=f32 0.0)
  %w = arith.fadd(%v, %zero)
  memref.store(%y, %t, %w)
}
"""
INVALID = COPY.replace("%y : ptr<f32>", "%y : ptr<f32> readonly")


def test_assert_verifies():
    assert testing.assert_verifies(COPY).name == "copy"
    for text in (INVALID, "nonsense"):
        with pytest.raises(AssertionError, match="invalid"):
            testing.assert_verifies(text)


def test_assert_rejects():
    assert isinstance(testing.assert_rejects(INVALID, match="read.nly"), pyir.VerifyError)
    testing.assert_rejects(lambda: pyir.parse(INVALID), match="readonly")
    testing.assert_rejects(lambda: pyir.IRBuilder("k").fadd(1.0), match="operand b is missing")
    testing.assert_rejects(pyir.IRBuilder("k", waves=32), "gfx942", match="2048 threads")
    with pytest.raises(AssertionError, match="accepted"):
        testing.assert_rejects(COPY)
    with pytest.raises(AssertionError, match="no message matches"):
        testing.assert_rejects(INVALID, match="%w")  # it is in the quoted line only
    with pytest.raises(pyir.UsageError, match="expected a kernel"):
        testing.assert_rejects(None)
    with pytest.raises(pyir.UsageError, match="unknown target"):
        testing.assert_rejects(COPY, "gfx0")


def test_assert_same_ir_ignores_names_and_nothing_else():
    testing.assert_same_ir(COPY, COPY.replace("%v", "%7").replace("%x", "%source"))
    for old, new in (("f32 0.0", "f32 -0.0"), ("(%v, %zero)", "(%zero, %v)"), ("load(%x", "load(%y"), ("=4", "=8")):
        with pytest.raises(AssertionError, match=r"\n-.*\n\+"):
            testing.assert_same_ir(COPY, COPY.replace(old, new))


def test_assert_preserves(scratch_registry):
    unsound = pyir.REGISTER_PASS("unsound")(lambda kernel: pyir.apply_rules(kernel, [pyir.rule("fadd(x, 0.0) -> x")]))
    kernel, y = pyir.parse(COPY), np.zeros(4, np.float32)
    assert "fadd" not in str(testing.assert_preserves(unsound, kernel, [np.ones(4, np.float32), y]))
    assert "fadd" in str(kernel) and not y.any()
    with pytest.raises(AssertionError, match=r"unsound changes a result: y\[0\] is -0.0, not 0.0"):
        testing.assert_preserves(unsound, kernel, [-y, y])
    with pytest.raises(AssertionError, match="disagrees"):
        testing.assert_agrees(kernel, [-y, y], pipeline=unsound)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: testing.assert_rejects("junk", match="fadd("), "re.escape"),
        (lambda: testing.assert_preserves("cse", COPY, None), "needs args"),
        (lambda: testing.check_op(np.exp), "unknown op"),
    ],
)
def test_a_wrong_call_is_a_usage_error(call, message):
    with pytest.raises(pyir.UsageError, match=message):
        call()
