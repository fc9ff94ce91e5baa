"""The small languages that stand in a Python string."""

import contextlib
import re

import numpy as np

import pyir
from parsers import Subject, text_of
from pyir import tensor
from pyir.frontend.arrays import scalar_type
from pyir.frontend.jit import trace_of
from pyir.index import expr_text
from pyir.ops.printing import text_of as printed
from pyir.passes import DEFAULT_PIPELINE, get_pass, pass_names, rule
from pyir.passes.rewrite import Rewrite, apply_rules
from pyir.runtime.sim.formulas import evaluate
from pyir.targets import TARGETS, get_target, target_for_gpu

EXPRESSIONS = [
    "2*i[0] + (n//2)",
    "min(n, 3) - max(m % 4, i[1])",
    "-(n*m + 7)//(m + 1)",
    "(i[0]*n + i[1]) % 8 // 2",
    "n",
]
POINT = tuple(expr_text.point_in([5, 9]))
PATTERNS = [
    *[
        "add(add(x, A), B) -> add(x, add(A, B))",
        "fmul(x, -1.0) -> fneg(x)",
        "scf.if(_, *rest)",
        "select(true, x, _) -> x",
    ],
    *[
        'arith.cmp(x, x, pred="eq") -> 1',
        "arith.fcmp(x, -inf, pred=p)",
        "arith.cast(x, to=f32)",
        "add(scf.for(*xs)[1], 0)",
    ],
]
TO_REWRITE = """pyir 1
kernel "k" {
  param %n : i32
  param %x : f32
  %a = arith.add(%n, 1)
  %b = arith.add(%a, 2)
  %c = arith.cmp(%b, %b, pred="eq")
  %y = arith.fmul(%x, -1.0)
  %z = arith.select(true, %y, %x)
}"""
SUBSCRIPTS = ["ij,jk->ik", "ii", "...i,i...->...", "bij,bjk", "ij->", "i,i,i", "iji->j", "aB, Bc -> ca", ",i", "i...j"]
FORMATS = ["%d and %5.2f%%\n", "%-08llx %+.3e", "%#hhX % g", "%zu %E"]


def expression(data):
    """Its text parses to it, and it has the value that Python gives the text."""
    try:
        expr = expr_text.parse(text := text_of(data), POINT)
    except ValueError:  # this layer is under pyir's errors
        return
    if len(str(expr)) < 1000:
        assert expr_text.parse(str(expr), POINT) == expr, "its text parses to another expression"
    if set(re.findall(r"[^\W\d]\w*", text)) <= {"n", "m", "i", "min", "max"} and not re.search(r"\bi\b(?!\[)", text):
        with contextlib.suppress(ZeroDivisionError, TypeError):
            exact = eval(text, {"n": 6, "m": 11, "i": (3, 7)})  # `parse` has let only arithmetic through
            assert expr.evaluate({"n": 6, "m": 11, "i[0]": 3, "i[1]": 7, "min": min, "max": max}) == exact


@pyir.REGISTER_PASS("options")
def _(kernel, *, flag: bool = False, count: int = 1, share: float = 0.5, word: str = "a"):
    """No pass of pyir's has every kind of option."""


def pipeline_seeds():
    steps = {name: ",".join(f"{own.name}={own.default}" for own in get_pass(name).options) for name in pass_names()}
    return [str(DEFAULT_PIPELINE), 'repeat(cse,repeat()),fold{a="b",c}', *[f"{n}{{{own}}}" for n, own in steps.items()]]


def pipeline(data):
    text = str(pyir.Pipeline(text_of(data)))
    try:
        assert str(pyir.Pipeline(text)) == text, "it prints another text"
    except pyir.Error as error:
        raise AssertionError(f"its text is refused: {error}") from None


def pattern(data):
    """A rule that is accepted can be tried on a kernel."""
    if isinstance(made := rule(text_of(data)), Rewrite):
        with contextlib.suppress(pyir.PassError):
            apply_rules(pyir.parse(TO_REWRITE), [made])


def einsum(data):
    """It gives what NumPy gives, and is refused only if NumPy refuses it."""
    text = text_of(data)
    terms = text.partition("->")[0].split(",")[:5]
    letters = [re.findall(r"[A-Za-z]|\.\.\.", term)[:4] for term in terms]
    shapes = [[1 + ord(letter[0]) % 3 for letter in own] for own in letters]
    given = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 3 for shape in shapes]
    try:
        exact = np.einsum(text, *given)
    except ValueError:
        exact = None
    try:
        _, found = trace_of(pyir.jit(lambda *operands: tensor.einsum(text, *operands) + 0), given, {})
    except pyir.Error as error:
        assert exact is None or "\0" in text, f"NumPy takes it: {error}"
        return
    if exact is not None:
        (result,) = evaluate(found.formula.variants.graph, given, found.sizes)
        np.testing.assert_array_equal(result, exact, strict=True)


def target(data):
    """As a user names one, as a driver does, and as a new one's name."""
    name, known = text_of(data), dict(TARGETS)
    with contextlib.suppress(pyir.Error):
        assert str(get_target(name)) == name
    target_for_gpu(name)
    try:
        made = pyir.register_target(name, like="sm_80" if name.startswith("s") else "gfx942")
        assert get_target(str(made)) is made is target_for_gpu(name)
    finally:
        TARGETS.clear()
        TARGETS.update(known)


def printf(data):
    b, format = pyir.IRBuilder("fuzz"), text_of(data)
    b.printf(format, b.thread_id_x(), b.param("x", pyir.F32))
    assert str(pyir.parse(str(b.kernel))) == str(b.kernel)
    printed(format, [np.array(-3, np.int32), np.array(np.inf, np.float32)])


def dtype(data):
    found = scalar_type(text_of(data))
    assert scalar_type(str(found)) is found


SUBJECTS = {
    "expression": Subject(lambda: EXPRESSIONS, expression),
    "pipeline": Subject(pipeline_seeds, pipeline),
    "pattern": Subject(lambda: PATTERNS, pattern),
    "einsum": Subject(lambda: SUBSCRIPTS, einsum, most_bytes=24),
    "target": Subject(lambda: ["my-gpu", "sm_90a", "gfx942:xnack-", *TARGETS], target),
    "printf": Subject(lambda: FORMATS, printf),
    "dtype": Subject(lambda: ["f32", "torch.bfloat16", "<f4", "float8_e5m2", "(2,)i4,f8", "M8[s]", "U3"], dtype),
}
