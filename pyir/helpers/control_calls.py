"""The builder's spellings of branches, loops and calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyir.helpers.control import Branch, CountedLoop, Loop, PlainLoop, Side, WhileLoop
from pyir.helpers.presets import Index
from pyir.helpers.value_calls import ValueCalls
from pyir.ir import I1, Function, Op, Region, Type, UsageError, Value, edits
from pyir.ir.graph import copy_op
from pyir.ir.interfaces import Yield
from pyir.ir.interfaces.control import format_types
from pyir.ir.module import with_callees
from pyir.ops import calls, control, parts

Carried = Sequence[tuple[str, Any]]


class ControlCalls(ValueCalls):
    open_loops: list[Loop]
    """The loops whose `with` blocks are running, the innermost last."""

    def _open(self) -> None:
        super()._open()
        self.open_loops = []

    def zeros(self, type: Type) -> Value:
        """Zero in every lane, or in every part."""
        is_whole = not (isinstance(type, Type) and type.has_parts)
        return self.const(0, type) if is_whole else self.create(parts.zeros, (), {"type": type}).result

    def scf_if(self, cond: Value) -> Side:
        """`with b.scf_if(cond):`"""
        return Side(self, self.create(control.if_, (cond,)).regions[0])

    def scf_if_else(self, cond: Value, result_types: Sequence[Type] = ()) -> Branch:
        """Without `result_types`, the first side that yields sets them."""
        if not isinstance(result_types, list | tuple):
            raise UsageError(f"result_types is a list of types, got {result_types!r:.80}")
        return Branch(self, self.create(control.if_, (cond,), {"types": tuple(result_types)} if result_types else {}))

    def scf_for(self, lower: Index, upper: Index, step: Index = 1, iv_name: str | None = None) -> PlainLoop:
        """`with b.scf_for(lower, upper, step) as i:`"""
        return PlainLoop(self.scf_for_iter(lower, upper, step, [], iv_name))

    def scf_for_iter(
        self,
        lower: Index,
        upper: Index,
        step: Index,
        iter_args: Carried,
        iv_name: str | None = None,
        unroll: bool = False,
        elide_trailing_barrier: bool = True,
    ) -> CountedLoop:
        """A loop that carries the variables `[(name, initial), ...]`. rocke's two hints change nothing."""
        op = self.create(control.for_, (lower, upper, step, *self._initial(iter_args)))
        return CountedLoop(self, op, [iv_name, *[name for name, _ in iter_args]])

    def scf_while(self, iter_args: Carried = ()) -> WhileLoop:
        """`with b.scf_while([(name, initial), ...]) as carried:` runs until `scf_break`."""
        return WhileLoop(self, self.create(control.while_, self._initial(iter_args)), [name for name, _ in iter_args])

    def _initial(self, iter_args: Carried) -> list[Value]:
        is_list = isinstance(iter_args, list | tuple)
        if not is_list or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in iter_args):
            raise UsageError(f"carried variables are a list of (name, initial value), got {iter_args!r}")
        return [self.value_of(value) for _, value in iter_args]

    def scf_yield(self, *values: Any) -> None:
        """End a loop's body or a side of a branch with its results."""
        owner, loops = self.region.owner, self.open_loops
        if owner is None:
            raise UsageError("scf_yield belongs at the end of a loop's body or of a side of a branch")
        if loops and loops[-1].op is owner:
            self.create(control.yield_, self._carried(loops[-1], values, "yields"))
            return
        expected = owner.definition.yield_types(owner, self.region)
        if not expected and not any(owner.regions[0].last in loop.jumps for loop in loops):
            expected = [value.type for value in owner.regions[0].yielded]  # a branch's first side sets the types
        self.create(control.yield_, self._typed(values, expected))

    def scf_break(self, *values: Any, when: Value | None = None) -> None:
        """Leave the innermost loop with these last values, by default those that this trip began with."""
        self._jump("scf_break", values, when)

    def scf_continue(self, *values: Any, when: Value | None = None) -> None:
        """Go on to the innermost loop's next trip with these values, by default those that this trip began with."""
        self._jump("scf_continue", values, when)

    def _jump(self, call: str, values: Sequence[Any], when: Value | None) -> None:
        if not self.open_loops:
            raise UsageError(f"{call} belongs inside the `with` block of a loop")
        loop, owner = self.open_loops[-1], self.region.owner
        while owner is not None and owner.definition is control.if_:
            owner = owner.parent
        if owner is not loop.op:
            raise UsageError(f"{call} can leave branches, but not a region of {owner.name if owner else 'the kernel'}")
        with self.all_or_nothing():
            carried = self._carried(loop, values, "gives") if values else loop.carried
            with self.inside(self.region, self.before) if when is None else self.scf_if(when):
                again = self.const(call == "scf_continue", I1)
                loop.jumps[self.create(control.yield_, [again, *carried])] = call

    def _typed(self, values: Sequence[Any], types: Sequence[Type]) -> list[Value]:
        hints = types if len(types) == len(values) else [None] * len(values)
        return [self.value_of(value, type) for value, type in zip(values, hints, strict=True)]

    def _carried(self, loop: Loop, values: Sequence[Any], verb: str) -> list[Value]:
        types = [value.type for value in loop.carried]
        typed = self._typed(values, types)
        if [value.type for value in typed] != types:
            raise UsageError(f"the loop carries {format_types(types)}, but this {verb} {format_types(typed)}")
        return typed

    def call(self, function: Function, *args: Any) -> Any:
        """Call a device function. Gives its result, a tuple of several, or None."""
        if not isinstance(function, Function):
            raise UsageError(f"call takes a device function, which @pyir.function makes, got {function!r:.80}")
        if isinstance(self.kernel, Function) and self.kernel in with_callees([function]):
            raise UsageError(f"this call would make {self.kernel.name} recursive, and recursion is not supported")
        with self.all_or_nothing():
            return self.method_for(calls.call)(*self._typed(args, [p.type for p in function.params]), callee=function)

    def inline(self, region: Region, args: Sequence[Value], copies: dict[Op, Op] | None = None) -> list[Value]:
        """Insert a copy of a region's ops, with `args` for its arguments, and give what it yields.

        `copies` gains the copy of each op.
        """
        edits.check_inline(region, args, self.region, self.before)
        mapping, copies = dict(zip(region.args, args, strict=True)), {} if copies is None else copies
        ops, into, before = list(region), self.region, self.before
        if region.exits:  # nothing may follow a return, so it gets a region to end
            into, before = self.create(control.if_, [self.const(True, I1)]).regions[0], None
        for op in ops:
            if not op.implements(Yield):
                copies[op] = copy_op(op, into, mapping, before)
        if region.exits and region.owner is not None:
            return [self.zeros(type) for type in region.owner.definition.yield_types(region.owner, region)]
        return [mapping.get(value, value) for value in region.yielded]
