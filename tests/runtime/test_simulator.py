"""The simulator's findings, and the legal programs that must not trigger them."""

import numpy as np
import pytest

import pyir
from pyir import F32, I8, I32, IRBuilder, PtrType, VectorType


def simulate(body, blocks=2, **options):
    b = IRBuilder("k", block_size=128)
    body(b, b.param("p", PtrType(I32)), b.smem_alloc(I32, [128], "s"), b.thread_id_x())
    pyir.launch(b.kernel, blocks, [np.zeros(200, np.int32)], **options)


def in_order(*steps):
    def body(b, p, s, t):
        for step in steps:
            step(b, s, t)

    return body


def write(place=lambda t: t):
    return lambda b, s, t: b.smem_store(s, [place(t)], t)


def read(place):
    return lambda b, s, t: b.smem_load(s, place(t))


def sync(b, s, t):
    b.sync()


def wave_sync(b, s, t):
    b.wave_sync()


def half_wave_sync(b, s, t):
    with b.scf_if(t < 16):
        b.wave_sync()
        b.smem_load(s, t + 16)


def divergent_sync(b, p, s, t):
    with b.scf_if(t < 100):
        b.sync()


def partial_wave_reduction(b, p, s, t):
    with b.scf_if(t < 70):
        b.wave_reduce(t)


FAULTS = {
    "past the end": (
        lambda b, p, s, t: b.global_load_i32(p, b.block_id_x() * 128 + t),
        "index 200 of 'p', which has 200",
        1,
        72,
    ),
    "before the start": (lambda b, p, s, t: b.global_load_i32(p, t - 1), "out of bounds: index -1", 0, 0),
    "vector's tail": (
        lambda b, p, s, t: b.global_load_vN(p, t + 70, I32, 4, align=4),
        "4 elements at index 197",
        0,
        127,
    ),
    "huge index": (lambda b, p, s, t: b.global_load_i32(p, 2**62), "out of bounds", 0, 0),
    "next block's LDS": (in_order(write(lambda t: t + 1)), "index 128 of the LDS buffer 's'", 0, 127),
    "misaligned": (lambda b, p, s, t: b.global_load_vN(p, t, I32, 4), "byte offset 4 is not aligned to 16", 0, 1),
    "never written": (in_order(read(lambda t: t)), "nothing has written element 0", 0, 0),
    "read after write": (in_order(write(), read(lambda t: t ^ 1)), "read of element 1 .* write by thread 1 at", 0, 0),
    "write after read": (in_order(write(), sync, read(lambda t: t ^ 1), write()), "meets a read by thread 1", 0, 0),
    "one of many readers": (in_order(write(), sync, read(lambda t: t // 128 + 127), write()), "element 127", 0, 127),
    "two writers": (in_order(write(lambda t: t // 2)), "write of element 0 .* write by thread 1", 0, 0),
    "another wave": (in_order(write(), wave_sync, read(lambda t: t ^ 64)), "race", 0, 0),
    "a lane that skips the wave barrier": (in_order(write(), half_wave_sync), "write by thread 16", 0, 0),
    "false uniformity": (lambda b, p, s, t: b.gpu.block_uniform(t // 70), "but is 0 and 1", 0, 70),
    "finer access": (in_order(write(), lambda b, s, t: b.memref.load(s, t * 4 + 5 & 511, type=I8)), "race", 0, 0),
    "another block": (
        lambda b, p, s, t: [b.global_load_i32(p, 0), b.sync(), b.global_store(p, t + b.block_id_x() * 0, t)],
        "of block",
        0,
        0,
    ),
    "atomic and plain": (lambda b, p, s, t: [b.global_atomic_add(p, 0, 1), b.global_load_i32(p, 0)], "atomic", 0, 0),
    "division": (lambda b, p, s, t: 5 // (t - 3), "division of 5 by zero", 0, 3),
    "INT_MIN / -1": (lambda b, p, s, t: -(2**31) % (t * 2 - 3), "divided by -1 overflows", 0, 1),
    "shift": (lambda b, p, s, t: 1 << t, "shift by 32", 0, 32),
    "broken promise": (lambda b, p, s, t: b.mul(t, 2**25, no_overflow=True), "64 and 33554432 overflow", 0, 64),
    "lane out of range": (lambda b, p, s, t: b.warp_shuffle(t, t), "reads lane 64", 0, 64),
    "divergent barrier": (divergent_sync, "divergent barrier", 0, 100),
    "missing lanes": (partial_wave_reduction, "inactive", 0, 68),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_line_block_and_thread(fault):
    body, message, block, thread = FAULTS[fault]
    with pytest.raises(pyir.SimulationError, match=message) as caught:
        simulate(body, verify=False)
    assert (caught.value.location.file, caught.value.block, caught.value.thread) == (__file__, (block, 0, 0), thread)


def test_a_half_written_vector_is_uninitialised():
    def body(b, p, s, t):
        b.global_store(s, t, t, mask=b.cmp_ne(t, 6))
        b.sync()
        b.global_load(s, t & ~3, VectorType(I32, 4))

    with pytest.raises(pyir.SimulationError, match="nothing has written element 6"):
        simulate(body)


def test_blocks_race_however_far_apart_they_run():
    b = IRBuilder("far", block_size=1024)
    b.global_store(b.param("p", PtrType(I32)), b.block_id_x() % 99, 1)
    pyir.launch(b.kernel, 99, [np.zeros(99, np.int32)])
    with pytest.raises(pyir.SimulationError, match=r"of block \(0, 0, 0\).*block \(99, 0, 0\)"):
        pyir.launch(b.kernel, 100, [np.zeros(99, np.int32)])


def test_a_fault_in_an_inactive_thread_is_none(device):
    def guarded(b, t):
        branch = b.scf_if_else(t > 0)
        with branch as (then, other):
            with then:
                b.scf_yield(60 // t)
            with other:
                b.scf_yield(-1)
        return branch.results[0]

    assert device.per_thread(guarded, 4).tolist() == [-1, 60, 30, 20]


def test_threads_may_update_their_own_cell_and_agree_on_a_shared_one(device):
    b = IRBuilder("own", block_size=64)
    p, flag, t = b.param("p", PtrType(F32), noalias=True), b.param("flag", PtrType(I32)), b.thread_id_x()
    with b.scf_for(0, 3, 1):
        b.global_store(p, t, b.global_load_f32(p, t) * 2.0)
    b.global_store(flag, 0, 1)
    values, raised = np.arange(64, dtype=np.float32), np.zeros(1, np.int32)
    device.launch(b.kernel, 1, [values, raised])
    assert (values.tolist(), raised[0]) == (list(range(0, 512, 8)), 1)


def loops(*trips):
    def body(b, p, s, t, left=trips):
        if left:
            with b.scf_for(0, left[0], 1):
                body(b, p, s, t, left[1:])

    return body


@pytest.mark.parametrize(
    ("body", "options"),
    [(loops(2**31 - 1), {}), (loops(), {"blocks": (2**24, 65535)}), (loops(50, 50), {"max_steps": 1000})],
)
def test_too_many_steps_are_refused(body, options):
    with pytest.raises(pyir.SimulationError, match="raise max_steps"):
        simulate(body, **options)
