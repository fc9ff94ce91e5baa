"""Names, types, sizes and integer arithmetic, as C spells them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pyir.codegen.module import symbol_for
from pyir.index.expr import Atom, Expr, Symbol
from pyir.ir import F32, F64, Op, ScalarType, Value

_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum errno explicit export extern false float for friend goto if imaginary inline int linux long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr stdin stdout
    struct switch template this thread_local throw true try typedef typeid typename typeof union unix unsigned using
    virtual void volatile while xor xor_eq BUFSIZ EOF I NULL""".split()  # noqa: SIM905
)
_FUNCTIONS = {"//": "pyir_floor_div", "%": "pyir_floor_mod", "min": "pyir_min", "max": "pyir_max"}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# Sums and products are unsigned, so that they wrap as the kernel's do.
_ARITHMETIC = {
    "arith.add": "(uint64_t){0} + (uint64_t){1}",
    "arith.sub": "(uint64_t){0} - (uint64_t){1}",
    "arith.mul": "(uint64_t){0} * (uint64_t){1}",
    "arith.div": "{1} ? {0} / {1} : 0",
    "arith.mod": "{1} ? {0} % {1} : 0",
    "arith.shl": "(uint64_t){0} << ({1} & {last_bit})",
    "arith.lshr": "(uint{bits}_t){0} >> ({1} & {last_bit})",
    "arith.ashr": "(int{bits}_t){0} >> ({1} & {last_bit})",
    "arith.smax": "{0} > {1} ? {0} : {1}",
    "arith.smin": "{0} < {1} ? {0} : {1}",
    "arith.land": "{0} & {1}",
    "arith.lor": "{0} | {1}",
    "arith.xor": "{0} ^ {1}",
    "arith.cmp": "{0} {relation} {1}",
    "arith.select": "{0} ? {1} : {2}",
    "arith.cast": "{0}",
    "arith.bitcast": "{0}",
}


class NotInC(Exception):
    """Its argument is an op that the header cannot compute."""


def identifier(name: str, taken: set[str]) -> str:
    """One that neither C nor C++ reserves, which joins `taken`."""
    spelled = symbol_for(name)
    spelled = f"p{spelled}" if spelled.startswith("_") else spelled
    while spelled in _RESERVED or spelled.endswith("_t") or spelled in taken:
        spelled += "_"
    taken.add(spelled)
    return spelled


def scalar_type(type: ScalarType) -> str:
    """A float that C lacks goes as its bits."""
    if type in (F32, F64):
        return "float" if type is F32 else "double"
    return f"{'' if type.kind == 'signed' else 'u'}int{8 * type.nbytes}_t"


def size(expr: Expr, names: Mapping[str, str]) -> str:
    def atom(own: Atom) -> str:
        if isinstance(own, Symbol):
            return names[own.text]
        return f"{_FUNCTIONS[own.operator]}({size(own.left, names)}, {size(own.right, names)})"

    products = [[str(factor)] * (factor != 1 or not atoms) + [*map(atom, atoms)] for atoms, factor in expr.terms]
    return " + ".join(map(" * ".join, products)).replace("+ -", "- ") or "0"


def constant(value: Value) -> str:
    assert value.constant is not None
    type = value.type.element
    if type in (F32, F64):
        return _float(float(value.constant.array().item()))
    return f"({scalar_type(type)}){value.constant.bits}u"


def _float(number: float) -> str:
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(str(number), number.hex())


def arithmetic(op: Op, name_of: Callable[[Value], str]) -> str:
    """The result of an op on integers."""
    if op.name not in _ARITHMETIC or any(value.type.element.is_float for value in (*op.operands, *op.results)):
        raise NotInC(op)
    type = op.result.type.element
    facts = {"bits": type.bits, "last_bit": type.bits - 1, "relation": _RELATIONS.get(op.attrs.get("pred", ""))}
    return f"({scalar_type(type)})({_ARITHMETIC[op.name].format(*map(name_of, op.operands), **facts)})"
