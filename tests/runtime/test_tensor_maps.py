"""What the launcher asks the driver to encode. The numbers are those of cuda.h."""

import functools

import pytest

import pyir
from pyir import F16, I32, I64, IRBuilder, PtrType
from pyir.runtime import cuda
from pyir.runtime.tensor_maps import map_encoders

STAND_INS = 0x7000


@pytest.fixture
def encoder():
    """Of an array of `rows` by `8 * eighths`, with the driver's calls as `.calls`."""
    b = IRBuilder("copies", block_size=32)
    rows, array, eighths = b.param("rows", I32), b.param("array", PtrType(F16)), b.param("eighths", I32)
    window = 0, 0, rows, eighths * 8, b.param("stride", I64), 1
    b.param("unrelated", I32)
    buffer, bars = b.smem_alloc(F16, [1024], align=1024), b.smem_alloc(I64, [1])
    for index in (0, 512):
        b.nvvm.tma_load(buffer, index, bars, 0, None, array, *window, box=(16, 32), swizzle_bytes=64)
    calls = []

    def call(role, where, type, rank, address, sizes, strides, box, steps, *options):
        assert role == "encode_tensor_map" and where.value % 64 == 0 and list(steps) == [1] * rank
        calls.append((type, address.value, list(sizes), list(strides)[: rank - 1], list(box), options))

    kernel = b.kernel.clone()
    pyir.Pipeline("cse").run(kernel)
    (encode,) = map_encoders(kernel, functools.partial(cuda.tensor_map, call), lambda variable: STAND_INS)
    encode.calls = calls
    return encode


def test_a_map_is_encoded_once_for_each_address_and_shape(encoder):
    for address, unrelated in ((0x100, 1), (0x200, 2), (0x100, 3)):
        assert len(encoder([5, address, 3, 40, unrelated])) == 128
    uint16, options = 1, (0, 2, 2, 0)  # not interleaved, a swizzle of 64 bytes, 128 bytes into L2, zeros outside
    assert encoder.calls == [(uint16, address, [24, 5], [80], [32, 16], options) for address in (0x100, 0x200)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([1, 0x100, 3, 7, 0], (0x100, [24, 1], [16])),
        ([5, 0x100, 3, 0, 0], (0x100, [24, 5], [0])),
        ([0, 0, 3, 7, 0], (STAND_INS, [1, 1], [16])),
        ([2**32 - 1, 0x100, 3, 8, 0], (STAND_INS, [1, 1], [16])),
    ],
    ids=["one row", "a stride of 0", "no rows", "a negative size"],
)
def test_what_the_driver_would_refuse_is_said_another_way(encoder, words, expected):
    encoder(words)
    assert encoder.calls[0][1:4] == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([5, 0x108, 3, 24, 0], "'array' aligned to 16 bytes"),
        ([5, 0x100, 3, 25, 0], "'array': a stride .* got 50 bytes"),
    ],
)
def test_what_the_hardware_cannot_address_is_refused(encoder, words, message):
    with pytest.raises(pyir.LaunchError, match=message):
        encoder(words)
