"""The `with` blocks that build branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from pyir.ir import Op, Region, UsageError, Value
from pyir.ir.errors import SymbolicValueError
from pyir.registry import Builder


class _Block:
    """Under Python's `if`, the body would be built outside the branch and always run."""

    def _refuse(self) -> NoReturn:
        raise SymbolicValueError("a kernel's branch or loop is a with block: write `with`, not `if` or `for`")

    __bool__ = __iter__ = _refuse


class Branch(_Block):
    """`with branch as (then, other):`, then `with then:` and `with other:`. `results` holds what they yield."""

    def __init__(self, b: Builder, op: Op) -> None:
        self._b = b
        self.op = op

    def __enter__(self) -> tuple[Side, Side]:
        return Side(self._b, self.op.regions[0]), Side(self._b, self.op.regions[1])

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is not None:
            return
        op = self.op
        yields = [tuple(value.type for value in region.yielded) for region in op.regions if not region.exits]
        if len(set(yields)) > 1:
            raise UsageError(f"both sides of a branch must yield the same types, got {yields[0]} and {yields[1]}")
        if yields and yields[0]:
            op.set_attrs(types=yields[0])
            op.results = tuple(Value(type, op, op.region) for type in yields[0])

    @property
    def results(self) -> tuple[Value, ...]:
        return self.op.results


class Side(_Block):
    """A region that one `with` block fills."""

    def __init__(self, b: Builder, region: Region) -> None:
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


class Loop(_Block):
    """`with loop as (index, carried):`, ending in `b.scf_yield(...)`. `results` holds the last values."""

    def __init__(self, b: Builder, op: Op, index_name: str | None, names: Sequence[str]) -> None:
        self.op = op
        self._body = op.regions[0]
        self._inside = Side(b, self._body)
        for type, name in zip(op.definition.region_arg_types(op), [index_name, *names], strict=True):
            self._body.add_arg(type, name)

    def __enter__(self) -> tuple[Value, list[Value]]:
        self._inside.__enter__()
        return self._body.args[0], self._body.args[1:]

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        self._inside.__exit__(error_type, *details)
        if error_type is None and self.results and self._body.terminator is None and not self._body.exits:
            raise UsageError(f"the loop carries {len(self.results)} values, so its body must end in b.scf_yield")

    @property
    def results(self) -> tuple[Value, ...]:
        return self.op.results


class PlainLoop(_Block):
    """`with loop as index:`, for a loop that carries nothing."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def __enter__(self) -> Value:
        return self._loop.__enter__()[0]

    def __exit__(self, *details: Any) -> None:
        self._loop.__exit__(*details)
