"""The `with` blocks that build branches and loops."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, cast

from pyir.helpers.jumps import Jumps, as_while
from pyir.ir import Op, Region, UsageError, Value
from pyir.ir.errors import SymbolicValueError
from pyir.ir.interfaces import BranchLike, Exit
from pyir.ir.interfaces.control import format_types

if TYPE_CHECKING:
    from pyir.helpers.control_calls import ControlCalls


class _Block:
    """Under Python's `if`, the body would be built outside the branch and always run."""

    def _refuse(self) -> NoReturn:
        raise SymbolicValueError("a kernel's branch or loop is a with block: write `with`, not `if` or `for`")

    __bool__ = __iter__ = _refuse


def _close_dead_end(b: ControlCalls, region: Region) -> bool:
    """Whether no path reaches the end of `region`. If only its last branch shows that, a return now says so."""
    last, branch = region.last, BranchLike.of(region.last)
    if branch is None:
        return region.exits or any(last in loop.jumps for loop in b.open_loops)
    is_dead = all(_close_dead_end(b, side) for side in branch.op.regions)
    if is_dead:
        with b.inside(region):
            b.ret()
    return is_dead


class Branch(_Block):
    """`with branch as (then, other):`, then `with then:` and `with other:`. `results` holds what they yield."""

    def __init__(self, b: ControlCalls, op: Op) -> None:
        self._b = b
        self.op = op

    def __enter__(self) -> tuple[Side, Side]:
        return Side(self._b, self.op.regions[0]), Side(self._b, self.op.regions[1])

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is not None:
            return
        jumps = [jump for loop in self._b.open_loops for jump in loop.jumps]
        sides = [region for region in self.op.regions if not region.exits and region.last not in jumps]
        declared = tuple(result.type for result in self.op.results)
        has_results = bool(declared) or any(side.yielded for side in sides)
        yields = [side.yielded for side in sides if not (has_results and _close_dead_end(self._b, side))]
        if len({tuple(value.type for value in values) for values in yields}) > 1:
            raise UsageError(
                f"both sides of a branch must yield the same types, got {' and '.join(map(format_types, yields))}"
            )
        if declared and yields and tuple(value.type for value in yields[0]) != declared:
            raise UsageError(f"result_types is {format_types(declared)}, but the sides yield {format_types(yields[0])}")
        if not declared and yields and yields[0] and (branch := BranchLike.of(self.op)) is not None:
            branch.add_flows(yields[0])
            self.op.set_attrs()  # refuses what a branch cannot give

    @property
    def results(self) -> tuple[Any, ...]:
        return tuple(map(self._b.shown, self.op.results))


class Side(_Block):
    """A region that one `with` block fills."""

    def __init__(self, b: ControlCalls, region: Region) -> None:
        self._b, self._region = b, region
        self._inside: AbstractContextManager[None] | None = None

    def __enter__(self) -> None:
        if self._inside is not None or self._b.region is not self._region.parent:
            raise UsageError("a branch or loop body is entered once, in the block where it was made")
        self._inside = self._b.inside(self._region)
        self._inside.__enter__()

    def __exit__(self, *details: Any) -> None:
        assert self._inside is not None
        self._inside.__exit__(None, None, None)


class Loop(_Block, abc.ABC):
    """A loop's body ends in `b.scf_yield(...)` with the next values. `results` holds the last ones."""

    def __init__(self, b: ControlCalls, op: Op, names: Sequence[str | None]) -> None:
        self.op = op
        self.jumps: dict[Op, str] = {}  # each with the call that made it
        self._b, self.body = b, op.regions[0]
        self._inside = Side(b, self.body)
        args = [self.body.add_arg(*arg) for arg in zip(op.definition.region_arg_types(op), names, strict=True)]
        self.carried = args[len(args) - len(op.results) :]

    def _enter(self) -> list[Any]:
        self._inside.__enter__()
        self._b.open_loops.append(self)
        return [self._b.shown(value) for value in self.carried]

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is None and self.carried:
            _close_dead_end(self._b, self.body)
        self._b.open_loops.pop()
        self._inside.__exit__(error_type, *details)
        if error_type is None:
            self._close()

    @abc.abstractmethod
    def _close(self) -> None: ...

    def _remove_jumps(self, *, keep_flag: bool) -> None:
        Jumps(self._b, self.op, list(self.jumps), self.carried).remove(keep_flag=keep_flag)

    @property
    def results(self) -> tuple[Any, ...]:
        return tuple(map(self._b.shown, self.op.results))


class _LoneIndex(Value):
    """rocke enters a loop that carries nothing `as index`, and pyir `as (index, carried)`. This serves both."""

    __slots__ = ()

    def __iter__(self) -> Iterator[object]:
        self.__class__ = Value  # type: ignore[assignment]
        return iter((self, []))

    def __getitem__(self, position: Any) -> Any:
        return (self, [])[position]


class CountedLoop(Loop):
    """`with loop as (index, carried):`. If it holds a break, it ends up as an `scf.while`."""

    @property
    def iv(self) -> Value:
        return self.body.args[0]

    @property
    def iter_vars(self) -> list[Value]:
        return self.carried

    def __enter__(self) -> tuple[Value, list[Any]]:
        carried = self._enter()
        if carried:
            return self.iv, carried
        self.iv.__class__ = _LoneIndex
        return cast(tuple[Value, list[Any]], self.iv)

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        self.iv.__class__ = Value
        super().__exit__(error_type, *details)

    def _close(self) -> None:
        breaks = "scf_break" in self.jumps.values()
        if self.jumps or (self.carried and self.body.terminator is None):
            self._remove_jumps(keep_flag=breaks)
        if breaks:
            self.op = as_while(self._b, self.op)


class WhileLoop(Loop):
    """`with loop as carried:`"""

    def __enter__(self) -> list[Any]:
        return self._enter()

    def _close(self) -> None:
        if "scf_break" not in self.jumps.values() and not any(op.implements(Exit) for op in self.op.walk()):
            raise UsageError("this loop never ends; leave it with b.scf_break", self.op.location)
        self._remove_jumps(keep_flag=True)


class PlainLoop(_Block):
    """`with loop as index:`, for a loop that carries nothing."""

    def __init__(self, loop: CountedLoop) -> None:
        self._loop, self.iv, self.body = loop, loop.iv, loop.body

    def __enter__(self) -> Value:
        index, _ = self._loop.__enter__()
        return index

    def __exit__(self, *details: Any) -> None:
        self._loop.__exit__(*details)
