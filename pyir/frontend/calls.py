"""Runs a formula's kernels for one set of shapes. All that the shapes decide is worked out once."""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pyir.frontend import arrays
from pyir.frontend.formula import Formula
from pyir.helpers.rows import Stage
from pyir.ir import Constant, PtrType, Target, Value
from pyir.ops.tensor import Shape, shape_of
from pyir.passes.lower_tensors import results_of
from pyir.runtime import gpu
from pyir.runtime.arguments import Grid, check_grid, gpu_of
from pyir.runtime.driver import Device
from pyir.runtime.launch import choose_device, choose_target, compiled, launch

_LDS_OF_ANY_NVIDIA_GPU = 99 << 10  # one that runs another's PTX may have no more
_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}


def actual(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[size] if isinstance(size, str) else size for size in shape)


def grid_of(stage: Stage, sizes: Mapping[str, int], target: Target) -> Grid:
    return check_grid(stage.grid(math.prod(actual(stage.rows, sizes))), target, stage.kernel.threads(target))


class Call:
    """Launches through `pyir.launch`, which takes arrays of any kind and place.

    A kernel's arguments are picked from one list: the input arrays, the arrays made here, the scalars, the counts.
    """

    def __init__(
        self,
        formula: Formula,
        sizes: Mapping[str, int],
        stages: Sequence[Stage],
        device: str | None,
        target: Target,
        fast_math: bool,
    ) -> None:
        self.formula, self._device, self._target, self._fast_math = formula, device, target, fast_math
        made = [value for stage in stages for value in stage.group.outputs]
        counts = list(dict.fromkeys(x for stage in stages for x in stage.arguments if not isinstance(x, Value)))
        places = {source: place for place, source in enumerate([*formula.arrays, *made, *formula.scalars, *counts])}
        self._inputs = list(formula.arrays.values())
        self._made = [(actual(shape_of(value.type), sizes), value.type.element) for value in made]
        self._counts = [math.prod(actual(shape, sizes)) for shape in counts]
        self._results = [made.index(value) for value in results_of(formula.graph)]
        self._repeats = len(set(self._results)) < len(self._results)
        grids = [grid_of(stage, sizes, target) for stage in stages]
        self._launches = [
            (stage.kernel, grid, [places[source] for source in stage.arguments])
            for stage, grid in zip(stages, grids, strict=True)
            if grid[0]
        ]

    def __call__(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        inputs = [arrays.dense(arguments[position]) for position in self._inputs]
        made = [arrays.empty(shape, element, arrays.model_of(inputs)) for shape, element in self._made]
        types = [value.type.element for value in self.formula.scalars]
        numbers = [Constant(type, bits).array()[0, 0] for type, bits in zip(types, scalars, strict=True)]
        known = [*map(arrays.as_stored, [*inputs, *made]), *numbers, *self._counts]
        for kernel, grid, places in self._launches:
            picked = [known[place] for place in places]
            # Every loop here is bounded by a row's length, so the simulator needs no limit.
            launch(kernel, grid, picked, self._device, self._target, fast_math=self._fast_math, max_steps=sys.maxsize)
        return self._returned(made)

    def _returned(self, made: list[Any]) -> Any:
        results = [made[place] for place in self._results]
        if self._repeats:  # equal formulas were computed once, but each result is an array of its own
            results = [
                arrays.copy(x) if place in self._results[:i] else x
                for i, (place, x) in enumerate(zip(self._results, results, strict=True))
            ]
        return self.formula.wrap(results)


class TorchCall(Call):
    """The short way, for torch tensors that all lie on one GPU."""

    def bind(self, device: Device, model: Any) -> None:
        torch = sys.modules["torch"]
        self._ordinal, self._empty, self._place = device.ordinal, torch.empty_strided, model.device
        self._stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda at: torch.cuda.current_stream(at).cuda_stream
        )
        self._layouts = [(shape, _strides(shape), arrays.torch_dtype(element)) for shape, element in self._made]
        self._functions = []
        for kernel, grid, places in self._launches:
            function = gpu.load(compiled(kernel, self._target, None, self._fast_math), device)
            sizes = [8 if isinstance(param.type, PtrType) else param.type.element.nbytes for param in kernel.params]
            pack = struct.Struct("@" + "".join(_FORMATS[size] for size in sizes)).pack
            # With one more place, itemgetter gives a tuple even for a kernel of one parameter.
            self._functions.append((function.launch, grid, pack, operator.itemgetter(*places, 0)))

    def __call__(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        known, copies, made = [], [], []
        for position in self._inputs:
            tensor = arguments[position]
            address = tensor.data_ptr()
            if address % arrays.ALIGN or not tensor.is_contiguous() or tensor.is_neg():
                copies.append(arrays.dense(tensor))
                address = copies[-1].data_ptr()
            known.append(address)
        for shape, strides, dtype in self._layouts:
            tensor = self._empty(shape, strides, dtype=dtype, device=self._place)
            made.append(tensor)
            known.append(tensor.data_ptr())
        known += scalars
        known += self._counts
        stream = self._stream(self._ordinal)
        for start, grid, pack, pick in self._functions:
            start(grid, pack(*pick(known)[:-1]), stream)
        return self._returned(made)


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def place_of(
    given: Sequence[Any], device: str | None, target: str | Target | None
) -> tuple[Device | None, Target, int | None]:
    """The GPU for these arrays, its target, and the LDS that a block may use if that is less than the target's."""
    found, _ = choose_device(device, given)
    chosen = choose_target(found, target)
    is_borrowed = found is not None and chosen.vendor == "nvidia" and found.architecture not in ("sm_80", "sm_90")
    return found, chosen, _LDS_OF_ANY_NVIDIA_GPU if is_borrowed else None


def prepare_call(
    formula: Formula,
    sizes: Mapping[str, int],
    given: Sequence[Any],
    device: str | None,
    target: str | Target | None,
    fast_math: bool,
) -> Call:
    """`given` holds the arguments that are arrays."""
    found, target, lds_bytes = place_of(given, device, target)
    stages = formula.stages(target, lds_bytes)
    places = [gpu_of(array) for array in given]
    if found is None or not places or not all(places):
        on_gpu = next((place[0] for place in places if place), device)
        return Call(formula, sizes, stages, on_gpu, target, fast_math)
    call = TorchCall(formula, sizes, stages, device, target, fast_math)
    call.bind(found, given[0])
    return call
