"""Assertions about kernels. Wherever one takes a kernel, it also takes a builder or the text form."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from pyir.ir import Error, Kernel, ParseError, PassError, UsageError, VerifyError
from pyir.ir.kernel import require_kernel
from pyir.passes import Pipeline, verify
from pyir.passes.pipeline import Steps
from pyir.registry import Builder
from pyir.runtime.launch import choose_device, choose_target
from pyir.runtime.results import Arguments, difference, results_of
from pyir.targets import Target
from pyir.testing.matching import BAD_REGEX
from pyir.text import parse, to_text

KernelLike: TypeAlias = Kernel | Builder | str


def as_kernel(kernel: KernelLike) -> Kernel:
    found = parse(kernel) if isinstance(kernel, str) else kernel.kernel if isinstance(kernel, Builder) else kernel
    require_kernel(found)
    return found


def assert_verifies(kernel: KernelLike, target: str | Target | None = None) -> Kernel:
    """The verifier accepts the kernel, which is given back."""
    __tracebackhide__ = True
    try:
        kernel = as_kernel(kernel)
        verify(kernel, target)
    except (ParseError, VerifyError) as error:
        raise AssertionError(f"the kernel is invalid:\n{error}") from None
    return kernel


def assert_rejects(
    kernel: KernelLike | Callable[[], Any], target: str | Target | None = None, *, match: str | re.Pattern[str] = ""
) -> Error:
    """The parser, the builder or the verifier refuses the kernel, with a message in which `match` is found.

    To test what the builder refuses, give a function that builds the kernel. The error is given back.
    """
    __tracebackhide__ = True
    try:
        re.compile(match)
    except BAD_REGEX as error:
        raise UsageError(f"match is not a regular expression ({error}); use re.escape for plain text") from None
    if not callable(kernel) and not isinstance(kernel, str):
        kernel = as_kernel(kernel)  # a wrong argument is not a rejection
    try:
        built = kernel() if callable(kernel) else as_kernel(kernel)
    except Error as error:
        return _matching(error, match)
    if built is None:
        raise AssertionError("the function raised no error, and gave no kernel to verify")
    try:
        verify(as_kernel(built), target)
    except (ParseError, VerifyError) as error:
        return _matching(error, match)
    raise AssertionError(f"the kernel was accepted:\n{as_kernel(built)}")


def _matching(error: Error, match: str | re.Pattern[str]) -> Error:
    __tracebackhide__ = True
    # Only the messages: the quoted source line may well hold the pattern itself.
    if not any(re.search(match, found.message) for found in error.diagnostics):
        raise AssertionError(f"the kernel was refused, but no message matches {match!r}:\n{error}") from None
    return error


def _nameless(kernel: KernelLike) -> list[str]:
    copy = as_kernel(kernel).clone()
    copy.params = [attrs.evolve(param, name=f"arg{number}") for number, param in enumerate(copy.params)]
    return to_text(copy, hints=False).splitlines()


def assert_same_ir(actual: KernelLike, expected: KernelLike) -> None:
    """Two kernels are the same but for the names of values, parameters included, and source locations."""
    __tracebackhide__ = True
    if diff := list(difflib.unified_diff(_nameless(expected), _nameless(actual), "expected", "actual", lineterm="")):
        raise AssertionError("\n".join(["the kernels differ:", *diff]))


def assert_preserves(
    passes: Steps,
    kernel: KernelLike,
    args: Arguments,
    grid: int | Sequence[int] = 1,
    target: str | Target = "gfx942",
    *,
    rtol: float = 0,
    atol: float = 0,
) -> Kernel:
    """Each pass leaves valid IR that computes the same bits in the simulator, or floats within a tolerance.

    The kernel and the arrays stay as they are; what the passes made of a copy is given back.
    """
    __tracebackhide__ = True
    if args is None:  # the pipeline would compare nothing
        raise UsageError("assert_preserves needs args to run the kernel on")
    copy = as_kernel(kernel).clone()
    try:
        Pipeline(passes).run(copy, target, verify_each=True, args=args, grid=grid, rtol=rtol, atol=atol)
    except PassError as error:
        raise AssertionError(f"{error}\n\n{error.reproducer}") from error.__cause__
    return copy


def assert_round_trips(kernel: KernelLike) -> Kernel:
    """The kernel's text parses to a kernel with the same text, which is given back."""
    __tracebackhide__ = True
    text = to_text(as_kernel(kernel))
    try:
        parsed = parse(text)
    except ParseError as error:
        raise AssertionError(f"the kernel's text does not parse:\n{error}") from None
    assert_same_ir(parsed, kernel)
    return parsed


def assert_agrees(
    kernel: KernelLike,
    args: Arguments,
    grid: int | Sequence[int] = 1,
    target: str | Target | None = None,
    *,
    device: str = "sim",
    pipeline: Steps | None = None,
    rtol: float = 0,
    atol: float = 0,
) -> None:
    """On `device`, after `pipeline`, the kernel gives what the simulator gives for it as written."""
    __tracebackhide__ = True
    kernel, target = as_kernel(kernel), choose_target(choose_device(device, [])[0], target)
    expected = results_of(kernel, args, grid, device="sim", target=target)
    actual = results_of(kernel, args, grid, device=device, target=target, pipeline=pipeline)
    if found := difference(actual, expected, rtol, atol):
        raise AssertionError(f"{device} ({target}) disagrees with the simulator: {found}")
