"""torch's decomposition of one call, as a small graph.

Handing AOTAutograd the decompositions would trace each use of an op anew. Here the layers of a model share one trace,
and an op that cannot be compiled is left to torch whole.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from pyir.frontend.torch.attention import spelt_out
from pyir.frontend.torch.products import adaptive_average_gradient, convolution_gradients
from pyir.frontend.torch.sizes import SYMBOLIC, Unsupported

aten = torch.ops.aten
_INDEX = aten.index.Tensor  # its shape depends on data only with a mask, which its lowering refuses
_OWN: dict[Any, Callable[..., Any]] = {
    torch.ops.pyir.attention.default: spelt_out,
    aten.convolution_backward.default: convolution_gradients,
    aten._adaptive_avg_pool2d_backward.default: adaptive_average_gradient,
}
# These depend on where their operands lie, which a decomposition is not told.
_BY_STRIDES = (aten.as_strided_copy, aten._reshape_alias_copy, aten.resize_as)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self._nodes: dict[int, fx.Node] = {}  # by the id of a tensor, which its node keeps alive
        self._owners: set[int] = set()  # the ids of those that are no arguments, no views, and have none

    def argument(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [*map(self.argument, given)]
        if not isinstance(given, torch.Tensor):
            return given
        stand_in = torch.empty(given.shape, dtype=given.dtype, device=given.device)
        self._add(self.graph.placeholder("x"), stand_in)
        return stand_in

    def node_of(self, given: Any) -> Any:
        if isinstance(given, SYMBOLIC):
            self._add(node := self.graph.create_node("get_attr", "number"), given)
            return node
        if not isinstance(given, torch.Tensor):
            return given
        if id(given) not in self._nodes:
            raise Unsupported("its decomposition makes a tensor from Python data")
        return self._nodes[id(given)]

    def _add(self, node: fx.Node, value: Any) -> None:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                self._add(self.graph.call_function(operator.getitem, (node, position)), item)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.data_dependent_output in op.tags or (torch.Tag.dynamic_output_shape in op.tags and op != _INDEX):
            raise Unsupported("its result depends on data")
        if op._schema.is_mutable and not op._opname.endswith("_") and op in decomposition_table:
            with self:  # such as batch norm, which writes only while it trains
                return decomposition_table[op](*args, **kwargs)
        result = op(*args, **kwargs)
        if not any("Tensor" in str(returned.type) for returned in op._schema.returns):
            return result
        recorded = self._functional(op, args[0]) if op._schema.is_mutable else op
        node = self.graph.call_function(recorded, *map_aggregate((tuple(args), kwargs), self.node_of))
        if op.is_view or op is aten._unsafe_view.default:
            self._owners.discard(id(args[0]))
        elif id(result) not in self._nodes:
            self._owners.add(id(result))
        self._add(node, result)
        return result

    def _functional(self, op: Any, written: Any) -> Any:
        """An op in place on a tensor that nothing else sees is the plain op, whose result takes the tensor's name."""
        plain = getattr(getattr(aten, op._opname.removesuffix("_"), None), op._overloadname, None)
        if (
            id(written) not in self._owners
            or plain is None
            or plain._schema.is_mutable
            or torch.Tag.inplace_view in op.tags
        ):
            raise Unsupported(f"its decomposition writes in place, with {op}")
        return plain


def signature(op: Any, args: Any, kwargs: Any) -> Hashable:
    """Equal for two calls that decompose alike."""

    def key(given: Any) -> Hashable:
        if isinstance(given, torch.Tensor):
            return key(given.shape), given.dtype, given.device
        if isinstance(given, list | tuple):
            return tuple(map(key, given))
        return given.node.expr if isinstance(given, SYMBOLIC) else repr(given)

    return op, key(args), key(list(kwargs.items()))


def _for_each(name: str, *args: Any, **options: Any) -> list[Any]:
    """An op on lists of tensors, as optimisers use, is the plain op on each."""
    if name.startswith("addc") and len(args) > 3:
        if isinstance(args[3], torch.Tensor):
            raise Unsupported("its factors lie in a tensor")
        return [getattr(aten, name)(*own[:3], value=own[3]) for own in _rows(args)]
    return [getattr(aten, name)(*own, **options) for own in _rows(args)]


def _rows(args: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    return zip(*[own if isinstance(own, list) else itertools.repeat(own) for own in args], strict=False)


def _decomposition(op: Any) -> Callable[..., Any]:
    if op.overloadpacket in _BY_STRIDES:
        raise Unsupported("it depends on where its operands lie")
    if op._opname.startswith("_foreach_") and hasattr(aten, name := op._opname.removeprefix("_foreach_")):
        return functools.partial(_for_each, name)
    found: Callable[..., Any] | None = _OWN.get(op) or decomposition_table.get(op)
    if found is None and not op._can_decompose():
        raise Unsupported(f"pyir has no lowering for {op}")
    return found or op.decompose


def decomposed(op: Any, args: Any, kwargs: Any, result: Any) -> fx.Graph:
    """Its placeholders are the tensors among the fake arguments, in order."""
    function, recorder = _decomposition(op), _Recorder()
    with detect_fake_mode(result), enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        args, kwargs = recorder.argument(args), {name: recorder.argument(own) for name, own in kwargs.items()}
        try:
            with recorder:
                returned = function(*args, **kwargs)
        except Unsupported:
            raise
        except Exception as error:  # they are written for the cases that Inductor meets, and assert the rest
            raise Unsupported(f"torch's decomposition of {op} fails: {str(error).partition(chr(10))[0]}") from None
    if returned is NotImplemented:
        raise Unsupported(f"pyir has no lowering for this form of {op}")
    recorder.graph.output(map_aggregate(tuple(returned) if isinstance(returned, tuple) else returned, recorder.node_of))
    return recorder.graph
