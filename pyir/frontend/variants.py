"""Which named sizes of a graph are compiled in.

A count of rows never is. A row's length is, and whatever else addresses are made of, until it has been seen to change:

    768, 768, ...       768
    then 1024           16*n, for every multiple of 16
    then 1000           8*n
    then 1001           n, for good
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence

import attrs

from pyir.frontend.programs import Source
from pyir.frontend.runner import Runner
from pyir.frontend.sizes import names_in
from pyir.frontend.trace import names_in_index
from pyir.helpers import IRBuilder
from pyir.ir import Constant, Kernel, Op, Value
from pyir.ops import tensor
from pyir.ops.tensor import Shape, Size, TensorType, shape_of
from pyir.ops.tensor.indexed import assign
from pyir.ops.tensor.rows import fold, scan, sort
from pyir.ops.tensor.shapes import as_expr
from pyir.ops.tensor.views import give_sizes
from pyir.passes import Pipeline
from pyir.passes.pipeline import standard

_LARGEST_MULTIPLE = 16  # of elements: no access is wider
_VARIANTS_KEPT = 256


@attrs.frozen
class Options:
    """How a function's formulas are compiled."""

    fuse: bool = True
    fast_math: bool = False
    pipeline: Pipeline | None = None
    dynamic: bool | None = None


class History:
    """The sizes that one function has had, for one kind of arguments."""

    def __init__(self) -> None:
        self.changed: set[str] = set()
        self.multiples: dict[str, int] = {}
        self._first: dict[str, int] = {}

    def note(self, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            self.multiples[name] = math.gcd(self.multiples.get(name, _LARGEST_MULTIPLE), size)
            if self._first.setdefault(name, size) != size:
                self.changed.add(name)


@attrs.frozen(eq=False)
class Variant:
    """The graph with `numbers` for some names, `multiples` of themselves for others, and `bits` for some scalars."""

    runner: Runner
    numbers: Mapping[str, int]
    multiples: Mapping[str, int]
    bits: Mapping[int, int]

    def fits(self, sizes: Mapping[str, int]) -> bool:
        return self.numbers.items() <= sizes.items() and not any(sizes[name] % k for name, k in self.multiples.items())

    def sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: size // self.multiples.get(name, 1) for name, size in sizes.items()}

    def passed(self, scalars: Sequence[int]) -> list[int]:
        return [bits for place, bits in enumerate(scalars) if place not in self.bits]


class Variants:
    """Of one graph."""

    def __init__(self, graph: Kernel, sources: Sequence[Source], options: Options) -> None:
        standard("cse,dce").run(graph)
        self.graph, self.sources, self._options = graph, sources, options
        self._lengths = sorted({name for op in graph.body for name in _lengths_of(op)})
        self._made: list[Variant] = []
        self._unsteady: set[Hashable] = set()

    def choose(
        self, sizes: Mapping[str, int], scalars: Sequence[int], deciders: Sequence[set[str] | None], history: History
    ) -> Variant:
        """`deciders` has for each scalar the names that it follows from, if it does. It is compiled in with them."""
        history.note(sizes)
        for variant in (variant for variant in self._made if variant.fits(sizes)):
            differing = {place for place, bits in variant.bits.items() if scalars[place] != bits or not deciders[place]}
            if not differing:
                return variant
            self._unsteady |= differing
        dynamic = self._options.dynamic
        named = [name for name in self._lengths if (name in history.changed if dynamic is None else dynamic)]
        numbers = {name: sizes[name] for name in self._lengths if name not in named}
        multiples = {name: 1 if dynamic else history.multiples[name] for name in named}
        steady = [place for place, names in enumerate(deciders) if names and names <= numbers.keys()]
        bits = {place: scalars[place] for place in steady if place not in self._unsteady}
        variant = Variant(self._runner(numbers, multiples, bits), numbers, multiples, bits)
        self._made = [*self._made[1 - _VARIANTS_KEPT :], variant]
        return variant

    def _runner(self, numbers: Mapping[str, int], multiples: Mapping[str, int], bits: Mapping[int, int]) -> Runner:
        graph, options = self.graph.clone(), self._options
        given: dict[str, Size] = {**numbers, **{name: f"{k}*{name}" for name, k in multiples.items() if k > 1}}
        give_sizes(graph, given)
        sources = [Source(source.position, given.get(str(source.lead), source.lead)) for source in self.sources]
        scalars = [value for value in graph.body.args if not isinstance(value.type, TensorType)]
        for place, own in bits.items():
            _compile_in(graph, scalars[place], own)
        return Runner(graph, sources, pipeline=options.pipeline, fuse=options.fuse, fast_math=options.fast_math)


def _compile_in(graph: Kernel, param: Value, bits: int) -> None:
    with IRBuilder.editing(graph) as b:
        b.at(next(iter(graph.body)))
        param.replace_uses(b.constant(Constant(param.type.element, bits)))
    place = graph.body.args.index(param)
    del graph.body.args[place], graph.params[place]


def _from_first_axis(shape: Shape) -> Shape:
    """`shape` without its leading ones."""
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


def _lengths_of(op: Op) -> set[str]:
    """The names that an op's kernel is better off knowing."""
    operands, results = ([shape_of(value.type) for value in values] for values in (op.operands, op.results))
    if op.definition in (tensor.expand_dims, tensor.return_, assign):
        sizes: Shape = ()
    elif op.definition is tensor.map_:  # arrays that are broadcast are taken row by row
        sizes = results[0][-1:] if len({*map(_from_first_axis, operands)} - {()}) > 1 else ()
    elif op.definition in (tensor.reduce, fold, scan, sort):
        sizes = operands[0][-1:]
    elif op.definition is tensor.matmul:
        sizes = operands[1][-2:]
    else:
        sizes = tuple(size for shape in (*operands, *results) for size in shape[1:])
    return names_in(map(as_expr, sizes)) | names_in_index(op)
