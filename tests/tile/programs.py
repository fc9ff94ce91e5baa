"""Random tile programs, each built together with what NumPy computes for it.

Every tile holds small whole numbers as i32, and passes through other types inside a step, so results are exact.
"""

import math
import random

import attrs
import numpy as np

from pyir import BF16, F8E4M3, F16, F32, I1, I8, I16, I32, I64, IRBuilder, PtrType
from pyir.index.layout import Block, along, bits_below
from tests.tile.kernels import apply

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 40, 64)
MODULUS = 61
MOST_ELEMENTS = 1500


def random_layout(rng, block, shape):
    """With copies, and with steps that pass the tile's end."""
    steps = [along(axis, bit, len(shape)) for axis, size in enumerate(shape) for bit in bits_below(size)]
    spare = [(0,) * len(shape), *[along(axis, 2 << size.bit_length(), len(shape)) for axis, size in enumerate(shape)]]
    wanted = block.lane_bits + block.wave_bits
    steps += rng.sample(spare, 1) + spare[:1] * max(0, wanted - 1 - len(steps))
    return block.layout(rng.sample(steps, wanted), len(shape))


def window(array, origin, shape):
    """The indices of a window's elements, and which of them lie inside the array."""
    extents = (1,) * (array.ndim - len(shape)) + shape
    indices = [(axis + start).reshape(shape) for axis, start in zip(np.indices(extents), origin, strict=True)]
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, array.shape, strict=True)], axis=0)
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=True)), inside


@attrs.frozen
class Tile:
    """A value, and what NumPy has for it."""

    value: object
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


class Program:
    def __init__(self, seed, target, steps, only="step_"):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.block = Block(target.wave_size, self.rng.choice((1, 2, 3, 4, 4, 4)))
        self.b, self.args, self.expected = IRBuilder(f"tiles{seed}", waves=self.block.waves), [], []
        self.kernel = self.b.kernel
        kinds = [getattr(self, name) for name in dir(self) if name.startswith(only)]
        tile = self.source(self.shape() if only == "step_" else (17, 24))
        for _ in range(steps):
            tile = self.rng.choice(kinds)(tile)
            if self.rng.random() < 0.3:
                self.step_store_and_load(tile)
        self.store(tile, tile.shape, (0,) * len(tile.shape))

    def shape(self):
        while math.prod(shape := tuple(self.rng.choices(SIZES, k=self.rng.choice((1, 2, 2, 2, 3))))) > MOST_ELEMENTS:
            pass
        return shape

    def scalar(self, number):
        """As a constant, as a parameter, or as a known multiple of one."""
        if self.rng.random() < 0.6:
            return self.b.const(number, I32)
        factor = self.rng.choice((1, math.gcd(number, 8)))
        self.args.append(number // factor)
        self.expected.append(None)
        type = self.rng.choice((I32, I32, I64))
        return self.b.param(f"n{len(self.args)}", type) * factor

    def pointer(self, flat):
        """The parameter, and the array that NumPy works on."""
        self.args.append(flat)
        self.expected.append(flat.copy())
        options = {"align": self.rng.choice((None, 16, 16)), "noalias": self.rng.random() < 0.7}
        elem = {np.int8: I8, np.int16: I16, np.int32: I32}[flat.dtype.type]
        return self.b.param(f"p{len(self.args)}", PtrType(elem), **options), self.expected[-1]

    def array(self, sizes):
        """The keywords of an access, and NumPy's view. The axes lie in any order, with gaps."""
        order = self.rng.sample(range(len(sizes)), len(sizes)) if self.rng.random() < 0.3 else range(len(sizes))
        strides, length = [0] * len(sizes), 1
        for axis in reversed(order):
            strides[axis] = length
            length *= sizes[axis] + self.rng.choice((0, -sizes[axis] % 8))
        dtype = self.rng.choice((np.int8, np.int16, np.int32))
        ptr, flat = self.pointer(self.numbers.integers(0, MODULUS, length).astype(dtype))
        view = np.lib.stride_tricks.as_strided(flat, sizes, [stride * flat.itemsize for stride in strides])
        return {"ptr": ptr, "sizes": [*map(self.scalar, sizes)], "strides": [*map(self.scalar, strides)]}, view

    def sizes_and_origin(self, shape):
        extents = (1,) * (self.rng.random() < 0.2) + shape
        sizes = [max(1, extent + self.rng.choice((0, 0, 8, 3, -1, -8))) for extent in extents]
        return sizes, [
            self.rng.choice((0, 0, 0, 8, 1, -2, -8) if extent > 8 else (0, 0, 0, 0, 1)) for extent in extents
        ]

    def load(self, keywords, view, origin, shape):
        indices, inside = window(view, origin, shape)
        other = self.rng.choice((None, 7))
        value = self.b.tile.load(**keywords, origin=[*map(self.scalar, origin)], shape=shape, other=other)
        return Tile(self.cast(value, I32), np.where(inside, view[indices], other or 0).astype(np.int64))

    def store(self, tile, sizes, origin):
        keywords, view = self.array(sizes)
        value = self.cast(tile.value, keywords["ptr"].type.element)
        self.b.tile.store(**keywords, value=value, origin=[*map(self.scalar, origin)])
        indices, inside = window(view, origin, tile.shape)
        for point in np.argwhere(inside):
            view[tuple(index[*point] for index in indices)] = tile.array[*point]
        return keywords, view

    def source(self, shape):
        choice = self.rng.random()
        if choice < 0.1:
            return Tile(self.b.tile.full(5, shape=shape), np.full(shape, 5))
        if choice < 0.25:
            numbers = self.b.tile.reshape(self.b.tile.arange(size=math.prod(shape)), shape=shape)
            return self.small(numbers, np.arange(math.prod(shape)).reshape(shape))
        sizes, origin = self.sizes_and_origin(shape)
        return self.load(*self.array(sizes), origin, shape)

    def cast(self, value, to):
        if value.type.element is to:
            return value
        return apply(self.b, "arith.cast", value, to=to)

    def small(self, value, array):
        value = apply(self.b, "arith.mod", value, self.b.const(MODULUS, value.type.element))
        return Tile(self.cast(value, I32), np.asarray(array % MODULUS))

    def axis(self, tile):
        return self.rng.randrange(-len(tile.shape), len(tile.shape))

    def step_map(self, x):
        shape = tuple(self.rng.choice((size, size, 1)) for size in x.shape[self.rng.randrange(2) :])
        y = self.source(shape)
        if self.rng.random() < 0.5:
            return self.small(apply(self.b, "arith.add", y.value, x.value), y.array + x.array)
        divisor = apply(self.b, "arith.add", y.value, self.b.const(1, I32))
        return Tile(apply(self.b, "arith.div", x.value, divisor), np.asarray(x.array // (y.array + 1)))

    def step_broadcast(self, x):
        shape = tuple(self.rng.choice(SIZES[:9]) if size == 1 else size for size in (1, *x.shape)[-3:])
        if math.prod(shape) > MOST_ELEMENTS:
            return x
        return Tile(self.b.tile.broadcast(x.value, shape=shape), np.broadcast_to(x.array, shape))

    def step_transpose(self, x):
        axes = tuple(self.rng.sample(range(len(x.shape)), len(x.shape)))
        return Tile(self.b.tile.transpose(x.value, axes=axes), x.array.transpose(axes))

    def step_reshape(self, x):
        size = x.array.size
        first = self.rng.choice([count for count in range(1, size + 1) if size % count == 0])
        shape = self.rng.choice([(size,), (first, size // first), (first, 1, size // first)])
        return Tile(self.b.tile.reshape(x.value, shape=shape), x.array.reshape(shape))

    def step_convert(self, x):
        elem = self.rng.choice((I1, I8, F16, F32, I64))
        value = self.cast(x.value, elem)
        for _ in range(2):
            value = self.b.tile.convert(value, layout=random_layout(self.rng, self.block, x.shape))
        array = x.array & 1 if elem is I1 else x.array
        return Tile(self.cast(self.b.tile.convert(value), I32), np.asarray(array))

    def in_any_layout(self, x):
        is_fixed = self.rng.random() < 0.5
        return self.b.tile.convert(x.value, layout=random_layout(self.rng, self.block, x.shape) if is_fixed else None)

    def step_reduce(self, x):
        if not x.shape:
            return x
        kind = self.rng.choice(("sum", "max", "min", "nanmax", "argmax", "argmin"))
        options = {"axis": self.axis(x), "keepdims": self.rng.random() < 0.5}
        value = self.b.tile.reduce(self.cast(self.in_any_layout(x), self.rng.choice((I32, F32))), kind=kind, **options)
        reduced = self.small(self.cast(value, I32), getattr(np, kind)(x.array, **options))
        if not options["keepdims"]:
            return reduced
        return self.small(apply(self.b, "arith.add", x.value, reduced.value), x.array + reduced.array)

    def step_fold(self, x):
        if not x.shape:
            return x
        axis = self.axis(x)
        total, parity = self.b.tile.fold(
            self.in_any_layout(x), x.value, axis=axis, combine=lambda a, i, c, j: (a + c + 1, i ^ j)
        )
        expected = x.array.sum(axis) + x.shape[axis] - 1 + np.bitwise_xor.reduce(x.array, axis)
        return self.small(apply(self.b, "arith.add", total, parity), expected)

    def step_scan(self, x):
        if not x.shape:
            return x
        axis = self.axis(x)
        total, first = self.b.tile.scan(
            self.in_any_layout(x), x.value, axis=axis, combine=lambda a, i, c, j: (a + c, i)
        )
        return self.small(apply(self.b, "arith.add", total, first), x.array.cumsum(axis) + x.array.take([0], axis))

    def step_dot(self, x):
        if len(x.shape) != 2 or max(x.shape) > 64:
            return self.step_reshape(x)
        elem = self.rng.choice((F16, F16, BF16, F32, I8, F8E4M3))
        columns = self.rng.choice([size for size in SIZES if size * x.shape[0] <= MOST_ELEMENTS])
        y, c = self.source((x.shape[1], columns)), self.source((x.shape[0], columns))
        factors = [self.cast(self.cast(apply(self.b, "arith.land", t.value, 7), F32), elem) for t in (x, y)]
        addend = self.cast(self.in_any_layout(c), I32 if elem is I8 else F32)
        total = self.b.tile.convert(self.b.tile.dot(*factors, addend))
        if elem is not I8:  # some hardware is not exact even on small whole numbers
            total = apply(self.b, "arith.fadd", total, 0.5)
        return self.small(self.cast(total, I32), (x.array & 7) @ (y.array & 7) + c.array)

    def step_store_and_load(self, x):
        sizes, origin = self.sizes_and_origin(x.shape)
        keywords, view = self.store(x, sizes, origin)
        return self.load(keywords, view, [start - self.rng.randrange(2) for start in origin], x.shape)

    def step_indexed(self, x):
        size = 50
        ptr, table = self.pointer(self.numbers.integers(0, MODULUS, size).astype(np.int32))
        indices, at = apply(self.b, "arith.sub", x.value, 5), x.array - 5
        inside = (at >= 0) & (at < size)
        self.b.tile.atomic(ptr, self.scalar(size), indices, x.value)
        np.add.at(table, at[inside], x.array[inside])
        gathered = np.where(inside, table[np.clip(at, 0, size - 1)], 3)
        result = self.small(self.b.tile.gather(ptr, size, indices, 3), gathered)
        numbers = self.b.tile.reshape(self.b.tile.arange(size=at.size), shape=x.shape)
        self.b.tile.scatter(ptr, size, apply(self.b, "arith.sub", 55, numbers), x.value)
        for number, value in enumerate(x.array.flat):
            if 0 <= 55 - number < size:
                table[55 - number] = value
        return result

    def step_loop(self, x):
        """It carries a tile and its transpose, and swaps them in each trip."""
        b, trips, y = self.b, self.rng.randrange(4), self.source(x.shape)
        axes = tuple(reversed(range(len(x.shape))))
        carried = [("first", x.value), ("second", b.tile.transpose(y.value, axes=axes))]
        loop = b.scf_for_iter(0, b.cast(self.scalar(trips), I32), 1, carried)
        with loop as (i, (first, second)):
            total = apply(b, "arith.add", b.tile.transpose(second, axes=axes), apply(b, "arith.add", first, i))
            b.scf_yield(total, b.tile.transpose(first, axes=axes))
        first, second = x.array, y.array
        for i in range(trips):
            first, second = first + second + i, first
        return self.small(loop.results[0], first)

    def step_branch(self, x):
        b, y = self.b, self.source(x.shape)
        total = b.tile.item(b.tile.reduce(b.tile.reshape(x.value, shape=(x.array.size,)), kind="sum"))
        is_even = b.cmp_eq(total & 1, 0)
        branch = b.scf_if_else(is_even)
        with branch as (then, other):
            with then:
                b.scf_yield(b.tile.convert(self.in_any_layout(y)))
            with other:
                b.scf_yield(b.zeros(x.value.type))
        chosen = b.select(is_even, branch.results[0], x.value)
        return Tile(chosen, x.array if x.array.sum() % 2 else y.array)

    def check(self, launch):
        args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in self.args]
        launch(self.kernel, 1, args)
        for param, actual, expected in zip(self.kernel.params, args, self.expected, strict=True):
            if expected is not None:
                np.testing.assert_array_equal(actual, expected, f"{param.name} of\n{self.kernel}")
