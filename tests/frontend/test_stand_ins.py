"""Where a stand-in cannot answer as its array would, it finds a way or the user is told."""

import warnings

import numpy as np
import pytest
import torch

import pyir

HALVES, GAINS = {torch.float16, np.dtype("f2")}, {torch.float16: 2, np.float16: 2}
X = np.float16([[1, 2], [3, 5]])
KINDS, OWN_NAMES = "fc", {"f16", "bf16"}


def through_a_variable(x):
    dtype = x.dtype
    return dtype is torch.float16


def through_one_of_two(x):
    dtype, _ = x.dtype, x.shape[0]
    return dtype is torch.float16


def by_the_kind_of_a_variable(x):
    dtype = x.dtype
    return dtype.kind == "f" and x.astype(dtype).dtype == dtype


def through_numpy(x):
    dtype = x.dtype
    dtype = np.dtype(dtype)
    return dtype in HALVES


TRUE_OF_HALVES = [
    lambda x: x.dtype is torch.float16,
    lambda x: torch.float16 is x.dtype,
    lambda x: x.dtype is pyir.F16,
    lambda x: x.dtype in {torch.bfloat16, torch.float16},
    lambda x: x.dtype in {pyir.F16, torch.float16},
    lambda x: x.dtype in HALVES,
    lambda x: GAINS.get(x.dtype, 0) == 2,
    lambda x: x.dtype in GAINS and GAINS[x.dtype] == 2,
    lambda x: x.dtype.kind in "fc",
    lambda x: x.dtype.name in ("float16", "bfloat16"),
    lambda x: x.dtype == "float16",
    lambda x: x.dtype.name.startswith("float"),
    lambda x: x.dtype.name.startswith("f16"),
    lambda x: x.dtype.name in OWN_NAMES,
    lambda x: x.dtype is X.dtype,
    lambda x: x.dtype in {"other": 1, torch.float16: 2},
    lambda x: {torch.float16: 1, torch.int32: 0}[x.dtype],
    lambda x: {torch.float16: 1}.get(x.dtype, 0),
    through_numpy,
    through_a_variable,
    through_one_of_two,
    lambda x: (_dtype := x.dtype) is torch.float16,
    lambda x: str(x.dtype) == "f16",
]


def as_kernel(question):
    @pyir.kernel(block_size=1)
    def answer(x):
        x[0] = question(x)

    return answer


def answer_in_a_kernel(question, dtype):
    out = np.full(1, 7, dtype)
    as_kernel(question)(out, grid=1)
    return out[0]


@pytest.mark.parametrize("question", TRUE_OF_HALVES)
def test_a_dtype_is_found_by_hash_and_by_identity(question):
    formula = pyir.jit(lambda x: x * question(x))
    assert formula(X).all() and not formula(X.astype(np.int32)).any()
    assert [answer_in_a_kernel(question, dtype) for dtype in (np.float16, np.int32)] == [1, 0]


@pytest.mark.parametrize(
    "question",
    [
        lambda x: "float" in x.dtype.name,
        lambda x: x.dtype.kind in KINDS,
        lambda x: x.dtype.kind == X.dtype.kind,
        by_the_kind_of_a_variable,
    ],
)
def test_a_kind_and_a_name_are_numpys_beside_its_words(question):
    formula = pyir.jit(lambda x: x * question(x))
    assert formula(X).all() and not formula(X.astype(np.int32)).any()


def test_a_variable_that_is_used_both_ways_is_warned_of():
    def both_ways(x):
        dtype = x.dtype
        return x * (dtype is torch.float16) * dtype.bits

    with pytest.warns(pyir.StandInWarning, match="is a pyir type"):
        pyir.jit(both_ways).lower(X)


@pytest.mark.parametrize("array", [X, torch.from_numpy(X)], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    "question",
    [
        lambda x: isinstance(x.dtype, np.dtype),
        lambda x: isinstance(x.dtype, torch.dtype),
        lambda x: str(x.dtype) == "torch.float16",
        lambda x: "float" in f"{x.dtype}",
        lambda x: str(x.dtype).startswith(("float", "bfloat")),
        lambda x: str(x.dtype).split(".")[-1] == "float16",
    ],
)
def test_a_dtypes_class_and_text_are_the_arrays(question, array):
    assert pyir.jit(lambda x: x * question(x))(array).tolist() == (array * question(array)).tolist()


def gain_of(dtype, default=1):
    return GAINS.get(dtype, default)


def is_half(scale, *, dtype):
    return dtype in HALVES


def equals_half(dtype):
    return dtype in (torch.float16, torch.bfloat16)


@pytest.mark.parametrize("formula", [lambda x: x * gain_of(x.dtype), lambda x: x * is_half(2, dtype=x.dtype)])
def test_a_helper_that_would_miss_a_dtype_is_warned_of(formula):
    with pytest.warns(pyir.StandInWarning, match="is a pyir type") as caught:
        pyir.jit(formula).lower(X)
    assert [warning.lineno for warning in caught] == [formula.__code__.co_firstlineno]
    with warnings.catch_warnings(action="error"):
        pyir.jit(formula).lower(X.astype(np.int32))
        assert pyir.jit(lambda x: x * equals_half(x.dtype))(X).tolist() == X.tolist()


def test_a_matrix_is_warned_of():
    square = pyir.jit(lambda x: x * x)
    square(X)
    with pytest.warns(pyir.StandInWarning, match="np.matrix"):
        square(X.view(np.matrix))


def test_a_kernel_cannot_ask_for_the_class_of_an_element():
    with pytest.raises(pyir.UsageError, match="only stands for"):
        as_kernel(lambda x: isinstance(x[0], np.floating))(X[0].copy(), grid=1)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.transpose(-2, -1),
        lambda x: x.max(1)[0],
        lambda x: x.min(1)[0],
        lambda x: x.var(),
        lambda x: x.std(1),
        lambda x: x.repeat(2, 1),
        lambda x: (x + 1).sort() or x,
        lambda x: x * x.dtype.is_signed,
        lambda x: x * hasattr(x, "is_cuda"),
        lambda x: x * getattr(x + 1, "requires_grad", 2),
    ],
)
def test_what_torch_would_answer_otherwise_is_warned_of(formula):
    with pytest.warns(pyir.StandInWarning) as caught:
        pyir.jit(formula).lower(torch.from_numpy(X))
    assert [warning.lineno for warning in caught] == [formula.__code__.co_firstlineno]
    with warnings.catch_warnings(action="error"):
        pyir.jit(formula).lower(X)


def test_what_can_mean_only_one_thing_is_not():
    formula = pyir.jit(lambda x: [x.T, x.transpose(1, 0), x.max(), x.max(axis=1), x.var(ddof=1), np.std(x, 1)])
    with warnings.catch_warnings(action="error"):
        formula.lower(torch.from_numpy(X))


def test_a_number_argument_takes_a_power_with_a_modulus():
    function = pyir.jit(lambda x, k: x * pow(k, 2, 5))
    assert [function(np.ones(1, np.int32), k).item() for k in (3, 4)] == [4, 1]
