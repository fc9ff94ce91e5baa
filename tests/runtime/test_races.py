"""The race checker reports exactly the accesses that vector clocks leave unordered."""

import random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pyir
from pyir import I32, IRBuilder, PtrType
from pyir.runtime.sim.races import AccessHistory
from pyir.runtime.sim.threads import Threads

BLOCK_SIZE, BYTES = 72, 32  # the last wave is short


class VectorClocks:
    """Every access is kept, and every thread has a clock for every other. A thread is (block, number)."""

    def __init__(self):
        self.now, self.clocks, self.accesses = 0, {}, []

    def barrier(self, threads):
        self.now += 1
        pooled = dict.fromkeys(threads, self.now)
        for thread in threads:
            for other, time in self.clocks.get(thread, {}).items():
                pooled[other] = max(pooled.get(other, 0), time)
        self.clocks |= dict.fromkeys(threads, pooled)

    def races(self, kind, touched):
        return {
            (thread, other, other_kind)
            for thread, places in touched.items()
            for other_kind, other, other_places, time in self.accesses
            if places & other_places and other != thread and (kind != other_kind or kind == "write")
            if self.clocks.get(thread, {}).get(other, 0) <= time
        }

    def record(self, kind, touched):
        self.accesses += [(kind, thread, places, self.now) for thread, places in touched.items()]


class Pair:
    """The checker and the model, given the same random steps. An access that races is left out of both."""

    def __init__(self, seed, target):
        b = IRBuilder("steps", block_size=BLOCK_SIZE)
        b.wave_sync()
        self.rng, self.model, self.wave_size = random.Random(seed), VectorClocks(), target.wave_size
        self.sim = Threads(target, (4, 1, 1), b.kernel)
        self.sim.op, self.history = b.kernel.body.first, AccessHistory(BYTES, self.sim.clock, initialised=True)

    def activate(self, threads, first_block):
        self.sim.active = np.zeros(self.sim.shape, bool)
        for block, number in threads:
            self.sim.active[block - first_block, number] = True

    def run_batch(self, first_block):
        rng = self.rng
        self.sim.start_batch(first_block, 2)
        everyone = [(block, number) for block in (first_block, first_block + 1) for number in range(BLOCK_SIZE)]
        home = rng.choice(everyone)
        neighbours = [thread for thread in everyone if self.wave(thread) == self.wave(home)]
        cast = sorted({*rng.sample(neighbours, 4), *rng.sample(everyone, rng.choice([0, 0, 1, 2]))})
        for _ in range(40):
            some = sorted(rng.sample(cast, rng.randint(1, 3)))
            step = rng.choices(["read", "write", "atomic", "lanes", "waves", "blocks"], [5, 5, 1, 10, 0.6, 0.4])[0]
            if step in ("read", "write", "atomic"):
                self.access(step, some, first_block)
                continue
            group = self.block if step == "blocks" else self.wave
            passing = some if step == "lanes" else [thread for thread in everyone if group(thread) == group(some[0])]
            self.activate(passing, first_block)
            self.sim.barrier(wave_only=step != "blocks")
            for key in set(map(group, passing)):
                self.model.barrier([thread for thread in passing if group(thread) == key])

    def block(self, thread):
        return thread[0]

    def wave(self, thread):
        return thread[0], thread[1] // self.wave_size

    def access(self, kind, threads, first_block):
        if kind == "write":  # those of one block may share a write; their values are compared elsewhere
            threads = [thread for thread in threads if thread[0] == threads[0][0]]
        size = self.rng.choice([4, 4, 4, 4, 4, 8, 8, 6, 1])
        offsets = [first_block * 4 + self.rng.choice([0, 0, 4, 8]) for _ in threads]
        touched = {thread: set(range(at, at + size)) for thread, at in zip(threads, offsets, strict=True)}
        ids = np.array([self.sim.ids[block - first_block, number] for block, number in threads])
        finding, races = (
            self.history.access(kind, np.array(offsets), size, ids, self.sim.op),
            self.model.races(kind, touched),
        )
        assert (finding is not None) == bool(races)
        if finding is None:
            self.model.record(kind, touched)
        else:
            named = [(block[0], number) for block, number in map(self.sim.identify, (finding.thread, finding.other))]
            assert (*named, finding.kind) in races


@settings(max_examples=150, phases=[Phase.generate])  # shrinking a seed shows nothing
@given(st.integers(0, 2**32), st.sampled_from(["gfx942", "gfx1100"]))
def test_findings_are_those_of_vector_clocks(seed, target):
    pair = Pair(seed, pyir.TARGETS[target])
    pair.run_batch(0)
    pair.run_batch(2)


def simulate(steps):
    """Each step is what to do, and which lanes do it, all to one cell."""
    b = IRBuilder("lanes", block_size=128)
    cell, t = b.param("cell", PtrType(I32)), b.thread_id_x()
    actions = {"read": lambda: b.global_load(cell, 0), "write": lambda: b.global_store(cell, 0, 1), "sync": b.wave_sync}
    for action, lanes in steps:
        chosen = b.lshr(b.const(sum(1 << lane for lane in lanes), pyir.I64), b.sext(t % 64, pyir.I64)) & 1
        with b.scf_if(b.cmp_ne(chosen, 0) & (t < 64)):
            actions[action]()
    pyir.launch(b.kernel, 1, [np.zeros(1, np.int32)], "sim", "gfx942")


@pytest.mark.parametrize(
    ("steps", "rival"),
    [
        ([("write", [0]), ("sync", range(16)), ("sync", range(16, 63)), ("read", range(16, 63))], "write by thread 0"),
        ([("write", [0]), ("sync", [1, 2]), ("sync", [0, 1]), ("read", [2])], "write by thread 0"),
        ([("read", [0, 5, 9]), ("sync", [0, 9]), ("write", [0])], "read by thread 5"),
        ([("write", [0, 5, 9]), ("sync", [0, 9]), ("read", [9])], "write by thread 5"),
    ],
    ids=["two barriers", "a chain in the wrong order", "a reader in the middle", "a writer in the middle"],
)
def test_a_barrier_orders_only_the_lanes_that_pass_it(steps, rival):
    with pytest.raises(pyir.SimulationError, match=f"race: .* {rival} at"):
        simulate(steps)


def test_chains_of_barriers_order_lanes_that_never_meet():
    steps = [("read", [0]), ("sync", [0, 2]), ("read", [1]), ("sync", [1, 3]), ("sync", [2, 3]), ("write", [2])]
    simulate(steps)
    for barrier in (1, 3, 4):
        with pytest.raises(pyir.SimulationError, match="race"):
            simulate(steps[:barrier] + steps[barrier + 1 :])
