"""Every integer that the simulator computes lies inside the interval that the range analysis gives for it."""

import importlib
import random

import numpy as np
import pytest
from hypothesis import given

import pyir
from pyir import I8, I16, I32, I64, U8, U32, U64, IRBuilder
from pyir.index import Interval
from pyir.passes.analysis import RangeAnalysis
from pyir.passes.analysis.ranges import full_range
from pyir.runtime.results import results_of
from pyir.runtime.sim.interpreter import Simulator
from pyir.testing.strategies import programs
from tests.testing.effort import examples, seeds


class Watching(Simulator):
    narrowed = 0

    def execute(self, arguments):
        self.ranges = RangeAnalysis(self._kernel, self.target)
        super().execute(arguments)

    def hold(self, value, array):
        if (interval := self.ranges.of(value)) is None:
            return
        seen = np.broadcast_to(array, (*self.shape, *array.shape[2:]))[np.broadcast_to(self.active, self.shape)]
        found = Interval(int(seen.min()), int(seen.max())) if seen.size else interval
        assert found in interval, f"{value!r} of {value.op} is in {found}, not {interval}\n{self._kernel}"
        Watching.narrowed += interval != full_range(value.type) and value.constant is None

    def _step(self, step):
        op = step.op
        if op is op.region.first:
            for arg in op.region.args:
                self.hold(arg, self._values[arg])
        super()._step(type(step)(op, step.evaluate, step.bodies, step.result_types, []))
        outer = self.active
        self.active = outer if self._ended is None else outer & ~self._ended
        for result in op.results:
            self.hold(result, self._values[result])
        self.active = outer


@pytest.fixture(autouse=True)
def watch(monkeypatch):
    monkeypatch.setattr(importlib.import_module("pyir.runtime.launch"), "Scheduler", Watching)
    Watching.narrowed = 0


class Arithmetic:
    """Integer code whose values mostly have intervals that are narrow, or that touch an end of their type."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        b = self.b = IRBuilder("arithmetic", block_size=self.rng.choice([64, 65, 256]))
        self.block([b.thread_id_x(), b.lane_id(), b.wave_id(), b.block_id_x()], depth=2)

    def operand(self, values, type):
        full, rng = full_range(type), self.rng
        if rng.random() < 0.65:
            return self.b.cast(rng.choice(values[-6:] if rng.random() < 0.7 else values), type)
        ends = [full.low, full.low + 9, full.high, full.high - 9, full.high // 2]
        numbers = [0, 1, 2, 3, 7, 31, 64, 100, -1, -3, -64, *ends]
        return self.b.const(rng.choice([number for number in numbers if number in full]), type)

    def value(self, values):
        b, rng = self.b, self.rng
        type = rng.choice([I32, I32, I32, I8, U8, I16, U32, I64, U64])
        x, y = self.operand(values, type), self.operand(values, type)
        name = rng.choice(
            ["add", "sub", "mul", "land", "lor", "xor", "smin", "smax", "shl", "lshr", "ashr", "div", "mod", "select"]
        )
        if name == "select":
            return b.select(self.condition(values), x, y)
        if name in ("shl", "lshr", "ashr"):
            y = y & rng.choice([1, 3, 7])
        elif name in ("div", "mod"):
            y = rng.choice([b.smax(y, 1), (y & 7) + 1, *([b.smin(y, -2)] if type.is_signed else [])])
        return b.op(f"arith.{name}", x, y)

    def condition(self, values):
        b, type = self.b, self.rng.choice([I32, U32, I8])
        compare = self.rng.choice([b.cmp_eq, b.cmp_ne, b.cmp_lt, b.cmp_le, b.cmp_gt, b.cmp_ge])
        return compare(self.operand(values, type), self.operand(values, type))

    def block(self, values, depth):
        b, rng, values = self.b, self.rng, list(values)
        for _ in range(rng.randint(2, 4 + 4 * depth)):
            kind = rng.choice(["value"] * 6 + ["if", "for", "for"] * bool(depth))
            if kind == "value":
                values.append(self.value(values))
            elif kind == "if":
                with (branch := b.scf_if_else(self.condition(values))) as sides:
                    for side in sides:
                        with side:
                            b.scf_yield(self.operand(self.block(values, depth - 1), I32))
                values += branch.results
            else:
                start = rng.choice([0, -3, 2**31 - 8, -(2**31)])
                lower, upper = (start + rng.choice([rng.randrange(8), self.operand(values, I32) & 7]) for _ in "lu")
                carried = [("x", self.operand(values, I32)) for _ in range(2)]
                with (loop := b.scf_for_iter(lower, upper, rng.randint(1, 3), carried)) as (index, (x, y)):
                    inner = self.block([*values, index, x, y], depth - 1)
                    if rng.random() < 0.3:
                        rng.choice([b.scf_break, b.scf_continue])(y, index, when=self.condition(inner))
                    b.scf_yield(rng.choice([y, x + 1, x & 15]), self.operand(inner, I32))
                values += loop.results
        return values


def test_integer_arithmetic_in_loops_and_branches():
    for seed in seeds(30):
        pyir.launch(Arithmetic(seed).b.kernel, 3, target=("gfx942", "sm_90")[seed % 2])
    assert Watching.narrowed > 1000


@examples(10)
@given(programs(["arith.*", "gpu.*"]))
def test_generated_kernels(program):
    results_of(program.kernel, program.args, program.grid, target="gfx1100")


def test_a_wrong_hook_would_show(monkeypatch):
    monkeypatch.setitem(pyir.registry.get("arith.xor").hooks, "bounds", lambda site, a, b: a.hull(b))
    with pytest.raises((AssertionError, pyir.SimulationError), match="is in Interval"):
        for seed in range(30):
            pyir.launch(Arithmetic(seed).b.kernel, 3)
