"""Kernels that run in order, for inputs of fixed dtypes, shapes and place. jit and `gemm` both call through it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from pyir.codegen import Binary
from pyir.frontend import arrays
from pyir.frontend.kernel.elements import spanned
from pyir.ir import Constant, Kernel, ScalarType
from pyir.runtime import tensors
from pyir.runtime.arguments import Grid, gpu_of
from pyir.runtime.driver import Device
from pyir.runtime.launch import choose_device, choose_target, compiled, launch, launcher_of
from pyir.runtime.launcher import Launcher
from pyir.targets import Target

Layout = tuple[tuple[int, ...], ScalarType]


@attrs.frozen
class Place:
    """Where a call runs. No `gpu` means the simulator. The target has no more LDS than the GPU."""

    device: str | None
    gpu: Device | None
    target: Target

    @staticmethod
    def of(given: Sequence[Any], device: str | None, target: str | Target | None) -> Place:
        tensors.require_eager(given)
        found, _ = choose_device(device, given)
        chosen = choose_target(found, target)
        if found is not None and found.lds_bytes < chosen.lds_bytes:
            chosen = attrs.evolve(chosen, lds_bytes=found.lds_bytes)
        return Place(device, found, chosen)


@attrs.frozen
class Input:
    """An array that the kernels only read: its name to the user, and its position among a call's arguments.

    With a `span` they read it by its own strides, which reach so many elements. Without, it is made dense.
    """

    name: str
    position: int
    layout: Layout
    span: int | None = None

    def prepared(self, arguments: Sequence[Any]) -> Any:
        """As a launch takes it."""
        array = arguments[self.position]
        return arrays.as_input(array if self.span is None else spanned(array, self.span), self.name)


@attrs.frozen
class Step:
    """One launch. `operands` picks its arguments from one list: the inputs, the arrays made, then the numbers."""

    kernel: Kernel | Binary
    grid: Grid
    operands: Sequence[int]


class Routine:
    """Makes the inputs dense, allocates the arrays `made`, and launches each step.

    `scalars` are the types of the numbers that each call gives, as bits; the numbers `counts` follow them.
    """

    def __init__(
        self,
        place: Place,
        given: Sequence[Any],
        inputs: Sequence[Input],
        made: Sequence[Layout],
        steps: Sequence[Step],
        *,
        scalars: Sequence[ScalarType] = (),
        counts: Sequence[int] = (),
        fast_math: bool = False,
    ) -> None:
        self._place, self._made, self._fast_math = place, made, fast_math
        self._scalars, self._counts = scalars, counts
        self._inputs = [(input.position, input.name, input.span, input) for input in inputs]
        self._steps = [step for step in steps if all(step.grid)]
        self._is_resident = bool(given) and all(map(gpu_of, given))
        if self._is_resident:
            assert place.gpu is not None
            self._ordinal = place.gpu.ordinal
            dense = [None if input.span else input.layout for input in inputs]
            self._allocations = [_allocation(layout, dense) for layout in made]
            self._queues = [
                (self._launcher(step.kernel, place.gpu).queue, step.grid, _picker(step.operands))
                for step in self._steps
            ]

    def _launcher(self, kernel: Kernel | Binary, gpu: Device) -> Launcher:
        binary = kernel if isinstance(kernel, Binary) else compiled(kernel, self._place.target, None, self._fast_math)
        return launcher_of(binary, gpu)

    def run(self, arguments: Sequence[Any], scalars: Sequence[int] = ()) -> list[Any]:
        """The arrays made. The caller vouches that `arguments` have the dtypes, shapes and place of those given.

        An input with a span has the same strides too.
        """
        tensors.require_eager(arguments)
        if not self._is_resident:
            return self._run_with_host_arrays(arguments, scalars)
        # Here all that `launch` would check is known, or made so, and its launcher takes the addresses.
        inputs, made, words = [], [], []
        for position, name, span, input in self._inputs:
            tensor = arguments[position]
            address = tensors.address_of(tensor, name)
            if address % arrays.ALIGN or not (span or tensor.is_contiguous()) or tensor.is_neg():
                tensor = input.prepared(arguments)
                address = tensor.data_ptr()
            inputs.append(tensor)
            words.append(address)
        for allocate, model in self._allocations:
            made.append(tensor := allocate(inputs[model]))
            words.append(tensor.data_ptr())
        words += scalars
        words += self._counts
        stream = tensors.stream_on(self._ordinal)
        for queue, grid, pick in self._queues:
            queue(grid, pick(words), stream)
        return made

    def _run_with_host_arrays(self, arguments: Sequence[Any], scalars: Sequence[int]) -> list[Any]:
        inputs = [input.prepared(arguments) for *_, input in self._inputs]
        made = [arrays.empty(shape, element, arrays.model_of(inputs)) for shape, element in self._made]
        numbers = [Constant(type, bits).array()[0, 0] for type, bits in zip(self._scalars, scalars, strict=True)]
        known = [*map(arrays.as_stored, [*inputs, *made]), *numbers, *self._counts]
        device, target = self._place.device, self._place.target
        for step in self._steps:
            # Every loop here is bounded by an array's size, so the simulator needs no limit.
            args = [known[operand] for operand in step.operands]
            fast_math = self._fast_math and not isinstance(step.kernel, Binary)
            launch(step.kernel, step.grid, args, device, target, fast_math=fast_math, max_steps=sys.maxsize)
        return made


def _picker(operands: Sequence[int]) -> Callable[[list[int]], Sequence[int]]:
    first, *others = operands
    return operator.itemgetter(first, *others) if others else lambda words: [words[first]]


def _allocation(layout: Layout, inputs: list[Layout | None]) -> tuple[Callable[[Any], Any], int]:
    """torch's cheapest way to make such a tensor: a function, and which input to give it as a model."""
    if layout in inputs:
        return sys.modules["torch"].empty_like, inputs.index(layout)
    shape, element = layout
    strides = tuple(arrays.dense_strides(shape))
    return operator.methodcaller("new_empty_strided", shape, strides, dtype=arrays.torch_dtype(element)), 0
