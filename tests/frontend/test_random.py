"""Seeded random numbers: Philox's own bits, the right distributions, and the same numbers however they are computed."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import pyir
from pyir import tensor, tile

COUNT = 1 << 16
INDEX = np.arange(COUNT)


def distance(samples, cdf):
    """Kolmogorov's statistic. A true sample exceeds 1.95 once in a thousand."""
    expected = cdf(np.sort(samples.astype(np.float64)))
    return np.abs(expected - (np.arange(len(samples)) + 0.5) / len(samples)).max() * math.sqrt(len(samples))


def test_the_bits_are_those_of_philox(device):
    draw = pyir.jit(lambda seed, index, stream: tensor.random_bits(seed, index, stream=stream))
    for seed, index, stream, expected in [  # Random123's known answers, two words to a number
        (0, 0, 0, 0xE169C58D_6627E8D5),
        (2**64 - 1, 2**64 - 1, -1, 0x41C83B0E_408F276D),
        (0x299F31D0_A4093822, 0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x94FDCCEB_D16CFE09),
    ]:
        bits = draw(seed, np.uint64([index]).view(np.int64), stream, **device.options)
        assert bits.view(np.uint64).tolist() == [expected]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_distributions(one_device, dtype):
    @pyir.jit
    def draw(seed, index):
        others = [tensor.random_uniform(seed + 1, index, dtype), tensor.random_uniform(seed, index, dtype, stream=1)]
        return tensor.random_uniform(seed, index, dtype), tensor.random_normal(seed, index, dtype, stream=2), others

    uniform, normal, others = draw(0, INDEX, **one_device.options)
    assert uniform.dtype == normal.dtype == dtype and uniform.min() >= 0 and uniform.max() < 1
    assert distance(uniform, lambda x: x) < 1.95
    assert distance(normal, np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)) < 1.95
    assert abs(normal.var() - 1) < 4 * math.sqrt(2 / COUNT) and abs((normal**4).mean() - 3) < 4 * math.sqrt(96 / COUNT)
    correlations = np.corrcoef([uniform, np.roll(uniform, 1), normal, np.roll(normal, 1), *others]) - np.eye(6)
    assert np.abs(correlations).max() < 4 / math.sqrt(COUNT)


def test_each_kind_is_a_stated_function_of_the_bits(one_device):
    @pyir.jit
    def draw(seed, index):
        ranges = [(-3, 4, np.int8), (0, 2**32, np.uint32), (-(2**62), 2**63, np.int64), (-(2**63), 2**63, np.int64)]
        return (
            tensor.random_bits(seed, index),
            [tensor.random_uniform(seed, index, dtype) for dtype in (bfloat16, np.float16, np.float32, np.float64)],
            tensor.random_normal(seed, index),
            [tensor.random_integers(seed, index, *given) for given in ranges],
        )

    signed, uniforms, normal, (small, word, long, full) = draw(1, INDEX[:1000], **one_device.options)
    bits = signed.view(np.uint64).tolist()
    for uniform, digits in zip(uniforms, (8, 11, 24, 53), strict=True):
        assert uniform.astype(float).tolist() == [(n >> (64 - digits)) / 2**digits for n in bits]
    radius = np.sqrt(-2 * np.log((np.float32([n % 2**32 for n in bits]) + 0.5).astype(float) / 2**32))
    np.testing.assert_allclose(normal, radius * np.cos(2 * np.pi * uniforms[2].astype(float)), rtol=5 * 2**-23)
    assert small.dtype == np.int8 and small.tolist() == [(7 * n >> 64) - 3 for n in bits]
    assert word.tolist() == [n >> 32 for n in bits]
    assert long.tolist() == [(3 * 2**62 * n >> 64) - 2**62 for n in bits] and full.tolist() == signed.tolist()


def test_neither_tiles_nor_fusion_nor_the_target_change_them(device):
    @pyir.kernel
    def fill(out, seed):
        start = tile.block_id(0) * 96
        tile.store(out, (start,), tile.random_normal(seed, start + tile.arange(96)))

    tiled = np.zeros(1000, np.float32)
    fill(tiled, 5, grid=11, **device.options)
    for fuse in (True, False):
        drawn = pyir.jit(lambda seed, index: tensor.random_normal(seed, index), fuse=fuse)
        assert drawn(5, INDEX[:1000], device="sim", target="sm_80").tobytes() == tiled.tobytes()


def test_the_seed_is_passed_at_run_time():
    draw = pyir.jit(lambda seed, index: tensor.random_uniform(seed, index))
    first, second = (str(draw.lower(seed, INDEX[:8]).kernels[0]) for seed in (12345, 2**63 + 99))
    assert first == second and "12345" not in first
    assert draw(np.array(3), INDEX[:8]).tolist() == draw(3, INDEX[:8]).tolist() != draw(4, INDEX[:8]).tolist()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i: tensor.random_uniform(0.5, i), "the seed must be an integer"),
        (lambda i: tensor.random_normal(0, i * 0.5), "the index must be an integer"),
        (lambda i: tensor.random_uniform(0, i, np.int32), "use random_integers"),
        (lambda i: tensor.random_integers(0, i, 3, 3), "low must be less than high"),
        (lambda i: tensor.random_integers(0, i, 0, 257, np.uint8), "256 does not fit u8"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(pyir.Error, match=message):
        pyir.jit(function)(INDEX[:8])
