"""Draws formulas of every kind of tensor op. They hold integers, so any order of summing gives the same bits."""

import math
import random

import numpy as np

import pyir
from pyir import I8, I64
from pyir.index import views
from pyir.index.expr import Expr, size
from pyir.index.expr_text import point_in
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.shapes import as_expr, as_size
from pyir.ops.tensor.views import attributes_of


def shape(value):
    return [as_expr(own) for own in value.type.shape]


class Graph:
    """`formula` holds for `sizes`, and `arguments` fit it. `long` is one length that is to come up often."""

    def __init__(self, seed, steps=10, long=8, without=()):
        self.random = draw = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        self.sizes = {"m": draw.choice([0, 1, 2, 3, 3, 5, 5]), "n": draw.choice([1, 2, 4])}
        self._lengths = [Expr.of(own) for own in (1, 2, 2, 3, 4, 4, 6, long, long, size("m"), 2 * size("n"))]
        self._lengths += [Expr.of(0)] * (draw.random() < 0.1)
        self._most = 64 * long
        self.b = b = pyir.IRBuilder("drawn")
        self.formula, self.arguments, self.values = b.kernel, [], []
        self.values.append(self.parameter(self.any_shape()))
        makers = {"map": 8, "viewed": 6, "reduce": 3, "normalised": 2, "joined": 1, "fold": 0.5, "scan": 1, "sort": 1}
        makers |= {"gather": 2, "scatter": 2, "matmul": 2, "updated": 1}
        makers = {name: weight for name, weight in makers.items() if name not in without}
        self._assigned = {}
        for name in draw.choices(list(makers), list(makers.values()), k=draw.randint(1, steps)):
            made = getattr(self, name)(self.pick())
            self.values += [value for value in made if self.count(value) <= self._most]
        self._finish()

    def _finish(self):
        for parameter in [value for value in self.formula.body.args if isinstance(value.type, TensorType)]:
            alike = [value for value in self.values if value.type == parameter.type]
            if alike and self.random.random() < 0.25:
                self._assigned.setdefault(parameter, self.random.choice(alike))
        for parameter, value in self._assigned.items():
            self.b.tensor.assign(parameter, value)
        results = [value for value in self.values if not value.users or self.random.random() < 0.1]
        self.b.op("tensor.return", *results)
        pyir.Pipeline("dce").run(self.formula)

    def actual(self, length):
        return length.evaluate(self.sizes)

    def count(self, value):
        return math.prod(map(self.actual, shape(value)))

    def pick(self):
        return self.random.choice(self.values[-3:] if self.random.random() < 0.7 else self.values)

    def any_shape(self):
        lengths = self.random.choices(self._lengths, k=self.random.choice([0, 1, 2, 2, 2, 3, 3]))
        return lengths if math.prod(map(self.actual, lengths)) <= self._most else self.any_shape()

    def parameter(self, lengths, low=-9, high=10):
        self.arguments.append(self._numbers.integers(low, high, [*map(self.actual, lengths)]))
        self.arguments[-1] = np.asarray(self.arguments[-1])
        return self.b.param(f"x{len(self.arguments)}", TensorType(I64, [*map(as_size, lengths)]))

    def scalar(self):
        if self.random.random() < 0.5:
            return self.b.const(self.random.randint(-3, 3), I64)
        self.arguments.append(self.random.randint(-3, 3))
        return self.b.param(f"x{len(self.arguments)}", I64)

    def view(self, x, view, *other):
        return self.b.tensor.view(x, *other, **attributes_of(view))

    def iota(self, lengths, index):
        return self.b.tensor.iota(**attributes_of(views.View.of(lengths, lambda i: [index(i)])))

    def apply(self, op, *operands, **options):
        return self.b.tensor.map(*operands, op=f"arith.{op}", options=tuple(options.items()))

    def partner(self, lengths):
        """A value that broadcasts to these lengths."""
        fitting = [
            value
            for value in self.values
            if len(shape(value)) <= len(lengths)
            and all(own in (other, Expr.of(1)) for own, other in zip(shape(value)[::-1], lengths[::-1], strict=False))
        ]
        chance = self.random.random()
        if fitting and chance < 0.6:
            return self.random.choice(fitting)
        if chance > 0.9:
            return self.scalar()
        if chance > 0.85:
            return self.iota(lengths, lambda i: sum(i[::2]) + size("m"))
        part = lengths[self.random.choice([0, 0, 1, 2]) :]
        self.values.insert(0, self.parameter([self.random.choice([own, own, own, Expr.of(1)]) for own in part]))
        return self.values[0]

    def map(self, x):
        if self.random.random() < 0.1:  # an expensive one
            return [self.apply("div", x, self.b.const(2, I64))]
        return [self.apply(self.random.choice(["add", "sub", "mul", "xor"]), x, self.partner(shape(x)))]

    def _reshaped(self, lengths):
        factors = []
        for length in lengths:
            inner = self.random.choice([own for own in (1, 2, 3, 4) if length % own == Expr.of(0)])
            factors += self.random.sample([length // inner, Expr.of(inner)], 2)
        if self.random.random() < 0.2:
            self.random.shuffle(factors)
        cuts = sorted(self.random.choices(range(len(factors) + 1), k=self.random.randint(0, 3)))
        return [math.prod(factors[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    def viewed(self, x):
        draw, lengths = self.random, shape(x)
        choices = [
            lambda: views.transposed(lengths, draw.sample(range(len(lengths)), len(lengths))),
            lambda: views.reshaped(lengths, self._reshaped(lengths)),
        ] * 3 + [lambda: views.broadcast(lengths, [2, *[3 if own.constant == 1 else own for own in lengths]])]
        if lengths:
            axis = draw.randrange(len(lengths))
            length, step = lengths[axis], draw.choice([1, 1, 2])
            if draw.random() < 0.15:
                before, after = ([draw.randint(0, 2) * (own == axis) for own in range(len(lengths))] for _ in "ab")
                return [self.view(x, views.padded(lengths, before, after), self.scalar())]
            choices += [lambda: views.flipped(lengths, [axis]), lambda: views.repeated(lengths, axis, 2)]
            if self.actual(length):
                start = draw.randrange(min(self.actual(length), 3))
                choices += [
                    lambda: views.sliced(lengths, axis, start, (length - start + step - 1) // step, step),
                    lambda: views.sliced(lengths, axis, 0, length - start),
                    lambda: views.selected(lengths, axis, start),
                    lambda: views.rolled(lengths, axis, 1),
                ]
        return [self.view(x, draw.choice(choices)())]

    def joined(self, x):
        """Its two parts along the last axis, swapped."""
        if not (lengths := shape(x)) or self.actual(lengths[-1]) < 2:
            return []
        cut, zeros = lengths[-1] // 2, [0] * (len(lengths) - 1)
        rest, other = lengths[-1] - cut, self.b.const(0, I64)
        first = self.map(self.view(x, views.sliced(lengths, len(zeros), cut, rest)))[0]
        second = self.view(x, views.sliced(lengths, len(zeros), 0, cut))
        first = self.view(first, views.padded(shape(first), [*zeros, 0], [*zeros, cut]), other)
        second = self.view(second, views.padded(shape(second), [*zeros, rest], [*zeros, 0]), other)
        return [self.apply("add", first, second)]

    def _has_rows(self, x):
        return bool(shape(x)) and self.actual(shape(x)[-1]) > 0

    def reduce(self, x):
        kind = self.random.choice(["sum", "max", "argmin"]) if self._has_rows(x) else "sum"
        return [self.b.tensor.reduce(x, kind=kind, keepdims=self.random.random() < 0.5)] if shape(x) else []

    def normalised(self, x):
        """Less its sum over some axes, which views bring to the end."""
        lengths = shape(x)
        axes = self.random.sample(range(len(lengths)), len(lengths))
        kept = axes[: self.random.randint(0, len(axes))]
        moved = self.view(x, views.transposed(lengths, axes))
        rows = [*shape(moved)[: len(kept)], math.prod(shape(moved)[len(kept) :])]
        total = self.b.tensor.reduce(self.view(moved, views.reshaped(shape(moved), rows)), kind="sum")
        total = self.map(total)[0] if self.random.random() < 0.5 else total
        spread = self.view(total, views.View.of(lengths, lambda i: [i[axis] for axis in kept]))
        return [total, self.apply("sub", x, spread)]

    def fold(self, x):
        if not self._has_rows(x):
            return []
        step, other = self.scalar(), self.map(x)[0]
        return list(self.b.tensor.fold(x, other, combine=lambda a, b, c, d: (a + c + step, b ^ d)))

    def scan(self, x):
        return [self.b.tensor.scan(x, combine=lambda p, q: p + q)] if shape(x) else []

    def sort(self, x):
        if not shape(x):
            return []
        count = self.random.choice([None, self.random.randint(0, self.actual(shape(x)[-1]))])
        return list(self.b.tensor.sort(x, descending=self.random.random() < 0.5, count=count))

    def _indices(self, x, *, distinct):
        """One axis is looked up or sliced, and the others are passed through."""
        lengths = shape(x)
        axis = self.random.randrange(len(lengths))
        length, rest = self.actual(lengths[axis]), [Expr.of(1)] * (len(lengths) - axis - 1)
        count = self.random.randint(1, length)
        space = [*lengths[:axis], Expr.of(count), *lengths[axis + 1 :]]
        chance = self.random.random()
        if chance < 0.35:
            start = self.random.randint(0, length - count)
            at = self.iota(space, lambda i: i[axis] + start)
        else:
            at = self.parameter([space[axis], *rest] if distinct or chance < 0.7 else space, -length, length)
            if distinct:
                self.arguments[-1].flat = self._numbers.permutation(length)[:count] - length * (chance < 0.6)
            if self.random.random() < 0.3:  # computed, and not merely loaded
                at = self.apply("xor", at, self.b.const(-1, I64))
        return space, [at if own == axis else self.iota(space, lambda i, own=own: i[own]) for own in range(len(space))]

    def gather(self, x):
        return [self.b.tensor.gather(x, *self._indices(x, distinct=False)[1])] if shape(x) and self.count(x) else []

    def scatter(self, x):
        if not shape(x) or not self.count(x):
            return []
        combine = self.random.choice(["set", "set", "add", "max"])
        space, indices = self._indices(x, distinct=combine == "set")
        if self.random.random() < 0.4:  # from the array itself
            own = (
                indices
                if self.random.random() < 0.6
                else [self.iota(space, lambda i, at=at: at) for at in point_in(space)]
            )
            value = self.map(self.b.tensor.gather(x, *own))[0]
        else:
            value = self.partner(space)
        return [self.b.tensor.scatter(x, value, *indices, combine=combine)]

    def updated(self, _):
        """A parameter is written in place, once or twice."""
        parameter = self.random.choice([value for value in self.values if value.op is None])
        made = self.scatter(self._assigned.get(parameter, parameter))
        self._assigned |= dict.fromkeys([parameter], *made) if made else {}
        return made

    def matmul(self, x):
        if len(lengths := shape(x)) < 2:
            return []
        left, columns = self.apply("cast", x, to=I8), self.random.choice(self._lengths)
        products = []
        for _ in range(self.random.choice([1, 1, 2, 3])):
            columns = columns if self.random.random() < 0.6 else self.random.choice(self._lengths)
            right = self.apply("cast", self.parameter([columns, lengths[-1]]), to=I8)
            if self.random.random() < 0.2:
                right = self.view(right, views.flipped(shape(right), [0]))
            products.append(self.apply("cast", self.b.tensor.matmul(left, right), to=I64))
        return products
