"""Reads the text of an index expression, such as "2*i[0] + (n//2)"."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence

from pyir.index.expr import Expr, Like, index, maximum, minimum, size

_LONGEST = 2000
_MOST_TERMS = 64
_OPERATORS: dict[type | str, Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": minimum,
    "max": maximum,
}


def point_in(shape: Sequence[Like]) -> list[Expr]:
    """The indices `i[0]`, `i[1]` and so on of an array of `shape`."""
    return [index(f"i[{axis}]", extent) for axis, extent in enumerate(shape)]


@functools.lru_cache(maxsize=1 << 14)
def parse(text: str, point: tuple[Expr, ...] = ()) -> Expr:
    """`i[k]` stands for `point[k]`, and a name for a size. Raises ValueError."""

    def read(node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int(number)) if not isinstance(number, bool):
                return Expr.of(number)
            case ast.Name(id=name):
                return size(name)
            case ast.Subscript(value=ast.Name(id="i"), slice=ast.Constant(value=int(axis))) if axis < len(point):
                return point[axis]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                result = _OPERATORS[type(sign)](read(left), read(right))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[left, right], keywords=[]):
                result = _OPERATORS[name](read(left), read(right))
            case _:
                raise ValueError(f"{ast.unparse(node)!r:.40} has no place in it")
        if len(result.terms) > _MOST_TERMS:
            raise ValueError(f"it has over {_MOST_TERMS} terms")
        return result

    if text.isidentifier():  # Python's keywords too
        return size(text)
    try:
        if len(text) > _LONGEST:
            raise ValueError(f"it is over {_LONGEST} characters long")
        return read(ast.parse(text, mode="eval").body)
    except (RecursionError, MemoryError):  # Python's parser runs out of stack
        raise ValueError(f"{text!r:.80} is no index expression: it nests too deeply") from None
    except (SyntaxError, ValueError, ZeroDivisionError) as error:
        raise ValueError(f"{text!r:.80} is no index expression: {error.args[0]}") from None


def fits_in_text(expr: Expr) -> bool:
    """Whether `parse` takes its text: one in named sizes alone may only be too large for that."""
    try:
        parse(str(expr))
    except ValueError:
        return False
    return True
