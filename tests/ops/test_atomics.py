"""Each atomic against NumPy, in global memory and in LDS; the grid's size; the trap."""

import re

import numpy as np
import pytest

import pyir
from pyir import BF16, F16, F32, F64, I32, I64, U32, U64, IRBuilder, PtrType, VectorType
from tests.lowering.device import LoweredDevice, lower
from tests.support import assert_same_bits, count

THREADS, CELLS = 96, 8
UFUNCS = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
CASES = [(kind, type) for kind in UFUNCS for type in (I32, U32, I64, U64)]
CASES += [(kind, type) for kind in ("add", "min", "max") for type in (F32, F64)]
CASES += [("add", type) for type in (F16, BF16, VectorType(F16, 2), VectorType(BF16, 2))]
PLACES = pytest.mark.parametrize("in_lds", [False, True], ids=["global", "lds"])


def numbers(type, size, rng):
    """Floats are small and whole, so that their sums are exact in any order."""
    dtype = type.element.dtype
    if type.element.is_float:
        return rng.integers(-2, 3, size).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype)


def updating(b, cells, in_lds, update):
    """Run `update` on `cells`, or on a copy in LDS that is written back."""
    if not in_lds:
        return update(cells)
    t, copy = b.thread_id_x(), b.smem_alloc(cells.type.element, [CELLS])
    with b.scf_if(t < CELLS):
        b.global_store(copy, t, b.global_load(cells, t))
    b.sync()
    update(copy)
    b.sync()
    with b.scf_if(t < CELLS):
        b.global_store(cells, t, b.global_load(copy, t))


def contended(in_lds, threads):
    """One kernel for all cases. All but the first threads meet at one cell."""
    b, rng, args, expected = IRBuilder("contended", block_size=threads), np.random.default_rng(1), [], []
    t, targets = b.thread_id_x(), np.where(np.arange(threads) < 12, np.arange(threads) % 4, 0)[:-1]
    for number, (kind, type) in enumerate(CASES):
        cells, terms = (b.param(f"{name}{number}", PtrType(type.element)) for name in ("cells", "terms"))

        def update(memory, kind=kind, type=type, terms=terms):
            index, term = b.select(t < 12, t % 4, 0) * type.lanes, b.global_load(terms, t * type.lanes, type)
            b.global_store(terms, t * type.lanes, b.atomic(memory, index, term, t < threads - 1, kind=kind))

        updating(b, cells, in_lds, update)
        args += [numbers(type, CELLS, rng), numbers(type, (threads, type.lanes), rng)]
        if kind in ("min", "max") and type.element.is_float:
            args[-2], args[-1] = args[-2] + 0.5, args[-1] * 3 + 0.5
            args[-2][1] = args[-1][2] = np.nan
        expected.append(args[-2].copy())
        UFUNCS[kind].at(expected[-1].reshape(-1, type.lanes), targets, args[-1][:-1])
    return b.kernel, args, expected


@PLACES
def test_every_kind_on_every_type(each_wave_size, in_lds):
    kernel, args, expected = contended(in_lds, 14 if isinstance(each_wave_size, LoweredDevice) else THREADS)
    initial = [cells.copy() for cells in args[::2]]
    each_wave_size.launch(kernel, 1, args)
    for before, after, wanted, found in zip(initial, args[::2], expected, args[1::2], strict=True):
        assert_same_bits(after, wanted)
        assert before.reshape(-1, found.shape[1])[3].tolist() in found[[3, 7, 11]].tolist() and not found[-1].any()


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "sm_80"])
def test_a_target_that_lacks_an_instruction_loops_on_compare_and_swap(target):
    b = IRBuilder("pairs")
    b.global_atomic_add_pk_bf16(b.param("p", PtrType(BF16)), 2 * b.thread_id_x(), b.const(1, VectorType(BF16, 2)))
    assert re.search(r"cmpswap|\.cas\.", pyir.compile(b.kernel, target).asm)


@PLACES
@pytest.mark.parametrize("type", [I32, U64, F32])
def test_exchanges_lose_no_value_and_one_swap_wins(each_wave_size, type, in_lds):
    b = IRBuilder("swaps", block_size=THREADS)
    cells, found, t = b.param("cells", PtrType(type)), b.param("found", PtrType(type)), b.thread_id_x()

    def swap(memory):
        mine = b.cast(t + 10, type)
        b.global_store(found, t, b.atomic(memory, 0, mine, kind="exchange"))
        b.global_store(found, THREADS + t, b.atomic_cas(memory, 1 + t % 2, 7, mine, t > 0))

    updating(b, cells, in_lds, swap)
    memory, seen = np.array([5, 7, 8, 0, 0, 0, 0, 0], type.dtype), np.zeros((2, THREADS), type.dtype)
    each_wave_size.launch(b.kernel, 1, [memory, seen])
    assert sorted([memory[0], *seen[0]]) == [5, *range(10, 10 + THREADS)]
    (winner,) = np.flatnonzero(seen[1] == 7)
    expected = np.where(np.arange(THREADS) % 2, 8, winner + 10)
    expected[[0, winner]] = 0, 7
    assert (memory[1:3].tolist(), seen[1].tolist()) == ([winner + 10, 8], expected.tolist())


def test_a_swap_compares_bits(one_device):
    b = IRBuilder("bits", block_size=2)
    t = b.thread_id_x()
    b.atomic_cas(b.param("cells", PtrType(F32)), t, b.global_load(b.param("expected", PtrType(F32)), t), 1.0)
    cells = np.array([np.nan, 0.0], np.float32)
    one_device.launch(b.kernel, 1, [cells, np.array([np.nan, -0.0], np.float32)])
    assert cells.tolist() == [1, 0]


def test_rockes_spellings(one_device):
    b = IRBuilder("spelled", block_size=64)
    types = {"tickets": I32, "total": F32, "halves": F16, "brains": BF16, "counter": I32}
    tickets, total, halves, brains, counter = (b.param(name, PtrType(type)) for name, type in types.items())
    t, table = b.thread_id_x(), b.smem_alloc(I32, [2, 4])
    with b.scf_if(t < 8):
        b.atomic_store(table, t, 0, ordering="relaxed")
    b.sync()
    b.global_store(tickets, t, b.lds_atomic_add(table, [1, t % 2], 1))
    assert b.global_atomic_add_f32(total, 0, 0.5) is None
    b.global_atomic_add_pk_f16(halves, 2, b.vec_pack([b.const(1, F16), b.const(-2, F16)]))
    b.global_atomic_add_pk_bf16(brains, 0, b.vec_pack([b.const(1, BF16), b.const(-2, BF16)]))
    for ordering in ("monotonic", "acquire", "release", "acq_rel", "seq_cst"):
        b.global_atomic_add(counter, 0, 1, ordering=ordering)
    args = [np.zeros(size, type.dtype) for size, type in zip((64, 1, 4, 2, 1), types.values(), strict=True)]
    one_device.launch(b.kernel, 1, args)
    assert sorted(args[0]) == sorted([*range(32)] * 2)
    assert [array.tolist() for array in args[1:]] == [[32], [0, 0, 64, -128], [64, -128], [320]]


def test_the_grids_size(one_device):
    b = IRBuilder("sizes", block_size=32)
    out, small = b.param("out", PtrType(I32)), b.param("small", pyir.I8)
    for position, axis in enumerate("xyz"):
        b.atomic(out, position, b.grid_size(axis=axis) + b.cast(small, I32), b.cmp_eq(b.thread_id_x(), 0), kind="max")
    sizes = np.zeros(3, np.int32)
    one_device.launch(b.kernel, (5, 3, 2), [sizes, 10])
    assert sizes.tolist() == [15, 13, 12]


def guarded():
    b = IRBuilder("guarded", block_size=64)
    out, t = b.param("out", PtrType(I32)), b.thread_id_x()
    with b.scf_if(t >= b.param("limit", I32)):
        b.trap()
    b.sync()
    b.global_store(out, t, t)
    return b.kernel


def test_a_trap_that_no_thread_reaches_does_nothing(one_device):
    out = np.zeros(64, np.int32)
    one_device.launch(guarded(), 1, [out, 64])
    assert out.tolist() == [*range(64)]


def test_a_trap_outlives_the_passes_and_names_its_thread():
    with pytest.raises(pyir.SimulationError, match="trapped") as caught:
        pyir.launch(pyir.compile(guarded()), 1, [np.zeros(64, np.int32), 9])
    assert (caught.value.location.file, caught.value.thread) == (__file__, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, p: b.atomic(p(F32), 0, 1.0, kind="xor"), "atomic xor takes i32, u32, i64, u64, but not f32"),
        (lambda b, p: b.atomic(p(F16), 0, 1.0, kind="max"), "but not f16"),
        (lambda b, p: b.atomic(p(I32), 0, b.const(1, U32)), "no element of"),
        (lambda b, p: b.atomic(p(I32), 0, 1, kind="maximum"), "kind cannot be"),
        (lambda b, p: b.atomic_load(p(I32), 0, ordering="release"), "ordering cannot be 'release'"),
        (lambda b, p: b.atomic_load(p(F16), 0), "32 or 64 bits"),
        (lambda b, p: b.atomic_store(p(I32), 0, 1, ordering="acquire"), "ordering cannot be 'acquire'"),
        (lambda b, p: b.fence(scope="system"), "'system' is not supported"),
        (lambda b, p: b.global_flag_wait_eq(p(F32), 0, 1), "f32"),
    ],
)
def test_bad_calls_build_nothing(call, message):
    b = IRBuilder("bad")
    with pytest.raises(pyir.UsageError, match=message):
        call(b, lambda type: b.param("p", PtrType(type)))
    assert all(op.name == "arith.constant" for op in b.kernel.walk())


def test_a_pair_at_an_odd_index_is_a_finding():
    b = IRBuilder("odd", block_size=1)
    b.atomic(b.param("p", PtrType(F16)), 1, b.const(1, VectorType(F16, 2)))
    with pytest.raises(pyir.SimulationError, match="not aligned to 4"):
        pyir.launch(b.kernel, 1, [np.zeros(4, np.float16)])


ORDERED = {
    "update": lambda b, flag: b.atomic(flag, 0, 1, kind="or", ordering="acq_rel"),
    "swap": lambda b, flag: b.atomic_cas(flag, 0, 0, 1, ordering="acquire"),
    "load": lambda b, flag: b.atomic_load(flag, 0),
    "store": lambda b, flag: b.atomic_store(flag, 0, 1),
    "fence": lambda b, flag: b.memory_fence(),
}


def around(order):
    b = IRBuilder("around", block_size=128)
    data, flag, out = (b.param(name, PtrType(I32), noalias=True) for name in ("data", "flag", "out"))
    t = b.thread_id_x()
    with b.scf_for(0, 4, 1) as i:
        first = b.global_load(data, t * 2)
        order(b, flag)
        b.global_store(out, i * 128 + t, first + b.global_load(data, t * 2) + b.global_load(data, t * 2 + 1))
    return b.kernel


@pytest.mark.parametrize("name", ORDERED)
def test_no_pass_moves_an_access_across_an_ordering(name):
    kernel = around(ORDERED[name])
    assert str(pyir.parse(str(kernel))) == str(kernel)
    effects = [op.name for op in kernel.walk() if not op.definition.effects.pure]
    pyir.Pipeline("cse,dce,forward,licm,vectorize,dce").run(kernel)
    (loop,) = (op for op in kernel.body if op.regions)
    inside = [op.name for op in loop.walk() if not op.definition.effects.pure]
    assert (inside[:3], inside[-1]) == (effects[:3], effects[-1])
    assert pyir.passes.analysis.written_params(kernel)[0] is False


def test_a_relaxed_atomic_stays_but_holds_nothing_else():
    kernel = around(lambda b, flag: [b.atomic_load(flag, 0, ordering="relaxed") for _ in range(2)])
    pyir.Pipeline("cse,forward,licm,dce").run(kernel)
    (loop,) = (op for op in kernel.body if op.regions)
    assert (count(loop, "memref.atomic_load"), count(loop, "memref.load")) == (2, 0)


@pytest.mark.parametrize("name", ["update", "swap", "load", "fence"])
def test_llvm_is_not_promised_what_an_acquire_breaks(name):
    for target in ("gfx942", "sm_90"):
        assert not re.search(r"noalias [\w ]*%arg2", lower(around(ORDERED[name]), target)[1].text)
    assert '"~{memory}"' in lower(around(ORDERED[name]), "gfx942")[1].text  # or it might read through the scalar cache


@pytest.mark.parametrize(
    ("target", "sequence"),
    [("sm_90", r"fence\.\w+\.gpu;.*atom\.global\.or.*fence\.\w+\.gpu;"), ("gfx942", "wbl2 sc1.*atomic_or.*inv sc1")],
)
def test_an_ordering_reaches_the_assembly(target, sequence):
    b = IRBuilder("ordered")
    ORDERED["update"](b, b.param("flag", PtrType(I32)))
    assert re.search(sequence, pyir.compile(b.kernel, target).asm, re.DOTALL)
