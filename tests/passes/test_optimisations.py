"""What each pass removes or moves, and what it must leave alone."""

import cProfile
import pstats

import numpy as np
import pytest

import pyir
from pyir import F32, I32, IRBuilder, Pipeline, PtrType
from tests.support import count


def after(pipeline, body, **promises):
    """The kernel that stores what `body(b, p, q, x)` gives, after the passes."""
    b = IRBuilder("k", block_size=64)
    p, q = (b.param(name, PtrType(I32), **promises) for name in "pq")
    out, x = b.param("out", PtrType(I32), noalias=True), b.param("x", I32)
    result = body(b, p, q, x)
    if result is not None:
        b.global_store(out, 0, result)
    Pipeline(pipeline).run(b.kernel)
    pyir.verify(b.kernel)
    return b.kernel


def names(region):
    return [op.name.partition(".")[2] for op in region if op.name != "arith.constant"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (lambda b, x: ((x + 3) + 4 - 0) * 1, ["add"]),
        (lambda b, x: (x ^ x) | x & -1, []),
        (lambda b, x: b.select(b.cmp_le(x, x), x, x * x), []),
        (lambda b, x: b.vec_extract(b.vec_insert(b.vec_pack([x, x + x], I32), x * x, 1), 0), []),
        (lambda b, x: b.trunc(b.sext(x, pyir.I64), I32), []),
        (lambda b, x: b.sext(b.trunc(x, pyir.I8), I32), ["cast", "cast"]),
        (lambda b, x: b.bitcast(b.sitofp_f32(x) / 4.0, I32), ["cast", "fmul", "bitcast"]),
        (lambda b, x: b.bitcast(b.sitofp_f32(x) / 3.0, I32), ["cast", "fdiv", "bitcast"]),
        (lambda b, x: b.div(1, 0), ["div"]),
        (lambda b, x: b.mod(-(2**31), -1), ["mod"]),
        (lambda b, x: b.shl(1, 32), ["shl"]),
        (lambda b, x: b.add(2**31 - 1, 1, no_overflow=True), ["add"]),
        (lambda b, x: b.bitcast(b.exp2_fast(0.5), I32), ["exp2_fast", "bitcast"]),
    ],
)
def test_fold(body, left):
    assert names(after("fold,dce", lambda b, p, q, x: body(b, x)).body) == [*left, "store"]


def test_fold_resolves_known_branches_loops_and_masks():
    def body(b, p, q, x):
        with b.scf_if(b.cmp_lt(2, 1)):
            b.global_store(p, 0, 1)
        with b.scf_for(3, 4, 1) as i:
            b.global_store(p, i, 2, mask=b.cmp_eq(i, 3))
        b.global_store(q, 0, 1, mask=b.cmp_lt(2, 1))

    (store,) = (op for op in after("fold,dce", body).walk() if op.name != "arith.constant")
    assert [operand.constant.value for operand in store.operands[1:]] == [3, 2]


def test_cse_sees_swapped_operands_but_not_sibling_regions_or_allocations():
    def body(b, p, q, x):
        t = b.thread_id_x()
        for _ in range(2):
            with b.scf_if(x < t):
                b.smem_store(b.smem_alloc(I32, [64]), [t], x ^ t)
        return (x * t) - (t * x) - (x - t) - (t - x)

    kernel = after("cse", body)
    assert [count(kernel, name) for name in ("arith.mul", "arith.cmp", "arith.xor", "memref.alloc", "arith.sub")] == [
        1,
        1,
        2,
        2,
        5,
    ]


def test_cse_does_not_merge_a_ballot_across_a_return():
    def body(b, p, q, x):
        vote = x > 0
        b.ballot(vote), b.ballot(vote)
        with b.scf_if(b.lane_id() < 3):
            b.ret()
        b.ballot(vote)

    assert count(after("cse", body), "gpu.ballot") == 2


def test_dce_drops_a_variable_that_only_feeds_itself():
    def body(b, p, q, x):
        b.global_load_i32(p, 0)
        b.global_atomic_add(q, 0, 1)
        loop = b.scf_for_iter(0, x, 1, [("idle", 1), ("used", 0)])
        with loop as (i, (idle, used)):
            b.scf_yield(idle * i, used + i)
        return loop.results[1]

    assert names(after("dce", body).walk()) == ["atomic_add", "for", "add", "yield", "store"]


@pytest.mark.parametrize(
    ("between", "promises", "loads"),
    [
        (lambda b, p, q, x: None, {}, 1),
        (lambda b, p, q, x: b.global_store(p, x, 5), {}, 1),
        (lambda b, p, q, x: b.global_store(p, x + 1, 5), {}, 1),
        (lambda b, p, q, x: b.global_store(q, x, 5), {"noalias": True}, 1),
        (lambda b, p, q, x: b.global_store(q, x + 1, 5), {}, 2),
        (lambda b, p, q, x: b.global_store(p, x * 2, 5), {}, 2),
        (lambda b, p, q, x: b.global_store(p, x, 5, mask=x > 0), {}, 2),
        (lambda b, p, q, x: b.global_store(p, x - 1, b.vec_splat(x, 2), align=4), {}, 2),
        (lambda b, p, q, x: b.global_store(p, x + 1, b.const(1, pyir.I8)), {}, 2),
        (lambda b, p, q, x: b.wave_sync(), {}, 2),
    ],
)
def test_forward(between, promises, loads):
    def body(b, p, q, x):
        first = b.global_load_i32(p, x)
        between(b, p, q, x)
        return first + b.global_load_i32(p, x)

    assert count(after("forward", body, **promises), "memref.load") == loads


def test_forward_sees_the_store_of_an_earlier_trip():
    def body(b, p, q, x):
        b.global_store(p, x, 1)
        with b.scf_for(0, 4, 1):
            b.global_store(p, x, b.global_load_i32(p, x) + x)

    assert count(after("forward", body), "memref.load") == 1


@pytest.mark.parametrize(
    ("known_to_run", "promises", "left"),
    [
        (False, {"noalias": True}, ["div", "load", "add", "store"]),
        (True, {}, ["load", "add", "store"]),
        (True, {"noalias": True}, ["store"]),
    ],
)
def test_licm_never_speculates_a_fault_or_passes_a_write(known_to_run, promises, left):
    def body(b, p, q, x):
        with b.scf_for(0, 4 if known_to_run else x, 1) as i:
            b.global_store(q, i, 100 // (x * x) + b.global_load_i32(p, 0))

    assert names(after("licm", body, **promises).body.last.regions[0]) == left


def test_licm_does_not_speculate_an_expansion(scratch_registry):
    inverse = pyir.REGISTER_OP("my.inverse", args=[pyir.Arg("x")], pure=True)(lambda x: x)
    inverse.expand(lambda b, x: 100 // x)

    def body(b, p, q, x):
        with b.scf_for(0, x, 1) as i:
            b.global_store(q, i, b.my.inverse(x))

    assert names(after("licm", body).body.last.regions[0]) == ["inverse", "store"]


@pytest.mark.parametrize(
    ("options", "loops", "multiplies"),
    [("", 0, 10), ("{max_trips=9}", 1, 1), ("{max_trips=0,factor=4}", 1, 6), ("{max_ops=20}", 1, 1)],
)
@pytest.mark.parametrize("lower", [-3, 2**31 - 30])
def test_unroll(options, loops, multiplies, lower):
    def body(b, p, q, x):
        loop = b.scf_for_iter(lower, lower + 29, 3, [("hash", x)])
        with loop as (i, (value,)):
            b.scf_yield(value * 31 ^ i)
        return loop.results[0]

    kernel, cells = after(f"unroll{options}", body), np.zeros((3, 1), np.int32)
    assert (count(kernel, "scf.for"), count(kernel, "arith.mul")) == (loops, multiplies)
    pyir.launch(kernel, 1, [*cells, 7])
    expected = 7
    for i in range(lower, lower + 29, 3):
        expected = (expected * 31 ^ i) % 2**32
    assert cells.view(np.uint32)[2] == expected


def test_fma_is_opt_in_and_keeps_a_shared_product():
    def rounding_error(pipeline, shared):
        b = IRBuilder("k", block_size=1)
        out, x = b.param("out", PtrType(F32)), b.param("x", F32)
        product = x * x
        b.global_store(out, 0, product - (1 + 2.0**-11))
        b.global_store(out, 1, product if shared else x)
        result = np.zeros(2, np.float32)
        pyir.launch(b.kernel, 1, [result, 1 + 2.0**-12], pipeline=pipeline)
        return result[0]

    default = pyir.passes.DEFAULT_PIPELINE
    assert [rounding_error(*case) for case in [(default, False), ("fma", False), ("fma", True)]] == [0, 2.0**-24, 0]


def barriers_left(script, **promises):
    """Letters write and read two buffers, `|` is a barrier, and brackets are a loop or a branch."""

    def body(b, p, q, x):
        buffers = {"a": b.smem_alloc(I32, [64]), "b": b.smem_alloc(I32, [64]), "p": p, "q": q}
        steps = iter(script)

        def emit():
            for step in steps:
                if step in ")]":
                    return
                if step in "([":
                    with b.scf_for(0, x, 1) if step == "(" else b.scf_if(x > 0):
                        emit()
                elif step == "|":
                    b.sync()
                elif step.isupper():
                    b.global_store(buffers[step.lower()], x, 1)
                else:
                    b.global_load_i32(buffers[step], x)

        emit()

    return count(after("barriers", body, **promises), "gpu.barrier")


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("|A||a|", 1),
        ("a|a", 0),
        ("A|b|a", 1),
        ("A|a|B|b|", 2),
        ("A|a|A", 2),
        ("(A|a|)", 2),
        ("(|A|a)", 2),
        ("(A|a|B|b|)", 2),
        ("A[|]|a", 1),
        ("A[|a]|a", 2),
        ("A(|a)|a", 2),
        ("A|[a]", 1),
        ("((A|)a|)", 2),
        ("P|q", 1),
    ],
)
def test_barriers(script, left):
    assert barriers_left(script) == left


def test_noalias_frees_a_barrier():
    assert barriers_left("P|q", noalias=True) == 0


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("barriers", lambda b, p, q, x: (b.global_store(p, x, x), b.wave_sync())),
        ("barriers", lambda b, p, q, x: (b.global_load(p, x) + x, b.wave_sync())),
        ("barriers", lambda b, p, q, x: (b.global_load(p, x) + x, b.sync())),
        ("barriers", lambda b, p, q, x: (b.smem_store(b.smem_alloc(pyir.I32, [1]), [0], x), b.sync())),
        ("licm", lambda b, p, q, x: b.global_store(q, x + 1, b.global_load(p, x))),
    ],
)
def test_a_pass_does_work_in_step_with_the_size_of_the_kernel(name, step):
    def calls(steps):
        b = pyir.IRBuilder("long")
        p, q = (b.param(letter, pyir.PtrType(pyir.I32), noalias=True) for letter in "pq")
        x = b.param("x", pyir.I32)
        with b.scf_for(0, 4):
            for _ in range(steps):
                step(b, p, q, x)
        pipeline = pyir.Pipeline(name)
        pipeline.run(b.kernel.clone())
        with cProfile.Profile() as profile:
            pipeline.run(b.kernel)
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.5 * calls(100)


def test_a_buffer_from_an_op_with_unknown_effects_keeps_its_own_place(scratch_registry):
    pyir.REGISTER_OP("my.buffer")(lambda: pyir.SmemType(F32, (64,)))
    b = IRBuilder("k", block_size=64)
    for buffer in (b.my.buffer(), b.smem_alloc(F32, (64,))):
        b.memref.store(buffer, b.thread_id_x(), 0.0)
        b.sync()
    pyir.Pipeline("share-lds").run(b.kernel)
    assert b.kernel.lds_bytes() == 2 * 64 * 4
