"""`REGISTER_PASS`: a pass is a function whose keyword parameters are its typed options."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
import typing
from collections.abc import Callable
from typing import Any

import attrs

from pyir.ir import DeduceError, Kernel, RegistrationError, UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.location import is_pyirs
from pyir.passes.transaction import as_one_edit
from pyir.registry import Attr
from pyir.registry.plugins import load_plugins
from pyir.targets import Target

PASSES: dict[str, PassDef] = {}
PASS_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_OPTION_KINDS = (bool, int, float, str)


@attrs.frozen(repr=False)
class PassDef:
    """A registered pass. Calling it with options gives a step for a pipeline."""

    name: str
    description: str
    function: Callable[..., int | None]
    options: tuple[Attr, ...]
    takes_target: bool
    needs_target: bool
    exact: bool
    functions: bool
    host: bool

    def __call__(self, **options: Any) -> Pass:
        known = {option.name: option for option in self.options}
        for name in options:
            if name not in known:
                raise unknown_name(f"option of {self.name}", name, known)
        try:
            return Pass(self, tuple((name, known[name].convert(value)) for name, value in options.items()))
        except DeduceError as error:
            raise UsageError(f"{self.name}: option {error.message}") from None

    def __repr__(self) -> str:
        return f"<pass {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_pass, (self.name,)


@attrs.frozen
class Pass:
    """A pass with its options chosen."""

    definition: PassDef
    options: tuple[tuple[str, Any], ...] = ()

    def run(self, kernel: Kernel, target: Target | None = None) -> int | None:
        """Change `kernel` in place. Gives the number of changes, if the pass counts them."""
        definition = self.definition
        if definition.needs_target and target is None:
            raise UsageError(f"the pass {definition.name} needs a target")
        kernel.is_transformed = True
        if kernel.is_program != definition.host:
            counts = [self.run(launched, target) for launched in kernel.launched]
            return None if None in counts else sum(filter(None, counts))
        context = {"target": target} if definition.takes_target else {}
        with contextlib.nullcontext() if is_pyirs(definition.function) else as_one_edit(kernel, str(self)):
            return definition.function(kernel, **context, **dict(self.options))

    def __str__(self) -> str:
        options = ",".join(f"{name}={json.dumps(value)}" for name, value in self.options)
        return self.definition.name + (f"{{{options}}}" if options else "")


def REGISTER_PASS(
    name: str, *, exact: bool = True, functions: bool = False, host: bool = False
) -> Callable[[Callable[..., int | None]], PassDef]:
    """Register `function(kernel, *, option: type = default)`, which changes the kernel in place.

    Options are bool, int, float, str or a Literal. A parameter called `target` gets the pipeline's; the pass
    needs one unless it has a default. The function gives the number of changes it made, or None. A pass that
    may change the bits of a result says `exact=False`. One that assumes nothing of what comes before and after
    the body says `functions=True`, and then also runs on the device functions of a module. One that says
    `host=True` runs on programs alone; any other, given a program, runs on the kernels that it launches.
    """

    def register(function: Callable[..., int | None]) -> PassDef:
        if name in PASSES:
            raise RegistrationError(f"the pass {name!r} is already registered")
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise RegistrationError(f"the pass {name} must take the kernel as its first parameter")
        target = next((parameter for parameter in parameters if parameter.name == "target"), None)
        options = tuple(_option(name, function, parameter) for parameter in parameters[1:] if parameter is not target)
        needs_target = target is not None and target.default is target.empty
        PASSES[name] = PassDef(
            name, inspect.getdoc(function) or "", function, options, bool(target), needs_target, exact, functions, host
        )
        return PASSES[name]

    if not isinstance(name, str) or not PASS_NAME.fullmatch(name) or name == "repeat":
        raise RegistrationError(f"{name!r} cannot name a pass; use letters, digits, '-', '_' and '.'")
    return register


def _option(pass_name: str, function: Callable[..., Any], parameter: inspect.Parameter) -> Attr:
    if parameter.default is parameter.empty:
        raise RegistrationError(f"{pass_name}: option {parameter.name} needs a default")
    kind: Any = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(kind, str):
        holder = type("Holder", (), {"__annotations__": {"option": kind}})
        kind = typing.get_type_hints(holder, getattr(function, "__globals__", {}))["option"]
    choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else None
    kind = type(choices[0]) if choices else kind
    if kind not in _OPTION_KINDS:
        raise RegistrationError(f"{pass_name}: option {parameter.name} must be bool, int, float, str or a Literal")
    return Attr(parameter.name, kind, parameter.default, choices=choices)


def get_pass(name: str) -> PassDef:
    if name not in PASSES:
        load_plugins()
    if name not in PASSES:
        raise unknown_name("pass", name, PASSES)
    return PASSES[name]


def pass_names() -> list[str]:
    load_plugins()
    return sorted(PASSES)
