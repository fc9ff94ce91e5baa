"""A run of a graph's nodes as one formula: how it is written, and how it is called."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import torch
from torch import fx

from pyir.frontend.caches import keep
from pyir.frontend.runner import Runner, Source
from pyir.frontend.torch.array import Array, Draft, constant_of
from pyir.frontend.torch.lower import Bases, Scope, fake_of
from pyir.frontend.torch.options import Options
from pyir.frontend.torch.sizes import Layout, Symbols, Unsupported, element_of, evaluated
from pyir.index.expr import flat
from pyir.ir import I64, Kernel, ScalarType, Value
from pyir.ops import tensor
from pyir.ops.tensor import TensorType, indexed

_CALLS_KEPT = 1024
Strides = tuple[int, ...]


@attrs.frozen
class _Call:
    """All that one set of sizes decides. `reshaped` has the results that are not as torch expects them yet."""

    run: Callable[[Sequence[Any], Sequence[int]], list[Any]]
    scalars: list[int]
    strided: list[tuple[int, Strides]]
    reshaped: list[tuple[int, Callable[[Any], Any]]]


class Segment:
    """`arguments` are the nodes that it takes, and `results` those that it gives."""

    def __init__(
        self,
        name: str,
        symbols: Symbols,
        bases: Bases,
        decompositions: dict[Hashable, fx.Graph],
        device: torch.device,
        options: Options,
    ) -> None:
        self.draft = Draft(name, symbols, self._seed if options.strict else None)
        self._device, self._options = device, options
        self.scope = Scope(self.draft, bases, self._parameter, decompositions)
        self.arguments: list[fx.Node] = []
        self.results: list[fx.Node] = []
        self.assigned: set[fx.Node] = set()
        self._sources: list[Source] = []
        self._strided: dict[int, Layout] = {}
        self._host_numbers: dict[Value, int] = {}
        self._drawn: Array | None = None
        self._calls: dict[tuple[int, ...], _Call] = {}

    @property
    def formula(self) -> Kernel:
        return self.draft.b.kernel

    def _parameter(self, node: fx.Node) -> tuple[Array, Layout]:
        fake, position = fake_of(node), len(self.arguments)
        layout, type = self.draft.symbols.layout(fake), element_of(fake.dtype)
        if 0 in layout.shape:
            return self.draft.operand(0, type).broadcast(layout.shape), layout
        if fake.device != self._device:
            if not is_host_number(fake):
                raise Unsupported(f"it takes a tensor on {fake.device}, and the graph runs on {self._device}")
            array = self.draft.param(node.name, type, None)
            self._host_numbers[array.value] = position
        else:
            self._sources.append(Source(position, None if layout.is_contiguous else 0))
            if not layout.is_contiguous:
                self._strided[position], layout = layout, Layout((layout.span,), (1,), layout.offset, (0,))
            array = self.draft.param(node.name, type, layout.shape)
        self.arguments.append(node)
        return array, layout

    def _seed(self) -> Array:
        """A call puts it after the other arguments."""
        if self._drawn is None:
            self._sources.append(Source(-1))
            self._drawn = self.draft.param("seed", I64, ())
        return self._drawn

    def assign(self, node: fx.Node, value: fx.Node) -> None:
        """`node` is an argument of the graph."""
        (stored, found), layout = self.scope.stored(node), self.draft.symbols.layout(fake_of(node))
        if 0 in layout.shape:
            return
        new = self.scope.array(value).to(stored.type).broadcast(layout.shape).tensor
        if found != layout:
            offsets = self.draft.iota(layout.shape, lambda at: flat(at, layout.strides))
            new = self.draft.emit(indexed.scatter, stored, new, offsets)
        self.draft.b.create(indexed.assign, [stored.value, new.value])
        self.assigned.add(node)

    def close(self) -> None:
        """Each result is stored in the order of torch's strides. The graph's nodes are let go."""
        self._layouts = [self.draft.symbols.layout(fake_of(node)) for node in self.results]
        pairs = zip(self.results, self._layouts, strict=True)
        values = [self.scope.arrays[node].permute(layout.order).tensor.value for node, layout in pairs]
        self.draft.b.create(tensor.return_, values)
        scalars = [value for value in self.formula.body.args if not isinstance(value.type, TensorType)]
        self._scalars = [(value.type.element, self.draft.scalars.get(value)) for value in scalars]
        self._read = [(scalars.index(value), value.type.element, at) for value, at in self._host_numbers.items()]
        sources = [Source(len(self.arguments)) if own.position < 0 else own for own in self._sources]
        options = self._options
        self.runner = Runner(self.formula, sources, pipeline=options.pipeline, fast_math=options.fast_math)
        del self.scope, self.arguments, self.results, self.assigned

    def _prepare(self, values: tuple[int, ...], arguments: Sequence[Any]) -> _Call:
        sizes = dict(zip(self.draft.symbols.names, values, strict=True))
        like = torch.empty(0, device=self._device)
        place = self._options.place_for(like)
        shapers = {layout: _shaper(layout, sizes) for layout in dict.fromkeys(self._layouts)}
        return _Call(
            self.runner.prepare(sizes, arguments, place, like=like).run,
            [_bits(function(values), type) if function else 0 for type, function in self._scalars],
            [(position, evaluated(layout.strides, sizes)) for position, layout in self._strided.items()],
            [(at, shaper) for at, layout in enumerate(self._layouts) if (shaper := shapers[layout])],
        )

    def run(self, values: tuple[int, ...], *arguments: Any) -> list[Any]:
        """`values` are those of the graph's symbols."""
        if self._drawn is not None:
            arguments = (*arguments, torch.randint(2**63 - 1, (), device=self._device))
        if (call := self._calls.get(values)) is None:
            keep(self._calls, values, call := self._prepare(values, arguments), _CALLS_KEPT)
        for position, strides in call.strided:
            if arguments[position].stride() != strides:  # one of torch's kernels did not keep to what it announced
                arguments = (
                    *arguments[:position],
                    _with_strides(arguments[position], strides),
                    *arguments[position + 1 :],
                )
        scalars = call.scalars
        if self._read:
            scalars = list(scalars)
            for at, type, position in self._read:
                scalars[at] = _bits(arguments[position].item(), type)
        results = call.run(arguments, scalars)
        for at, shaper in call.reshaped:
            results[at] = shaper(results[at])
        return results


def is_host_number(fake: Any) -> bool:
    """torch lets such a tensor meet those on a GPU, and passes Python's floats so once they have changed."""
    return bool(fake.device.type == "cpu" and fake.ndim == 0)


def _bits(number: Any, type: ScalarType) -> int:
    return constant_of(number, type).bits


def _with_strides(x: Any, strides: Strides) -> Any:
    if all(size == 1 or own == wanted for size, own, wanted in zip(x.shape, x.stride(), strides, strict=True)):
        return x
    once = tuple(slice(None if stride else 1) for stride in strides)
    result = x.new_empty_strided(x.shape, strides)
    result[once] = x[once]
    return result


def _shaper(layout: Layout, sizes: dict[str, int]) -> Callable[[Any], Any] | None:
    """From a dense result to one with torch's strides."""
    shape, strides = evaluated(layout.shape, sizes), evaluated(layout.strides, sizes)
    if strides == torch._prims_common.make_contiguous_strides_for(shape) and layout.is_contiguous:
        return None
    if layout.is_dense:
        return lambda x: x.as_strided_(shape, strides)
    axes = [layout.order.index(axis) for axis in range(len(shape))]
    return lambda x: _with_strides(x.permute(axes), strides)
