"""The GEMM's front door: arrays in, an array out."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from pyir.codegen import Binary, compile
from pyir.frontend import arrays
from pyir.frontend.caches import keep
from pyir.frontend.routine import Input, Place, Routine, Step
from pyir.helpers import fuse
from pyir.helpers.preshuffle import PreshuffleBSpec
from pyir.ir import Param, PtrType, ScalarType, UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.types import whole_number
from pyir.kernels.matmul.build import PARTS, Gemm, as_epilogue, generate
from pyir.kernels.matmul.factors import Factors
from pyir.kernels.matmul.tiles import MOST_SPLITS, TileLike, as_tile, default_splits
from pyir.runtime.arguments import Grid, check_grid
from pyir.runtime.launch import launch
from pyir.runtime.tensors import outside_torch_compile, require_eager
from pyir.targets import Target

_OPTIONS = ("epilogue", "preshuffle", "device", "target", "tile", "split_k", "fast_math")
_POSITIONAL = ("a", "b", "epilogue", "preshuffle")
_KERNELS_KEPT, _CALLS_KEPT = 128, 4096
_routines: dict[Hashable, Routine] = {}


def _check_keywords(args: tuple[Any, ...], named: dict[str, Any]) -> None:
    """Python itself refuses `gemm(x, w, [BiasAdd("b")], b=bias)`, before the function could say why."""
    if named and (clashes := named.keys() & _POSITIONAL[: len(args)]):
        _check_names(sorted(clashes))


@functools.partial(outside_torch_compile, first=_check_keywords)
def gemm(
    a: Any,
    b: Any,
    epilogue: fuse.FusedEpilogue | Sequence[fuse.EpilogueOp] | None = None,
    preshuffle: PreshuffleBSpec | None = None,
    *,
    device: str | None = None,
    target: str | Target | None = None,
    tile: TileLike | None = None,
    split_k: int | None = None,
    fast_math: bool = False,
    **operands: Any,
) -> Any:
    """epilogue(a · bᵀ) for NumPy or torch arrays of f16, bf16 or fp8, summed in f32, or of i8, summed in i32.

    `a` is (M, K). `b` is (N, K), or as `preshuffle()` gives it when its spec is given. Either may have a batch axis in
    front, and any strides. The result is (M, N), in a batch if a factor is. The epilogue's operands go by name.

    `split_k` blocks share each sum, and `fast_math` lets the library choose how many.
    """
    arguments = [a, b, *operands.values()]
    try:
        options = _as_tuple(epilogue), preshuffle, device, target, _as_tuple(tile), split_k, fast_math
        key: Hashable = (options, arrays.steps_of(a), arrays.steps_of(b), *operands, *map(arrays.kind_of, arguments))
        routine = _routines.get(key)
    except (AttributeError, TypeError, RuntimeError):  # no array, or not hashable: the long way knows what to say
        key = routine = None
    if routine is None:
        require_eager(arguments)
        factors = Factors.of(a, b, preshuffle)
        problem, m, batch = factors.problem, factors.m, factors.batch
        chain = as_epilogue(epilogue, problem.a.dtype)
        ops = () if chain is None else chain.ops
        shapes = {name: shape for op in ops for name, shape in op.operand_shapes(batch * m, factors.shape[-1]).items()}
        _check_names(shapes)  # before such an operand is read as an option
        place = Place.of(arguments, device, target)
        may_split = fast_math and split_k is None
        tile = problem.default_tile(place.target, m, batch, may_split=may_split) if tile is None else as_tile(tile)
        if split_k is None:
            split_k = default_splits(place.target, tile, m=m, n=problem.n, k=problem.k, batch=batch) if fast_math else 1
        splits = whole_number(split_k, "split_k", 1, MOST_SPLITS)
        # A user's op may read anything while it builds, so only the built-in ones are known to build the same twice.
        is_built_in = chain is None or all(type(part).__module__.startswith(fuse.__name__) for part in (chain, *ops))
        kernels = (_cached_kernels if is_built_in else generate)(problem, place.target, chain, tile, splits)
        call = _Call(factors, kernels, splits, place, bool(fast_math), operands)
        call.check_operands(shapes)
        if not is_built_in:
            return call.launch_once(arguments)
        routine = call.routine(arguments)
        if key is not None:
            keep(_routines, key, routine, _CALLS_KEPT)
    return routine.run(arguments)[0]


@attrs.frozen
class _Call:
    """The kernels of one call, which get their arguments by the names of their parameters."""

    factors: Factors
    kernels: Sequence[Gemm]
    splits: int
    place: Place
    fast_math: bool
    operands: Mapping[str, Any]

    @property
    def _made(self) -> dict[str, tuple[tuple[int, ...], ScalarType]]:
        shape = self.factors.shape
        made = {"C": (shape, self.kernels[-1].kernel.get_param("C").type.element)}
        return made | {PARTS: ((self.splits, *shape), self.factors.problem.sum_type)} if self.splits > 1 else made

    @property
    def _counts(self) -> dict[str, int]:
        return {"M": self.factors.m, **self.factors.strides}

    @property
    def _epilogue_params(self) -> dict[str, Param]:
        own = {"A", "B", *self._made, *self._counts}
        return {param.name: param for param in self.kernels[-1].kernel.params if param.name not in own}

    def _grid(self, built: Gemm) -> Grid:
        tiles = built.grid(self.factors.m)[0] if all(self.factors.shape) else 0
        parts = self.factors.batch * (self.splits if built is self.kernels[0] else 1)
        return check_grid((tiles, parts), built.target, built.kernel.threads(built.target))

    def routine(self, arguments: Sequence[Any]) -> Routine:
        inputs, place = list(self.factors.inputs), self.place
        for name, array in self.operands.items():
            element, shape = arrays.describe(array, name)
            inputs.append(Input(name, len(inputs), (shape, element)))
        names = ["A", "B", *self.operands, *self._made, *self._counts]
        steps = [
            Step(
                _cached_binary(built, place.target, self.fast_math) if place.gpu else built.kernel,
                self._grid(built),
                [names.index(param.name) for param in built.kernel.params],
            )
            for built in self.kernels
        ]
        made, counts = list(self._made.values()), list(self._counts.values())
        return Routine(place, arguments, inputs, made, steps, counts=counts, fast_math=self.fast_math)

    def launch_once(self, arguments: Sequence[Any]) -> Any:
        """For a user's op. Its operands may be numbers, or arrays that it writes, which a copy would lose."""
        named = {input.name.upper(): input.prepared(arguments) for input in self.factors.inputs} | self._counts
        named |= {name: arrays.empty(*layout, arrays.model_of(arguments)) for name, layout in self._made.items()}
        for name, param in self._epilogue_params.items():
            named[name] = arrays.as_input(self.operands[name], name) if param.readonly else self.operands[name]
        for built in self.kernels:
            args = [named[param.name] for param in built.kernel.params]
            launch(
                built.kernel, self._grid(built), args, self.place.device, self.place.target, fast_math=self.fast_math
            )
        return named["C"]

    def check_operands(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """A GPU would read past the end of an operand that is too small."""
        params, given, rows = self._epilogue_params, self.operands, self.factors.shape[:-1]
        if unknown := [name for name in given if name not in params]:
            raise unknown_name("operand or option", unknown[0], [*params, *_OPTIONS])
        _check_names(params)
        for name, param in params.items():
            if name not in given:
                raise UsageError(f"the epilogue needs its operand {name!r}; pass it as {name}=")
            if isinstance(param.type, PtrType):
                dtype, shape = arrays.describe(given[name], name)
                wanted = shapes.get(name, shape)
                # An epilogue sees a batch as one tall matrix.
                tall = (math.prod(rows), *shape[len(rows) :]) if shape[: len(rows)] == rows else shape
                if dtype is not param.type.pointee or wanted not in (shape, tall):
                    got = f"{dtype} of shape {shape}"
                    raise UsageError(f"{name} must be {param.type.pointee} of shape {wanted}, got {got}")


def _as_tuple(option: Any) -> Any:
    return tuple(option) if type(option) is list else option


_cached_kernels = functools.lru_cache(_KERNELS_KEPT)(generate)


@functools.lru_cache(_KERNELS_KEPT)
def _cached_binary(built: Gemm, target: Target, fast_math: bool) -> Binary:
    return compile(built.kernel, target, fast_math=fast_math)


def _check_names(names: Iterable[str]) -> None:
    for name in (name for name in names if name in ("a", "b", *_OPTIONS)):
        raise UsageError(f"an operand cannot be called {name!r}, which is an argument of gemm; rename it")
