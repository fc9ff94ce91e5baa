"""Tiles go to and from LDS by `ldmatrix`, `stmatrix` and transposing reads, wherever one fits."""

import collections
import random

import numpy as np
import pytest

import pyir
from pyir import I8, I16, I32, tile
from pyir.index.layout import Layout, along, bits_below
from pyir.index.swizzle import Banks
from pyir.ops.tile.transfers import best_swizzle, route
from pyir.ops.tile.types import TileType
from pyir.passes.prepare import prepare
from pyir.targets.transfers import TRANSFERS
from tests.tile.test_layout_algebra import neighbours, worst_conflict
from tests.tile.test_rings import product, whole_numbers

ELEMENTS = {1: I8, 2: I16, 4: I32}


@pyir.kernel(waves=2)
def converted(x, y, *, shape, first, second):
    tile.store(y, (0, 0), tile.convert(tile.load(x, (0, 0), shape, layout=first), second))


def layout_that_fits(transfer, shape, axis, rng):
    """The lanes that share a row lie along `axis`, and all else is chance."""
    steps = [along(i, bit, 2) for i, size in enumerate(shape) for bit in bits_below(size)]
    others = [step for step in steps if not 0 < step[axis] < transfer.width]
    rng.shuffle(others)
    lanes = [along(axis, column, 2) if column else others.pop() for _, column in transfer.held.lane_steps]
    return Layout(lanes, [others.pop()])


def describe(transfer):
    return (
        f"{transfer.op}-{transfer.nbytes}-{'-'.join(str(value) for _, value in transfer.options)}-{transfer.held.slots}"
    )


@pytest.mark.parametrize("transfer", TRANSFERS, ids=describe)
def test_each_transfer_moves_a_tile(hopper, transfer):
    rng, target = random.Random(describe(transfer)), pyir.TARGETS["gfx950" if transfer.feature == "cdna4" else "sm_90"]
    if hopper.name != "sim" and target != hopper.target:
        pytest.skip(f"it needs {target}")
    elem, axis = ELEMENTS[transfer.nbytes], rng.randrange(2)
    size = 2 * target.wave_size * transfer.held.slots  # one transfer's worth, so that no larger one fits
    shape = (2 * transfer.width, size // (2 * transfer.width))[:: 1 - 2 * axis]
    dealt = layout_that_fits(transfer, shape, axis, rng)
    plain = pyir.index.layout.Block(target.wave_size, 2).blocked(shape, [(axis, transfer.width)])
    first, second = (dealt, plain) if transfer.stores else (plain, dealt)
    x = np.arange(size).reshape(shape).astype(elem.dtype)
    y = np.zeros_like(x)
    converted(x, y, grid=1, shape=shape, first=first, second=second, device=hopper.name, target=target)
    np.testing.assert_array_equal(y, x)

    sides = TileType(elem, shape, first), TileType(elem, shape, second)
    swizzle, banks = best_swizzle(shape, *sides, target), Banks(target.tuning.lds_bank_bytes)
    way = route(sides[not transfer.stores], swizzle, target, stores=transfer.stores)
    assert way.transfer == transfer
    groups = neighbours(target.wave_size, banks, way.width * transfer.nbytes)
    assert worst_conflict(swizzle, way.layout, transfer.nbytes, banks, groups) == 1


@pytest.mark.parametrize(
    ("target", "counts"),
    [
        ("sm_80", {"nvvm.ldmatrix": 16, "nvvm.stmatrix": 0}),
        ("sm_90", {"nvvm.ldmatrix": 0, "nvvm.stmatrix": 16}),
        ("gfx950", {"amdgcn.ds_read_tr": 8}),
    ],
)
def test_a_product_with_b_as_k_by_n(target, counts):
    a, b = whole_numbers(128, 256), whole_numbers(128, 256, by_columns=True)
    (kernel,) = product.lower(a, b, a.copy(), target=target, BM=128, BN=128, BK=32).kernels
    used = collections.Counter(op.name for op in prepare(kernel, pyir.TARGETS[target], None, until="lower").walk())
    assert {name: used[name] for name in counts} == counts
