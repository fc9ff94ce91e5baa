"""A typo is given the right name; a name from another library is called missing; anything else gets no guess."""

import numpy as np
import pytest

import pyir
from pyir import IRBuilder, tensor
from pyir.ir.errors import suggestion, unknown_operation

CHOICES = ["sum", "min", "mod", "rint", "tanh", "exp", "exp2", "log2", "smax", "sigmoid", "const_i64", "thread_id_x"]


def message_of(mistake):
    with pytest.raises(pyir.Error) as caught:
        mistake()
    return caught.value.message


def traced(function):
    return lambda: pyir.jit(function)(np.ones(4, np.float32))


@pytest.mark.parametrize(
    ("mistake", "library"),
    [
        (traced(lambda x: np.i0(x)), "NumPy"),
        (traced(lambda x: x.argpartition(1)), "NumPy"),
        (traced(lambda x: x.masked_fill(x > 0, 0)), "torch"),
        (lambda: tensor.busday_count, "NumPy"),
        (lambda: IRBuilder("k").malloc, "C"),
        (lambda: IRBuilder("k").inline_asm, "rocke"),
        (lambda: IRBuilder("k").math.j0, "C"),
        (lambda: IRBuilder("k").op("math.tgamma", 1.0), "C"),
    ],
)
def test_every_way_to_an_operation_calls_a_known_name_missing(mistake, library):
    message = message_of(mistake)
    assert f"known from {library}" in message and "missing" in message and "did you mean" not in message


@pytest.mark.parametrize("name", ["cumsum", "sin", "printf", "tan", "atanh", "fmod", "expf", "logsigmoid"])
def test_a_known_name_is_missing_however_near_another_is(name):
    message = unknown_operation("function", name, CHOICES).message
    assert "missing" in message and "did you mean" not in message


def test_no_function_of_numpy_or_torch_is_taken_for_a_typo():
    torch = pytest.importorskip("torch")
    names = {name for library in (np, torch.Tensor, torch.nn.functional) for name in dir(library) if name.islower()}
    for name in sorted(names - set(CHOICES)):
        if not (name.startswith("_") or name.endswith("_")):
            assert "missing" in unknown_operation("function", name, CHOICES).message


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ("summ", "sum"),
        ("smu", "sum"),
        ("atnh", "tanh"),
        ("sigmod", "sigmoid"),
        ("Sigmoid", "sigmoid"),
        ("sigmoud", "sigmoid"),
        ("threadIdX", "thread_id_x"),
        ("thraed_idxx", "thread_id_x"),
    ],
)
def test_a_typo_is_given_the_right_name(given, right):
    assert f"did you mean {right!r}" in unknown_operation("function", given, CHOICES).message


@pytest.mark.parametrize("name", ["sun", "segsum", "wmax", "thread_id_y", "const_u64", "log_2pi", "softsum", "", 7])
def test_another_word_gets_no_guess(name):
    assert unknown_operation("function", name, CHOICES).message.startswith(f"unknown function {name!r} (choices: ")


def test_an_op_is_found_in_its_own_dialect_and_spelling():
    b = IRBuilder("k")
    assert "did you mean 'math.exp'" in message_of(lambda: b.arith.exp)
    assert "did you mean 'vf.LoadAlign'" in message_of(lambda: b.op("vf.load_align"))


def test_an_option_may_be_written_out_and_is_never_called_missing():
    assert suggestion("epsilon", ["axis", "eps"]).startswith("; did you mean 'eps'?")
    assert suggestion("size", ["sizes"]).startswith("; did you mean 'sizes'?")
