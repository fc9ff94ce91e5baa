"""Records a Python function's tensor ops as a kernel.

Every size of an argument starts as a name. An op that cannot take the sizes it is given makes two of them one,
or turns one into its number, so a trace holds for as many shapes as it can.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyir import registry
from pyir.frontend import arrays, bytecode
from pyir.frontend.promotion import bits_in
from pyir.frontend.scalars import Recorder, Scalar, fixed, is_pyirs
from pyir.frontend.sizes import Sizes, names_in
from pyir.helpers import IRBuilder
from pyir.index import views
from pyir.index.expr import Expr
from pyir.index.expr_text import point_in
from pyir.ir import Constant, Op, ScalarType, Value
from pyir.ops.tensor import ShapeError, Size, TensorType, shape_of
from pyir.ops.tensor.shapes import as_expr, extents
from pyir.ops.tensor.views import attributes_of, give_sizes_to, view
from pyir.registry import OpDef

ACTIVE: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def shown_class(value: Value, asker: types.FrameType) -> type | None:
    """The class of the array that a tensor stands for, unless the code that asks must know that it is none."""
    trace = ACTIVE.get()
    if trace is None or is_pyirs(asker):
        return None
    given = trace.shown
    if not trace.shows_torch:
        return type(given[value]) if value in given else np.ndarray
    # torch's compiled code believes `__class__`, and would take the stand-in's memory for a tensor's.
    if not bytecode.is_testing_a_type(asker):
        return None
    return type(given[value]) if value in given else sys.modules["torch"].Tensor


def names_of(holder: Op | Value) -> set[str]:
    """The named sizes in a value's type, or in an op's result types and its index."""
    values = [holder] if isinstance(holder, Value) else holder.results
    names = names_in(as_expr(size) for value in values for size in shape_of(value.type) if isinstance(size, str))
    return names if isinstance(holder, Value) else names | names_in_index(holder)


def names_in_index(op: Op) -> set[str]:
    if "index" not in op.attrs or not op.results:
        return set()
    point = tuple(point_in(extents(op.results[0].type)))
    return names_in(as_expr(at, point) for at in op.attrs["index"])


class Trace:
    """`scalars` maps each parameter that is no tensor to its bits, and `shown` the value of a stand-in to its array.

    A trace that `is_reusable` gives Python a `Scalar` for each number that may differ in the next call. Any other is
    for this call alone, and gives it the numbers themselves.
    """

    def __init__(self, name: str, arguments: Sequence[Any], names: Sequence[str], *, is_reusable: bool) -> None:
        self.is_reusable = is_reusable
        self.b = IRBuilder(name)
        self.recorder = Recorder(arguments, names)
        self.sizes = Sizes(self.recorder, self._replace)
        self.shown: dict[Value, Any] = {}
        self.scalars: dict[Value, Scalar] = {}
        self.constants: list[Value] = []
        self._holders: dict[str, dict[Op | Value, None]] = {}  # of each name, so that replacing one is cheap
        self._passed: dict[tuple[int, ScalarType], Value] = {}

    @property
    def shows_torch(self) -> bool:
        """Whether its stand-ins are for torch's tensors, and not for NumPy's arrays."""
        return arrays.model_of(self.shown.values()) is not None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)
            self.recorder.is_open = False

    def param(self, name: str, type: TensorType) -> Value:
        value = self.b.param(self.b.kernel.unused_name(name), type)
        self._note(value)
        return value

    def at_start(self) -> contextlib.AbstractContextManager[None]:
        """Emit in front of all ops so far."""
        return self.b.inside(self.b.kernel.body, next(iter(self.b.kernel.body), None))

    def number(self, number: Any, type: ScalarType) -> Value:
        """A constant, or a parameter if it may differ in the next call."""
        if not self.is_reusable and isinstance(number, float):  # not an int: one object serves each small one
            number = next((scalar for scalar in self.recorder.arguments if scalar.value is number), number)
        if not self.recorder.owns(number):
            self.constants.append(self.b.constant(Constant(type, bits_in(type, fixed(number)))))
            return self.constants[-1]
        if (number.order, type) not in self._passed:
            bits = self.recorder.derive(functools.partial(bits_in, type), number)
            value = self.b.param(self.b.kernel.unused_name(number.name or "scalar"), type)
            self._passed[number.order, type], self.scalars[value] = value, bits
        return self._passed[number.order, type]

    def pass_at_run_time(self, value: Value) -> None:
        """Put a parameter in the place of one of `constants`."""
        assert value.op is not None and value.constant is not None
        param = self.b.param(self.b.kernel.unused_name("scalar"), value.type)
        self.scalars[param] = self.recorder.constant(value.constant.bits)
        value.op.replace_with(param)

    def emit(self, definition: OpDef, operands: Sequence[Value | None], **attributes: Any) -> Value:
        (result,) = self.emit_all(definition.name, operands, **attributes)
        return result

    def emit_all(self, name: str, operands: Sequence[Value | None], **attributes: Any) -> Sequence[Value]:
        build = self.b.method_for(registry.get(name))
        while True:
            try:
                build(*operands, **attributes)
                break
            except ShapeError as error:
                if (changed := self._learn(error.sizes, operands)) is None:
                    raise
                operands = changed
        op = self.b.region.last if self.b.before is None else self.b.before.prev
        assert op is not None
        self._note(op)
        return op.results

    def _learn(self, sizes: Sequence[Size], operands: Sequence[Value | None]) -> Sequence[Value | None] | None:
        """Assume about `sizes` what holds in this call, and give the operands to try next. None if nothing is left."""
        exprs = [*map(as_expr, sizes)]
        named = [expr for expr in exprs if expr.constant is None]
        if len(exprs) == 2 and named and self.sizes.unify(*exprs):
            return self._renamed(operands, named[-1], exprs[0] if named[-1] is exprs[1] else exprs[1])
        if one := next((expr for expr in named if self.sizes.unify(expr, 1)), None):
            return self._renamed(operands, one, Expr.of(1))
        if len(exprs) > 1:  # the user's mistake, so let the message have real shapes
            named = [as_expr(size) for x in operands if x is not None for size in shape_of(x.type) if type(size) is str]
        for expr in named:
            self.sizes.fix(expr)
        return operands if named else None

    def _renamed(self, operands: Sequence[Value | None], old: Expr, new: Expr) -> Sequence[Value | None]:
        """Where two equal sizes could not be made one expression, a view gives one for the other."""
        old, new = self.sizes.resolved(old), self.sizes.resolved(new)
        old, new = (old, new) if old.constant is None else (new, old)

        def renamed(x: Value) -> Value:
            shape = extents(x.type)
            if old not in shape:
                return x
            return self.emit(view, [x], **attributes_of(views.whole([new if size == old else size for size in shape])))

        return operands if old == new else [x if x is None else renamed(x) for x in operands]

    def _note(self, holder: Op | Value) -> None:
        for name in names_of(holder):
            self._holders.setdefault(name, {})[holder] = None

    def _replace(self, name: str, new: Expr) -> None:
        for holder in self._holders.pop(name, ()):
            give_sizes_to(holder, {name: new})
            self._note(holder)
