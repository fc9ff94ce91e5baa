"""Faults that other kernel compilers have shipped. Each runs as written and after every exact pass.

The faults of the tensor level and of matrix instructions are beside those parts' other tests.
"""

import math
import pickle

import attrs
import numpy as np
import pytest

import pyir
from examples import argmax, layernorm, rmsnorm
from pyir import BF16, F16, F32, I1, I32, I64, REGISTER_OP, Arg, IRBuilder, PtrType
from pyir.helpers import reduction
from tests.support import assert_same_bits, bits, from_bits

EVERY_PASS = "fold,cse,forward,licm,unroll,dce,expand,repeat(fold,cse,forward,licm,unroll,dce,barriers)"
BLOCK_REDUCTIONS = [reduction.block_lds_reduce, reduction.block_lds_reduce_with_wave_prologue]


@pytest.fixture(params=["", EVERY_PASS], ids=["as-written", "optimised"])
def run(request, each_wave_size):
    return attrs.evolve(each_wave_size, pipeline=request.param)


def constants(run, make):
    """Values that the folder can see through, as one thread stores them."""
    return [array[0] for array in run.per_thread(lambda b, t: make(b), 1)]


@pytest.mark.parametrize("how", ["plain", "in a branch", "in a loop", "atomic", "through a second parameter"])
def test_a_load_is_not_reused_across_a_store(run, how):
    b = IRBuilder("reload", block_size=1)
    a, alias, out = (b.param(name, PtrType(I32)) for name in ("a", "alias", "out"))
    i = b.param("i", I32)
    before = b.global_load_i32(a, 0)
    if how == "in a branch":
        with b.scf_if(i < 1):
            b.global_store(a, i, 7)
    elif how == "in a loop":
        with b.scf_for(i, 1, 1) as k:
            b.global_store(a, k, 7)
    elif how == "atomic":
        b.global_atomic_add(a, i, 2)
    else:
        b.global_store(a if how == "plain" else alias, i, 7)
    b.global_store(out, 0, b.vec_pack([before, b.global_load_i32(a, 0)], I32), align=4)
    cell, result = np.array([5], np.int32), np.zeros(2, np.int32)
    run.launch(b.kernel, 1, [cell, cell, result, 0])
    assert result.tolist() == [5, 7]


def test_a_load_is_not_reused_across_a_barrier(run):
    def exchange_twice(b, t):
        slots, seen = b.smem_alloc(I32, [128]), []
        for offset in (0, 1000):
            b.smem_store(slots, [t], t + offset)
            b.sync()
            seen.append(b.smem_load(slots, t ^ 64))
            b.sync()
        return seen

    first, second = run.per_thread(exchange_twice, 128)
    assert (first[0], second[0]) == (64, 1064)


def test_constants_keep_their_bits_and_type(run):
    patterns = [0x00000000, 0x80000000, 0x7FC00000, 0x7FC00001]
    stored = constants(run, lambda b: [b.const(value, F32) for value in from_bits(patterns, np.float32)])
    assert bits(np.array(stored)).tolist() == patterns
    ones = constants(run, lambda b: [b.const_i32(1), b.const_f32(1.0), b.sext(b.const(True, I1), I32)])
    assert [(one.dtype, bits(one)) for one in ones] == [(np.int32, 1), (np.float32, 0x3F800000), (np.int32, 2**32 - 1)]


def test_a_ballot_is_not_merged_into_a_branch(run):
    b = IRBuilder("ballots", waves=1)
    out = b.param("out", PtrType(I64))
    b.global_store(out, 0, b.ballot(b.const(True, I1)))
    with b.scf_if(b.lane_id() < 16):
        b.global_store(out, 1, b.ballot(b.const(True, I1)))
    result = np.zeros(2, np.int64)
    run.launch(b.kernel, 1, [result])
    assert bits(result).tolist() == [2**run.target.wave_size - 1, 0xFFFF]


def test_an_op_that_declares_nothing_is_neither_merged_nor_dropped(run, scratch_registry):
    @REGISTER_OP("my.increment", args=[Arg("p")])
    def increment(p):
        return I32

    @increment.expand
    def _(b, p):
        old = b.global_load_i32(p, 0)
        b.global_store(p, 0, old + 1)
        return old

    b = IRBuilder("twice", block_size=1)
    p = b.param("p", PtrType(I32))
    b.my.increment(p)
    b.my.increment(p)
    counter = np.zeros(1, np.int32)
    run.launch(b.kernel, 1, [counter])
    assert counter.tolist() == [2]


def test_an_expansion_that_compares_two_values_is_warned_of(scratch_registry):
    same = REGISTER_OP("my.same", args=[Arg("x"), Arg("y")], pure=True)(lambda x, y: x)
    same.expand(lambda b, x, y: x if x == y else y)
    b = IRBuilder("k")
    b.my.same(b.thread_id_x(), b.block_id_x())
    with pytest.warns(UserWarning, match=r"cannot compare it; write b\.cmp_eq") as caught:
        pyir.Pipeline("expand").run(b.kernel, "gfx942")
    assert {warning.filename for warning in caught} == {__file__}


def test_folding_follows_the_machine_and_not_python(run):
    def make(b):
        return [b.add(2147483647, 1), b.div(-7, 2), b.mod(-7, 2), b.const_f32(2**24) + 1.0 + 1.0]

    assert constants(run, make) == [-2147483648, -3, -1, 16777216]


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (lambda x: 1.0 / x, -0.0, -math.inf),
        (lambda x: x / x, 0.0, math.nan),
        (lambda x: x + 0.0, -0.0, 0.0),
        (lambda x: x * 0.0, math.inf, math.nan),
        (lambda x: x - x, math.inf, math.nan),
    ],
)
def test_no_false_float_identities(run, formula, x, expected):
    assert_same_bits(run.map(lambda b, v: formula(v), np.float32([x])), np.float32([expected]))
    assert_same_bits(constants(run, lambda b: [formula(b.const_f32(x))])[0], np.float32(expected))


@pytest.mark.parametrize("reduce", BLOCK_REDUCTIONS)
def test_a_reduction_buffer_is_reused_in_a_loop(run, reduce):
    b = IRBuilder("reuse", block_size=128)
    out, trips, t = b.param("out", PtrType(F32), noalias=True), b.param("trips", I32), b.thread_id_x()
    slots = b.smem_alloc(F32, [128])
    with b.scf_for(0, trips, 1) as k:
        b.global_store(out, k * 128 + t, reduce(b, b.sitofp_f32(t + 1 + k), slots, t, block_size=128))
    result = np.zeros((2, 128), np.float32)
    run.launch(b.kernel, 1, [result, 2])
    assert result.tolist() == [[8256] * 128, [8384] * 128]


def mirror_in_a_branch(sync):
    b = IRBuilder("mirror", block_size=128)
    out, t, slots = b.param("out", PtrType(I32)), b.thread_id_x(), b.smem_alloc(I32, [96])
    with b.scf_if(t < 96):
        b.smem_store(slots, [t], t)
        if sync:
            b.sync()
        b.global_store(out, t, b.smem_load(slots, 95 - t))
    return b.kernel


@pytest.mark.parametrize("pipeline", ["", EVERY_PASS])
def test_a_barrier_under_divergence_is_refused_and_its_absence_is_a_race(pipeline):
    with pytest.raises(pyir.VerifyError, match="divergent barrier"):
        pyir.compile(mirror_in_a_branch(sync=True), pipeline=pipeline)
    with pytest.raises(pyir.SimulationError, match="race"):
        pyir.launch(mirror_in_a_branch(sync=False), 1, [np.zeros(96, np.int32)], pipeline=pipeline)


@pytest.mark.parametrize("reduce", BLOCK_REDUCTIONS)
@pytest.mark.parametrize(
    ("threads", "total"), [(1, 1), (48, 1176), (65, 2145), (96, 4656), (128, 8256), (192, 18528), (320, 51360)]
)
def test_any_block_size_on_any_wave_size(run, reduce, threads, total):
    def sum_and_max(b, t):
        slots, value = b.smem_alloc(F32, [threads]), b.sitofp_f32(t + 1)
        return [reduce(b, v, slots, t, block_size=threads, combine=c) for v, c in ((value, "sum"), (-value, "max"))]

    sums, maxima = run.per_thread(sum_and_max, threads)
    assert (set(sums), set(maxima)) == ({total}, {-1})


def test_a_shuffle_by_32_needs_wave64():
    b = IRBuilder("far", block_size=128)
    b.warp_shuffle_xor(b.thread_id_x(), 32)
    pyir.verify(b.kernel, "gfx942")
    with pytest.raises(pyir.VerifyError, match="gfx1100 has 32 lanes"):
        pyir.compile(b.kernel, "gfx1100")


@pytest.mark.parametrize(
    ("row", "expected"),
    [(np.isin(np.arange(128), (5, 64)) * 9.0, 5), ([1, math.nan, 9], 1), ([-math.inf] * 3, 0)],
    ids=["tie", "nan", "all -inf"],
)
def test_argmax_ties_and_nan(run, row, expected):
    out = np.full(1, -1, np.int64)
    run.launch(argmax.build(block_size=64), 1, [np.float32(row), out, len(row)])
    assert out.tolist() == [expected]


def test_variance_does_not_cancel(run):
    x, y = np.float32([10000, 10001, 10002, 10003]), np.zeros(4, np.float32)
    run.launch(layernorm.build(block_size=2, dtype="f32", n=2), 1, [x, np.ones_like(x), np.zeros_like(x), y])
    np.testing.assert_allclose(y, [-1.341635, -0.447212, 0.447212, 1.341635], rtol=0, atol=1e-4)


def test_bf16_rounds_to_nearest_even(run):
    signalling = from_bits([0x7F800001], np.float32)

    def make(b):
        narrowed = [b.trunc_f32_to_bf16(b.const_f32(x)) for x in (1.00390625, 1.01171875, signalling[0])]
        return [b.const(1.5, BF16) * 1.0078125, b.cast(b.const_i32(259), BF16), *narrowed]

    product, whole, down, up, nan = constants(run, make)
    assert ([bits(x) for x in (product, down, up)], whole, np.isnan(nan)) == ([0x3FC2, 0x3F80, 0x3F82], 260, True)
    at_run_time = run.map(lambda b, x: b.cast(x, BF16), np.append(np.float32([1.00390625, 1.01171875]), signalling))
    assert_same_bits(at_run_time, from_bits([0x3F80, 0x3F82, 0x7FC0], BF16.dtype))


def test_contraction_does_not_break_softmax(run):
    def softmax(b, x):
        first, second = b.vec_unpack(x * 100003.0)
        peak = b.fmax(first, second)
        weights = [b.exp(first - peak), b.exp(second - peak)]
        return b.vec_pack([weight / (weights[0] + weights[1]) for weight in weights], F32)

    assert run.map(softmax, np.float32([100001, 0]), lanes=2).tolist() == [1, 0]


def test_a_rounding_is_never_dropped(run):
    def rounded_dot(b, x):
        first, second = b.vec_unpack(x)
        return b.vec_splat(b.cast_to_f32(b.trunc_f32_to_bf16(first * 1.0 + second * 1.0)) - 1.0, 2)

    assert_same_bits(run.map(rounded_dot, np.float32([1, 2**-8]), lanes=2), np.float32([0, 0]))


@pytest.mark.parametrize("width", [3, 7, 9, 769])
def test_no_vector_access_crosses_a_rows_end(run, width):
    rng = np.random.default_rng(width)
    x, weight = rng.standard_normal((5, 2 * width)).astype(np.float16)[:, ::2], np.ones(width, np.float16)
    guarded = np.full(5 * width + 16, 99, np.float16)
    run.launch(rmsnorm.build(width, block_size=64), 5, [x, weight, guarded[8:]])
    np.testing.assert_allclose(guarded[8:-8].reshape(5, width), rmsnorm.reference(x, weight), rtol=2**-10, atol=2**-24)
    assert (guarded[:8] == 99).all() and (guarded[-8:] == 99).all()


@pytest.mark.parametrize("pipeline", ["", EVERY_PASS])
def test_offsets_past_32_bits(tmp_path, pipeline):
    def read_row(index_type):
        b = IRBuilder("far_row", block_size=1)
        x, out, row = b.param("x", PtrType(F32)), b.param("out", PtrType(F32)), b.param("row", I32)
        b.global_store(out, 0, b.global_load_f32(x, b.cast(row, index_type) * 256))
        return b.kernel

    x, out = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=2**31 + 1), np.zeros(1, np.float32)
    x[2147483648] = 42
    pyir.launch(read_row(I64), 1, [x, out, 2**23], pipeline=pipeline)
    assert out[0] == 42
    with pytest.raises(pyir.SimulationError, match="out of bounds: index -2147483648"):
        pyir.launch(read_row(I32), 1, [x, out, 2**23], pipeline=pipeline)


def test_text_keeps_every_bit():
    patterns = [0x3F800001, 0x00000001, 0x80000000, 0xFF800000, 0x7FC00001]
    b = IRBuilder("constants")
    for value in from_bits(patterns, np.float32):
        b.const(value, F32)
    b.const_i64(2**63 - 1)
    assert [op.attrs["value"].bits for op in pyir.parse(str(b.kernel)).walk()] == [*patterns, 2**63 - 1]


def test_a_long_chain_meets_no_recursion_limit():
    b = IRBuilder("chain", block_size=1)
    out, one = b.param("out", PtrType(I32)), b.param("one", I32)
    total = b.const_i32(0)
    for _ in range(100_000):
        total = total + one
    b.global_store(out, 0, total)
    kernel = pickle.loads(pickle.dumps(pyir.parse(str(b.kernel)).clone()))
    result = np.zeros(1, np.int32)
    pyir.launch(kernel, 1, [result, 1], pipeline="fold,cse,forward,licm,dce,barriers")
    assert result[0] == 100_000


def test_what_llvm_would_die_of_is_an_error_and_the_next_compile_works(scratch_registry):
    @REGISTER_OP("my.tanh", args=[Arg("x")], pure=True)
    def tanh(x):
        return x

    tanh.lower(lambda llvm, x: llvm.call("llvm.tanh.f32", F32, x))
    fatal, greedy = IRBuilder("fatal"), IRBuilder("greedy")
    p = fatal.param("p", PtrType(F32))
    fatal.global_store(p, 0, fatal.my.tanh(fatal.global_load_f32(p, 0)))
    greedy.smem_alloc(pyir.I8, [65537])
    for kernel, target, cause in [
        (fatal.kernel, "gfx942", "LLVM cannot compile this kernel for gfx942: .*tanh"),
        (greedy.kernel, "gfx942", "65537 bytes of LDS, but gfx942 has 65536"),
        (greedy.kernel, "gfx9000", "unknown target 'gfx9000'"),
    ]:
        with pytest.raises(pyir.Error, match=cause):
            pyir.compile(kernel, target)
        assert pyir.compile(rmsnorm.build(64)).hsaco.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        (lambda b: pyir.compile(b.kernel, fastmath=True), "fast_math"),
        (lambda b: pyir.launch(b.kernel, 1, [], devise="sim"), "device"),
        (lambda b: pyir.launch(b.kernel, 1, [], device="cudo"), "cuda"),
        (lambda b: pyir.Pipeline("unroll{max_trip=3}"), "max_trips"),
        (lambda b: pyir.Pipeline("fold,cs"), "cse"),
        (lambda b: b.op("arith.fad", 1.0, 2.0), "arith.fadd"),
        (lambda b: b.thread_idx(), "thread_id_x"),
        (lambda b: b.add(1, 2, no_overflw=True), "no_overflow"),
        (lambda b: b.wave_reduce(1.0, "summ"), "sum"),
        (lambda b: pyir.compile(b.kernel, "gfx924"), "gfx942"),
    ],
)
def test_a_misspelling_names_the_nearest_right_name(mistake, meant):
    with pytest.raises(pyir.Error, match=f"did you mean '{meant}'"):
        mistake(IRBuilder("typo"))


def test_a_field_that_is_refused_points_at_the_users_line():
    with pytest.raises(pyir.UsageError, match="align must be") as caught:
        IRBuilder("k").param("p", PtrType(F32), align=0)
    assert caught.value.location.file == __file__


def test_a_negative_zero_product_survives_narrowing(run):
    narrowed = run.map(lambda b, x, y: b.cast(x * y, F16), np.float32([-1]), np.float32([0]))
    assert bits(narrowed).tolist() == [0x8000]


@pytest.mark.parametrize("reduce", BLOCK_REDUCTIONS)
def test_no_padding_leaks_into_a_partial_wave(run, reduce):
    def of_all(value, combine):
        def body(b, t):
            return reduce(b, b.const_f32(value), b.smem_alloc(F32, [65]), t, block_size=65, combine=combine)

        return run.per_thread(body, 65)

    assert set(bits(of_all(-0.0, "sum"))) == {0x80000000}
    assert np.isnan(of_all(math.nan, "max")).all()


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "sm_90"])
def test_a_shuffle_from_an_inactive_lane_is_reported(target):
    b = IRBuilder("lonely", block_size=65)
    b.warp_shuffle_xor(b.thread_id_x(), 1)
    with pytest.raises(pyir.SimulationError, match=r"lane 1, which is inactive \(block \(0, 0, 0\), thread 64\)"):
        pyir.launch(b.kernel, 1, [], target=target)


def count_trips(make_bounds):
    b = IRBuilder("trips", block_size=1)
    out = b.param("out", PtrType(I32))
    loop = b.scf_for_iter(*make_bounds(b), [("trips", 100)])
    with loop as (_, (trips,)):
        b.scf_yield(trips + 1)
    b.global_store(out, 0, loop.results[0])
    return b.kernel


def run_time_bounds(b):
    return [b.param(name, I32) for name in ("lower", "upper", "step")]


@pytest.mark.parametrize(
    "bounds", [(5, 5, 1), (9, 2, 3), (2147483640, 2147483647, 2), (-(2**31), 2**31 - 1, 2**30 + 1)]
)
def test_loops_at_their_edges(run, bounds):
    results = np.zeros((2, 1), np.int32)
    run.launch(count_trips(lambda b: bounds), 1, [results[0]])
    run.launch(count_trips(run_time_bounds), 1, [results[1], *bounds])
    assert results.ravel().tolist() == [100 + len(range(*bounds))] * 2


@pytest.mark.parametrize("step", [0, -1])
def test_a_step_that_is_not_positive_is_an_error(step):
    with pytest.raises(pyir.VerifyError, match=f"step must be positive, got {step}"):
        pyir.verify(count_trips(lambda b: (0, 4, step)))
    with pytest.raises(pyir.SimulationError, match=f"step must be positive, got {step}"):
        pyir.launch(count_trips(run_time_bounds), 1, [np.zeros(1, np.int32), 0, 4, step])


def test_a_return_in_a_branch_before_a_barrier_is_an_error():
    b = IRBuilder("leaves", block_size=64)
    with b.scf_if(b.thread_id_x() < 3):
        b.ret()
    b.sync()
    with pytest.raises(pyir.VerifyError, match=r"only some threads end at gpu\.return"):
        pyir.verify(b.kernel)


def copy_one_cell():
    b = IRBuilder("copy", block_size=1)
    x, y = (b.param(name, PtrType(F32), noalias=True) for name in "xy")
    b.global_store(y, 0, b.global_load_f32(x, 0))
    return b.kernel


def test_promises_are_checked_at_launch(run):
    x, y = np.ones(1, np.float32), np.zeros(1, np.float32)
    with pytest.raises(pyir.LaunchError, match="noalias"):
        run.launch(copy_one_cell(), 1, [x, x])
    with pytest.raises(pyir.LaunchError, match="'y', but its array is read-only"):
        run.launch(copy_one_cell(), 1, [x, np.frombuffer(bytes(4), np.float32)])
    with pytest.raises(pyir.LaunchError, match="grid's y size"):
        run.launch(copy_one_cell(), (1, 65536), [x, y])
    run.launch(copy_one_cell(), 0, [x, y])
    assert y[0] == 0


def test_two_blocks_writing_one_cell_race():
    with pytest.raises(pyir.SimulationError, match="nothing orders blocks"):
        pyir.launch(copy_one_cell(), 2, [np.ones(1, np.float32), np.zeros(1, np.float32)])


def test_a_value_from_another_builder_is_refused():
    mine, theirs = IRBuilder("mine"), IRBuilder("theirs")
    with pytest.raises(pyir.Error, match="another builder's kernel, 'theirs'"):
        mine.thread_id_x() + theirs.thread_id_x()


@pytest.mark.parametrize("copies", [1, 3])
def test_an_expansion_that_emits_itself_is_refused(scratch_registry, copies):
    @REGISTER_OP("my.forever", args=[Arg("x")], pure=True)
    def forever(x):
        return x

    forever.expand(lambda b, x: [b.my.forever(x) for _ in range(copies)][-1])
    b = IRBuilder("endless")
    b.my.forever(b.thread_id_x())
    with pytest.raises(pyir.PassError, match="emits itself"):
        pyir.launch(b.kernel, 1, [])


@pytest.mark.parametrize(
    ("body", "problem", "line", "column"),
    [
        ("%a = arith.lnot(%b)\n%b = gpu.thread_id()", "%b is used before it is defined", 4, 17),
        ("%a = arith.lnot(%a)", "%a is used by the op that defines it", 4, 17),
        ("scf.if(%c) then {\n%a = gpu.thread_id()\n}\n%b = arith.lnot(%a)", "region that has ended", 7, 17),
    ],
)
def test_use_before_definition_points_at_the_use(body, problem, line, column):
    with pytest.raises(pyir.ParseError, match=problem) as caught:
        pyir.parse(f'pyir 1\nkernel "k" {{\nparam %c : i1\n{body}\n}}', "k.pyir")
    message, source, caret = str(caught.value).splitlines()
    assert message.startswith(f"k.pyir:{line}:{column}: ")
    assert source[caret.index("^") :].startswith(("%a)", "%b)"))
