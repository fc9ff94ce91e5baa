"""Splits an aten graph into formulas and ops that torch runs, and writes the function that calls them in turn."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from pyir.frontend.lowered import Lowered
from pyir.frontend.runner import Runner
from pyir.frontend.torch.lines import location_of, users_call
from pyir.frontend.torch.lower import Bases, fake_of, viewed_by
from pyir.frontend.torch.options import Options
from pyir.frontend.torch.segment import Segment, is_host_number
from pyir.frontend.torch.sizes import Symbols, Unsupported
from pyir.ir import DeduceError, Kernel
from pyir.ir.limits import MAX_PARAMS
from pyir.ir.location import Location
from pyir.targets import Target, get_target

aten = torch.ops.aten
USERS_NAMESPACE = "pyir_ops"
_MOST_TENSORS = MAX_PARAMS - 16  # the rest is for an op's numbers
_ABOUT_SIZES = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)
_CHECKS = (aten._assert_async, aten._assert_scalar, aten.sym_constrain_range, aten.sym_constrain_range_for_size)
_COPIES = (aten._to_copy.default, aten.copy.default, aten.copy_.default, torch.ops.prims.device_put.default)


@attrs.frozen
class Fallback:
    """An op that runs in torch, why, and the line that it came from."""

    op: str
    reason: str
    location: Location | None

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}{f' ({self.location})' if self.location else ''}"


@attrs.frozen(eq=False)
class CompiledGraph:
    """What became of one of torch's graphs. Its formulas run in order, with the fallbacks between them."""

    name: str
    formulas: list[Kernel]
    fallbacks: list[Fallback]
    _runners: Sequence[Runner]
    _sizes: Mapping[str, int]

    def lower(self, target: str | Target) -> list[Lowered]:
        """Each formula's kernels, for the sizes of the call that was traced."""
        return [Lowered(runner, get_target(target), self._sizes) for runner in self._runners]


def _tensors_of(*nodes: fx.Node) -> Iterator[Any]:
    for fake in map(fake_of, nodes):
        yield from [fake] if isinstance(fake, torch.Tensor) else (x for x in tree_leaves(fake) if torch.is_tensor(x))


def _called_by(node: fx.Node) -> Any:
    """torch wraps an op that writes in place, to keep the graph functional."""
    return node.args[0] if str(node.target).startswith("auto_functionalized") else node.target


class Splitter:
    """Views and numbers are given to torch only if something there needs them, and then cost no kernel."""

    def __init__(self, name: str, module: fx.GraphModule, options: Options) -> None:
        self._name, self._module, self._options = name, module, options
        self._caller = users_call()
        self._nodes = list(module.graph.nodes)
        self._inputs = [node for node in self._nodes if node.op == "placeholder"]
        self._symbols = Symbols([*map(fake_of, self._inputs)])
        self._bases = Bases(self._symbols)
        self._decompositions: dict[Hashable, fx.Graph] = {}
        devices = (fake.device for fake in _tensors_of(*self._nodes))
        self._device = next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
        self._fallbacks: list[Fallback] = []
        self._segments: dict[Segment, fx.Node] = {}  # those that have ended, each with its call
        self._homes: dict[fx.Node, Segment] = {}
        self._open = self._new_segment()
        self._graph, self._attributes = fx.Graph(), dict[str, Any]()
        self._copies = {node: self._graph.placeholder(node.name) for node in self._inputs}
        shown = tuple(self._copies[self._inputs[position]] for position in self._symbols.positions)
        self._values = self._graph.call_method("read", (self._attribute(self._symbols), *shown)) if shown else ()

    def split(self) -> tuple[Callable[..., Any], CompiledGraph]:
        for node in self._nodes:
            if node.op == "call_function":
                self._visit(node)
        self._end_segment()
        self._graph.node_copy(self._nodes[-1], self._in_torch)
        for segment in self._segments:
            segment.close()
        runners = [segment.runner for segment in self._segments]
        formulas, sizes = [runner.formula for runner in runners], self._symbols.examples
        compiled = CompiledGraph(self._name, formulas, self._fallbacks, runners, sizes)
        return fx.GraphModule(self._attributes, self._graph).forward, compiled

    def _attribute(self, value: Any) -> fx.Node:
        self._attributes[name := f"part{len(self._attributes)}"] = value
        return self._graph.get_attr(name)

    def _new_segment(self) -> Segment:
        name = f"{self._name}_{len(self._segments)}"
        return Segment(name, self._symbols, self._bases, self._decompositions, self._device, self._options)

    def _end_segment(self) -> None:
        segment = self._open
        if next(reversed(self._homes.values()), None) is segment:
            arguments = [*map(self._in_torch, segment.arguments)]
            self._segments[segment] = self._graph.call_method(
                "run", (self._attribute(segment), self._values, *arguments)
            )
        self._open = self._new_segment()

    def _visit(self, node: fx.Node) -> None:
        packet = getattr(node.target, "overloadpacket", None)
        try:
            if self._bases.add(node) or packet in _ABOUT_SIZES or packet is aten._assert_tensor_metadata:
                return
            if node.target is operator.getitem:
                if node.args[0] in self._homes:
                    self._lower(node)
            elif packet in _CHECKS or getattr(_called_by(node), "namespace", "") == USERS_NAMESPACE:
                self._leave(node)
            elif packet is not None or any(True for _ in _tensors_of(node, *node.all_input_nodes)):
                self._compile(node)
        except (Unsupported, DeduceError) as refusal:
            if viewed_by(node) is None:  # torch makes a view without a kernel
                reason = refusal.message if isinstance(refusal, DeduceError) else str(refusal)
                self._fallbacks.append(Fallback(str(_called_by(node)), reason, location_of(node) or self._caller))
            self._leave(node)

    def _compile(self, node: fx.Node) -> None:
        if not isinstance(node.target, torch._ops.OpOverload):
            raise Unsupported("it is no aten op")
        tensors = [*_tensors_of(node, *node.all_input_nodes)]
        if self._is_the_hosts(node, tensors):
            return self._leave(node)
        if len(tensors) > _MOST_TENSORS:
            raise Unsupported(f"it takes {len(tensors)} tensors")
        reads_new = any(self._bases.of.get(own, own) in self._open.assigned for own in node.all_input_nodes)
        if reads_new or len(self._open.formula.params) + len(tensors) > _MOST_TENSORS:
            self._end_segment()  # a formula reads only what its arguments held before it
        (self._assign if node.target is aten.copy_.default else self._lower)(node)

    def _is_the_hosts(self, node: fx.Node, tensors: list[Any]) -> bool:
        """Whether it copies between devices, or works on numbers beside a graph that runs on a GPU."""
        away = [fake for fake in tensors if fake.device != self._device]
        if not away:
            return False
        is_all_away = len(away) == len(tensors)
        if (is_all_away and all(map(is_host_number, away))) or (not is_all_away and node.target in _COPIES):
            return True
        if any(fake.device != self._device for fake in _tensors_of(node)):
            raise Unsupported(f"it runs on {away[0].device}, and the graph on {self._device}")
        return False

    def _lower(self, node: fx.Node) -> None:
        self._open.draft.b.location = location_of(node) or self._caller
        self._open.scope.lower(node)
        self._homes[node] = self._open

    def _assign(self, node: fx.Node) -> None:
        """Such copies end a graph, one for each argument that the function changes."""
        argument, value, *_ = node.args
        if argument.op != "placeholder" or node.users.keys() - {self._nodes[-1]}:
            raise Unsupported("it writes in place")
        written = {argument, *self._open.assigned}
        if len(written) > 1 and not all(self._symbols.layout(fake_of(own)).is_dense for own in written):
            self._end_segment()  # a formula owns the span of what it writes, and another argument may lie in its gaps
        self._open.assign(argument, value)
        self._homes[node] = self._open
        self._copies[node] = self._copies[argument]

    def _leave(self, node: fx.Node) -> None:
        """torch runs it: before the open formula if it can, so that this goes on."""
        writes = not isinstance(node.target, torch._ops.OpOverload) or node.target._schema.is_mutable
        if writes or any(map(self._is_pending, node.all_input_nodes)):
            self._end_segment()
        self._in_torch(node)

    def _is_pending(self, node: fx.Node) -> bool:
        if node in self._copies or node in self._homes:
            return self._homes.get(node) is self._open
        return any(map(self._is_pending, node.all_input_nodes))

    def _in_torch(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            is_alias = node.target is aten.view.dtype  # a formula's result would be a copy
            if (segment := self._homes.get(node)) is not None and not is_alias:
                segment.results.append(node)
                copy = self._graph.call_function(operator.getitem, (self._segments[segment], len(segment.results) - 1))
            elif node.op == "get_attr":
                copy = self._attribute(operator.attrgetter(node.target)(self._module))
            else:
                copy = self._graph.node_copy(node, self._in_torch)
                copy.meta = {}
            self._copies[node] = copy
        return self._copies[node]
