"""`pyir.autotune`: times a kernel function's choices on a GPU, and remembers the fastest."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import attrs

from pyir.codegen import Binary
from pyir.frontend.caches import keep
from pyir.frontend.kernel.call import Call
from pyir.frontend.kernel.function import Choice, Grid, GridOfChoice, KernelFunction, LoweredKernel
from pyir.frontend.kernel.keys import hashable_steps
from pyir.frontend.kernel.repeat import is_repeatable
from pyir.frontend.level import LEVEL
from pyir.frontend.routine import Place
from pyir.ir import Error, UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_SIMULATED_STEPS
from pyir.passes.pipeline import Pipeline, Steps
from pyir.runtime.arguments import check_grid
from pyir.runtime.launch import launcher_of
from pyir.runtime.notices import warn
from pyir.runtime.tensors import outside_torch_compile
from pyir.runtime.timing import seconds_of
from pyir.targets import Target, get_target

_KEPT = 1024


class TuningWarning(UserWarning):
    """One of a kernel's choices does not fit, and is skipped."""


@attrs.frozen
class Trial:
    """A choice's time on the GPU, or else why it was `skipped`. Without a GPU it has neither."""

    choice: Choice
    seconds: float | None = None
    skipped: str | None = None

    def __str__(self) -> str:
        outcome = "not timed" if self.seconds is None else f"{self.seconds * 1e6:.1f} µs"
        return f"{_spelt(self.choice)}: {outcome if self.skipped is None else f'skipped, {self.skipped}'}"


@attrs.frozen
class Tuning:
    """What was found for one key."""

    trials: tuple[Trial, ...]

    @functools.cached_property
    def best(self) -> Choice:
        fitting = [trial for trial in self.trials if trial.skipped is None]
        return min(fitting, key=lambda trial: trial.seconds or 0).choice

    def __str__(self) -> str:
        return "\n".join(f"{'*' if trial.choice is self.best else ' '} {trial}" for trial in self.trials)


@attrs.frozen
class _Request:
    """A call, but for the choice."""

    args: tuple[object, ...]
    named: dict[str, object]
    grid: GridOfChoice
    fast_math: bool | None
    pipeline: str | Pipeline | None


class TunedKernel:
    """A kernel function that takes some of its keyword-only arguments, and its waves, from the best of `choices`."""

    def __init__(self, kernel: KernelFunction, choices: Iterable[Choice], key: Callable[..., Hashable] | None) -> None:
        if not isinstance(kernel, KernelFunction):
            raise UsageError(f"autotune goes above @pyir.kernel, and takes a kernel function; got {kernel!r:.80}")
        listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, Mapping) else []
        if not listed or not all(isinstance(choice, Mapping) for choice in listed):
            raise UsageError(f"autotune takes a list of dicts, such as [{{'BM': 64, 'waves': 4}}]; got {choices!r:.80}")
        if key is not None and not callable(key):
            raise UsageError(f"key must be a function of the kernel's positional arguments, got {key!r:.80}")
        self._chosen = {"waves", *[name for choice in listed for name in choice]}
        if unknown := self._chosen - {*kernel.compiled_in, "waves"}:
            raise unknown_name("keyword-only parameter", min(map(str, unknown)), [*kernel.compiled_in, "waves"])
        functools.update_wrapper(self, kernel, updated=())
        self.kernel, self.choices, self._key = kernel, [types.MappingProxyType(dict(each)) for each in listed], key
        self._tunings: dict[Hashable, Tuning] = {}
        self._recent: dict[Hashable, tuple[Choice, Hashable]] = {}  # from quick key to the best, and the kernel's key

    @outside_torch_compile
    def __call__(
        self,
        /,
        *args: object,
        grid: GridOfChoice,
        fast_math: bool | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        pipeline: Steps | None = None,
        max_steps: int = MAX_SIMULATED_STEPS,
        **named: object,
    ) -> None:
        """Run the best choice once. `grid` may be a function of a dict of the keyword-only arguments."""
        steps = hashable_steps(pipeline)
        options = {"fast_math": fast_math, "device": device, "target": target, "pipeline": steps}
        repeats, users_key = self.kernel.repeats, self._users_key(args, named)
        quick, given = repeats.read(args, named | options)
        if LEVEL.get() is None and (recent := self._recent.get((quick, users_key))):
            choice, key = recent
            for repeat, _ in repeats.under(key, ()):
                if repeat(self._grid(grid, named, choice), given):
                    return
        request = _Request(args, named, grid, fast_math, steps)
        call = self._bound(request, self.choices[0])
        tuning, is_final = self._tuning(request, Place.of(list(call.positional.values()), device, target))
        choice = tuning.best
        keywords: dict[str, Any] = {**options, **named, **choice}
        if is_final and is_repeatable(call) and quick is not None:
            keep(self._recent, (quick, users_key), (choice, repeats.read(args, keywords)[0]), _KEPT)
        self.kernel(*args, grid=self._grid(grid, named, choice), max_steps=max_steps, **keywords)

    @outside_torch_compile
    def tune(
        self,
        /,
        *args: object,
        grid: GridOfChoice,
        fast_math: bool | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        pipeline: Steps | None = None,
        **named: object,
    ) -> Tuning:
        """What a call with these arguments chooses from, timed now unless it is remembered. No array changes."""
        steps = hashable_steps(pipeline)
        request = _Request(args, named, grid, fast_math, steps)
        given = list(self._bound(request, self.choices[0]).positional.values())
        return self._tuning(request, Place.of(given, device, target))[0]

    @outside_torch_compile
    def lower(
        self,
        /,
        *args: object,
        grid: GridOfChoice = 1,
        fast_math: bool | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        pipeline: Steps | None = None,
        **named: object,
    ) -> LoweredKernel:
        """The kernel of the choice that is remembered, or else of the first that fits. Nothing runs."""
        steps = hashable_steps(pipeline)
        request = _Request(args, named, grid, fast_math, steps)
        place = Place.of(list(self._bound(request, self.choices[0]).positional.values()), device, None)
        if target is not None and get_target(target).name != place.target.name:
            place = Place(None, None, get_target(target))
        tuning = self._tunings.get(self._key_of(request, place)) or self._tried(request, place, is_timed=False)
        keywords: Choice = {**named, **tuning.best}
        return self.kernel.lower(*args, fast_math=fast_math, target=place.target, pipeline=steps, **keywords)

    def __getitem__(self, grid: object) -> NoReturn:
        self.kernel.__getitem__(grid)

    def _tuning(self, request: _Request, place: Place) -> tuple[Tuning, bool]:
        """With whether it is remembered, which it is not if a graph's capture kept the GPU from timing."""
        if LEVEL.get() is not None:
            raise UsageError("a kernel cannot be tuned inside a jit function or a kernel; its .kernel is a helper")
        key = self._key_of(request, place)
        tuning = self._tunings.get(key) or self._tried(request, place, is_timed=place.gpu is not None)
        if is_final := (place.gpu is None or any(trial.seconds for trial in tuning.trials)):
            self._tunings[key] = tuning
        return tuning, is_final

    def _key_of(self, request: _Request, place: Place) -> Hashable:
        call = self._bound(request, self.choices[0])
        sizes = tuple((size - 1).bit_length() for array in call.arrays.values() for size in array.shape)
        own = sizes if self._key is None else self._users_key(request.args, request.named)
        return place.gpu and place.gpu.name, place.target, request.fast_math, request.pipeline, call.kinds, own

    def _users_key(self, args: Sequence[object], named: Mapping[str, object]) -> Hashable:
        if self._key is None:
            return None
        key = self._key(*args, **{name: x for name, x in named.items() if name not in self.kernel.compiled_in})
        try:
            hash(key)
        except TypeError:
            raise UsageError(f"autotune's key must give something hashable, such as a tuple; got {key!r:.80}") from None
        return key

    def _bound(self, request: _Request, choice: Choice) -> Call:
        if given := self._chosen & request.named.keys():
            raise UsageError(f"autotune chooses {min(given)}; to give it yourself, call this function's .kernel")
        return Call(self.kernel.__wrapped__, request.args, request.named | _keywords(choice))

    def _grid(self, grid: GridOfChoice, named: Mapping[str, object], choice: Choice) -> Grid:
        return self.kernel.grid_for(grid, {**named, **choice}) if callable(grid) else grid

    def _tried(self, request: _Request, place: Place, *, is_timed: bool) -> Tuning:
        """Untimed, it stops at the first choice that fits."""
        trials, errors = [], []
        for choice, call, fitted in self._fitted(request, place):
            if isinstance(fitted, Exception):
                why = fitted.message if isinstance(fitted, Error) else repr(fitted)
                trials.append(Trial(choice, skipped=why))
                errors.append(fitted)
                continue
            seconds = None
            if is_timed and place.gpu is not None:
                seconds = seconds_of(
                    fitted, self._grid(request.grid, request.named, choice), call.flattened(), place.gpu
                )
            trials.append(Trial(choice, seconds))
            if seconds is None:
                break
        if len(errors) == len(trials):
            errors[0].add_note(f"This is with {_spelt(self.choices[0])}, and no other choice fits either.")
            raise errors[0]
        for trial in trials:
            if trial.skipped is not None:
                warn(TuningWarning, f"{self.kernel.__wrapped__.__name__} with {trial}")
        return Tuning(tuple(trials))

    def _fitted(self, request: _Request, place: Place) -> Iterator[tuple[Choice, Call, Binary | Exception]]:
        """Each choice, with its binary or with why it has none that the GPU takes."""
        for choice in self.choices:
            call, grid = self._bound(request, choice), self._grid(request.grid, request.named, choice)
            try:
                trace = self.kernel.traced(call, place.target, choice.get("waves"))
                binary = trace.binary(call, request.pipeline, self.kernel.uses_fast_math(request.fast_math))
                check_grid(grid, place.target, binary.kernel.threads(place.target))
                if place.gpu is not None:
                    launcher_of(binary, place.gpu)
            except (Error, AssertionError) as error:
                yield choice, call, error
            else:
                yield choice, call, binary

    def __reduce__(self) -> str:
        return self.kernel.__reduce__()

    def __repr__(self) -> str:
        return f"<kernel function {self.kernel.__wrapped__.__name__}, tuned over {len(self.choices)} choices>"


def _keywords(choice: Choice) -> dict[str, Any]:
    return {name: value for name, value in choice.items() if name != "waves"}


def _spelt(choice: Choice) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in choice.items()) or "the defaults"


def autotune(
    choices: Iterable[Choice], *, key: Callable[..., Hashable] | None = None
) -> Callable[[KernelFunction], TunedKernel]:
    """Let a kernel function take the fastest of `choices`, each a dict of keyword-only arguments and of `waves`.

    The best is remembered for the GPU, for all that a trace is specialised on, and for the arrays' sizes, each rounded
    up to a power of two. What `key` gives for the positional arguments takes the place of those sizes.
    """
    if isinstance(choices, KernelFunction):
        raise UsageError("autotune needs its choices: @pyir.autotune([{'BM': 64}, {'BM': 128}])")
    return functools.partial(TunedKernel, choices=choices, key=key)
