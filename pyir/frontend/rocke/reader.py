"""Builds the kernel of a `ckdsl.ir` file.

As in pyir's own form, an op that cannot be built is reported and skipped, with all that uses it.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from pyir.frontend.rocke import calls
from pyir.frontend.rocke.syntax import Item, KernelItem, OpItem, ParamItem, RegionItem, Token, read_tree
from pyir.frontend.rocke.types import read_type
from pyir.helpers import IRBuilder
from pyir.helpers.spellings.refused import REFUSED
from pyir.ir import Diagnostic, Error, Kernel, ParseError, Type, UsageError, Value
from pyir.ir.errors import is_slip, suggestion
from pyir.text.printer import PARAM_FLAGS

_REGIONS = {"scf.for": ["body"], "scf.if": ["then"], "scf.if_else": ["then", "else"]}
OPS = calls.OPS | {*_REGIONS, "scf.yield"}

_TYPE_AGAIN = ("dtype", "elem", "elem_type", "ity", "target", "target_dtype")
_NEEDLESS = ("pure", "rank")
_LOOP_ATTRIBUTES = ("iv", "iv_type", "iter_args", "num_iter_args", "unroll", "elide_trailing_barrier")
_PROMISES = {**dict.fromkeys(PARAM_FLAGS, bool), "align": int, "addr_space": str}


class _Skipped(Exception):
    """The op cannot be built, for a reason that has been reported."""


def _spelled(*types: Type) -> str:
    return ", ".join(getattr(type, "name", str(type)) for type in types) or "nothing"


class _Reader:
    def __init__(self, tree: KernelItem) -> None:
        self.tree = tree
        self.findings: list[Diagnostic] = []
        self.values: ChainMap[str, Value | None] = ChainMap()  # None stands for a result of an op that was skipped
        self.closed: set[str] = set()
        self.unsupported: set[str] = set()

    def read(self) -> Kernel:
        self._name_unsupported_ops()
        try:
            self._kernel()
        except ParseError as error:
            self.findings.append(Diagnostic(error.message, error.location))
        if self.findings:
            first, *others = sorted(self.findings, key=lambda finding: finding.location.line if finding.location else 0)
            raise ParseError(first.message, first.location, others)
        return self.b.kernel

    def _name_unsupported_ops(self) -> None:
        """Each once, wherever it stands, so that one run lists all that a port needs."""
        for op in self.tree.body.walk():
            name, position = op.name
            if name not in OPS and name not in self.unsupported:
                self.unsupported.add(name)
                reason = REFUSED.get(name.partition(".")[2])
                hint = f": {reason}" if reason else suggestion(name, OPS)
                message = f"rocke's op {name[:80]} is not supported{hint}"
                self.findings.append(Diagnostic(message, op.line.location(position)))

    def _kernel(self) -> None:
        tree = self.tree
        with tree.line.blaming(tree.name.position):
            kernel = Kernel(tree.name.text, location=tree.location)
        for key, (value, position) in tree.settings.attributes.items():
            with tree.settings.line.blaming(position):
                kernel.attrs[key] = value
        with IRBuilder.editing(kernel) as self.b:
            kernel.is_draft = True
            for param in tree.params:
                self._param(param)
            self._region(tree.body)
            kernel.is_draft = False

    def _param(self, param: ParamItem) -> None:
        """A promise that pyir has no word for is left out, which can change no result. A slip is refused."""
        for key, given in param.attributes.items():
            if key not in _PROMISES and any(is_slip(key, known) for known in _PROMISES):
                param.line.fail(f"a parameter has no attribute {key!r:.80}{suggestion(key, _PROMISES)}", given.position)
        promises = {key: given.value for key, given in param.attributes.items() if key in _PROMISES}
        for key, promised in promises.items():
            if type(promised) is not _PROMISES[key]:
                param.line.fail(f"{key} cannot be {promised!r:.80}", param.attributes[key].position)
        with param.line.blaming(param.type.position):
            param_type = read_type(param.type.text)
        with param.line.blaming(param.name.position):
            value = self.b.param(param.name.text[1:], param_type, **promises)
        params = self.b.kernel.params
        params[-1] = attrs.evolve(params[-1], location=param.location)
        self._define(param, param.name, value)

    def _define(self, item: Item, name: Token, value: Value | None) -> None:
        if name.text in self.values:
            item.line.fail(f"{name.text} is already defined", name.position)
        self.values[name.text] = value
        if isinstance(value, Value) and value.name is None:
            value.name = name.text[1:]

    def _use(self, op: OpItem, name: Token) -> Value:
        if name.text not in self.values:
            problem = "defined in a region that has ended" if name.text in self.closed else "used before it is defined"
            op.line.fail(f"{name.text} is {problem}", name.position)
        if (value := self.values[name.text]) is None:
            raise _Skipped
        return value

    @contextlib.contextmanager
    def _blaming(self, op: OpItem, position: int) -> Iterator[None]:
        """Report any of pyir's errors, and skip the op."""
        try:
            yield
        except ParseError:
            raise
        except Error as error:
            message = error.message.removeprefix(f"{op.name.text}: ")
            self.findings.append(Diagnostic(f"{op.name.text}: {message}", op.line.location(position)))
            raise _Skipped from None

    def _region(self, region: RegionItem, args: Sequence[tuple[OpItem, Token, Value]] = ()) -> bool:
        """Build its ops where the builder stands, and say whether all could be."""
        self.values = self.values.new_child()
        for owner, name, value in args:
            self._define(owner, name, value)
        is_whole = True
        for op in region.ops:
            results: Sequence[Value | None]
            try:
                results = self._op(op)
            except _Skipped:
                results, is_whole = [None] * len(op.results), False
            for declared, result in zip(op.results, results, strict=True):
                self._define(op, declared.name, result)
        self.closed.update(self.values.maps[0])
        self.values = self.values.parents
        return is_whole

    def _op(self, op: OpItem) -> Sequence[Value]:
        name = op.name.text
        if name in self.unsupported:
            raise _Skipped
        if [region.name.text for region in op.regions] != (labels := _REGIONS.get(name, [])):
            wanted = " and ".join(f"region @{label}" for label in labels) or "no region"
            op.line.fail(f"{name} is followed by {wanted}", op.name.position)
        operands = [self._use(op, operand) for operand in op.operands]
        written = [self._type(op, result.type) for result in op.results]
        self.b.location = op.origin or op.location
        with self._blaming(op, op.name.position):
            results = self._builder_of(name)(op, operands, written)
        if (types := [result.type for result in results]) != written:
            with self._blaming(op, op.results[0].type.position if written else op.name.position):
                raise UsageError(f"it gives {_spelled(*types)} here, not {_spelled(*written)}")
        return results

    def _builder_of(self, name: str) -> Callable[[OpItem, list[Value], list[Type]], Sequence[Value]]:
        if name == "scf.for":
            return self._loop
        if name == "scf.yield":
            return self._yield
        return self._branch if name in _REGIONS else self._call

    def _type(self, op: OpItem, token: Token) -> Type:
        with self._blaming(op, token.position):
            return read_type(token.text)

    def _call(self, op: OpItem, operands: list[Value], written: list[Type]) -> Sequence[Value]:
        moved = written[0] if written else operands[-1].type if operands else None
        attributes, restated = {}, []
        for key, (value, position) in op.attributes.items():
            if key == "vec" or key in _TYPE_AGAIN:
                restated.append((key, value, position))
            elif key not in _NEEDLESS:
                with self._blaming(op, position):
                    calls.check_attribute(op.name.text, key, value)
                attributes[key] = value
        results = calls.build(self.b, op.name.text, operands, attributes, written)
        if moved is not None and [result.type for result in results] == written:
            for key, value, position in restated:
                with self._blaming(op, position):
                    _check_restated(key, value, moved)
        return results

    def _only(self, op: OpItem, known: Sequence[str]) -> None:
        for key, (_, position) in op.attributes.items():
            if key not in known:
                op.line.fail(f"{op.name.text} has no attribute {key!r:.80}{suggestion(key, known)}", position)

    def _yield(self, op: OpItem, operands: list[Value], written: list[Type]) -> Sequence[Value]:
        self._only(op, ["num"])
        self.b.scf_yield(*operands)
        return ()

    def _branch(self, op: OpItem, operands: list[Value], written: list[Type]) -> Sequence[Value]:
        self._only(op, [])
        if len(operands) != 1:
            raise UsageError(f"it takes 1 operand, got {len(operands)}")
        branch, is_whole = self.b.scf_if_else(operands[0]), True
        with branch as sides:
            for side, region in zip(sides, op.regions, strict=False):
                with side:
                    is_whole &= self._region(region)
            self._leave(op, is_whole)
        return branch.results

    def _loop(self, op: OpItem, operands: list[Value], written: list[Type]) -> Sequence[Value]:
        self._only(op, _LOOP_ATTRIBUTES)
        declared = _loop_variables(op)
        if len(operands) != len(declared) + 2:
            raise UsageError(
                f"it takes two bounds, a step and {len(declared) - 1} values, got {len(operands)} operands"
            )
        index, *carried = [name.text[1:] for name, _ in declared]
        lower, upper, step, *initial = operands
        loop = self.b.scf_for_iter(lower, upper, step, [*zip(carried, initial, strict=True)], index)
        args = loop.op.regions[0].args
        for (name, type), arg in zip(declared, args, strict=True):
            if self._type(op, type) != arg.type:
                with self._blaming(op, type.position):
                    raise UsageError(f"{name.text} is {_spelled(arg.type)} here, not {type.text}")
        with loop:
            named = [(op, name, arg) for (name, _), arg in zip(declared, args, strict=True)]
            self._leave(op, self._region(op.regions[0], named))
        return loop.results

    def _leave(self, op: OpItem, is_whole: bool) -> None:
        if not is_whole:
            raise _Skipped  # its yield may be among what was skipped
        self.b.location = op.origin or op.location


def _check_restated(key: str, value: Any, moved: Type) -> None:
    """Some attributes say again what the type of the result, or of what is stored, says."""
    if key == "vec":
        agrees = value == calls.lanes(moved)
    else:
        agrees = isinstance(value, str) and read_type(value) in (moved, moved.element)
    if not agrees:
        raise UsageError(f"{key} is {value!r:.80}, but the value is {_spelled(moved)}")


def _loop_variables(op: OpItem) -> list[tuple[Token, Token]]:
    """The name and type of the index, and of each value that is carried."""
    given = {key: attribute.value for key, attribute in op.attributes.items()}
    carried = given.get("iter_args", [])
    if not isinstance(carried, list):
        carried = [carried]
    entries = [("iv", {"name": given.get("iv"), "type": given.get("iv_type")}), *[("iter_args", e) for e in carried]]
    declared = []
    for key, entry in entries:
        position = op.attributes[key].position if key in given else op.name.position
        match entry:
            case {"name": str(name), "type": str(type)} if name.startswith("%"):
                declared.append((Token(name, position), Token(type, position)))
            case _:
                wanted = "iv and iv_type" if key == "iv" else "a name and a type in each of iter_args"
                op.line.fail(f'scf.for needs {wanted}, as in s:"%i" and s:"i32"', position)
    return declared


def read_kernel(lines: Sequence[str], file: str) -> Kernel:
    return _Reader(read_tree(lines, file)).read()
