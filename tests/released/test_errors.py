import pickle

import pytest

import pyir
from pyir.ir import Diagnostic
from pyir.testing import assert_rejects

TWO_MISTAKES = """pyir 1
kernel "k" {
  param %x : i32
  param %y : f32
  %a = arith.fadd(%x, %x)
  %b = arith.add(%y, %y)
}
"""


def test_the_findings_of_a_verify_error_can_be_changed():
    error = pyir.VerifyError([Diagnostic("first"), Diagnostic("second")])
    error.diagnostics.append(Diagnostic("third"))
    assert str(pickle.loads(pickle.dumps(error))) == "first\nsecond\nthird"
    error.diagnostics = error.diagnostics[1:2]
    assert str(error) == "second"


def test_any_error_has_findings():
    with pytest.raises(pyir.Error) as caught:
        pyir.register_target("mine", like="gfx1")
    assert [found.message for found in caught.value.diagnostics] == [caught.value.message]


def test_a_later_mistake_in_a_text_can_be_expected():
    assert len(assert_rejects(TWO_MISTAKES, match="arith.add").diagnostics) == 2
