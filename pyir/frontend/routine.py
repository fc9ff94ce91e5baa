"""Kernels that run in order, for inputs of fixed dtypes and place. jit, torch and the library all call through it."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from pyir.codegen import Binary
from pyir.frontend import arrays
from pyir.frontend.counts import Arena, Count, Counts
from pyir.frontend.inputs import Input as Input
from pyir.frontend.inputs import Layout, overwritten
from pyir.frontend.memory import address_of
from pyir.index.expr import Expr, Like
from pyir.ir import I64, U8, Constant, Kernel, ScalarType
from pyir.ops.host import stored_type
from pyir.ops.tensor.shapes import as_expr
from pyir.passes.tensor.stage import ALIGN, count_of
from pyir.runtime import tensors
from pyir.runtime.arguments import gpu_of, grid_limits
from pyir.runtime.driver import Device
from pyir.runtime.executables import Executables
from pyir.runtime.launch import choose_device, choose_target
from pyir.runtime.replay import Launches
from pyir.targets import Target

_MOST_KEPT_BYTES = 16 << 20  # with more temporaries than this, the GPU is busy while a graph's addresses are changed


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
class Step:
    """One launch. `operands` picks its arguments from one list: inputs, arrays made, scalars, constants, counts
    and temporaries.
    """

    kernel: Kernel | Binary
    grid: Sequence[Like]
    operands: Sequence[int]

    @property
    def source(self) -> Kernel:
        return self.kernel.kernel if isinstance(self.kernel, Binary) else self.kernel


def _nbytes(layout: Layout) -> Expr:
    return count_of(layout[0]) * layout[1].nbytes


class Routine:
    """Makes the inputs dense, allocates the arrays `made`, and launches each step.

    `scalars` are the types of the numbers that each call gives, as bits. Each of `temporaries` has a slot, counted from
    0. Shapes, grids and `counts` may be expressions in `sizes`, which must keep what is `required` within its bounds.
    The arrays made are of the kind of `like` or `given`.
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
        constants: Sequence[Constant] = (),
        counts: Sequence[Like] = (),
        temporaries: Sequence[tuple[Layout, int]] = (),
        required: Sequence[Count] = (),
        sizes: Mapping[str, int] = {},
        like: Any = None,
        fast_math: bool = False,
        executables: Executables | None = None,
    ) -> None:
        self._inputs, self._made, self._scalars, self._temporaries = inputs, made, scalars, temporaries
        self._written = [place for place, input in enumerate(inputs) if input.is_written]
        self._dense = {input.layout: place for place, input in enumerate(inputs) if input.span is None}
        self._constants, self._check_sizes = constants, Counts(required)
        self._first_count = len(inputs) + len(made) + len(scalars) + len(constants)
        self._first_temporary = self._first_count + len(counts)
        self._executables = executables or Executables(place.gpu, place.target, fast_math=fast_math)
        self._steps = [step for step in steps if all(Expr.of(blocks).terms for blocks in step.grid)]
        self._count(counts, place.target)
        slots: dict[int, list[Expr]] = {}
        for layout, slot in temporaries:
            slots.setdefault(slot, []).append(_nbytes(layout))
        self._arena = Arena([slots[slot] for slot in range(len(slots))])
        self._layouts: dict[Layout, int] = {}  # many results have one
        self._layout_of = [self._layouts.setdefault(layout, len(self._layouts)) for layout in made]
        self._extents = Counts.of_sizes(as_expr(size) for shape, _ in self._layouts for size in shape)
        spans = [((input.span,), input.layout[1]) if input.span else input.layout for input in inputs]
        self._input_bytes = Counts.of_sizes(map(_nbytes, spans if self._written else ()))

        model = arrays.model_of(given) if like is None else like
        self._model: Any = None if model is None else model.new_empty(0)
        self._is_resident = model is not None and all(map(gpu_of, [model, *given]))
        self._bind(sizes)
        if place.gpu is not None:
            self._executables.load(step.kernel for step in self._steps)
        if self._is_resident:
            assert place.gpu is not None
            self._ready_for_gpu(place.gpu)

    def _count(self, counts: Sequence[Like], target: Target) -> None:
        """Each size of a grid is a count too, after the caller's."""
        listed = [Count.of_type(Expr.of(count), I64, "a size") for count in counts]
        grids: dict[Count, int] = {}
        self._grid_places = []
        for step in self._steps:
            kernel = step.source
            for operand, param in zip(step.operands, kernel.params, strict=True):
                if 0 <= (own := operand - self._first_count) < len(counts):
                    listed[own] = Count.of_type(listed[own].expr, param.type.element, f"{param.name} of {kernel.name}")
            limits = grid_limits(target, kernel.threads(target))
            axes = [
                Count(Expr.of(blocks), 0, most, what=f"on {target}, the grid's {axis} size")
                for blocks, most, axis in zip((*step.grid, 1, 1), limits, "xyz", strict=False)
            ]
            self._grid_places.append([len(counts) + grids.setdefault(axis, len(grids)) for axis in axes])
        self._counts = Counts([*listed, *grids])
        self._first_slot = self._first_temporary + len(grids)

    def _ready_for_gpu(self, gpu: Device) -> None:
        """A launch's words are the inputs, the arrays made, the numbers, the grids and the slots."""
        torch = sys.modules["torch"]
        words = [*range(self._first_temporary), *[self._first_slot + slot for _, slot in self._temporaries]]
        self._launches = Launches(
            [
                (
                    self._executables.launcher(step.kernel),
                    [words[x] for x in step.operands],
                    [self._first_count + x for x in grid],
                )
                for step, grid in zip(self._steps, self._grid_places, strict=True)
            ]
        )
        self._ordinal, self._torch = gpu.ordinal, torch
        plain = tensors.plain_classes()
        self._checks = [(own.position, () if own.lead else plain, own.span is not None, own) for own in self._inputs]

    def _bind(self, sizes: Mapping[str, int]) -> None:
        self._check_sizes(sizes)
        self._sizes, self._numbers = sizes, self._counts(sizes)
        self._words = [*[constant.bits for constant in self._constants], *self._counts.words(self._numbers)]
        self._offsets, self._arena_bytes = self._arena(sizes)
        extents = iter(self._extents(sizes))
        shapes = [tuple([next(extents) for _ in shape]) for shape, _ in self._layouts]
        self._shapes = [shapes[place] for place in self._layout_of]
        self._queues: list[Any] | None = None
        self._nbytes = self._input_bytes(sizes)
        self._apart: list[int] = []  # the last addresses at which no input was overwritten
        if self._is_resident:
            allocations = list(map(self._allocation, self._layouts, shapes))
            self._allocations = [allocations[place] for place in self._layout_of]

    def _allocation(self, layout: Layout, shape: tuple[int, ...]) -> tuple[Callable[..., Any], int | None]:
        """torch's cheapest way to make such a tensor: a function, and which input to give it as a model, if any."""
        if layout in self._dense:
            return sys.modules["torch"].empty_like, self._dense[layout]
        strides, dtype = tuple(arrays.dense_strides(shape)), arrays.torch_dtype(layout[1])
        return functools.partial(self._model.new_empty_strided, shape, strides, dtype=dtype), None

    def resized(self, sizes: Mapping[str, int]) -> Routine:
        """The same kernels, and the same graph, for other sizes."""
        other = copy.copy(self)
        other._bind(sizes)
        return other

    def run(self, arguments: Sequence[Any], scalars: Sequence[int] = ()) -> list[Any]:
        """The arrays made. The caller vouches that `arguments` have the dtypes, shapes and place of those given.

        An input with a span has the same strides too. Two that are written must share no element.
        """
        tensors.require_eager(arguments)
        if not self._is_resident:
            return self._run_with_host_arrays(arguments, scalars)
        # Here all that `launch` would check is known, or made so, and its launcher takes the addresses.
        inputs, words, is_as_given = [], [], True
        for position, plain, is_spanned, input in self._checks:
            tensor = arguments[position]
            try:
                address = tensor.data_ptr() if type(tensor) in plain else 0
            except RuntimeError:
                address = 0
            if (
                not address
                or address % ALIGN
                or not (is_spanned or tensor.is_contiguous())
                or tensor.is_neg()
                or (tensor.requires_grad and self._torch.is_grad_enabled())
            ):
                tensor, is_as_given = input.prepared(arguments, self._sizes), False
                address = tensor.data_ptr()
            inputs.append(tensor)
            words.append(address)
        if self._written and words != self._apart:
            words = self._set_apart(inputs, words, arguments)
        made = []
        for allocate, model in self._allocations:
            made.append(tensor := allocate() if model is None else allocate(inputs[model]))
            words.append(tensor.data_ptr())
        words += scalars
        words += self._words
        stream, launches = tensors.stream_on(self._ordinal), self._launches
        if launches.can_replay and (replay := launches.replay_on(stream)):
            with replay.lock:
                memory = self._place_temporaries(words, replay.memory)
                replay.memory = memory if self._arena_bytes <= _MOST_KEPT_BYTES else None
                replay.queue(launches, words)
        else:
            if self._offsets:
                memory = self._place_temporaries(words, None)
            if self._queues is None:
                self._queues = launches.one_by_one(words)
            for queue, grid, pick in self._queues:
                queue(grid, pick(words), stream)
        if self._written:
            self._finish_writing(inputs, arguments, is_as_given=is_as_given)
        return made

    def _place_temporaries(self, words: list[int], memory: Any) -> Any:
        """Append the slots' addresses, and give the array that they lie in: `memory`, if that is large enough."""
        if memory is None or memory.numel() < self._arena_bytes:
            memory = arrays.empty((self._arena_bytes,), U8, self._model)
        start = memory.data_ptr()
        words += [start + offset for offset in self._offsets]
        return memory

    def _set_apart(self, inputs: list[Any], starts: list[int], arguments: Sequence[Any]) -> list[int]:
        """Copy the inputs that another's kernels would overwrite. Gives the addresses."""
        if not (places := overwritten(starts, self._nbytes, self._written)):
            self._apart = starts.copy()
        for place in places:
            inputs[place] = arrays.copy(self._inputs[place].prepared(arguments, self._sizes))
            starts[place] = address_of(inputs[place])
        return starts

    def _finish_writing(self, inputs: list[Any], arguments: Sequence[Any], *, is_as_given: bool) -> None:
        for place in () if is_as_given else self._written:
            if inputs[place] is not arguments[self._inputs[place].position]:
                self._inputs[place].write_back(inputs[place], arguments, self._sizes)
        given = [arguments[self._inputs[place].position] for place in self._written]
        tensors.mark_written(given if self._is_resident else list(filter(tensors.is_torch_tensor, given)))

    def _run_with_host_arrays(self, arguments: Sequence[Any], scalars: Sequence[int]) -> list[Any]:
        inputs = [input.prepared(arguments, self._sizes) for input in self._inputs]
        if self._written:
            self._set_apart(inputs, list(map(address_of, inputs)), arguments)
        pairs = zip(self._shapes, self._made, strict=True)
        made = [arrays.empty(shape, element, self._model) for shape, (_, element) in pairs]
        numbers = [own.array()[0, 0] for own in (*map(Constant, self._scalars, scalars), *self._constants)]
        known = [*map(arrays.as_stored, [*inputs, *made]), *numbers, *self._numbers][: self._first_temporary]
        memory = arrays.empty((self._arena_bytes,), U8, self._model)
        for layout, slot in self._temporaries:
            part = memory[self._offsets[slot] :][: _nbytes(layout).evaluate(self._sizes)]
            element = stored_type(layout[1])
            known.append(part.view(element.dtype if self._model is None else arrays.torch_dtype(element)))
        for step, places in zip(self._steps, self._grid_places, strict=True):
            if all(grid := [self._numbers[place] for place in places]):
                self._executables.launch(step.kernel, grid, [known[operand] for operand in step.operands])
        self._finish_writing(inputs, arguments, is_as_given=False)
        return made
