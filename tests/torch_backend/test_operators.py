"""`pyir.torch.op`."""

import collections
import io

import pytest
import torch

import pyir
import pyir.torch
from pyir import tensor, tile
from tests.torch_backend.support import compiled, randn


@pyir.jit
def _gradients(grad, x, w, gain=1.0):
    return grad[:, None] * w * gain * tensor.cos(x), (grad[:, None] * gain * tensor.sin(x)).sum(axis=0)


@pyir.torch.op(backward=_gradients)
@pyir.jit
def weighed(x, w, gain=1.0):
    return (tensor.sin(x) * w * gain).sum(axis=-1)


def _square(x, y, *, B=32):
    at = tile.block_id(0) * B
    tile.store(y, (at,), tile.load(x, (at,), (B,)) ** 2)


square = pyir.torch.op(pyir.kernel(_square), backward=lambda grad, x, y, **_: 2 * x * grad)


def own(x, w):
    sums = weighed(x * 2, w, gain=0.5)
    squares = torch.empty_like(sums)
    square(sums, squares, grid=(sums.shape[0] + 15) // 16, B=16)
    return squares + 1


def eager(x, w):
    return ((x * 2).sin() * w * 0.5).sum(-1) ** 2 + 1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_values_and_gradients_at_any_size(is_compiled):
    function = compiled(own, dynamic=True) if is_compiled else own
    with pyir.torch.recording() as graphs:
        for rows, columns in ((20, 6), (35, 9)):
            given = randn(rows, columns).requires_grad_(), randn(columns).requires_grad_()
            found, expected = function(*given), eager(*given)
            gradients = [torch.autograd.grad(result.sum(), given) for result in (found, expected)]
            torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), rtol=1e-4, atol=1e-4)
    assert len(graphs) == 2 * is_compiled


def test_an_exported_program_is_saved_and_takes_other_sizes():
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return own(x, w)

    rows = {0: torch.export.Dim.DYNAMIC}
    torch.export.save(
        torch.export.export(Model(), (randn(5, 6), randn(6)), dynamic_shapes=(rows, None)), file := io.BytesIO()
    )
    given = randn(40, 6), randn(6)
    torch.testing.assert_close(torch.export.load(file).module()(*given), eager(*given))


twice = pyir.torch.op(pyir.jit(lambda x: x * 2))


def test_an_operator_without_numbers_is_saved():
    class Model(torch.nn.Module):
        def forward(self, x):
            return twice(x)

    torch.export.save(torch.export.export(Model(), (randn(3),)), file := io.BytesIO())
    torch.testing.assert_close(torch.export.load(file).module()(randn(3)), randn(3) * 2)


def test_an_operator_is_compiled_itself_or_joins_a_formula():
    for function in (compiled(twice), pyir.jit(lambda x: twice(x))):
        torch.testing.assert_close(function(randn(3)), randn(3) * 2)


def test_a_dict_of_results_at_two_sizes():
    first = pyir.torch.op(pyir.jit(lambda x, n: {"first": x[:n] * 2}))
    function = torch.compile(lambda x, n: first(x, n), backend="pyir")
    for size, n in ((6, 2), (7, 3)):
        torch.testing.assert_close(function(randn(size), n), {"first": randn(size)[:n] * 2})


def test_a_tensor_from_outside_is_warned_of():
    gain = torch.ones(3)
    scaled = pyir.torch.op(pyir.jit(lambda x: x * gain), backward=lambda grad, x: grad * gain)
    with pytest.warns(pyir.StandInWarning, match="reads a tensor from outside"):
        compiled(lambda x: scaled(x))(randn(3))
    gain.requires_grad_()
    with pytest.warns(pyir.GradientWarning, match="reads from outside"):
        scaled(randn(3).requires_grad_())


def test_vmap_over_nothing():
    assert torch.vmap(weighed, (1, None))(randn(2, 0, 4), randn(4)).shape == (0, 2)


def test_vmap():
    x, w = randn(2, 3, 4), randn(4)
    torch.testing.assert_close(torch.vmap(weighed, (1, None))(x, w), (x.sin() * w).sum(-1).T)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_mistakes():
    with pytest.raises(pyir.UsageError, match="op takes a"):
        pyir.torch.op(torch.sin)
    doubled = pyir.torch.op(pyir.jit(lambda x: {"twice": x * 2}))
    with pytest.raises(pyir.UsageError, match="has no gradient") as caught:
        doubled(randn(3).requires_grad_())["twice"].sum().backward()
    assert caught.value.location.file == __file__
    scaled = pyir.torch.op(pyir.jit(lambda x, by: x * by), backward=lambda grad: grad)
    with pytest.raises(pyir.UsageError, match=r"is called with \(grad, argument, by=\)"):
        scaled(randn(3).requires_grad_(), by=2).sum().backward()
    with pytest.raises(pyir.UsageError, match="no forward-mode gradient"):
        torch.func.jvp(doubled, (randn(3),), (randn(3),))
    with pytest.raises(pyir.UsageError, match="got set"):
        doubled({1})
    with pytest.raises(pyir.UsageError, match="cannot save a container"):
        doubled(collections.namedtuple("Pair", "x y")(randn(3), 2))
