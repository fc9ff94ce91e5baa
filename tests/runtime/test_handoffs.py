"""Threads that pass data with release and acquire, and wait for each other by spinning."""

import collections
import contextlib
import copy
import functools
import io
import itertools
import random

import numpy as np
import pytest

import pyir
from pyir import I32, IRBuilder, PtrType
from pyir.runtime.sim import interpreter, scheduler
from tests.lowering.device import LoweredDevice
from tests.testing.effort import seeds

THREADS = 128
T = np.arange(THREADS)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(interpreter, "_BATCH_THREADS", 4 * THREADS)


@pytest.fixture
def spinning(each_wave_size):
    if isinstance(each_wave_size, LoweredDevice):
        pytest.skip("LLVM's text is interpreted with no turns between spinning threads")
    return each_wave_size


def begin(*names, threads=THREADS):
    b = IRBuilder("handoff", block_size=threads)
    return b, b.block_id_x(), b.thread_id_x(), *(b.param(name, PtrType(I32), noalias=True) for name in names)


def zeros(*sizes):
    return [np.zeros(size, np.int32) for size in sizes]


def is_race(kernel, grid, args, target="sm_90"):
    with pytest.raises(pyir.SimulationError, match="race") as caught:
        pyir.launch(kernel, grid, args, target=target)
    return caught.value.location.file == __file__


def last_block_sum(ordering="acq_rel", before=None, after=None, *, waits=True, scope="device"):
    b, block, t, parts, counter, total = begin("parts", "counter", "total")
    ticket = b.smem_alloc(I32, [1])
    b.global_store(parts, block * THREADS + t, block * t)
    if waits:
        b.sync()
    with b.scf_if(b.cmp_eq(t, 0)):
        if before:
            b.memory_fence(ordering=before, scope=scope)
        b.smem_store(ticket, [0], b.atomic(counter, 0, 1, ordering=ordering))
        if after:
            b.memory_fence(ordering=after)
    b.sync()
    with b.scf_if(b.cmp_eq(b.gpu.block_uniform(b.smem_load(ticket, 0)), b.grid_size() - 1)):
        with (loop := b.scf_for_iter(0, b.grid_size(), 1, [("sum", 0)])) as (other, (so_far,)):
            b.scf_yield(so_far + b.global_load(parts, other * THREADS + t))
        b.global_store(total, t, loop.results[0])
        b.global_store(counter, 0, 0, mask=b.cmp_eq(t, 5))
    return b.kernel


@pytest.mark.parametrize("how", [("acq_rel",), ("relaxed", "release", "acquire"), ("release", None, "seq_cst")])
def test_the_last_block_sums_what_the_others_left(each_wave_size, how):
    _, counter, total = args = zeros(10 * THREADS, 1, THREADS)
    each_wave_size.launch(last_block_sum(*how), 10, args)
    assert (total.tolist(), counter[0]) == ((45 * T).tolist(), 0)


@pytest.mark.parametrize(
    "how",
    [
        {"ordering": "relaxed"},
        {"ordering": "release"},
        {"ordering": "acquire"},
        {"ordering": "relaxed", "before": "acquire", "after": "release"},
        {"ordering": "acquire", "before": "release", "scope": "block"},
        {"waits": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_it_is_a_race_without_the_release_the_acquire_or_the_barrier(how, target):
    assert is_race(last_block_sum(**how), 10, zeros(10 * THREADS, 1, THREADS), target)


def relay(direction, release="release", acquire="acquire", *, late_write=False):
    """Each block adds to what its neighbour left."""
    b, block, t, data, flags = begin("data", "flags")
    source, carried = block - direction, b.smem_alloc(I32, [THREADS])
    b.smem_store(carried, [t], t + block)
    has_source = (source >= 0) & (source < b.grid_size())
    with b.scf_if(has_source & b.cmp_eq(t, 70)):
        b.global_flag_wait_eq(flags, source, 1, ordering=acquire)
    b.sync()
    received = b.masked_global_load(data, source * THREADS + (t ^ 64), has_source, 0, I32)
    b.global_store(data, block * THREADS + t, received + b.smem_load(carried, t ^ 64))
    b.sync()
    with b.scf_if(b.cmp_eq(t, 0)):
        b.global_flag_store(flags, block, 1, ordering=release)
        if late_write:
            b.global_store(data, block * THREADS, 0)
    return b.kernel


@pytest.mark.parametrize("direction", [1, -1])
def test_a_flag_hands_data_to_a_higher_or_a_lower_block(spinning, direction):
    data, _ = args = zeros((10, THREADS), 10)
    spinning.launch(relay(direction), 10, args)
    received = np.zeros(THREADS, int)
    for block in range(10)[::direction]:
        received = received[T ^ 64] + (T ^ 64) + block
        assert data[block].tolist() == received.tolist()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("how", [{"release": "monotonic"}, {"acquire": "monotonic"}, {"late_write": True}], ids=str)
def test_a_flag_covers_only_what_was_released_and_acquired(direction, how):
    assert is_race(relay(direction, **how), 6, zeros((6, THREADS), 6))


def locked(acquire="acquire", release="release", *, in_lds=False):
    """The first lane of each wave takes the lock twice."""
    b, block, t, lock, total = begin("lock", "total")
    if in_lds:
        lock, total = b.smem_alloc(I32, [1]), total + block
        b.atomic_store(lock, 0, 0, ordering="relaxed")
        b.sync()
    with b.scf_if(b.cmp_eq(t % 64, 0)), b.scf_for(1, 3, 1) as i:
        with b.scf_while():
            b.scf_break(when=b.cmp_eq(b.atomic_cas(lock, 0, 0, 1, ordering=acquire), 0))
        b.global_store(total, 0, b.global_load(total, 0) + i * (t + block))
        b.atomic_store(lock, 0, 0, ordering=release)
    return b.kernel


@pytest.mark.parametrize("in_lds", [False, True])
def test_a_spin_lock(spinning, in_lds):
    _, total = args = zeros(1, 6)
    spinning.launch(locked(in_lds=in_lds), 6, args)
    shares = 3 * (64 + 2 * np.arange(6))
    assert total.tolist() == (shares.tolist() if in_lds else [shares.sum(), 0, 0, 0, 0, 0])


@pytest.mark.parametrize("in_lds", [False, True])
@pytest.mark.parametrize("how", [{"acquire": "relaxed"}, {"release": "relaxed"}], ids=str)
def test_a_relaxed_lock_guards_nothing(how, in_lds):
    assert is_race(locked(**how, in_lds=in_lds), 6, zeros(1, 6))


def rounds(*, second_barrier=True):
    """All blocks read one row, and after a barrier of the whole grid one of them writes it again."""
    b, block, t, row, arrivals, out = begin("row", "arrivals", "out")

    def grid_barrier(number):
        b.sync()
        with b.scf_if(b.cmp_eq(t, 0)):
            b.atomic(arrivals, number, 1, ordering="release")
            b.global_flag_wait_eq(arrivals, number, b.grid_size())
        b.sync()

    with (loop := b.scf_for_iter(0, 3, 1, [("sum", 0)])) as (i, (so_far,)):
        b.global_store(row, t, t * (i + 1), mask=b.cmp_eq(block, 2 * i))
        grid_barrier(2 * i)
        seen = b.global_load(row, t ^ 1)
        if second_barrier:
            grid_barrier(2 * i + 1)
        b.scf_yield(so_far + seen)
    b.global_store(out, block * THREADS + t, loop.results[0])
    return b.kernel


def test_a_barrier_of_the_whole_grid(spinning):
    *_, out = args = zeros(THREADS, 6, (6, THREADS))
    spinning.launch(rounds(), 6, args)
    assert (out == 6 * (T ^ 1)).all()
    assert is_race(rounds(second_barrier=False), 6, zeros(THREADS, 6, (6, THREADS)))


def test_a_write_must_have_acquired_from_every_reader():
    def build(acquired):
        b, block, _, cell, flags = begin("cell", "flags", threads=1)
        b.global_load(cell, 0)
        b.global_flag_store(flags, block, 1)
        with b.scf_if(b.cmp_eq(block, 3)):
            for other in acquired:
                b.global_flag_wait_eq(flags, other, 1)
            b.global_store(cell, 0, 1)
        return b.kernel

    pyir.launch(build([0, 1, 2, 4]), 5, zeros(1, 5))
    with pytest.raises(pyir.SimulationError, match=r"meets a read by thread 0 of block \(1, 0, 0\)"):
        pyir.launch(build([0, 2, 4]), 5, zeros(1, 5))


def test_a_relaxed_store_ends_what_a_release_began():
    def build(overwrite):
        b, block, _, cell, flag = begin("cell", "flag", threads=1)
        with b.scf_if(b.cmp_eq(block, 2)):
            b.global_store(cell, 0, 1)
            b.global_flag_store(flag, 0, 1)
        with b.scf_if(b.cmp_eq(block, 1)):
            b.global_flag_wait_eq(flag, 0, 1, ordering="monotonic")
            overwrite(b, flag)
        with b.scf_if(b.cmp_eq(block, 0)):
            b.global_flag_wait_eq(flag, 0, 2)
            b.global_load(cell, 0)
        return b.kernel

    pyir.launch(build(lambda b, flag: b.atomic(flag, 0, 1)), 3, zeros(1, 1))
    assert is_race(build(lambda b, flag: b.atomic_store(flag, 0, 2, ordering="relaxed")), 3, zeros(1, 1))


def test_threads_retry_a_swap_until_each_has_won(spinning):
    b, block, t, cell = begin("cell", threads=40)
    with b.scf_while([("old", b.atomic_load(cell, 0, ordering="relaxed"))]) as (old,):
        found = b.atomic_cas(cell, 0, old, old + t * (block + 1))
        b.scf_break(when=b.cmp_eq(found, old))
        b.scf_yield(found)
    (total,) = args = zeros(1)
    spinning.launch(b.kernel, 2, args)
    assert total[0] == 3 * sum(range(40))


def test_a_spin_that_gives_up_ends(spinning):
    b, block, t, flag, out = begin("flag", "out")
    with (loop := b.scf_while([("tries", 0)])) as (tries,):
        b.scf_break(when=b.cmp_ne(b.atomic_load(flag, 0), 0) | (tries >= 9 + block + t // 50))
        b.scf_yield(tries + 1)
    b.global_store(out, block * THREADS + t, loop.results[0])
    _, tries = args = zeros(1, (2, THREADS))
    spinning.launch(b.kernel, 2, args)
    assert (tries == 9 + np.arange(2)[:, None] + T // 50).all()


def nobody_sets_it(b, block, t, flags, out):
    b.global_flag_wait_eq(flags, 0, 1)


def a_ring(b, block, t, flags, out):
    b.global_flag_wait_eq(flags, (block + 1) % 6, 1)
    b.global_flag_store(flags, block, 1)


def counting(b, block, t, flags, out):
    with (loop := b.scf_while([("tries", 0), ("at", 0)])) as (tries, at):
        b.atomic_add(out, 1, 1)
        b.scf_break(when=b.cmp_ne(b.atomic_load(flags, at), 0))
        b.scf_yield(tries + 1, (at + 1) % 3)
    b.global_store(out, 0, loop.results[0])


def behind_a_barrier(b, block, t, flags, out):
    with b.scf_if(b.cmp_eq(t, 0)):
        b.global_flag_wait_eq(flags, 0, 1)
    b.sync()
    b.global_flag_store(flags, 0, 1)


def for_its_own_wave(b, block, t, flags, out):
    with b.scf_while():
        b.scf_break(when=b.cmp_eq(b.atomic_cas(flags, 0, 0, 1), 0))
    b.atomic_store(flags, 0, 0)


def on_a_plain_load(b, block, t, flags, out):
    with b.scf_while():
        b.scf_break(when=b.cmp_ne(b.global_load(flags, 0), 0))


@pytest.mark.parametrize(
    "body", [nobody_sets_it, a_ring, counting, behind_a_barrier, for_its_own_wave, on_a_plain_load]
)
def test_a_spin_that_cannot_end_is_found_at_once(body):
    b, *values = begin("flags", "out")
    body(b, *values)
    with pytest.raises(pyir.SimulationError, match="this spin cannot end") as caught:
        pyir.launch(b.kernel, 6, zeros(6, 2), max_steps=5000)
    assert caught.value.location.file == __file__
    assert 0 < caught.value.location.line - body.__code__.co_firstlineno <= 2
    assert ("its wave" in caught.value.message) == (body is for_its_own_wave)


def test_blocks_cannot_wait_for_more_than_a_gpu_holds(monkeypatch):
    monkeypatch.setattr(scheduler, "_RESIDENT_THREADS", 8 * THREADS)
    with pytest.raises(pyir.SimulationError, match="no GPU holds more than these 1024 threads"):
        pyir.launch(relay(-1), 20, zeros((20, THREADS), 20))
    pyir.launch(relay(1), 20, zeros((20, THREADS), 20))


class Model:
    """Whole vector clocks, as the C++ standard has them. A thread is (block, number)."""

    def __init__(self):
        self.clocks, self.fenced, self.seen, self.cells = (collections.defaultdict(dict) for _ in range(4))
        self.accesses, self.time = [], 1

    def now(self, thread):
        return {**self.clocks[thread], thread: self.time}

    def step(self, action, threads, place, ordering):
        """Gives whether it races."""
        self.time += 1
        acquires, releases = ordering in ("acquire", "acq_rel"), ordering in ("release", "acq_rel")
        if action in ("sync", "wave_sync"):
            group = {thread: (thread[0], action == "wave_sync" and thread[1] // 32) for thread in threads}
            before = {thread: self.now(thread) for thread in threads}
            for thread in threads:
                self.clocks[thread] = joined(*[before[other] for other in threads if group[other] == group[thread]])
            return False
        for thread in threads:
            if action in ("read", "write"):
                rivals = [x for x in self.accesses if x[1] == place and "write" in (action, x[0]) and x[2] != thread]
                if any(self.clocks[thread].get(other, 0) <= time for *_, other, time in rivals):
                    return True
                self.accesses.append((action, place, thread, self.time))
            elif action == "fence":
                self.clocks[thread] = joined(self.clocks[thread], self.seen[thread] if acquires else {})
                self.fenced[thread] = self.now(thread) if releases else self.fenced[thread]
            else:
                found = {} if action == "store" else self.cells[place]
                if action != "load":
                    self.cells[place] = joined(found, self.now(thread) if releases else self.fenced[thread])
                learner = self.clocks if acquires else self.seen
                learner[thread] = joined(learner[thread], found)
        return False


def joined(*clocks):
    return {thread: max(clock.get(thread, 0) for clock in clocks) for thread in set().union(*clocks)}


ACTIONS = {
    "read": (4, [None], lambda b, data, flags, place, _: b.global_load(data, place)),
    "write": (4, [None], lambda b, data, flags, place, _: b.global_store(data, place, 1)),
    "update": (6, ["acq_rel"] * 3 + ["relaxed"], lambda b, _, flags, at, how: b.atomic(flags, at, 1, ordering=how)),
    "load": (2, ["acquire", "relaxed"], lambda b, _, flags, at, how: b.atomic_load(flags, at, ordering=how)),
    "store": (1, ["release", "relaxed"], lambda b, _, flags, at, how: b.atomic_store(flags, at, 1, ordering=how)),
    "fence": (3, ["acquire", "release", "acq_rel"], lambda b, *_: b.memory_fence(ordering=_[-1])),
    "sync": (1, [None], lambda b, *_: b.sync()),
    "wave_sync": (2, [None], lambda b, *_: b.wave_sync()),
}


@pytest.mark.parametrize("seed", seeds(12))
def test_findings_are_those_of_whole_vector_clocks(seed):
    """Steps that race are left out, but for the last, which must be the first finding."""
    rng, model = random.Random(seed), Model()
    cast = [(0, 0), (0, 5), (0, 9), (0, 40), (1, 5), (2, 0), (2, 33)]
    b, block, t, data, flags = begin("data", "flags", threads=64)
    for number in itertools.count():
        (action,) = rng.choices(list(ACTIONS), [weight for weight, *_ in ACTIONS.values()])
        threads = sorted(rng.sample(cast, 1 if action == "write" else rng.randint(1, 4)))
        place, ordering = rng.randrange(2), rng.choice(ACTIONS[action][1])
        if action == "sync":
            threads = [thread for thread in cast if thread[0] == threads[0][0]]
        trial = copy.deepcopy(model)
        races = trial.step(action, threads, place, ordering)
        if races and number < 60:
            continue
        model = trial
        chosen = functools.reduce(b.lor, [b.cmp_eq(block * 64 + t, x * 64 + y) for x, y in threads])
        with b.scf_if(b.cmp_eq(block, threads[0][0]) if action == "sync" else chosen):
            if races:
                b.printf("last")
            ACTIONS[action][2](b, data, flags, place, ordering)
        if races:
            break
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert is_race(b.kernel, 3, zeros(2, 2))
    assert printed.getvalue()
