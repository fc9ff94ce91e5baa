"""What the tests of the back end share."""

import torch
from torch.utils import _pytree as pytree

import pyir.torch


def compiled(function, device=None, *, dynamic=None, **options):
    """As one graph, all of it pyir's."""
    torch._dynamo.reset()
    options = {"strict": True, **(device.options if device else {}), **options}
    return torch.compile(function, backend="pyir", fullgraph=True, dynamic=dynamic, options=options)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape))).to(dtype)


def assert_agrees(function, *arguments, own=None, device=None, **options):
    """The results, their strides, and what is left in the arguments are eager's. Gives the graphs."""
    copies = [pytree.tree_map_only(torch.Tensor, _copy, arguments) for _ in range(2)]
    with pyir.torch.recording() as graphs:
        found = (own or compiled(function, device, **options))(*copies[0])
    expected = function(*copies[1])
    torch.testing.assert_close((found, copies[0]), (expected, copies[1]), equal_nan=True, check_stride=True)
    return graphs


def _copy(x):
    """With its strides and its offset."""
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def op_names(graph):
    return [op.name for formula in graph.formulas for op in formula.body]
