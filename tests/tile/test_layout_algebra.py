"""Layouts and swizzles against brute force."""

import collections
import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir
from pyir.index import Layout, Swizzle
from pyir.index.layout import Block
from pyir.index.swizzle import Banks, conflict_free
from pyir.targets.matrix import ATOMS
from tests.tile.programs import random_layout

SHAPES = st.lists(st.integers(1, 12), max_size=3).map(tuple)
SEEDS = st.integers(0, 1 << 20)
SIZES = st.integers(1, 70) | st.sampled_from([16, 24, 32, 64])
SMALL = Block(4, 2)


def holdings(layout, shape):
    """For each thread, the elements that it holds, by the definition."""
    held = []
    for thread in range(1 << len(layout.steps)):
        steps = [step for bit, step in enumerate(layout.steps) if thread >> bit & 1]
        masks, own = (np.sum([(0,) * len(shape), *some], axis=0, dtype=int) for some in (layout.steps, steps))
        held.append({point for point in np.ndindex(shape) if (np.array(point, int) & masks == own).all()})
    return held


def test_the_worked_examples():
    layout = Layout(lanes=((0, 2), (0, 4)), waves=((1, 0),))
    assert layout.offset(7) == (1, 6)
    assert layout.registers((3, 20)) == tuple(itertools.product((0, 2), (0, 1, 8, 9, 16, 17)))
    swizzle = Swizzle(shape=(4, 4), box=(1, 4), bases=((1, 2), (1, 2)))
    assert swizzle.flaw() is None and swizzle.place((3, 1)) == 3 * 4 + 2


@settings(max_examples=40)
@given(SHAPES, SEEDS)
def test_offsets_and_registers_give_each_element_to_one_thread_and_its_copies(shape, seed):
    layout = random_layout(random.Random(seed), SMALL, shape)
    held, every = holdings(layout, shape), set(np.ndindex(shape))
    for thread, expected in enumerate(held):
        points = [tuple(np.add(layout.offset(thread), register).astype(int)) for register in layout.registers(shape)]
        assert set(points) & every == expected and len(set(points)) == len(points)
    firsts = [point for thread, own in enumerate(held) if not thread & layout.copy_bits() for point in own]
    assert sorted(firsts) == sorted(every)


@settings(max_examples=80)
@given(st.lists(st.sampled_from([1, 2, 2, 3, 4]), min_size=1, max_size=4), SEEDS)
def test_a_reshaped_layout_leaves_each_element_in_its_thread(factors, seed):
    rng = random.Random(seed)
    cuts = [sorted([0, len(factors), *rng.choices(range(len(factors)), k=rng.randrange(3))]) for _ in range(2)]
    shape, result = (tuple(math.prod(factors[i:j]) for i, j in itertools.pairwise(own)) for own in cuts)
    layout = random_layout(rng, SMALL, shape)
    reshaped = layout.reshaped(shape, result)
    if reshaped is not None:
        flat = [
            [{np.ravel_multi_index(point, sizes) for point in own} for own in holdings(which, sizes)]
            for which, sizes in ((layout, shape), (reshaped, result))
        ]
        assert flat[0] == flat[1] and reshaped.flaw(len(result)) is None


@pytest.mark.parametrize(
    ("shape", "result", "is_free"),
    [((6, 8), (48,), True), ((7,), (7, 1), True), ((16, 4), (2, 32), True), ((6, 10), (60,), False)],
)
def test_which_reshapes_are_free(shape, result, is_free):
    assert (SMALL.blocked(shape).reshaped(shape, result) is not None) == is_free


@settings(max_examples=40)
@given(SHAPES, SEEDS)
def test_a_thread_holds_what_it_needs_for_a_broadcast(result, seed):
    rng = random.Random(seed)
    layout, shape = random_layout(rng, SMALL, result), tuple(rng.choice((1, size)) for size in result[1:])
    source = layout.before_broadcast(shape, result)
    for has, needs in zip(holdings(source, shape), holdings(layout, result), strict=True):
        assert {tuple(np.mod(point[1:], shape).astype(int)) for point in needs} <= has
    assert Layout.of_broadcast([(source, shape), (layout, result)], result) == layout


@pytest.mark.parametrize(
    ("shape", "registers"), [((768,), 4), ((8, 768), 24), ((3, 1024), 12), ((4099,), 19), ((5120,), 20)]
)
def test_sizes_are_not_padded_to_a_power_of_two(shape, registers):
    assert len(Block(64, 4).blocked(shape, [(len(shape) - 1, 4)]).registers(shape)) <= registers


@pytest.mark.parametrize("atom", ATOMS.values(), ids=ATOMS)
def test_a_fragment_is_a_layout(atom):
    for fragment in (atom.a, atom.b, atom.c, atom.c.transposed):
        rows, columns = fragment.coordinates
        for lane in (0, 5, len(rows) - 1):
            points = np.add(fragment.layout.offset(lane), fragment.layout.registers(fragment.shape))
            assert sorted(map(tuple, points)) == sorted(zip(rows[lane], columns[lane], strict=True))


def access_width(swizzle, layout):
    return min(swizzle.width, layout.run(swizzle.axis, swizzle.shape[swizzle.axis]))


def worst_conflict(swizzle, layout, nbytes, banks, groups):
    """The most words of one bank that a group of lanes touches in one access."""
    width = access_width(swizzle, layout)
    worst, firsts = 0, [r for r in layout.registers(swizzle.shape) if r[swizzle.axis] % width == 0]
    for register, lanes in itertools.product(firsts[:2] + firsts[-1:], groups):
        points = [np.add(layout.offset(lane), register) for lane in lanes]
        starts = [swizzle.place(tuple(map(int, point))) * nbytes for point in points if (point < swizzle.shape).all()]
        words = {(start + byte) // 4 for start in starts for byte in range(width * nbytes)}
        worst = max([worst, *collections.Counter(word % (banks.line_bytes // 4) for word in words).values()])
    return worst


def neighbours(lanes, banks, nbytes):
    return np.arange(lanes).reshape(-1, min(lanes, banks.line_bytes // max(nbytes, 4))).tolist()


@settings(max_examples=60)
@given(st.tuples(SIZES, SIZES), st.sampled_from([1, 2, 4, 8]), SEEDS)
def test_a_swizzle_gives_each_element_a_place_and_has_no_bank_conflicts(shape, nbytes, seed):
    rng = random.Random(seed)
    block, banks = Block(rng.choice((32, 64)), 2), Banks(rng.choice((128, 256)))
    writer, reader = (
        rng.choice(
            [random_layout(rng, block, shape), block.blocked(shape, [(rng.randrange(2), rng.choice((1, 2, 8)))])]
        )
        for _ in range(2)
    )
    swizzle = conflict_free(shape, nbytes, writer, reader, banks)
    places = {swizzle.place(point) for point in np.ndindex(shape)}
    assert swizzle.flaw() is None and len(places) == math.prod(shape) and max(places) < swizzle.size
    for layout in (writer, reader):
        groups = neighbours(block.wave_size, banks, nbytes * access_width(swizzle, layout))
        assert worst_conflict(swizzle, layout, nbytes, banks, groups) == 1


@pytest.mark.parametrize("depth", [32, 64, 128])
@pytest.mark.parametrize("atom", ["mfma_f32_32x32x8_f16", "mfma_f32_16x16x16_f16"])
def test_cdna_reads_a_factor_without_conflicts_though_it_pairs_distant_lanes(depth, atom):
    shape, banks, rows = (128, depth), Banks(128, (1, 2, 20)), ATOMS[atom].shape[0].bit_length() - 1
    writer = Block(64, 4).blocked(shape, [(1, 8)])
    reader = Layout([(1 << bit, 0) if bit < rows else (0, 8 << bit - rows) for bit in range(6)], [(32, 0), (0, 0)])
    quads = [(0, 20), (4, 16), (8, 28), (12, 24)]
    groups = [[half + first + i for first in pair for i in range(4)] for half in (0, 32) for pair in quads]
    swizzle = conflict_free(shape, 2, writer, reader, banks)
    assert (swizzle.width, swizzle.size) == (8, 128 * depth)
    assert worst_conflict(swizzle, reader, 2, banks, groups) == 1
    assert worst_conflict(swizzle, writer, 2, banks, neighbours(64, banks, 16)) == 1
    unswizzled = Swizzle(shape, (1, 1), ((), ()), axis=1, width=8)
    assert worst_conflict(unswizzled, reader, 2, banks, groups) > 1


@pytest.mark.parametrize("steps", [{"lanes": [1, 2]}, {"lanes": None}, {"lanes": [(1,)], "waves": 2}])
def test_a_malformed_layout_is_refused_where_it_is_used(steps):
    b = pyir.IRBuilder("malformed", waves=1)
    with pytest.raises(pyir.DeduceError, match=r"test_layout_algebra.py:\d+: .* layout.\w+ must be of kind tuple"):
        b.tile.broadcast(b.const_f32(0), shape=(64,), layout=Layout(**steps))
