import math

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I32, REGISTER_OP, Arg, Attr, DeduceError, IRBuilder, PtrType
from pyir.registry import FLOAT, no_result, same_type
from pyir.runtime.launch import compiled

pytestmark = pytest.mark.usefixtures("scratch_registry")


@pytest.fixture
def softplus():
    @REGISTER_OP(
        "my.softplus",
        category="Math",
        args=[Arg("x", "Input value")],
        attrs=[Attr("beta", float, default=1.0)],
        pure=True,
    )
    def softplus(x, *, beta):
        """log(1 + exp(beta * x)) / beta."""
        if x != F32:
            raise DeduceError(f"x must be f32, got {x}")
        return x

    @softplus.expand
    def _(b, x, *, beta):
        return b.log(b.exp(x * beta) + 1.0) / beta

    return softplus


def test_the_entry(softplus):
    entry = pyir.registry.get("my.softplus")
    assert (entry.name, entry.category, entry.description) == ("my.softplus", "Math", "log(1 + exp(beta * x)) / beta.")
    assert ([arg.name for arg in entry.args], [attr.name for attr in entry.attrs]) == (["x"], ["beta"])
    assert "my.softplus" in pyir.registry.names()


def test_an_op_with_only_an_expansion_runs_everywhere(softplus, each_target):
    x = np.linspace(-1, 5, 50, dtype=np.float32)
    result = each_target.map(lambda b, v: b.my.softplus(v, beta=2), x)
    np.testing.assert_allclose(result, np.log1p(np.exp(2 * x.astype(np.float64))) / 2, rtol=2e-6)


def test_an_op_with_evaluate_and_lower_runs_and_folds(device):
    reverse = REGISTER_OP("my.bswap", args=[Arg("x", type=I32)], pure=True)(same_type)
    reverse.evaluate(lambda sim, x: x.byteswap())
    reverse.lower(lambda llvm, x: llvm.call("llvm.bswap.i32", I32, x))
    assert device.map(lambda b, v: b.my.bswap(v), np.int32([0x01020304])).tolist() == [0x04030201]
    b = IRBuilder("folded")
    b.global_store(b.param("p", PtrType(I32)), 0, b.my.bswap(1))
    pyir.Pipeline("fold").run(b.kernel)
    assert b.kernel.body.last.operand("value").constant.value == 1 << 24


def test_a_wrong_call_fails_at_the_users_line(softplus):
    b = IRBuilder("wrong")
    half = b.const(1, F16)
    with pytest.raises(DeduceError, match=r"my\.softplus: x must be f32, got f16") as caught:
        b.op("my.softplus", half)
    assert 'b.op("my.softplus", half)' in str(caught.value)
    assert b.kernel.body.last is half.op


def test_optional_and_variadic_operands_by_position_and_by_name():
    args = [Arg("a", type=FLOAT), Arg("b", optional=True), Arg("rest", variadic=True)]
    REGISTER_OP("my.many", args=args, pure=True)(lambda a, b, *rest: (a, *rest))
    b = IRBuilder("many")
    x, i = b.const_f32(1), b.const_i32(2)
    first, second, _ = b.my.many(rest=[i, x], a=x)
    assert (first.type, second.type, first.op.operand("b"), first.op.operands) == (F32, I32, None, (x, i, x))
    assert b.my.many(x, i).op.operand("b") is i
    assert "my.many(%0, _, %1, %0) : f32, i32, f32" in str(pyir.parse(str(b.kernel)))


def test_float_attributes_compare_by_bits(softplus):
    b = IRBuilder("signs")
    x = b.param("x", F32)
    for beta in (0.0, -0.0, math.nan, 0.0, math.nan):
        b.my.softplus(x, beta=beta)
    pyir.Pipeline("cse").run(b.kernel)
    assert [repr(op.attrs["beta"]) for op in pyir.parse(str(b.kernel)).walk()] == ["0.0", "-0.0", "nan"]


def test_an_attribute_is_not_taken_for_an_earlier_one_that_python_finds_equal():
    REGISTER_OP("my.note", attrs=[Attr("pairs", tuple)])(lambda *, pairs: None)
    b, given = IRBuilder("k"), [(("on", 1),), (("on", True),), (("on", 1.0),), ((1, 0),), ((True, False),)]
    for pairs in given:
        b.my.note(pairs=pairs)
    assert [repr(op.attrs["pairs"]) for op in b.kernel.walk()] == [*map(repr, given)]


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: REGISTER_OP("arith.add")(no_result), "already registered"),
        (lambda: REGISTER_OP("plain")(no_result), "dialect.name"),
        (lambda: REGISTER_OP("my.op", method="add")(no_result), "already builds arith.add"),
        (lambda: REGISTER_OP("my.op", args=[Arg("x")])(lambda: None), r"deduce function must take \(x\)"),
        (lambda: REGISTER_OP("my.op", args=[Arg("x"), Arg("x")])(no_result), "called 'x'"),
        (lambda: REGISTER_OP("my.op", args=[Arg("x", variadic=True), Arg("y")])(no_result), "only the last"),
        (lambda: REGISTER_OP("my.op", args=[Arg("ptr")], writes="ptrr")(no_result), "did you mean 'ptr'"),
        (lambda: REGISTER_OP("my.op", args=[Arg("p")], reads="p", pure=True)(no_result), "a pure op neither"),
        (lambda: REGISTER_OP("my.op", targets="gfx94")(no_result), "unknown target"),
        (lambda: REGISTER_OP("my.op", attrs=[Attr("n", int)])(no_result).expand(lambda b: None), r"\(b, n=\)"),
        (lambda: REGISTER_OP("my.op", args=[Arg("x")])(no_result).evaluate(lambda x: x), r"\(sim, x\)"),
        (lambda: pyir.registry.get("arith.add").lower(lambda *args, **attrs: None), "already has its lower"),
        (lambda: REGISTER_OP("my.op", args=Arg("x"))(no_result), "a list of Arg"),
        (lambda: REGISTER_OP("my.op", reads=True)(no_result), "a name or a list of names"),
        (lambda: REGISTER_OP("my.op", traits=["comutative"])(no_result), "did you mean 'commutative'"),
        (lambda: REGISTER_OP("my.op", uniformity="wave"), "Uniformity.WAVE"),
        (lambda: Arg("x", F32), "a type goes in type="),
        (lambda: Attr("n", dict), "cannot be"),
        (lambda: Attr("n", int, default="one"), "bad default"),
    ],
)
def test_a_wrong_definition_fails_at_registration(register, message):
    with pytest.raises(pyir.RegistrationError, match=message):
        register()


@pytest.mark.parametrize(
    ("declared", "expansion", "message"),
    [
        ({"pure": True}, lambda b, p: b.global_load_i32(p, 0), "reads memory"),
        ({"reads": "p"}, lambda b, p: b.global_atomic_add(p, 0, 1), "writes memory"),
        ({"reads": "p"}, lambda b, p: b.sync() or 0, "is a barrier"),
        ({"pure": True}, lambda b, p: b.read_first_lane(b.lane_id()), "is convergent"),
        ({"pure": True}, lambda b, p: b.const_f32(0), "but i32 was deduced"),
        ({"pure": True}, lambda b, p: None, "gives 0 values"),
        ({"pure": True}, lambda b, p: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_an_expansion_must_fit_its_declaration(declared, expansion, message):
    REGISTER_OP("my.liar", args=[Arg("p")], **declared)(lambda p: I32).expand(expansion)
    b = IRBuilder("lies")
    b.my.liar(b.param("p", PtrType(I32)))
    with pytest.raises(pyir.PassError, match=message) as caught:
        pyir.Pipeline("expand").run(b.kernel, "gfx942")
    assert caught.value.location == b.kernel.body.last.location


def test_an_op_without_hooks_cannot_run():
    REGISTER_OP("my.bare")(no_result)
    b = IRBuilder("bare")
    b.my.bare()
    with pytest.raises(pyir.CompileError, match="no lower hook and no expansion"):
        pyir.compile(b.kernel)


def test_one_trait_or_region_needs_no_list():
    entry = REGISTER_OP("my.op", traits=pyir.Trait.ANCHORED, regions="body")(no_result)
    assert (entry.traits, entry.regions) == ({pyir.Trait.ANCHORED}, ("body",))


def test_a_misspelt_option_names_the_right_one():
    with pytest.raises(pyir.Error, match="did you mean 'pure'"):
        REGISTER_OP("my.op", pur=True)


def test_a_wrong_declaration_is_found_before_a_pass_believes_it():
    REGISTER_OP("my.poke", args=[Arg("p")], pure=True)(no_result).expand(lambda b, p: b.global_store(p, 0, 9))
    b = IRBuilder("k")
    b.my.poke(b.param("p", PtrType(I32)))
    with pytest.raises(pyir.PassError, match=r"declared 'pure', but its expansion holds memref\.store"):
        pyir.compile(b.kernel)


def test_an_op_that_is_defined_anew_reaches_all_that_was_built_on_it(scratch_registry):
    def define_inner(gain):
        REGISTER_OP("my.inner", args=[Arg("x")], pure=True)(lambda x: x).expand(lambda b, x: x * gain)

    REGISTER_OP("my.outer", args=[Arg("x")], pure=True)(lambda x: x).expand(lambda b, x: b.my.inner(x))

    @pyir.kernel(waves=1)
    def in_place(x):
        pyir.tile.store(x, (0,), pyir.tile.map("my.outer", pyir.tile.load(x, (0,), (1,))))

    proven = pyir.jit(lambda x: pyir.tensor.map("my.outer", x))
    doubted = pyir.jit(lambda x: pyir.tensor.map("my.outer", x) if id(x) else x)
    b, binaries = IRBuilder("k"), set()
    b.global_store(p := b.param("p", PtrType(F32)), 0, b.my.outer(b.global_load_f32(p, 0)))
    for gain in (2.0, 3.0):
        define_inner(gain)
        in_place(x := np.float32([1]), grid=1)
        assert [x[0], *[function(np.float32([1]))[0] for function in (proven, doubted)]] == [gain] * 3
        binaries.add(compiled(b.kernel, pyir.TARGETS["sm_90"], None, False).asm)
        pyir.registry.unregister("my.inner")
    assert len(binaries) == 2
