"""Runs a formula's kernels for one set of shapes. All that the shapes decide is worked out once."""

from __future__ import annotations

import functools
import math
import operator
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from pyir.frontend import arrays
from pyir.frontend.formula import Formula
from pyir.helpers.rows import Stage
from pyir.ir import Constant, Kernel, PtrType, Target, Value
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


@attrs.frozen
class Place:
    """Where a call runs. No `gpu` means the simulator."""

    device: str | None
    gpu: Device | None
    target: Target

    @staticmethod
    def of(given: Sequence[Any], device: str | None, target: str | Target | None) -> Place:
        found, _ = choose_device(device, given)
        return Place(device, found, choose_target(found, target))

    @property
    def lds_bytes(self) -> int | None:
        """What a block may use, where that is less than the target says."""
        is_nvidia = self.gpu is not None and self.target.vendor == "nvidia"
        is_other = self.gpu is not None and self.gpu.architecture not in ("sm_80", "sm_90")
        return _LDS_OF_ANY_NVIDIA_GPU if is_nvidia and is_other else None


class Call:
    """Launches through `pyir.launch`, which takes arrays of any kind and place.

    A kernel's arguments are picked from one list: the input arrays, the arrays made here, the scalars, the counts.
    """

    def __init__(self, formula: Formula, sizes: Mapping[str, int], place: Place, fast_math: bool) -> None:
        self._formula, self._place, self._fast_math = formula, place, fast_math
        self._last: tuple[list[tuple[int, Any]], list[int]] | None = None
        stages = formula.stages(place.target, place.lds_bytes)
        made = [value for stage in stages for value in stage.group.outputs]
        counts = list(dict.fromkeys(x for stage in stages for x in stage.arguments if not isinstance(x, Value)))
        numbers = {source: i for i, source in enumerate([*formula.arrays, *made, *formula.scalars, *counts])}
        self._inputs = list(formula.arrays.values())
        self._made = [(actual(shape_of(value.type), sizes), value.type.element) for value in made]
        self._counts = [math.prod(actual(shape, sizes)) for shape in counts]
        results = [made.index(value) for value in results_of(formula.graph)]
        are_results = results == list(range(len(made)))
        self._returned = formula.wrap if are_results else functools.partial(_picked, formula.wrap, results)
        self._launches = [
            (stage.kernel, grid, operator.itemgetter(*[numbers[source] for source in stage.arguments]))
            for stage in stages
            if (grid := grid_of(stage, sizes, place.target))[0]
        ]

    def scalars(self, arguments: Sequence[Any]) -> list[int] | None:
        """The formula's scalars, or None if it does not hold. Most calls pass the very numbers of the last one."""
        if (last := self._last) is not None:
            for position, number in last[0]:
                if arguments[position] is not number:
                    break
            else:
                return last[1]
        scalars = self._formula.replay(arguments)
        if scalars is not None:
            self._last = [(position, arguments[position]) for position in self._formula.numbers], scalars
        return scalars

    def run(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        inputs = [arrays.dense(arguments[position]) for position in self._inputs]
        made = [arrays.empty(shape, element, arrays.model_of(inputs)) for shape, element in self._made]
        types = [value.type.element for value in self._formula.scalars]
        numbers = [Constant(type, bits).array()[0, 0] for type, bits in zip(types, scalars, strict=True)]
        known = [*map(arrays.as_stored, [*inputs, *made]), *numbers, *self._counts]
        device, target = self._place.device, self._place.target
        for kernel, grid, pick in self._launches:
            # Every loop here is bounded by a row's length, so the simulator needs no limit.
            launch(kernel, grid, pick(known), device, target, fast_math=self._fast_math, max_steps=sys.maxsize)
        return self._returned(made)


def _picked(wrap: Callable[[list[Any]], Any], results: list[int], made: list[Any]) -> Any:
    """Equal results were computed once, but each is an array of its own."""
    return wrap(
        [arrays.copy(made[number]) if number in results[:i] else made[number] for i, number in enumerate(results)]
    )


class TorchCall(Call):
    """The short way, for torch tensors that all lie on one GPU."""

    def __init__(self, formula: Formula, sizes: Mapping[str, int], place: Place, fast_math: bool) -> None:
        super().__init__(formula, sizes, place, fast_math)
        assert place.gpu is not None
        torch, ordinal = sys.modules["torch"], place.gpu.ordinal
        raw_stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda at: torch.cuda.current_stream(at).cuda_stream
        )
        self._stream = functools.partial(raw_stream, ordinal)
        layouts = [(actual(shape_of(value.type), sizes), value.type.element) for value in formula.arrays]
        # Torch's cheapest allocation takes a model: each of these is a function and the input to give it.
        self._allocations = [
            (torch.empty_like, layouts.index(layout)) if layout in layouts else (_allocator(*layout), 0)
            for layout in self._made
        ]
        self._starts = [
            (gpu.load(compiled(kernel, place.target, None, fast_math), place.gpu).launch, grid, _packer(kernel), pick)
            for kernel, grid, pick in self._launches
        ]

    def run(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        known, inputs, made = [], [], []
        for position in self._inputs:
            tensor = arguments[position]
            address = tensor.data_ptr()
            if address % arrays.ALIGN or not tensor.is_contiguous():
                tensor = arrays.dense(tensor)
                address = tensor.data_ptr()
            inputs.append(tensor)
            known.append(address)
        for allocate, model in self._allocations:
            tensor = allocate(inputs[model])
            made.append(tensor)
            known.append(tensor.data_ptr())
        known += scalars
        known += self._counts
        stream = self._stream()
        for start, grid, pack, pick in self._starts:
            start(grid, pack(*pick(known)), stream)
        return self._returned(made)


def _allocator(shape: tuple[int, ...], element: Any) -> Callable[[Any], Any]:
    strides = tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))
    return operator.methodcaller("new_empty_strided", shape, strides, dtype=arrays.torch_dtype(element))


def _packer(kernel: Kernel) -> Callable[..., bytes]:
    sizes = [8 if isinstance(param.type, PtrType) else param.type.element.nbytes for param in kernel.params]
    return struct.Struct("@" + "".join(_FORMATS[size] for size in sizes)).pack


def prepare_call(
    formula: Formula, sizes: Mapping[str, int], given: Sequence[Any], place: Place, fast_math: bool
) -> Call:
    """`given` holds the arguments that are arrays."""
    is_resident = bool(given) and all(map(gpu_of, given))
    return (TorchCall if is_resident else Call)(formula, sizes, place, fast_math)
