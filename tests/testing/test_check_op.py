import numpy as np
import pytest

import pyir
from pyir import F32, I32, REGISTER_OP, Arg, Attr, Trait
from pyir.registry import FLOAT, same_type
from pyir.testing import NotCheckable, check_op
from pyir.testing.signatures import is_self_contained
from tests.targets import KINDS_OF_TARGET
from tests.testing.effort import MANY

OPS = [pyir.registry.get(name) for name in pyir.registry.names() if name != "memref.address"]  # no two devices agree
# One call of a VF op costs as much as eight others, and tests/vf holds each to a model. These differ most in shape.
SOME_VF = ("Adds", "Cast", "Gt", "Interleave", "Load", "MemBar", "Mull", "Not", "ReduceSum", "Scatter", "UpdateMask")
STANDALONE = [op for op in OPS if is_self_contained(op) and (MANY or op.category != "VFOp" or op.name[3:] in SOME_VF)]


def calls_of(op, limit):
    if op.category != "VFOp":
        return {"limit": limit}
    return {"limit": 2, "types": None if MANY else [I32 if op.name == "vf.Mull" else F32]}


@pytest.mark.parametrize(("number", "op"), list(enumerate(STANDALONE)), ids=[op.name for op in STANDALONE])
def test_each_built_in_op_agrees_with_itself(number, op):
    targets = [target for target in map(pyir.TARGETS.get, KINDS_OF_TARGET) if op.runs_on(target)]
    is_plain = op.name.startswith(("arith.", "vector.", "memref.")) and op.name != "memref.alloc"
    try:
        report = check_op(op, targets=[targets[number % len(targets)]], **calls_of(op, 8))
    except NotCheckable as reason:  # it has a precondition that sample operands do not meet
        assert not is_plain and not op.name.startswith("math.")
        pytest.skip(reason.message)
    if is_plain:
        assert any("on the CPU" in what for what in report.checked), report.skipped


def test_each_built_in_op_agrees_with_the_device(each_wave_size):
    if each_wave_size.name == "sim":
        pytest.skip("without a GPU, the test above runs lowered code on the CPU")
    failures = []
    # Hardware sums a matrix product in its own order; the matrix tests bound that.
    for op in (op for op in STANDALONE if op.category != "Matrix"):
        try:
            check_op(op, device=each_wave_size.name, **calls_of(op, 24))
        except NotCheckable:
            continue
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


@pytest.fixture
def double(scratch_registry):
    """Registers 2x with all its hooks, any of which the test may replace."""

    def register(ulp=0, **hooks):
        op = REGISTER_OP("my.double", args=[Arg("x", type=F32)], pure=True, ulp=ulp)(hooks.pop("deduce", same_type))
        right = {
            "evaluate": lambda sim, x: 2 * x,
            "expand": lambda b, x: x + x,
            "lower": lambda llvm, x: llvm.emit(F32, f"fadd {x}, {x.ref}"),
        }
        for kind, hook in (right | hooks).items():
            if hook is not None:
                getattr(op, kind)(hook)
        return op

    return register


def test_a_sound_op_passes_and_the_report_says_what_was_compared(double):
    report = check_op(double().name, targets="gfx942", reference=lambda x: x * 2)
    assert report.signatures == ["my.double(f32)"] and not report.skipped
    assert report.checked == [
        "evaluate against deduce",
        "evaluate against the reference",
        "expand for gfx942 against evaluate",
        "compiles for gfx942",
        "code for gfx942 on the CPU against evaluate",
    ]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"expand": lambda b, x: x + x + 0.0}, r"expand for .* operands \(-0.0\) .* gives 0.0, not -0.0"),
        ({"expand": lambda b, x: x + x if b.target.wave_size == 64 else x}, "expand for gfx1100"),
        ({"expand": lambda b, x: b.cast(x, I32)}, "f32 was deduced"),
        ({"lower": lambda llvm, x: llvm.emit(F32, f"fmul {x}, {x.ref}")}, "on the CPU against evaluate"),
        ({"lower": lambda llvm, x: llvm.emit(F32, f"fad {x}, {x.ref}")}, "LLVM cannot compile"),
        ({"lower": None, "expand": None}, "no lower hook and no expansion"),
        ({"evaluate": lambda sim, x: x.nothing}, "evaluate hook failed"),
        ({"evaluate": lambda sim, x: x > 0}, "evaluate gives bool, but deduce gives f32"),
        ({"deduce": lambda x: I32}, "evaluate gives float32, but deduce gives i32"),
        ({"deduce": lambda x: x.nothing}, "deduce function failed"),
    ],
)
def test_each_kind_of_disagreement_is_found(double, hooks, message):
    with pytest.raises(AssertionError, match=message):
        check_op(double(**hooks), targets=["gfx942", "gfx1100"])


def test_an_error_bound_is_held(double):
    slightly_off = {"expand": lambda b, x: x * (2 + 2.0**-20), "lower": None}  # 4 to 8 steps
    with pytest.raises(AssertionError, match="beyond 3 ULP"):
        check_op(double(ulp=2, **slightly_off), targets="sm_90", bounds=(-9, 9))
    pyir.registry.unregister("my.double")
    check_op(double(ulp=8, **slightly_off), targets="sm_90", bounds=(-9, 9))


def test_an_op_with_only_an_expansion_is_held_to_a_reference(scratch_registry):
    op = REGISTER_OP("my.scale", args=[Arg("x", type=FLOAT)], attrs=[Attr("by", float)], pure=True)(same_type)
    op.expand(lambda b, x, *, by: x * by)
    report = check_op(op, types=[F32], attrs={"by": 4.0}, reference=lambda x, *, by: x * by, targets="sm_80")
    assert report.signatures == ["my.scale(f32, by=4.0)"]
    with pytest.raises(AssertionError, match="against the reference"):
        check_op(op, reference=lambda x, *, by: x / by, targets="sm_80")


def test_a_false_trait_is_found(scratch_registry):
    operands = [Arg("a", type=I32), Arg("b", type=I32)]
    op = REGISTER_OP("my.minus", args=operands, pure=True, traits=[Trait.COMMUTATIVE])(same_type)
    op.expand(lambda builder, a, b: a - b)
    with pytest.raises(AssertionError, match="commutative"):
        check_op(op, targets="gfx942")


def test_an_op_on_memory_is_judged_by_what_it_leaves(scratch_registry):
    operands = [Arg("ptr", type=pyir.PtrType(I32)), Arg("index", type=I32)]
    op = REGISTER_OP("my.clear", args=operands, writes="ptr")(pyir.registry.no_result)
    op.evaluate(lambda sim, ptr, index: sim.store(ptr, index, np.zeros((1, 1), np.int32)))
    op.expand(lambda b, ptr, index: b.global_store(ptr, index + 1, 0))
    with pytest.raises(AssertionError, match="expand for gfx942 against evaluate"):
        check_op(op, targets="gfx942")


def test_an_op_that_cannot_be_checked_never_passes():
    with pytest.raises(NotCheckable):
        check_op("scf.yield")
    with pytest.raises(NotCheckable, match="before anything has written it"):
        check_op("vf.RegTensor", targets="gfx942", limit=1)
    with pytest.raises(NotCheckable, match="needs nvidia"):
        check_op("nvvm.shfl", targets="gfx942")
