"""Rewrites a function so that its tests, loops and jumps are calls. Lines keep their numbers.

    if x > 0:                 def block():
        y = f(x)       ->         nonlocal y
                                  y = expressions.callee(f)(x)
                              frame.if_(x > 0, block, None)

A jump only sets a flag of the frame, so what follows a statement that may jump is passed to `frame.unless_jumped`.
"""

from __future__ import annotations

import ast
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from pyir.frontend.kernel.source import Definition

# No Python name is spelt like these.
EXPRESSIONS, NEW_FRAME, _FRAME, _ITEM = "<expressions>", "<Frame>", "<frame>", "<item>"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_UNSUPPORTED = {ast.Try: "try", ast.TryStar: "try", ast.Yield: "yield", ast.YieldFrom: "yield"}
_WITHOUT_OPERATOR = {ast.Eq: "==", ast.NotEq: "!=", ast.In: "in", ast.NotIn: "not in"}

Node = TypeVar("Node", bound=ast.AST)


def unsupported(definition: Definition) -> tuple[str, int] | None:
    """The keyword and the line of a statement for which the function must stay as it is."""
    nodes: Iterable[Any] = _in_scope(definition.body if isinstance(definition.body, list) else [definition.body])
    return next(((_UNSUPPORTED[type(node)], node.lineno) for node in nodes if type(node) in _UNSUPPORTED), None)


def rewrite(definition: Definition) -> Definition:
    copy = pickle.loads(pickle.dumps(definition))  # far quicker than deepcopy
    rewritten: Definition = _Rewriter(None).visit(copy)
    return rewritten


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and those under them, but for what has variables of its own."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _in_scope([node.iter, *node.ifs])
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _in_scope(ast.iter_child_nodes(node))


def _assigned(nodes: Iterable[ast.AST]) -> list[str]:
    def name_of(node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                return name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.MatchAs() | ast.MatchStar():
                return node.name
            case ast.MatchMapping():
                return node.rest
            case ast.alias():
                return node.asname or node.name.partition(".")[0]
        return None

    return list(dict.fromkeys(filter(None, map(name_of, _in_scope(nodes)))))


def _may_jump(node: ast.AST, kinds: tuple[type[ast.stmt], ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether a jump of these kinds leads out of `node`."""
    if isinstance(node, ast.For | ast.While):
        returns = ast.Return in kinds and any(_may_jump(inner, (ast.Return,)) for inner in node.body)
        return returns or any(_may_jump(inner, kinds) for inner in node.orelse)
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
        return False
    return isinstance(node, kinds) or any(_may_jump(inner, kinds) for inner in ast.iter_child_nodes(node))


def _never_ends(last: ast.stmt) -> bool:
    """Whether only a jump leaves it. A run-time flag cannot show that."""
    match last:
        case ast.While(test=ast.Constant(value=value)):
            return bool(value) and not any(_may_jump(inner, (ast.Break,)) for inner in last.body)
        case ast.If(body=[*_, then], orelse=[*_, other]):
            return _never_ends(then) and _never_ends(other)
    return isinstance(last, ast.Return | ast.Raise)


def _can_wait(operands: Iterable[ast.expr]) -> bool:
    """Whether they mean the same in a lambda."""
    return not any(isinstance(node, ast.NamedExpr) for node in _in_scope(operands))


def _is_plain(comparison: ast.Compare) -> bool:
    """Whether it means the right thing for run-time values as it stands."""
    match comparison.ops, comparison.comparators:
        case [ast.Is() | ast.IsNot()], [ast.Constant(value=None)]:
            return True
        case [op], [right]:
            return isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) or _is_text(right)
    return False


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return bool(node.elts) and all(map(_is_text, node.elts))
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _misses_values(pattern: ast.AST) -> bool:
    """Whether it would quietly fail to match a run-time value that stands for what it matches."""
    is_bool = isinstance(pattern, ast.MatchSingleton) and pattern.value is not None
    return is_bool or isinstance(pattern, ast.MatchClass)


def _on_line_of(source: Any, node: Node) -> Node:
    """Put what is new in `node` on the first line of `source`."""
    new: Any = node
    if not hasattr(new, "lineno"):
        new.lineno = new.end_lineno = source.lineno
        new.col_offset = new.end_col_offset = source.col_offset
        for child in ast.iter_child_nodes(node):
            _on_line_of(source, child)
    return node


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(holder: str, function: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(_name(holder), function, ast.Load()), list(args), [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _later(body: ast.expr, *parameters: str) -> ast.expr:
    return ast.Lambda(_parameters(*parameters), body)


class _Rewriter(ast.NodeTransformer):
    """One for each function, as it knows that function's declarations."""

    def __init__(self, function: ast.FunctionDef | None) -> None:
        nodes = list(_in_scope(function.body if function else ()))
        self._globals = [name for node in nodes if isinstance(node, ast.Global) for name in node.names]
        self._nonlocals = [name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names]
        positional = [*function.args.posonlyargs, *function.args.args] if function else []
        self._self = positional[0].arg if positional else None
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        if new is node:
            return node
        return [_on_line_of(node, each) for each in new] if isinstance(new, list) else _on_line_of(node, new)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if unsupported(node) is None:
            node.body = [_on_line_of(node, statement) for statement in _Rewriter(node)._body_of(node)]
        return node

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def _body_of(self, function: ast.FunctionDef) -> list[ast.stmt]:
        # The blocks' nonlocal statements need the function itself to bind each variable.
        own = [name for name in _assigned(function.body) if name not in (*self._globals, *self._nonlocals)]
        binding = ast.If(ast.Constant(False), [ast.Delete([ast.Name(name, ast.Del()) for name in (*own, _FRAME)])], [])
        frame = ast.Assign([ast.Name(_FRAME, ast.Store())], ast.Call(_name(NEW_FRAME), [], []))
        ending = [] if _never_ends(function.body[-1]) else [_on_line_of(function.body[-1], ast.Return())]
        body = self._statements([*function.body, *ending])
        return [*self._declarations(self._nonlocals), binding, frame, *body, ast.Return(_call(_FRAME, "result"))]

    def _declarations(self, names: Sequence[str]) -> list[ast.stmt]:
        outer = [name for name in names if name not in self._globals]
        return [kind(listed) for kind, listed in ((ast.Global, self._globals), (ast.Nonlocal, outer)) if listed]

    def _statements(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for place, statement in enumerate(statements):
            may_jump, rest = _may_jump(statement), statements[place + 1 :]
            new = self.visit(statement)
            rewritten += new if isinstance(new, list) else [new]
            if may_jump and rest:
                return rewritten + [_on_line_of(rest[0], new) for new in self._frame_call("unless_jumped", [], rest)]
        return rewritten

    def _block(self, statements: Sequence[ast.stmt], *parameters: str) -> ast.FunctionDef:
        body = self._declarations(_assigned(statements)) + self._statements(statements)
        return ast.FunctionDef(f"<block {next(self._numbers)}>", _parameters(*parameters), body, [], None, None)

    def _frame_call(
        self, method: str, args: Sequence[ast.expr], *blocks: Sequence[ast.stmt] | ast.FunctionDef
    ) -> list[ast.stmt]:
        """Define the blocks, and pass them on after `args`. An empty one is None."""
        defined = [block if isinstance(block, ast.FunctionDef) else block and self._block(block) for block in blocks]
        functions = [block if isinstance(block, ast.FunctionDef) else None for block in defined]
        names = [_name(function.name) if function else ast.Constant(None) for function in functions]
        return [*filter(None, functions), ast.Expr(_call(_FRAME, method, *args, *names))]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        return self._frame_call("if_", [self._test(node.test)], node.body, node.orelse)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        assigned = ast.Constant(tuple(_assigned([node.target, *node.body])))  # type: ignore[arg-type]
        body = self._block([_on_line_of(node, ast.Assign([node.target], _name(_ITEM))), *node.body], _ITEM)
        return self._frame_call("for_", [assigned, self.visit(node.iter)], body, node.orelse)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        assigned = ast.Constant(tuple(_assigned([node.test, *node.body])))  # type: ignore[arg-type]
        test = self._block([])
        test.body = [*self._declarations(_assigned([node.test])), ast.Return(self._test(node.test))]
        return self._frame_call("while_", [assigned], test, node.body, node.orelse)

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        return self._frame_call("return_", [self.visit(node.value) if node.value else ast.Constant(None)])

    def visit_Break(self, node: ast.Break) -> list[ast.stmt]:
        return self._frame_call("break_", [])

    def visit_Continue(self, node: ast.Continue) -> list[ast.stmt]:
        return self._frame_call("continue_", [])

    def visit_With(self, node: ast.With) -> ast.stmt:
        node.items, node.body = [self.visit(item) for item in node.items], self._statements(node.body)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        if any(_misses_values(pattern) for case in node.cases for pattern in ast.walk(case.pattern)):
            node.subject = _on_line_of(node, _call(EXPRESSIONS, "matched", node.subject))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.guard, node.body = node.guard and self.visit(node.guard), self._statements(node.body)
        return node

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()  # each function and block begins with the declarations that it needs

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A nonlocal variable cannot be annotated."""
        return self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        """A call may ask what the names that it is assigned to hold."""
        call, target = node.value, node.targets[0]
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        self.generic_visit(node)
        if isinstance(call, ast.Call) and len(node.targets) == 1 and all(isinstance(x, ast.Name) for x in names):
            olds = [_later(_name(ast.unparse(name))) for name in names]
            call.func = _on_line_of(call.func, _call(EXPRESSIONS, "assigning", call.func, *olds))
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        said = ast.unparse(node.test)
        if isinstance(node.msg, ast.Constant):
            said = str(node.msg.value)
        test = _call(EXPRESSIONS, "assert_", self._test(node.test), ast.Constant(said))
        return ast.Assert(test, node.msg)

    def _test(self, node: ast.expr) -> ast.expr:
        """Where only its truth matters, the operands of `and` and `or` need not have one type."""
        if isinstance(node, ast.BoolOp) and _can_wait(node.values[1:]):
            return _on_line_of(node, self._joined(node.op, [self._test(value) for value in node.values]))
        return _on_line_of(node, _call(EXPRESSIONS, "truth", self.visit(node)))

    def _joined(self, op: ast.boolop, operands: Sequence[ast.expr]) -> ast.expr:
        first, *rest = operands
        function = "and_" if isinstance(op, ast.And) else "or_"
        return _call(EXPRESSIONS, function, first, _later(self._joined(op, rest))) if rest else first

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_wait(node.values[1:]):
            return self.generic_visit(node)
        return self._joined(node.op, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _call(EXPRESSIONS, "not_", self._test(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait([node.body, node.orelse]):
            return self.generic_visit(node)
        sides = [_later(self.visit(side)) for side in (node.body, node.orelse)]
        return _call(EXPRESSIONS, "choose", self._test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if _is_plain(node) or not _can_wait(node.comparators):
            return self.generic_visit(node)
        links = [
            ast.Tuple([self._relation(op), _later(self.visit(operand))], ast.Load())
            for op, operand in zip(node.ops, node.comparators, strict=True)
        ]
        return _call(EXPRESSIONS, "compare", self.visit(node.left), *links)

    def _relation(self, op: ast.cmpop) -> ast.expr:
        """Python's own comparison stays in the user's code, where a value refuses to be compared by identity."""
        pythons = _later(ast.Compare(_name("x"), [op], [_name("y")]), "x", "y")
        if isinstance(op, ast.Is | ast.IsNot):
            return _call(EXPRESSIONS, "identity", pythons)
        symbol = _WITHOUT_OPERATOR.get(type(op))
        return _call(EXPRESSIONS, "relation", ast.Constant(symbol), pythons) if symbol else pythons

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._self:
            node.args = [_on_line_of(node, _name(name)) for name in ("__class__", self._self)]  # a block has no self
        node.func = _on_line_of(node.func, _call(EXPRESSIONS, "callee", node.func))
        return node
