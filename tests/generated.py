"""A program of each level from a seed, and the checks that `tools/sweep.py` puts it through.

Each is printed and parsed. The parsed one is compiled, and what was compiled must give the expected results.
"""

import contextlib
import functools
import random

import numpy as np

import pyir
from pyir.frontend.kernel.call import Call
from pyir.frontend.runner import Runner
from pyir.ir import SimulationError
from pyir.passes import DEFAULT_PIPELINE, get_pass, pass_names
from pyir.runtime.results import difference, results_of
from pyir.runtime.sim.formulas import evaluate
from pyir.testing.generate import Generator
from pyir.testing.generate.draft import Step
from pyir.testing.generate.vocabulary import Vocabulary
from tests.fusion.graphs import Graph
from tests.fusion.nests import copied
from tests.tile.functions import Function
from tests.tile.programs import Program

EXACT_PASSES = [name for name in pass_names() if get_pass(name).exact]
_BODIES = {"branch": 2, "loop": 1, "nest": 2, "call": 1}
_vocabulary = functools.cache(Vocabulary)


class Unsuitable(Exception):
    """The seed gives no program that can be checked. It is not counted."""


def some_size(rng, least, most):
    """Mostly near the least: the chance of more than n times that is 1 in n²."""
    return min(most, int(least * rng.paretovariate(2)))


def some_steps(rng, kinds, count, depth):
    steps = []
    while count > 0:
        kind = rng.choice(list(_BODIES) if depth and count > 1 and rng.random() < 0.25 else kinds)
        inner = rng.randint(1, count - 1) if kind in _BODIES else 0
        shares = [(inner + 1) // 2, inner // 2] if _BODIES.get(kind) == 2 else [inner] * (kind in _BODIES)
        bodies = [some_steps(rng, [*kinds, "jump"], share, depth - 1) for share in shares]
        steps.append(Step(kind, rng.randbytes(16), tuple(bodies)))
        count -= 1 + inner
    return steps


class Case:
    """A subclass draws `kernel`, and says in `check` what its parsed copy must compute."""

    def __init__(self, seed, target, device, exact):
        self.seed, self.target, self.device, self.exact = seed, target, device, exact
        self.rng = random.Random(seed)
        self.kernel = self.draw()
        self.text = str(self.kernel)

    def parsed(self):
        kernel = pyir.parse(self.text)
        assert str(kernel) == self.text, "the parsed program prints another text"
        return kernel

    def some_pipeline(self, *first):
        """The default, or every exact pass in any order after those that must come `first`."""
        return self.rng.choice([DEFAULT_PIPELINE, [*first, *self.rng.sample(EXACT_PASSES, len(EXACT_PASSES))]])

    @contextlib.contextmanager
    def on_device(self):
        """Gives the device to launch on. "llvm" is the simulator with the kernel's LLVM text in place of its ops."""
        if self.device != "llvm":
            yield self.device
            return
        from tests.lowering.device import interpreting  # it imports pytest

        with interpreting():
            yield "sim"

    def compiled(self, kernel, pipeline):
        binary = pyir.compile(kernel, self.target, pipeline=pipeline)
        assert binary.symbol.encode() in binary.image
        return binary


class ThreadCase(Case):
    """Against the simulator on the kernel as it was built."""

    def draw(self):
        rng = self.rng
        exact = rng.random() < 0.5 or self.exact
        own_target = self.target if rng.random() < 0.15 else None
        vocabulary = _vocabulary(None, own_target, exact)
        ops = [op for group, most in vocabulary.groups() if group for op in rng.choices(group, k=rng.randint(1, most))]
        threads, steps = self.threads_and_steps(vocabulary.kinds(memory=True))
        self.program = Generator(ops, threads, rng.choice((1, 1, 2)), self.seed, own_target, exact).program(steps)
        if not self.program.args:
            raise Unsuitable("touches no array")
        return self.program.kernel

    def threads_and_steps(self, kinds):
        return self.rng.choice((1, 64, 64, 65, 128)), some_steps(self.rng, kinds, some_size(self.rng, 2, 48), 2)

    def check(self):
        args, grid = self.program.args, self.program.grid
        try:
            expected = results_of(self.kernel, args, grid, device="sim", target=self.target)
        except SimulationError as error:
            if error.block is None:
                raise
            raise Unsuitable(f"faults as it was built: {error.message}") from None
        binary = self.compiled(self.parsed(), self.some_pipeline())
        with self.on_device() as device:
            found = difference(results_of(binary, args, grid, device=device), expected)
        assert found is None, found


class VFCase(ThreadCase):
    def draw(self):
        kernel = super().draw()
        if not any(op.definition.category == "VFOp" for op in kernel.walk()):
            raise Unsuitable("has no VF op")
        return kernel

    def threads_and_steps(self, kinds):
        rng, count = self.rng, some_size(self.rng, 1, 24)
        before = some_steps(rng, kinds, rng.randrange(count) // 2, 1)
        body = some_steps(rng, [*kinds, *["lanes"] * 3 * len(kinds)], count - 1, 2)
        return rng.choice((64, 64, 128)), [*before, Step("scope", rng.randbytes(16), (body,))]


class TileCase(Case):
    """Against NumPy."""

    def draw(self):
        self.program = Program(self.seed, self.target, steps=some_size(self.rng, 1, 6))
        return self.program.kernel

    def check(self):
        binary = self.compiled(self.parsed(), self.some_pipeline("expand"))
        with self.on_device() as device:
            self.program.check(lambda _, grid, args: pyir.launch(binary, grid, args, device))


class ProductsCase(Case):
    """A kernel function with products in loops, against its own source on NumPy."""

    def draw(self):
        self.function = Function(self.seed)
        self.source = self.function.kernel
        call = self.call_with(self.function.copies())
        return self.source.traced(call, self.target, None).kernel(call)

    def call_with(self, args):
        return Call(self.source.__wrapped__, args, {})

    def check(self):
        binary, grid = self.compiled(self.parsed(), None), self.function.grid
        with self.on_device() as device:
            self.function.check_call(lambda *args: pyir.launch(binary, grid, self.call_with(args).flattened(), device))


class TensorCase(Case):
    """Against the formula evaluated op by op, on NumPy arrays."""

    def draw(self):
        self.graph = Graph(self.seed, steps=some_size(self.rng, 3, 16), long=self.rng.choice((8, 8, 8, 200)))
        return self.graph.formula

    def check(self):
        sizes, expected, given = self.graph.sizes, copied(self.graph.arguments), copied(self.graph.arguments)
        expected += evaluate(self.kernel, expected, sizes)
        program = Runner(self.parsed()).program(self.target, sizes)
        if not program.launched:
            raise Unsuitable("launches no kernel")
        for kernel in program.launched:
            pyir.Pipeline(self.some_pipeline("expand")).run(kernel, self.target)
            self.compiled(kernel, "")
        with self.on_device() as device:
            given += Runner(program)(*given, sizes=sizes, device=device, target=self.target)
        for found, exact in zip(given, expected, strict=True):
            np.testing.assert_array_equal(found, exact, strict=True)


LEVELS = {"thread": ThreadCase, "vf": VFCase, "tile": TileCase, "products": ProductsCase, "tensor": TensorCase}
