"""An edit works, or raises and leaves the IR as it was."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir
from pyir import F32, I32, I64, IRBuilder, PtrType
from pyir.ir.dominance import comes_before


def sample():
    b = IRBuilder("edited")
    out, n, t = b.param("out", PtrType(F32)), b.param("n", I32), b.thread_id_x()
    x = b.cast(t + n, F32)
    with (loop := b.scf_for_iter(0, n, 1, [("sum", x)])) as (i, (total,)):
        with (branch := b.scf_if_else(i < t)) as (then, other):
            with then:
                b.scf_yield(total * x)
            with other:
                with b.scf_if(i > n):
                    b.ret()
                b.scf_yield(b.global_load(out, i))
        b.scf_yield(branch.results[0] + total)
    with b.scf_while([("k", t)]) as (k,):
        b.scf_break(when=k > n)
        b.scf_yield(k + 1)
    b.global_store(out, t, loop.results[0], mask=t < n)
    return b


def state(kernel):
    values = [*kernel.body.args, *[result for op in kernel.walk() for result in op.results]]
    return str(kernel), [(id(value), sorted(map(id, value.users))) for value in values]


def erase_users(b, op, other, value):
    for user in value.users:
        with contextlib.suppress(pyir.Error):
            user.erase()


def set_any_operand(b, op, other, value):
    names = [*op.definition.positions, "nothing"]
    op.set_operand(names[len(other.operands) % len(names)], value)


EDITS = [
    lambda b, op, other, value: op.erase(),
    lambda b, op, other, value: op.move_before(other),
    lambda b, op, other, value: op.move_after(other),
    lambda b, op, other, value: other.regions and other.regions[-1].insert(op),
    lambda b, op, other, value: op.replace_with(*[value] * len(op.results)),
    lambda b, op, other, value: op.replace_with(*other.results),
    lambda b, op, other, value: op.results and op.results[0].replace_uses(value),
    lambda b, op, other, value: op.set_operands([value, *op.operands[1:]]),
    lambda b, op, other, value: op.set_operands(other.operands),
    lambda b, op, other, value: op.set_attrs(**other.attrs),
    lambda b, op, other, value: op.set_attrs(**dict.fromkeys(op.attrs, I64)),
    lambda b, op, other, value: b.at(op),
    lambda b, op, other, value: b.after(op),
    lambda b, op, other, value: b.add(value, 1),
    lambda b, op, other, value: b.wave_sync(),
    lambda b, op, other, value: b.clone(op),
    lambda b, op, other, value: b.clone(op, dict.fromkeys(op.operands[:1], value)),
    lambda b, op, other, value: b.at(other).clone(op),
    lambda b, op, other, value: op.regions and b.inline(op.regions[0], [value] * len(op.regions[0].args)),
    set_any_operand,
]


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_random_edits_never_leave_the_ir_malformed(rng):
    b = sample()
    kernel, foreign = b.kernel, sample().kernel.body.first
    ops, values = {foreign: None}, {id(foreign.result): foreign.result, 0: 1.0, 1: None, 2: foreign}
    for _ in range(40):
        ops.update(dict.fromkeys(kernel.walk()))  # erased ones stay candidates
        values.update({id(v): v for op in ops for v in (*op.results, *op.operands)})
        op, other = rng.choice(list(ops)[1:]), rng.choice(list(ops))
        value, before = rng.choice(list(values.values())), state(kernel)
        try:
            rng.choice(EDITS)(b, op, other, value)
        except pyir.Error:
            assert state(kernel) == before
        if isinstance(value, pyir.Value) and rng.random() < 0.1:
            erase_users(b, op, other, value)
        if state(kernel) != before:
            try:
                pyir.verify(kernel)
            except pyir.VerifyError as error:  # well formed, but no longer sensible
                assert all("step must be positive" in finding.message for finding in error.diagnostics)
            assert all(user.region is not None for op in kernel.walk() for v in op.results for user in v.users)
    assert str(pyir.parse(str(kernel))) == str(kernel)


def find(b, name):
    return next(op for op in b.kernel.walk() if op.name == name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda b: find(b, "scf.for").move_before(find(b, "arith.fmul")), "that place is inside it"),
        (lambda b: find(b, "arith.cast").replace_with(1.0), r"b\.const\(number, type\)"),
        (lambda b: find(b, "arith.cast").replace_with(b.get_param("n")), "has another type"),
        (lambda b: find(b, "arith.cast").replace_with(find(b, "scf.for").result), "used before it is defined"),
        (lambda b: find(b, "arith.cast").set_attrs(to=I64), r"would give \(i64\) in place of \(f32\)"),
        (lambda b: find(b, "arith.add").move_after(find(b, "arith.cast")), "arith.cast at .* would use its result"),
        (lambda b: find(b, "scf.yield").erase(), r"its region must yield \(f32\)"),
        (lambda b: find(b, "memref.store").set_operand("index", None), "operand index is missing"),
        (lambda b: find(b, "memref.store").set_operand("maks", None), "did you mean 'mask'"),
        (lambda b: b.at(find(b, "arith.add")).fadd(find(b, "arith.cast").result, 1.0), "not defined yet"),
        (lambda b: b.at(find(b, "arith.add")).ret(), "must end its region"),
        (lambda b: b.after(find(b, "scf.yield")), "ends its region"),
        (lambda b: b.at(find(b, "arith.add").result), "such as value.op"),
        (lambda b: b.select(1.0, 2.0, 3), "arith.select"),
    ],
)
def test_a_wrong_edit_says_why_at_its_line(edit, message):
    b = sample()
    before = state(b.kernel)
    with pytest.raises(pyir.UsageError, match=message) as caught:
        edit(b)
    assert state(b.kernel) == before and caught.value.location.file == __file__


def test_a_builder_whose_place_was_erased_says_so():
    b = sample()
    b.at(store := find(b, "memref.store"))
    store.erase()
    with pytest.raises(pyir.UsageError, match=r"stands before memref\.store, which was erased"):
        b.wave_sync()


def test_insert_after_set_an_operand_and_clone():
    b = IRBuilder("k")
    out, x = b.param("out", PtrType(I32)), b.thread_id_x()
    b.global_store(out, x, x, mask=x < 3)
    store = b.kernel.body.last
    x.replace_uses(doubled := b.after(x.op).add(x, x))
    copy = b.after(store).clone(store, {doubled: x})
    copy.set_operand("mask", None)
    assert str(b.kernel).splitlines()[3:-1] == [
        "  %0 = gpu.thread_id() : i32",
        "  %1 = arith.add(%0, %0) : i32",
        "  %2 = arith.constant(value=i32 3) : i32",
        '  %3 = arith.cmp(%1, %2, pred="lt") : i1',
        "  memref.store(%out, %1, %1, %3)",
        "  memref.store(%out, %0, %0)",
    ]


def test_it_is_safe_to_erase_while_iterating():
    b = IRBuilder("k")
    x = b.thread_id_x()
    ops = [(~x).op for _ in range(6)]
    for user in x.users:
        user.erase()
        ops[2].erase()
    assert list(b.kernel.body) == [x.op] and not x.users


def test_the_order_of_ops_is_known_however_they_were_inserted():
    b, rng = IRBuilder("k"), random.Random(0)
    ops = [b.thread_id_x().op for _ in range(3)]
    for step in range(1500):
        position = 1 + (step % 3 == 0) * rng.randrange(len(ops) - 2)  # mostly one place, which uses up its room
        ops.insert(position, b.at(ops[position]).thread_id_x().op)
        other = rng.randrange(len(ops))
        assert comes_before(ops[position], ops[other]) == (position < other)
    assert all(comes_before(first, third) for first, third in zip(ops, ops[2:], strict=False))


@pytest.mark.parametrize(
    "test",
    [
        lambda t, n: t == 0,
        lambda t, n: t != 0.5,
        lambda t, n: t in (1, 2),
        lambda t, n: t == n,
        lambda t, n: t == np.array(0),
    ],
)
def test_python_cannot_decide_a_run_time_equality(test):
    b = IRBuilder("k")
    with pytest.raises(pyir.UsageError, match=r"b\.cmp_eq") as caught:
        test(b.thread_id_x(), b.param("n", I32))
    assert caught.value.location.line == test.__code__.co_firstlineno


def test_a_pass_compares_values_by_identity():
    adds = [op for op in sample().kernel.walk() if op.name == "arith.add"]
    assert adds[0].operands[0] != adds[0].operands[1] and adds[0].result not in adds[1].operands


@pytest.mark.parametrize("mends", [True, False])
def test_a_pass_counts_as_one_edit(scratch_registry, mends):
    b = IRBuilder("k")
    x = b.param("x", I32)
    first = x + x
    second = first * first
    b.wave_sync()
    b.global_store(b.param("out", PtrType(I32)), x, second)

    @pyir.REGISTER_PASS("sink")
    def sink(kernel):
        for value in (first, second)[: 1 + mends]:
            value.op.move_before(kernel.body.last)

    before = str(b.kernel)
    if mends:
        pyir.Pipeline(sink).run(b.kernel, verify_each=True)
        assert b.kernel.body.first.name == "gpu.wave_barrier"
    else:
        with pytest.raises(pyir.PassError, match=r"(?s)the pass sink left invalid IR: cannot move.*move_before"):
            pyir.Pipeline(sink).run(b.kernel)
        assert str(b.kernel) == before
        pyir.verify(b.kernel)


def test_set_operands_adds_and_drops_the_last_optional_ones():
    b = sample()
    store = find(b, "memref.store")
    *plain, mask = store.operands
    store.set_operands(plain)
    assert store.operand("mask") is None and not mask.users
    store.set_operands([*plain, mask])
    assert store.operand("mask") is mask
    pyir.verify(b.kernel)
