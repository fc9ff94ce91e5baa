"""`@pyir.kernel`: traces a function into a kernel, keeps what is proven to stay right, and launches it."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, overload

import attrs

from pyir.codegen import Binary, compile
from pyir.frontend.caches import keep
from pyir.frontend.jit import JitFunction
from pyir.frontend.kernel.builder import TRACED
from pyir.frontend.kernel.call import OPTIONS, Call
from pyir.frontend.kernel.keys import hashable_steps
from pyir.frontend.kernel.repeat import Repeats, is_repeatable
from pyir.frontend.kernel.tile_level import Tile
from pyir.frontend.kernel.trace import Trace, trace, with_run_time_control
from pyir.frontend.level import LEVEL
from pyir.frontend.routine import Place
from pyir.frontend.trusted import is_trusted_in_kernels
from pyir.index.layout import Layout
from pyir.ir import Kernel, UsageError
from pyir.ir.errors import Diagnostic
from pyir.ir.limits import MAX_SIMULATED_STEPS
from pyir.passes.pipeline import Steps
from pyir.runtime.launch import launch, launcher_of
from pyir.runtime.tensors import outside_torch_compile
from pyir.targets import Target, get_target

Choice: TypeAlias = Mapping[str, Any]
Grid: TypeAlias = int | Sequence[int]
GridOfChoice: TypeAlias = Grid | Callable[[Choice], Grid]

_KEPT = 1024


@attrs.frozen(eq=False)
class LoweredKernel:
    """What `lower` gives. `doubt` says why the function is traced on every call, if it is."""

    kernels: list[Kernel]
    target: Target
    doubt: Diagnostic | None
    _pipeline: Steps | None
    _fast_math: bool

    def compile(self) -> list[Binary]:
        return [compile(each, self.target, pipeline=self._pipeline, fast_math=self._fast_math) for each in self.kernels]


def _is_repeated(args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """Whether a launch that is kept could queue this call of a kernel function, which is the first of `args`."""
    if (grid := named.get("grid")) is None or LEVEL.get() is not None:
        return False
    function: KernelFunction = args[0]
    key, given = function.repeats.read(args[1:], named)
    for repeat, _ in function.repeats.under(key, ()):
        if callable(grid):
            grid = function.grid_for(grid, {name: x for name, x in named.items() if name not in OPTIONS})
        if repeat(grid, given):
            return True
    return False


class KernelFunction:
    """A Python function that each thread of a grid runs. Inside another kernel it is a plain helper."""

    __wrapped__: Any

    def __init__(
        self, function: Callable[..., None], *, block_size: int | None, waves: int | None, fast_math: bool
    ) -> None:
        if not isinstance(function, types.FunctionType):
            raise UsageError(f"kernel takes a Python function, and its options by keyword; got {function!r:.80}")
        parameters = inspect.signature(function).parameters
        for name, parameter in parameters.items():
            if name in OPTIONS:
                raise UsageError(f"a kernel cannot have a parameter {name!r}: calls take that as an option")
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise UsageError(f"a kernel names each of its parameters, so it cannot have {parameter}")
        functools.update_wrapper(self, function, updated=())
        self.blank = Kernel(function.__name__.strip("<>"), block_size, waves)
        self._fast_math = bool(fast_math)
        self.compiled_in = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
        self._traces: dict[Hashable, Trace] = {}  # by what they are specialised on
        self.repeats = Repeats(function, self.compiled_in)

    @functools.partial(outside_torch_compile, first=_is_repeated)
    def __call__(
        self,
        /,
        *args: object,
        grid: GridOfChoice | None = None,
        waves: int | None = None,
        fast_math: bool | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        pipeline: Steps | None = None,
        max_steps: int = MAX_SIMULATED_STEPS,
        **named: object,
    ) -> Any:
        """Run it over `grid` blocks. `waves` and `fast_math` override the decorator's; the rest is `pyir.launch`'s."""
        function = self.__wrapped__
        if grid is None:
            if TRACED.get() is None:
                raise UsageError(f"{self.blank.name} is a kernel, so a call needs grid=, the number of blocks")
            return with_run_time_control(function)(*args, **named)
        if LEVEL.get() is not None:
            raise UsageError("a kernel cannot be launched inside a jit function or a kernel; a helper takes no grid=")
        steps = hashable_steps(pipeline)
        grid = self.grid_for(grid, named) if callable(grid) else grid
        options = {"waves": waves, "fast_math": fast_math, "device": device, "target": target, "pipeline": steps}
        fast_math = self.uses_fast_math(fast_math)
        call = Call(function, args, named)
        place = Place.of(list(call.positional.values()), device, target)
        found = self.traced(call, place.target, waves)
        if place.gpu is None:
            rest: dict[str, Any] = {"pipeline": pipeline, "fast_math": fast_math, "max_steps": max_steps}
            return launch(found.kernel(call), grid, call.flattened(), device, place.target, **rest)
        binary = found.binary(call, steps, fast_math)
        launch(binary, grid, call.flattened(), device)
        if found.doubt is None and is_repeatable(call) and (key := self.repeats.read(args, named | options)[0]):
            self.repeats.keep(key, call, found, launcher_of(binary, place.gpu))
        return None

    def grid_for(self, grid: Callable[[Choice], Grid], named: Choice) -> Grid:
        return grid({**(self.__wrapped__.__kwdefaults__ or {}), **named})

    def __getitem__(self, grid: object) -> NoReturn:
        raise UsageError(f"a kernel takes its grid by keyword, as in {self.blank.name}(..., grid=8)")

    def uses_fast_math(self, given: bool | None) -> bool:
        return self._fast_math if given is None else bool(given)

    @outside_torch_compile
    def lower(
        self,
        /,
        *args: object,
        grid: GridOfChoice | None = None,
        waves: int | None = None,
        fast_math: bool | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        pipeline: Steps | None = None,
        **named: object,
    ) -> LoweredKernel:
        """The kernel for such arguments, as it is traced. Nothing runs, so `grid` does not matter."""
        call = Call(self.__wrapped__, args, named)
        chosen = Place.of(list(call.positional.values()), device, None).target if target is None else get_target(target)
        found = trace(self.__wrapped__, self._blank_of(waves), call, chosen, _known)
        kernels = [found.for_other_calls(call)]
        return LoweredKernel(kernels, chosen, found.doubt, pipeline, self.uses_fast_math(fast_math))

    def traced(self, call: Call, target: Target, waves: int | None) -> Trace:
        """The trace for this call, which is made only if none that is kept still holds."""
        blank = self._blank_of(waves)
        found = self._traces.get(key := (target, blank.waves, *call.kinds))
        if found is None or not found.holds():
            found = trace(self.__wrapped__, blank, call, target, _known)
            if found.doubt is None:
                keep(self._traces, key, found, _KEPT)
        return found

    def _blank_of(self, waves: int | None) -> Kernel:
        return self.blank if waves is None else Kernel(self.blank.name, waves=waves)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__qualname__)

    def __repr__(self) -> str:
        return f"<kernel function {self.blank.name}>"


def _known(value: object) -> Sequence[str] | None:
    if type(value) in (KernelFunction, JitFunction):
        return ("__wrapped__",)
    is_of_tiles = value is Tile or value is Layout or type(value) is Layout
    return () if is_of_tiles or is_trusted_in_kernels(value) else None


@overload
def kernel(function: Callable[..., None], /) -> KernelFunction: ...
@overload
def kernel(
    *, block_size: int | None = None, waves: int | None = None, fast_math: bool = False
) -> Callable[[Callable[..., None]], KernelFunction]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    block_size: int | None = None,
    waves: int | None = None,
    fast_math: bool = False,
) -> KernelFunction | Callable[[Callable[..., None]], KernelFunction]:
    """Make a Python function a kernel, whose blocks have `block_size` threads (256 by default) or `waves` waves.

    Its `if`, `for` and `while` on run-time values become branches and loops. Keyword-only arguments are compiled in.
    """
    decorate = functools.partial(KernelFunction, block_size=block_size, waves=waves, fast_math=fast_math)
    return decorate if function is None else decorate(function)
