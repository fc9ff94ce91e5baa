import pytest

import pyir
from pyir import I32, REGISTER_PASS, REGISTER_RULE, IRBuilder, Pipeline, PtrType, apply_rules, rule


def storing(formula):
    b = IRBuilder("k")
    b.global_store(b.param("out", PtrType(I32)), 0, formula(b, b.param("x", I32), b.param("y", I32)))
    return b.kernel


def stored(kernel):
    """The stored value, written as a pattern."""

    def show(value):
        if value.constant is not None:
            return str(value.constant.value)
        return value.name or f"{value.op.name.partition('.')[2]}({', '.join(map(show, value.op.operands))})"

    pyir.verify(kernel)
    return show(kernel.body.last.operand("value"))


@pytest.mark.parametrize(
    ("text", "formula", "expected"),
    [
        ("mul(a, 2) -> shl(a, 1)", lambda b, x, y: 2 * (x * 2), "shl(shl(x, 1), 1)"),
        ("sub(a, 2) -> a", lambda b, x, y: 2 - x, "sub(2, x)"),
        ("add(a, a) -> mul(a, 2)", lambda b, x, y: (x + y) + (y + y), "add(add(x, y), mul(y, 2))"),
        ("add(mul(a, c), mul(b, c)) -> mul(add(a, b), c)", lambda b, x, y: y * x + ~x * y, "mul(add(x, lnot(x)), y)"),
        ("sub(a, C) -> add(a, mul(C, -1))", lambda b, x, y: x - y - 3, "add(sub(x, y), mul(3, -1))"),
        ("select(cmp(a, b, pred='lt'), a, b) -> smin(a, b)", lambda b, x, y: b.select(x < y, x, y), "smin(x, y)"),
        ("select(cmp(a, b, pred='lt'), a, b) -> a", lambda b, x, y: b.select(x > y, x, y), "select(cmp(x, y), x, y)"),
    ],
)
def test_patterns(text, formula, expected):
    kernel = storing(formula)
    lines = {op.location for op in kernel.walk()}
    apply_rules(kernel, [rule(text)])
    assert stored(kernel) == expected
    assert {op.location for op in kernel.walk()} <= lines


def test_a_function_that_declines_leaves_nothing_behind():
    @rule("mul(a, C)", where=lambda C: C.constant.value > 0)
    def to_shift(b, a, C):
        shifted = a << C.constant.value.bit_length() - 1
        return shifted if C.constant.value.bit_count() == 1 else None

    kernel = storing(lambda b, x, y: x * 8 + y * 6)
    assert apply_rules(kernel, [to_shift]) == 1
    assert stored(kernel) == "add(shl(x, 3), mul(y, 6))"
    assert [op.name for op in kernel.walk()].count("arith.shl") == 1


def test_a_registered_rule_joins_fold(scratch_registry):
    REGISTER_RULE("xor(xor(a, b), b) -> a")
    kernel = storing(lambda b, x, y: (x ^ y ^ y) + 0)
    Pipeline("fold").run(kernel)
    assert stored(kernel) == "x"


@pytest.mark.parametrize(
    "texts",
    [
        ["add(a, b) -> add(b, a)"],
        ["add(a, b) -> sub(a, b)", "sub(a, b) -> add(a, b)"],
        ["add(a, b) -> add(add(a, b), add(a, b))"],
    ],
)
def test_rules_that_loop_are_named(texts):
    with pytest.raises(pyir.PassError, match="these rules loop") as caught:
        apply_rules(storing(lambda b, x, y: x * 1 + y), [rule("mul(a, 1) -> a"), *map(rule, texts)])
    assert all(text in caught.value.message for text in texts) and "mul" not in caught.value.message


def test_a_long_chain_of_rewrites_is_no_loop():
    kernel = storing(lambda b, x, y: sum(range(2000), x))
    Pipeline("fold").run(kernel)
    assert stored(kernel) == f"add(x, {sum(range(2000))})"


def test_a_rule_that_changes_the_type_is_refused_and_undone():
    kernel = storing(lambda b, x, y: x + y)
    before = str(kernel)
    with pytest.raises(pyir.PassError, match="in place of <i32"):
        apply_rules(kernel, [rule("add(a, b) -> arith.cast(a, to=f32)")])
    assert str(kernel) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arith.ad(a, b) -> a", "did you mean 'arith.add'"),
        ("add(a, b) -> c", "no name 'c'"),
        ("add(a, b, c) -> a", "at most 2"),
        ("cmp(a, b, pred='less') -> a", "pred cannot be 'less'"),
        ("a + b -> a", "calls, names and numbers"),
        ("a -> a", "must start with an op"),
    ],
)
def test_a_wrong_rule_fails_when_it_is_made(text, message):
    with pytest.raises(pyir.RegistrationError, match=message):
        rule(text)


def test_a_pass_has_typed_options(scratch_registry):
    seen = []

    @REGISTER_PASS("note")
    def note(kernel, *, times: int = 1, ratio: float = 0.5, label: str = "", loud: bool = False):
        seen.append((times, ratio, label, loud))

    Pipeline("note{times=2,ratio=1,label=hi,loud}", note(label="a,b}")).run(IRBuilder("k").kernel)
    assert seen == [(2, 1.0, "hi", True), (1, 0.5, "a,b}", False)]
    assert Pipeline(str(Pipeline(note(label="a,b}")))) == Pipeline(note(label="a,b}"))
    with pytest.raises(pyir.UsageError, match="times must be of kind int"):
        Pipeline("note{times=many}")
    with pytest.raises(pyir.RegistrationError, match="already registered"):
        REGISTER_PASS("note")(lambda kernel: 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda kernel: rule(storing), "a rule is text"),
        (lambda kernel: apply_rules(kernel, ["add(x, 0) -> x"]), "a list of what pyir.rule gives"),
        (lambda kernel: apply_rules(kernel, rule("add(x, 0) -> x")), "a list of what pyir.rule gives"),
        (lambda kernel: Pipeline("fold").run(kernel, print_changes="log.txt"), "an open file"),
        (lambda kernel: apply_rules(kernel.builder, []), "expected a kernel"),
    ],
)
def test_wrong_arguments(mistake, message):
    with pytest.raises(pyir.UsageError, match=message):
        mistake(storing(lambda b, x, y: x))


def casts(b, x):
    return b.cast(b.cast(x, pyir.I8), pyir.I32)


@pytest.mark.parametrize(
    ("text", "value", "matches"),
    [
        ("arith.cast(arith.cast(x, to=I64), to=I32) -> x", casts, False),
        ("arith.cast(arith.cast(x, to=I8), to=i32) -> x", casts, True),
        ("select(cmp(x, _, pred=gt), _, _) -> x", lambda b, x: b.select(x < 1, x, 2), False),
        ("select(cmp(x, _, pred=lt), _, _) -> x", lambda b, x: b.select(x < 1, x, 2), True),
        ("add(x, _, no_overflow=true) -> x", lambda b, x: x + 1, False),
        ("fmin(x, inf) -> x", lambda b, x: b.fmin(b.cast(x, pyir.F32), 1.0), False),
        ("fmax(x, -inf) -> x", lambda b, x: b.fmax(b.cast(x, pyir.F32), float("-inf")), True),
        ("lnot(my.two(x)) -> x", lambda b, x: ~b.my.two(x)[1], False),
        ("lnot(my.two(x)) -> x", lambda b, x: ~b.my.two(x)[0], True),
        ("lnot(my.two(x)[1]) -> my.two(x)[0]", lambda b, x: ~b.my.two(x)[1], True),
        ("lnot(my.two(x)[1]) -> x", lambda b, x: ~b.my.two(x)[0], False),
    ],
)
def test_a_pattern_matches_no_more_than_it_says(scratch_registry, text, value, matches):
    pyir.REGISTER_OP("my.two", args=[pyir.Arg("x")], pure=True)(lambda x: (x, x))
    b = pyir.IRBuilder("k")
    value(b, b.param("x", pyir.I32))
    assert pyir.apply_rules(b.kernel, [pyir.rule(text)]) == matches


@pytest.mark.parametrize(
    ("text", "where", "matches"),
    [
        ("my.times(x) -> x", None, 2),
        ("lnot(my.times(x)) -> my.times(lnot(x))", None, 0),
        ("lnot(my.times(x, by=k)) -> my.times(lnot(x), by=k)", None, 1),
        ("lnot(my.times(x, by=_)) -> my.times(lnot(x))", None, 1),
        ("lnot(my.times(x)) -> my.times(lnot(x))", lambda op: True, 1),
    ],
)
def test_a_rule_resets_no_attribute_that_it_cannot_see(scratch_registry, text, where, matches):
    times = pyir.REGISTER_OP("my.times", args=[pyir.Arg("x")], attrs=[pyir.Attr("by", int, 1)], pure=True)
    times(lambda x, *, by: x).expand(lambda b, x, *, by: x * by)
    kernel = storing(lambda b, x, y: b.my.times(x) + ~b.my.times(y, by=3))
    assert apply_rules(kernel, [rule(text, where=where)]) == matches


def test_a_mask_that_is_true_goes_and_streaming_stays():
    b = IRBuilder("k")
    b.global_store(b.param("out", PtrType(I32)), 0, 1, mask=b.const(True, pyir.I1), streaming=True)
    Pipeline("fold").run(b.kernel)
    assert b.kernel.body.last.operand("mask") is None and b.kernel.body.last.attrs["streaming"]


@pytest.mark.parametrize(("between", "matches"), [("other", 1), ("store", 0), ("barrier", 0), ("next trip", 0)])
def test_a_pattern_takes_no_load_across_a_write(between, matches):
    b = IRBuilder("k")
    data, other = (b.param(name, PtrType(I32), noalias=True) for name in ("data", "other"))
    x = b.global_load(data, 0)
    if between == "barrier":
        b.sync()
    b.global_store(data if between == "store" else other, 0, 5)
    with b.scf_for(0, 2):
        b.global_store(data if between == "next trip" else other, 0, x * 2)
    doubling = rule("mul(memref.load(p, i, align=_), 2) -> shl(memref.load(p, i, type=I32), 1)")
    assert apply_rules(b.kernel, [doubling]) == matches


def test_a_builder_call_that_is_no_op_is_named_as_such():
    with pytest.raises(pyir.RegistrationError, match="neg is no op itself"):
        rule("sub(x, y) -> add(x, neg(y))")
