"""Each of rocke's builder calls against NumPy, or for a hint against the assembly."""

import re

import numpy as np
import pytest

import pyir
from pyir.helpers import rocke
from pyir.helpers.rocke import F32, I32, IRBuilder, PtrType
from pyir.helpers.spellings.catalog import SPELLINGS
from pyir.helpers.spellings.refused import REFUSED
from tests.lowering.device import LoweredDevice
from tests.rocke.memory_rows import (
    atomics,
    buffer_to_lds,
    buffers,
    control,
    edge_cases,
    memory,
    packed_atomics,
    pointer_to_lds,
    transposing_reads,
)
from tests.rocke.rows import THREADS, T, Table, Watched
from tests.rocke.value_rows import conversions, floats, integers, lanes, products, vectors
from tests.support import Device
from tests.targets import KINDS_OF_TARGET
from tools.rocke_calls import WORKING, limit_of

PORTABLE = [
    integers,
    floats,
    conversions,
    vectors,
    lanes,
    memory,
    buffers,
    edge_cases,
    buffer_to_lds,
    pointer_to_lds,
    atomics,
    packed_atomics,
    control,
]


@pytest.mark.parametrize("family", PORTABLE, ids=lambda family: family.__name__)
def test_a_family_of_calls(each_wave_size, family):
    Table(family(each_wave_size.target)).check(each_wave_size)


def limited(target):
    return [*products(target), *transposing_reads(target)]


def test_the_matrix_calls(each_target):
    if not (rows := limited(each_target.target)):
        pytest.skip("rocke names AMD's matrix instructions only")
    Table(rows).check(each_target)


def test_copies_of_16_bytes_run_in_the_background_on_gfx950():
    table = Table([*buffer_to_lds(None), *pointer_to_lds(None)])
    table.check(Device("sim", pyir.TARGETS["gfx950"]))
    asm = pyir.compile(table.b.kernel, "gfx950").asm
    assert re.search("buffer_load_dwordx4 .* nt lds", asm) and "global_load_lds_dwordx4" in asm


def test_a_copy_needs_its_wait_before_a_bare_barrier():
    b = IRBuilder("hasty", THREADS)
    p, t, tile = b.param("p", PtrType(I32)), b.thread_id_x(), b.smem_alloc(I32, [THREADS])
    b.global_load_lds(p, t * 4, b.smem_addr_of(tile), 4)
    b.s_barrier_bare()
    b.global_store(b.param("out", PtrType(I32)), t, b.smem_load(tile, t))
    with pytest.raises(pyir.SimulationError, match=r"in flight|wait"):
        pyir.launch(b.kernel, 1, [T, T.copy()], target="gfx942")


def staggered():
    """The second half of the block runs a barrier behind the first, and so sees what that wrote later."""
    b = Watched(IRBuilder("staggered", 2 * THREADS))
    out, t, cells = b.param("out", PtrType(I32)), b.thread_id_x(), b.smem_alloc(I32, [THREADS])
    b.sync_half_block(t // THREADS)
    with b.scf_if(t < THREADS):
        b.smem_store(cells, [t], t * t)
    with b.scf_if(t >= THREADS):
        b.global_store(out, t - THREADS, b.smem_load(cells, t - THREADS))
    b.sync()
    b.sync_half_block(t < THREADS)
    return b


def test_half_a_block_waits_for_the_other(one_device):
    if isinstance(one_device, LoweredDevice):
        pytest.skip("the interpreter of LLVM's text has all waves wait at one barrier")
    out = np.zeros(THREADS, np.int32)
    one_device.launch(staggered().kernel, 1, [out])
    np.testing.assert_array_equal(out, T * T)


def relay():
    """Each block of a grid adds its coordinates to what the one before it left. A bad argument traps."""
    b = Watched(IRBuilder("relay", 2))
    for name in ("sums", "flags"):
        b.param(name, PtrType(I32, "global"))
    sums, flags = b.get_param("sums"), b.get_param("flags")
    with b.scf_if(b.param("is_bad", I32) > 0):
        b.trap()
    with b.scf_if(b.thread_id_x() > 0):
        b.ret()
    x, y, z = b.block_id_x(), b.block_id_y(), b.block_id_z()
    number = (z * 2 + y) * 2 + x
    b.global_flag_wait_eq(flags, number, 1)
    b.global_store(sums, number + 1, b.global_load_i32(sums, number) + z * 100 + y * 10 + x)
    b.fence(scope="agent", ordering="release")
    b.global_flag_store(flags, number + 1, 1, ordering="monotonic")
    return b


def test_blocks_hand_on_their_results(one_device):
    if isinstance(one_device, LoweredDevice):
        pytest.skip("LLVM's text is interpreted with no turns between spinning threads")
    sums, flags = np.zeros(9, np.int32), np.int32([1, *[0] * 8])
    one_device.launch(relay().kernel, (2, 2, 2), [sums, flags, 0])
    assert sums[1:].tolist() == np.cumsum([0, 1, 10, 11, 100, 101, 110, 111]).tolist()
    with pytest.raises(pyir.SimulationError, match="trapped"):
        pyir.launch(relay().kernel, (2, 2, 2), [sums, flags, 1], device="sim")


def test_a_trap_that_a_whole_wave_takes_compiles_where_llvm_emulates_it():
    assert "s_trap 2" in pyir.compile(relay().kernel, "gfx1100").asm


def streamed_copy(b, p, t):
    hint = rocke.TemporalHint.STREAMING
    b.global_store_vN(p, t * 4, b.global_load_vN(p, t * 4 + 256, I32, 4, temporal_hint=hint), 4, temporal_hint=hint)


# What must reach gfx942's assembly: hints, and the instructions that portable calls are named after.
ASSEMBLY = [
    (lambda b, p, t: b.sched_barrier(0x108), r"sched_barrier mask\(0x00000108\)"),
    (
        lambda b, p, t: b.sched_group_barrier(0x20, 2, 1),
        r"sched_group_barrier mask\(0x00000020\) size\(2\) SyncID\(1\)",
    ),
    (lambda b, p, t: b.iglp_opt(1), r"iglp_opt mask\(0x00000001\)"),
    (lambda b, p, t: b.s_setprio(3), "s_setprio 3"),
    (lambda b, p, t: b.s_waitcnt(vmcnt=17), r"s_waitcnt vmcnt\(17\)"),
    (streamed_copy, "global_load_dwordx4.* nt\n(.*\n)*.*global_store_dwordx4.* nt\n"),
    (lambda b, p, t: b.buffer_store_f16(b.buffer_rsrc(p, 99), t, 0, 1.0, cachepolicy=2), "buffer_store_short.* nt"),
    (lambda b, p, t: b.buffer_load(b.buffer_rsrc(p, 99), t * 4, 64, I32), "buffer_load_dword .*offset:64"),
    (lambda b, p, t: b.quad_perm(t, [3, 3, 0, 1]), r"quad_perm:\[3,3,0,1\]"),
    (lambda b, p, t: b.mov_dpp(t, row_shr=4), "row_shr:4"),
    (lambda b, p, t: b.perm_b32(t, ~t, t * t), "v_perm_b32"),
    (lambda b, p, t: b.umul_hi_i32(b.global_load(p, t), 0x9E3779B9), "v_mul_hi_u32"),
]


def listed():
    b = Watched(IRBuilder("listed", THREADS))
    for number, (call, _) in enumerate(ASSEMBLY):
        p, t = b.param(f"p{number}", PtrType(I32)), b.thread_id_x()
        if (result := call(b, p, t)) is not None:
            b.global_store(p, t, result)
    return b


def test_hints_and_named_instructions_reach_the_assembly():
    asm = pyir.compile(listed().kernel, "gfx942").asm
    assert [pattern for _, pattern in ASSEMBLY if not re.search(pattern, asm)] == []


@pytest.mark.parametrize("is_kept", [False, True])
def test_an_optimization_barrier_keeps_fast_math_from_fusing(is_kept):
    b = IRBuilder("products", 1)
    p = b.param("p", PtrType(F32))
    x, y, z = (b.global_load(p, i) for i in range(3))
    b.global_store(p, 0, (b.optimization_barrier(x * y) if is_kept else x * y) + z)
    assert ("v_fma" in pyir.compile(b.kernel, "gfx942", fast_math=True).asm) != is_kept


def test_every_call_that_the_docs_list_has_a_test():
    names = ("gfx950", "gfx1100", "gfx1201")
    tested = {row.name for family in PORTABLE for row in family(pyir.TARGETS["gfx950"])}
    tested |= {row.name for name in names for row in limited(pyir.TARGETS[name])}
    assert set(WORKING) - tested - relay().asked - staggered().asked - listed().asked == set()
    assert len({*WORKING, *REFUSED}) == len(WORKING) + len(REFUSED) == 312 and len(WORKING) >= 255
    assert set(SPELLINGS) <= set(WORKING)


def test_the_docs_say_which_targets_have_a_call():
    everywhere = {row.name for family in PORTABLE for row in family(pyir.TARGETS["gfx1100"])}
    for target in map(pyir.TARGETS.get, KINDS_OF_TARGET):
        own = {row.name for family in (lanes, limited) for row in family(target)} - everywhere - {"mma"}
        assert own == {name for name in WORKING if limit_of(name) and target.has(limit_of(name)[1])}


@pytest.mark.parametrize("name", ["inline_asm", "cluster_id", "exec_or", "mfma_scale_f32_16x16x128_f8f6f4"])
def test_a_refused_call_says_why(name):
    with pytest.raises(pyir.UsageError, match=f"'{name}' is known from rocke, but is missing: {REFUSED[name]}"):
        getattr(IRBuilder("k"), name)


def either_buffer(b, p, t):
    first, second = (b.smem_addr_of(b.smem_alloc(I32, [64])) for _ in range(2))
    b.global_load_lds(p, t, b.select(b.block_id_x() > 0, first, second), 4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, p, t: b.vector_ad, "did you mean 'vector_add'"),
        (lambda b, p, t: b.umax(t, b.const_f32(1)), "expected a value of i32, got f32"),
        (lambda b, p, t: b.vector_binary("div", t, t), "unknown vector operation"),
        (lambda b, p, t: b.dpp_xor(t, 16), "from 1 to 15"),
        (lambda b, p, t: b.quad_perm(t, [0, 1, 2]), "four lanes"),
        (lambda b, p, t: b.ds_swizzle(t, 0xE000), "FFT"),
        (lambda b, p, t: b.buffer_load(p, t, 0, I32), "what buffer_rsrc gives"),
        (lambda b, p, t: b.buffer_load_vN_f16(b.buffer_rsrc(p, 8), t, 0, 3), "1, 2, 4, 8 or 16 bytes"),
        (lambda b, p, t: b.scf_for_iter(0, 4, 1, [("r", b.buffer_rsrc(p, 8))]), "a buffer resource"),
        (lambda b, p, t: b.static_if(t < 1, print), "known only when the kernel runs"),
        (lambda b, p, t: b.static_if(True, t), "a body is a Python function"),
        (lambda b, p, t: b.static_for(0, 4, 1, 5), "a body is a Python function"),
        (lambda b, p, t: b.unroll(0, 2.5), "the bounds are Python integers"),
        (lambda b, p, t: b.unroll(0, 4, 0), "the step is not 0"),
        (lambda b, p, t: b.pop_region(), "needs a push_region"),
        (lambda b, p, t: b.mma("mfma_f32_16x16x16_f16", t, t, t, t, t), "scaled"),
        (either_buffer, "one buffer, but this comes from 2"),
    ],
)
def test_a_mistake_is_named_at_its_line(mistake, message):
    b = IRBuilder("mistaken")
    with pytest.raises(pyir.UsageError, match=message) as caught:
        mistake(b, b.param("p", PtrType(I32)), b.thread_id_x())
    assert caught.value.location.file == __file__


def test_a_buffer_that_is_larger_than_its_array_is_found():
    b = IRBuilder("overrun", 4)
    b.buffer_store_f32(b.buffer_rsrc(b.param("p", PtrType(F32)), 16), b.thread_id_x() * 4, 0, 1.0)
    with pytest.raises(pyir.SimulationError, match=r"out of bounds.*thread 3"):
        pyir.launch(b.kernel, 1, [np.zeros(3, np.float32)])
