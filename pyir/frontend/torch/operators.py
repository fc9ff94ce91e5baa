"""`pyir.torch.op`: a jit function or a kernel as an operator of torch's.

Every such operator has one schema, and writes nothing. An argument that the function writes is copied, the copy is one
more result, and the caller's side assigns it. So autograd and every tracer see all that happens.
"""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from pyir.frontend.jit import JitFunction
from pyir.frontend.level import LEVEL
from pyir.frontend.lookalikes import StandInWarning
from pyir.frontend.torch.lines import users_call
from pyir.frontend.torch.outcomes import Function, outcome_of
from pyir.frontend.torch.sizes import SYMBOLIC
from pyir.frontend.torch.split import USERS_NAMESPACE
from pyir.ir import UsageError
from pyir.runtime.notices import GradientWarning, warn

_SCHEMA = "(Tensor[] tensors, Scalar[] numbers, str spelling, int[] written) -> Tensor[]"
_names: set[str] = set()


def _spelt(args: Any, named: Any) -> tuple[list[Any], list[Any], str]:
    """The tensors, the numbers, and text that holds all else, so that an exported program can be saved."""
    leaves, structure = pytree.tree_flatten((args, named))
    tensors, numbers, kinds = [], [], list[Any]()
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
            kinds.append("tensor")
        elif leaf is None or isinstance(leaf, bool | str):
            kinds.append({"value": leaf})
        elif isinstance(leaf, (int, float, *SYMBOLIC)):
            numbers.append(leaf)
            kinds.append("number")
        elif isinstance(leaf, torch.dtype):
            kinds.append({"dtype": str(leaf).removeprefix("torch.")})
        else:
            raise UsageError(
                "an operator takes tensors, numbers, strings, torch's dtypes, None, and lists, tuples and dicts of "
                f"those; got {type(leaf).__name__}"
            )
    try:
        # torch cannot save an empty list of numbers.
        return tensors, numbers or [0], json.dumps([pytree.treespec_dumps(structure), kinds])
    except (NotImplementedError, TypeError) as error:
        raise UsageError(f"torch cannot save a container among an operator's arguments: {error}") from None


@functools.lru_cache(maxsize=1 << 10)
def _parsed(spelling: str) -> tuple[Any, list[Any]]:
    structure, kinds = json.loads(spelling)
    return pytree.treespec_loads(structure), kinds


def _arguments(tensors: Sequence[Any], numbers: Sequence[Any], spelling: str) -> tuple[Any, Any]:
    structure, kinds = _parsed(spelling)
    rest = {"tensor": iter(tensors), "number": iter(numbers)}

    def leaf(kind: Any) -> Any:
        if isinstance(kind, str):
            return next(rest[kind])
        return kind["value"] if "value" in kind else getattr(torch, kind["dtype"])

    args, named = pytree.tree_unflatten([*map(leaf, kinds)], structure)
    return args, named


def _unused_name(function: Function) -> str:
    stem = re.sub(r"\W+", "_", f"{function.__module__}_{getattr(function, '__name__', 'op')}", flags=re.ASCII).strip(
        "_"
    )
    name = next(own for n in range(len(_names) + 1) if (own := f"op_{stem}_{n}".removesuffix("_0")) not in _names)
    _names.add(name)
    return f"{USERS_NAMESPACE}::{name}"


def _check_backward(name: str, backward: Callable[..., Any], grads: list[Any], args: Any, named: Any) -> None:
    try:
        inspect.signature(backward).bind(*grads, *args, **named)
    except ValueError:  # a built-in, which has no signature
        return
    except TypeError as error:
        given = ", ".join([*["grad"] * len(grads), *["argument"] * len(args), *[f"{key}=" for key in named]])
        raise UsageError(f"the backward of {name} is called with ({given}): {error}", users_call()) from None


def _warn_of_outside(outside: Sequence[Any], tensors: Sequence[Any]) -> None:
    """torch sees only an operator's arguments."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in outside):
        message = "an operator gives no gradient to a tensor that it reads from outside; pass it as an argument"
        warn(GradientWarning, message, users_call())
    elif outside and any(map(is_fake, tensors)):
        message = "torch cannot see that this operator reads a tensor from outside, and may move a write to it past it"
        warn(StandInWarning, f"{message}; pass it as an argument", users_call())


class _Operator:
    def __init__(self, function: Function, backward: Callable[..., Any] | None) -> None:
        self.function: Any = function
        self._backward = op(backward) if isinstance(backward, JitFunction) else backward
        self._op = torch.library.custom_op(_unused_name(function), self._run, mutates_args=(), schema=_SCHEMA)
        self._op.register_fake(self._fake)
        self._op.register_vmap(self._each)
        self._op.register_autograd(self._gradients, setup_context=self._save)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if LEVEL.get() is not None:  # inside a jit function it is part of that one
            return self.function(*args, **named)
        tensors, numbers, spelling = _spelt(args, named)
        if not tensors:
            raise UsageError("an operator needs a tensor among its arguments")
        if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):  # torch would drop it in silence
            raise UsageError("an operator has no forward-mode gradient; detach its arguments, or use backward mode")
        outcome = outcome_of(self.function, tensors, numbers, functools.partial(_arguments, spelling=spelling))
        _warn_of_outside(outcome.outside, tensors)
        results = self._op(tensors, numbers, spelling, outcome.written)
        count = len(results) - len(outcome.written)
        for place, new in zip(outcome.written, results[count:], strict=True):
            tensors[place].copy_(new)
        return outcome.wrap(results[:count])

    def _run(self, tensors: list[Any], numbers: list[Any], spelling: str, written: list[int]) -> list[Any]:
        given = [x.clone() if place in written else x.detach() for place, x in enumerate(tensors)]
        args, named = _arguments(given, numbers, spelling)
        returned = pytree.tree_leaves(self.function(*args, **named))
        return [*[x for x in returned if x is not None], *[given[place] for place in written]]

    def _fake(self, tensors: list[Any], numbers: list[Any], spelling: str, written: list[int]) -> list[Any]:
        outcome = outcome_of(self.function, tensors, numbers, functools.partial(_arguments, spelling=spelling))
        model = max(tensors, key=lambda x: x.is_cuda)
        made = [model.new_empty(shape, dtype=dtype) for shape, dtype in outcome.results]
        return [*made, *[torch.empty_like(tensors[place]) for place in written]]

    def _each(self, batch: Any, axes: Any, tensors: list[Any], *rest: Any) -> tuple[list[Any], list[int]]:
        """Under `torch.vmap`, a call for each element of the batch."""
        pairs = [*zip(tensors, axes[0], strict=True)]
        if not batch.batch_size:
            one = [x if axis is None else x.new_empty(x.shape[:axis] + x.shape[axis + 1 :]) for x, axis in pairs]
            empty = [x.new_empty((0, *x.shape)) for x in self._fake(one, *rest)]
            return empty, [0] * len(empty)
        calls = [[x if axis is None else x.select(axis, n) for x, axis in pairs] for n in range(batch.batch_size)]
        results = [torch.stack(parts) for parts in zip(*[self._op(own, *rest) for own in calls], strict=True)]
        return results, [0] * len(results)

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
        tensors, ctx.numbers, ctx.spelling, ctx.written = inputs
        new = dict(zip(ctx.written, output[len(output) - len(ctx.written) :], strict=True))
        ctx.save_for_backward(*[new.get(place, x) for place, x in enumerate(tensors)])

    def _gradients(self, ctx: Any, grads: list[Any]) -> tuple[Any, ...]:
        name, tensors = getattr(self.function, "__name__", "the operator"), ctx.saved_tensors
        if self._backward is None:
            advice = "give pyir.torch.op a backward=, or detach its arguments"
            raise UsageError(f"{name} has no gradient; {advice}", users_call())
        args, named = _arguments(tensors, ctx.numbers, ctx.spelling)
        named.pop("grid", None)
        _check_backward(name, self._backward, grads, args, named)
        found = self._backward(*grads, *args, **named)
        found = [*found] if isinstance(found, tuple | list) else [found]
        if len(found) > len(tensors) or not all(own is None or isinstance(own, torch.Tensor) for own in found):
            raise UsageError(
                f"the backward of {name} must give a tensor or None for each of its {len(tensors)} tensors",
                users_call(),
            )
        # torch takes an empty list for one of tensors, and wants such a list back.
        return found + [None] * (len(tensors) - len(found)), None, None, None if ctx.written else []


def op(function: Function | None = None, /, backward: Callable[..., Any] | None = None) -> Any:
    """A jit function or a kernel as an operator, which autograd, `torch.compile`, `torch.export` and `vmap` follow.

    `backward(*grads, *args, **named)` gets a gradient for each result and then for each tensor that was written,
    and gives one for each tensor among the arguments, in order. It is a jit function, or Python that calls torch.
    """
    if function is None:
        return functools.partial(op, backward=backward)
    if not isinstance(function, Function):
        raise UsageError(f"op takes a @pyir.jit function or a @pyir.kernel, got {function!r:.80}")
    if not (backward is None or callable(backward)) or (
        isinstance(backward, Function) and not isinstance(backward, JitFunction)
    ):
        raise UsageError(f"backward must be a jit function, or a Python function that returns; got {backward!r:.80}")
    operator = _Operator(function, backward)
    untraced = torch.compiler.disable(operator.__call__)  # for where a graph breaks at the call

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def node(*args: Any, **named: Any) -> Any:
        return untraced(*args, **named)

    def call(*args: Any, **named: Any) -> Any:
        """A frame around the node, as Dynamo steps into a function that is compiled itself."""
        return node(*args, **named)

    return functools.update_wrapper(call, operator.function, updated=())
