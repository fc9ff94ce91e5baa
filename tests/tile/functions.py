"""Random kernel functions with products in loops. One source runs through pyir, and as plain Python on NumPy.

Factors hold whole numbers from 0 to 3, so every sum is exact. A failure prints the source.
"""

import contextlib
import itertools
import linecache
import random

import numpy as np

import pyir
from pyir import BF16, F8E4M3, F16, F32, I8, I32
from tests.tile.numpy_tiles import NumPyTiles

HEADER = """\
def small(x):
    return tile.rint(x.astype(F32)).astype(I32) & 3

def factor(x):
    return small(x).astype(F32).astype(FACTOR)
"""


class Function:
    """In a `tidy` one the sizes and strides are aligned, as asynchronous copies and Hopper's products need."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.name, self.tidy = f"generated{seed}", self.chance(0.75)
        self.dtype = self.pick(F16, F16, F16, BF16, BF16, F32, I8, F8E4M3)
        self.waves = self.pick(4, 4, 4, 4, 8, 2) if self.tidy else self.pick(1, 2, 3, 4, 4)
        self.rows = self.pick(16, 32, 64, 64, 64, 128) if self.tidy else self.pick(1, 5, 16, 24, 33, 64)
        self.columns = self.pick(16, 32, 48, 64, 64, 128) if self.tidy else self.pick(1, 7, 8, 32, 40)
        if self.dtype is F32:  # without a matrix instruction a thread holds whole rows and columns
            self.rows, self.columns = min(self.rows, 64), min(self.columns, 64)
        self.depth = self.pick(16, 32, 32, 48, 64) if self.tidy else self.pick(3, 8, 16, 24, 32)
        self.grid = self.pick((1, 1), (1, 1), (2, 1), (1, 2))
        self.sizes = {
            "m": self.ragged(self.grid[0] * self.rows),
            "n": self.ragged(self.grid[1] * self.columns),
            "k": self.ragged(self.pick(0, 1, 2, 3, 4, 5, 7) * self.depth),
        }
        self.args, self.lines, self.count = {}, [], itertools.count()
        self.indices, self.factors, self.indent = [], {"a": [], "b": []}, 1
        self.body()
        self.source = f"{HEADER}\ndef {self.name}({', '.join(self.args)}):\n" + "".join(self.lines)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def ragged(self, size):
        return max(0, size - (self.pick(0, 0, 16) * (size > 16) if self.tidy else self.pick(0, 1, 3, 8) * (size > 8)))

    def write(self, line):
        self.lines.append(f"{'    ' * self.indent}{line}\n")

    def named(self, stem, expression):
        self.write(f"{(name := f'{stem}{next(self.count)}')} = {expression}")
        return name

    def argument(self, stem, value):
        self.args[name := f"{stem}{next(self.count)}"] = value
        return name

    @contextlib.contextmanager
    def inside(self, line, *indices):
        outer = self.indices, self.factors
        self.write(line)
        self.indices, self.factors = [*outer[0], *indices], {side: list(names) for side, names in outer[1].items()}
        self.indent += 1
        yield
        self.indent -= 1
        self.indices, self.factors = outer

    def array(self, stem, shape, dtype):
        """Its last two axes lie either way, and its rows may have gaps."""
        is_turned, gap = self.chance(0.3), self.pick(0, 0, 16) if self.tidy else self.pick(0, 1, 8)
        *leading, rows, columns = (*shape[:-2], *shape[:-3:-1]) if is_turned else shape
        array = self.numbers.integers(0, 4, (*leading, rows, columns + gap)).astype(dtype.dtype)[..., :columns]
        return self.argument(stem, array.swapaxes(-1, -2) if is_turned else array)

    def scalar(self, number):
        return self.argument("s", number)

    def index(self):
        return self.pick(*self.indices[-1:] * 8, *self.indices) if self.indices else "0"

    def position(self):
        """Along the sum."""
        if self.chance(0.85):
            return self.index()
        shift = self.pick(self.depth, -16, 16) if self.tidy else self.pick(1, -3, 8)
        return self.pick("0", f"{self.index()} + {shift}", f"small(total.max()).item() * {self.depth}")

    def load(self, axes, dtype):
        """A tile whose axes are two of m, n and k, from an array that has them in either order."""
        is_turned, leading = self.chance(0.5), [self.pick(1, 2)] * self.chance(0.2)
        axes = axes[::-1] if is_turned else axes
        array = self.array("x", (*leading, *[self.sizes[axis] for axis in axes]), dtype)
        origin = [self.pick("0", "1", "block")] * len(leading) + [self.position() if x == "k" else x for x in axes]
        shape = tuple({"m": self.rows, "n": self.columns, "k": self.depth}[axis] for axis in axes)
        options = self.pick("", "", *[f", stages={stages}" for stages in range(1, 6)]) + ", other=1" * self.chance(0.08)
        return f"tile.load({array}, ({', '.join(origin)}), {shape}{options})" + ".T" * is_turned

    def factor(self, side):
        axes, choice = {"a": "mk", "b": "kn"}[side], self.rng.random()
        if choice < 0.25 and self.factors[side]:
            return self.pick(*self.factors[side])
        if choice < 0.33:
            expression = f"factor({self.load(axes, self.pick(I8, F16, F32))})"
        elif choice < 0.45 and side == "a":  # as in attention
            first = "factor(total)" if self.chance(0.5) else self.load("mn", self.dtype)
            expression = f"factor(tile.dot({first}, {self.load('nk', self.dtype)}))"
        else:
            expression = self.load(axes, self.dtype)
        self.factors[side].append(name := self.named(side, expression))
        return name

    def body(self):
        self.write(f"m, n = tile.block_id(0) * {self.rows}, tile.block_id(1) * {self.columns}")
        self.write("block = tile.block_id(0) + tile.block_id(1)")
        self.write(f"total = other = tile.zeros({self.rows, self.columns}, SUM)")
        if self.chance(0.3):
            self.factor("a")
        self.pick(self.loop, self.loop, self.loop, self.loop, self.branch)()
        self.statements(self.pick(0, 0, 1))
        for name in ("total", "other"):
            self.store(name)

    def store(self, name):
        array = self.array("out", (self.sizes["m"], self.sizes["n"]), self.pick(F32, I32))
        self.write(f"tile.store({array}, (m, n), tile.rint({name}.astype(F32)))")

    def statements(self, count):
        simple = [self.product] * 3 + [self.added, self.reduced, self.scanned, self.gathered, self.through_memory]
        simple += [self.swapped, lambda: self.store("total"), self.jump]
        for _ in range(count):
            self.pick(*simple, *[self.loop, self.branch] * (self.indent < 3))()

    def loop(self):
        index, end, step = f"k{next(self.count)}", self.sizes["k"], self.depth
        if self.indent == 1 and self.chance(0.15):  # so that the inner one starts anew
            with self.inside(f"for _ in range({self.scalar(self.pick(0, 2, 3))}):"):
                return self.loop()
        size = f"{self.array('x', (1, end), I8)}.shape[1]"
        bounds = self.pick(
            *[f"0, {size}, {step}"] * 3,
            f"0, literal({end}), {step}",
            f"{self.scalar(self.pick(0, 1, 2, 9))} * {step}, {size}, {step}",
            f"{size} // {step} * {step}, -1, -{step}",
            f"0, {size}, {self.scalar(2)} * {step}",
        )
        start, keeps_last = len(self.lines), self.chance(0.1)
        if keeps_last:
            last = self.named("last", self.load("mk", self.dtype))
            self.factors["a"].append(last)
        with self.inside(f"for {index} in range({bounds}):", index):
            before = self.pick(0, 0, 0, 1)
            self.statements(before)
            self.product()
            self.statements(self.pick(0, 0, 1, 2) - before)
            if keeps_last:
                self.write(f"{last} = {self.factors['a'][-1]}")
        self.stop_at_own_size(start, size)

    def stop_at_own_size(self, start, size):
        """A loop that stops at the size of an array that it loads needs no masks."""
        written = "".join(self.lines[start:])
        sizes = [
            f"{name}.shape[{axis}]"
            for name, array in self.args.items()
            for axis, length in enumerate(np.shape(array))
            if length == self.sizes["k"] and f"load({name}," in written
        ]
        if sizes and self.chance(0.7):
            own = self.pick(*sizes)
            self.lines[start:] = [line.replace(size, own) for line in self.lines[start:]]

    def condition(self):
        by_index = f"{self.index()} // {self.depth} % {self.pick(2, 3)} == {self.scalar(self.pick(0, 1))}"
        return self.pick(by_index, by_index, f"block == {self.pick(0, 1)}", "small(total).sum() % 2 == 0")

    def branch(self):
        for line in [f"if {self.condition()}:", "else:"][: self.pick(1, 2)]:
            with self.inside(line):
                self.loop() if self.indent == 2 and not self.indices else self.statements(1)

    def jump(self):
        with self.inside(f"if {self.condition()}:"):
            self.write(self.pick("break", "continue", "continue", "return") if self.indices else "return")

    def product(self):
        name, factors = self.pick("total", "total", "total", "other"), f"{self.factor('a')}, {self.factor('b')}"
        addend = self.pick(name, name, name, f"small({name}).astype(SUM)", None)
        self.write(f"{name} = tile.dot({factors}, {addend})" if addend else f"{name} = {name} + tile.dot({factors})")

    def added(self):
        self.write(f"total = total + {self.load('mn', self.pick(I8, F16, F32))}.astype(SUM)")

    def reduced(self):
        name, kind = self.pick("total", "other"), self.pick("sum", "max", "argmin")
        source = self.pick("total", self.pick(*self.factors["a"], "total"))
        axis = self.pick(0, 1, None) if source == "total" else self.pick(1, None)
        self.write(f"{name} = {name} + small(small({source}).{kind}(axis={axis}, keepdims=True)).astype(SUM)")

    def scanned(self):
        self.write(f"other = tile.scan(tile.add, small(total), axis={self.pick(0, 1)}).astype(SUM)")

    def gathered(self):
        table, columns = self.array("x", (3, self.columns), I32), f"tile.arange({self.columns})"
        self.write(f"other = other + tile.gather({table}, (small(total) - 1, {columns}), other=2).astype(SUM)")

    def swapped(self):
        self.write("total, other = other, total")

    def through_memory(self):
        """A load of it must not run ahead of the store."""
        array, shape = self.array("kept", (2, self.rows, self.depth), self.dtype), (self.rows, self.depth)
        load = f"tile.load({array}, (block, 0, 0), {shape}, stages={self.pick(None, 2, 3)})"
        steps = [
            lambda: self.write(f"total = tile.dot({load}, {self.factor('b')}, total)"),
            lambda: self.write(f"tile.store({array}, (block, 0, 0), {self.factor('a')})"),
        ]
        for step in self.rng.sample(steps, 2):
            step()

    def defined(self, tile, literal):
        file = f"<{self.name} {hash(self.source)}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        types = {"F32": F32, "I32": I32, "FACTOR": self.dtype, "SUM": I32 if self.dtype is I8 else F32}
        exec(compile(self.source, file, "exec"), space := {"tile": tile, "literal": literal, **types})
        return space[self.name]

    def copies(self):
        """Each keeps its strides."""
        return [_copy(argument) if isinstance(argument, np.ndarray) else argument for argument in self.args.values()]

    @property
    def kernel(self):
        return pyir.kernel(waves=self.waves)(self.defined(pyir.tile, _literal))

    def check(self, **options):
        self.check_call(lambda *args: self.kernel(*args, grid=self.grid, **options))

    def check_call(self, call):
        actual, expected = self.copies(), self.copies()
        for block in np.ndindex(self.grid):
            self.defined(NumPyTiles(block), int)(*expected)
        said = f"{self.dtype}, {self.waves} waves, grid {self.grid}, sizes {self.sizes}\n{self.source}"
        try:
            call(*actual)
            for name, *pair in zip(self.args, actual, expected, strict=True):
                np.testing.assert_array_equal(*[np.asarray(each, np.float64) for each in pair], name)
        except Exception as error:
            error.add_note(said)
            raise


def _literal(number):
    return pyir.builder().literal(number)


def _copy(array):
    if not array.size:
        return array
    whole = array.base.copy()
    return np.lib.stride_tricks.as_strided(whole, array.shape, array.strides)
