"""Many expressions in sizes as one Python function, for where they are evaluated at each call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pyir.index.expr import Atom, Expr, Symbol


def _atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return f"sizes[{atom.text!r}]"
    left, right = _source(atom.left), _source(atom.right)
    return f"{atom.operator}({left}, {right})" if atom.operator.isalpha() else f"(({left}) {atom.operator} ({right}))"


def _source(expr: Expr) -> str:
    return " + ".join("*".join([str(factor), *map(_atom, atoms)]) for atoms, factor in expr.terms) or "0"


def evaluator(exprs: Sequence[Expr]) -> Callable[[Mapping[str, int]], list[int]]:
    """Equal expressions are computed once."""
    places = {expr: place for place, expr in enumerate(dict.fromkeys(exprs))}
    distinct = eval(f"lambda sizes: [{', '.join(map(_source, places))}]", {})
    order = [places[expr] for expr in exprs]
    return lambda sizes: list(map(distinct(sizes).__getitem__, order))
