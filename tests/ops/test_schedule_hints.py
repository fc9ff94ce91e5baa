import numpy as np
import pytest

import pyir
from pyir import F32, PtrType
from pyir.helpers import IRBuilder
from pyir.ir import DeduceError

HINTS = [
    (lambda b: b.schedule_fence(mask=0x108), "sched_barrier mask(0x00000108)"),
    (lambda b: b.schedule_group(mask=0x20, count=2, group=1), "sched_group_barrier mask(0x00000020) size(2) SyncID(1)"),
    *[(lambda b, n=n: b.schedule_strategy(level=n), f"iglp_opt mask(0x0000000{n})") for n in range(4)],
    (lambda b: b.wave_priority(level=2), "s_setprio 2"),
]


def doubling(hint):
    b = IRBuilder("doubling", block_size=64)
    x, thread = b.param("x", PtrType(F32)), b.thread_id_x()
    value = b.global_load(x, thread, F32)
    hint(b)
    b.global_store(x, thread, value + value)
    return b.kernel


@pytest.mark.parametrize(("hint", "listed"), HINTS)
def test_a_hint_reaches_amds_scheduler_and_changes_nothing_else(hint, listed):
    assert listed in pyir.compile(doubling(hint), "gfx942").asm
    assert pyir.compile(doubling(hint), "sm_80").asm == pyir.compile(doubling(lambda b: None), "sm_80").asm
    x = np.arange(64, dtype=np.float32)
    pyir.launch(doubling(hint), 1, [x], device="sim")
    assert (x == 2 * np.arange(64)).all()


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (lambda b: b.schedule_fence(mask=0x800), "a mask is a sum of"),
        (lambda b: b.schedule_group(mask=8, count=-1), "count and group must be from 0"),
        (lambda b: b.schedule_strategy(level=4), "level cannot be 4"),
        (lambda b: b.wave_priority(level=-1), "level cannot be -1"),
    ],
)
def test_a_hint_that_llvm_does_not_know_is_refused(hint, message):
    with pytest.raises(DeduceError, match=message):
        doubling(hint)
