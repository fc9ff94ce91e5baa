import re

import numpy as np
import pytest

import pyir
from pyir import BF16, F16, I16, IRBuilder, PtrType, VectorType

PAIR = VectorType(I16, 2)
NEGATIONS = {"fneg": lambda b, x: b.bitcast(b.fneg(x), I16), "product": lambda b, x: b.bitcast(x * -1.0, I16)}


def sum_with_bits(type, negation):
    """Both lanes of the sum read one register, and the upper one its negation."""
    b = IRBuilder("signs", block_size=64)
    x, out, t = b.param("x", PtrType(type)), b.param("out", PtrType(I16)), b.thread_id_x()
    own = b.global_load(x, t, type)
    pair = b.vec_pack([b.bitcast(own, I16), negation(b, own)])
    b.global_store(out, 2 * t, b.global_load(out, 2 * t, PAIR) + pair)
    return b.kernel


@pytest.mark.parametrize("negation", NEGATIONS)
@pytest.mark.parametrize(("type", "target"), [(F16, "gfx942"), (BF16, "gfx90a"), (BF16, "gfx1100"), (F16, "gfx1201")])
def test_no_integer_instruction_has_a_negation(type, target, negation):
    binary = pyir.compile(sum_with_bits(type, NEGATIONS[negation]), target)
    assert "v_pk_add_u16" in binary.asm and not re.search("u16.*neg_", binary.asm)


@pytest.mark.parametrize("type", [F16, BF16])
def test_the_sign_reaches_the_integers(one_device, type):
    x, out = np.arange(-32, 32).astype(type.dtype), np.ones((64, 2), np.int16)
    one_device.launch(sum_with_bits(type, NEGATIONS["fneg"]), 1, [x, out])
    np.testing.assert_array_equal(out, np.stack([x, -x], axis=1).view(np.int16) + 1)


def test_code_that_keeps_the_negation_is_refused(monkeypatch):
    monkeypatch.setattr("pyir.codegen.binary.with_hidden_bits", lambda job: job)
    with pytest.raises(pyir.CompileError, match="LLVM miscompiles signs for gfx942"):
        pyir.compile(sum_with_bits(F16, NEGATIONS["fneg"]), "gfx942")
