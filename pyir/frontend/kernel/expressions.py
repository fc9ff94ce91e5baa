"""What a rewritten function calls for tests, comparisons and calls. On Python values each does as Python does."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pyir.frontend.caches import keep
from pyir.frontend.catalog import FUNCTIONS
from pyir.frontend.dtypes import as_key
from pyir.frontend.kernel import regions, rewrite
from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.builder import Wrapper, is_scalar, traced
from pyir.frontend.kernel.conversions import STAND_INS, as_numpy_scalar, conversion
from pyir.frontend.kernel.regions import Truth
from pyir.frontend.kernel.source import NoSource, compile_like, definition_of
from pyir.frontend.kernel.state import State, Unbound, Variable, is_library
from pyir.frontend.kernel.statements import Frame, Range, negated
from pyir.ir import I1, ScalarType, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.errors import SymbolicValueError

Later = Callable[[], Any]
Relation = Callable[[Any, Any], Any]

_NUMPY_KINDS = (np.ufunc, type(np.where))
_LOOKUPS = ("get", "pop", "setdefault")

not_ = negated


def truth(tested: object) -> Truth:
    if isinstance(tested, Wrapper):
        tested = tested.tested()
    if not isinstance(tested, Value):
        return bool(tested)
    if not isinstance(tested.type, ScalarType):
        raise SymbolicValueError(f"only a scalar is true or false, and this is {tested.type}")
    return tested if tested.type is I1 else traced().operate("ne", tested, 0)


def choose(test: Truth, then: Later, other: Later, code: Iterable[Later] | None = None) -> Any:
    """`then() if test else other()`. `code` holds the user's functions that they run, if they are not those."""
    if not isinstance(test, Value):
        return then() if test else other()
    result = Variable("<chosen>", types.CellType(None))
    sides = [lambda: result.set(then()), lambda: result.set(other())]
    regions.branch(test, State(code or (then, other), [result]), sides)
    if isinstance(chosen := result.get(), Unbound):
        raise UsageError(f"this expression has no one type: {chosen.reason}")
    return chosen


def and_(left: Any, right: Later, code: Iterable[Later] | None = None) -> Any:
    return choose(truth(left), right, lambda: left, code or [right])


def or_(left: Any, right: Later) -> Any:
    return choose(truth(left), lambda: left, right, [right])


def assert_(test: Truth, said: str) -> bool:
    if isinstance(test, Value):
        traced().sim.require(test, message=f"assertion failed: {said}")
    return test is not False


def compare(left: Any, *links: tuple[Relation, Later]) -> Any:
    """A chain of comparisons, each with its right operand."""
    (related, operand), *rest = links
    result = related(left, right := operand())
    return and_(result, lambda: compare(right, *rest), [later for _, later in rest]) if rest else result


def relation(symbol: str, pythons: Relation) -> Relation:
    """`==`, `!=`, `in` or `not in`, for which values have no operator. `pythons` is the plain one."""
    is_positive = symbol in ("==", "in")

    def related(x: Any, y: Any) -> Any:
        if symbol.endswith("in") and isinstance(y, set | frozenset | dict):
            x = as_key(x, y)
        if not (_holds_values(x) or _holds_values(y)):
            return pythons(x, y)
        if symbol.endswith("in"):
            if isinstance(y, range | Range):
                raise UsageError("a run-time value cannot be looked for in a range; write start <= x < stop")
            found = _any([_equal(x, item) for item in y])
        elif _is_operand(x) and _is_operand(y):
            return traced().operate("eq" if is_positive else "ne", x, y)
        elif isinstance(x, tuple | list) and isinstance(y, tuple | list):
            found = _equal(x, y)
        else:
            return pythons(x, y)
        return found if is_positive else negated(found)

    return related


def identity(pythons: Relation) -> Relation:
    """`is` or `is not`. A run-time value is never the object True, though it may stand for it."""

    def related(x: Any, y: Any) -> Any:
        if _is_operand(x) and _is_operand(y) and isinstance(x, Value) != isinstance(y, Value):
            raise SymbolicValueError("`is` cannot compare a run-time value with a number or a bool; write ==")
        x = as_key(x, [y])
        return pythons(x, as_key(y, [x]))

    return related


def matched(subject: object) -> object:
    """The subject of a match statement whose patterns ask for a class, or for True or False."""
    if _holds_stand_ins(subject):
        raise SymbolicValueError("match cannot test the class or the truth of a run-time value; write an if")
    return subject


def _holds_stand_ins(given: object) -> bool:
    if isinstance(given, tuple | list | dict):
        return any(map(_holds_stand_ins, given.values() if isinstance(given, dict) else given))
    return isinstance(given, Value | Array)


def _is_operand(given: object) -> bool:
    return isinstance(given, (Value, *NUMBER_CLASSES))


def _holds_values(given: object) -> bool:
    return any(map(_holds_values, given)) if isinstance(given, tuple | list | set | dict) else isinstance(given, Value)


def _equal(x: Any, y: Any) -> Truth:
    if isinstance(x, tuple | list) and isinstance(y, tuple | list):
        return isinstance(x, tuple) == isinstance(y, tuple) and len(x) == len(y) and _all(map(_equal, x, y))
    if _is_operand(x) and _is_operand(y) and _holds_values((x, y)):
        return truth(traced().operate("eq", x, y))
    return truth(x == y)


def _any(items: Iterable[object]) -> Truth:
    """As Python's, but a generator's items are built only where those before them were false."""
    remaining = iter(items)
    for test in map(truth, remaining):
        if isinstance(test, Value):
            if isinstance(items, types.GeneratorType):
                return or_(test, lambda: _any(items))  # type: ignore[no-any-return]
            return functools.reduce(lambda found, item: found | truth(item), remaining, test)
        if test:
            return True
    return False


def _all(items: Iterable[object]) -> Truth:
    opposites = (negated(truth(item)) for item in items)
    return negated(_any(opposites if isinstance(items, types.GeneratorType) else list(opposites)))


def _range(*bounds: Any) -> range | Range:
    return Range(*bounds) if _holds_values(bounds) else range(*bounds)


def _extreme(pythons: Callable[..., Any], beats: str, of_integers: str) -> Callable[..., Any]:
    def better(best: Any, item: Any) -> Any:
        if not (is_scalar(best) and is_scalar(item) and _holds_values((best, item))):
            return pythons(best, item)
        b = traced()
        best, item = b.promoted("add", best, item)
        if best.type.element.is_float:  # as in Python, a NaN wins only if it comes first
            return b.select(b.operate(beats, item, best), item, best)
        return b.op(of_integers, best, item)

    def extreme(*args: Any, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        return functools.reduce(better, items) if _holds_values(items) and not options else pythons(items, **options)

    return extreme


def _isinstance(tested: object, classes: Any) -> bool:
    """Code that asks whether a run-time value is a number may mean either answer, so it gets none."""
    if isinstance(tested, classes):
        return True
    stands_for: list[type] = []
    if isinstance(tested, Array):
        stands_for = [np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray)]
    elif isinstance(tested, Value) and isinstance(tested.type, ScalarType):
        stands_for = [bool if tested.type is I1 else float if tested.type.is_float else int, tested.type.dtype.type]
    if any(issubclass(kind, classes) for kind in stands_for):
        raise SymbolicValueError(f"{tested!r} only stands for such an object; test for None, pyir.Value or tile.Array")
    return False


def _tested_by(test: Any, tested: object) -> bool:
    """`np.isscalar` and `torch.is_tensor` are `isinstance` by other names."""
    return test(tested) or _isinstance(tested, (int, float) if test is np.isscalar else sys.modules["torch"].Tensor)


def _has_namesake(called: Any) -> bool:
    """Whether it is one of NumPy's functions that tiles have too."""
    return type(called) in _NUMPY_KINDS and called.__name__ in FUNCTIONS and vars(np).get(called.__name__) is called


def _of_numpy(numpys: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """NumPy hands its functions over to a tile, but not to a run-time scalar or an array."""
    kinds = Value if numpys in (np.shape, np.ndim) else (Value, Array)  # those two only ask for the attribute
    is_ours = any(isinstance(given, kinds) for given in (*args, *named.values()))
    return (FUNCTIONS[numpys.__name__] if is_ours else numpys)(*args, **named)


def _looking_up(method: types.BuiltinMethodType) -> Callable[..., Any]:
    """A dict would look for a run-time value by identity, and find none of its numbers."""

    def look_up(*args: Any, **named: Any) -> Any:
        keys: Any = method.__self__
        if _holds_values(args[:1]) and not all(map(_holds_values, keys)):
            raise SymbolicValueError("a run-time value cannot be a dict's key; compare it with each, or index an array")
        return method(*[as_key(key, keys) for key in args[:1]], *args[1:], **named)

    return look_up


_BUILT_IN: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(isinstance): _isinstance,
    id(any): _any,
    id(all): _all,
    id(min): _extreme(min, "lt", "arith.smin"),
    id(max): _extreme(max, "gt", "arith.smax"),
    id(bool): conversion(bool, truth),
    **{id(pythons): ours for pythons, ours in STAND_INS.items()},
    id(divmod): lambda x, y: (x // y, x % y) if _holds_values((x, y)) else divmod(x, y),
}


def callee(called: Any) -> Any:
    """What to call in the place of `called`. A function that cannot be rewritten may yet have no need of it."""
    kind = type(called)
    if _has_namesake(called):
        return functools.partial(_of_numpy, called)
    if kind is type and issubclass(called, np.generic):
        return functools.partial(as_numpy_scalar, called)
    if kind is types.FunctionType:
        if called is np.isscalar or called is getattr(sys.modules.get("torch"), "is_tensor", None):
            return functools.partial(_tested_by, called)
        try:
            return called if is_library(called.__globals__.get("__name__")) else rewritten(called)
        except NoSource:
            return called
    if kind is types.MethodType:
        return types.MethodType(callee(called.__func__), called.__self__)
    if kind is types.BuiltinMethodType and isinstance(called.__self__, dict) and called.__name__ in _LOOKUPS:
        return _looking_up(called)
    if kind is functools.partial:
        return functools.partial(callee(called.func), *called.args, **called.keywords)
    if callable(called) and not is_library(kind.__module__) and type(bound := called.__call__) is types.MethodType:
        return callee(bound)
    return _BUILT_IN.get(id(called), called)


def assigning(called: Any, *targets: Later) -> Any:
    """For `x, y = called(...)`. A function with the keyword `_assigned` gets what x and y hold, or None for each."""
    if type(called) is not types.FunctionType or "_assigned" not in (called.__kwdefaults__ or ()):
        return called
    return functools.partial(called, _assigned=tuple(map(_content, targets)))


def _content(variable: Later) -> object:
    try:
        return variable()
    except NameError:
        return None


_CELLS = {rewrite.EXPRESSIONS: types.CellType(sys.modules[__name__]), rewrite.NEW_FRAME: types.CellType(Frame)}
_CODES: dict[tuple[types.CodeType, str], types.CodeType | str] = {}  # equal code may come from two files
_CODES_KEPT = 1024


def rewritten(function: types.FunctionType) -> types.FunctionType:
    """The same function, with its globals and its closure, for run-time values too. Raises `NoSource`."""
    old = function.__code__
    if not _CELLS.keys().isdisjoint(old.co_freevars):  # it was defined by a rewritten one
        return function
    code = _CODES.get((old, old.co_filename))
    if code is None:
        definition = definition_of(old, function.__globals__)
        if found := rewrite.unsupported(definition):
            code = "it has a {} on line {}".format(*found)
        else:
            code = compile_like(old, rewrite.rewrite(definition), list(_CELLS))
        keep(_CODES, (old, old.co_filename), code, _CODES_KEPT)
    if isinstance(code, str):
        raise NoSource(code)
    cells = _CELLS | dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    new = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
