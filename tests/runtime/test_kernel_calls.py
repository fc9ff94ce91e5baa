"""What a call of a `@pyir.kernel` function hands to the driver."""

import struct

import ml_dtypes
import numpy as np
import pytest

import pyir
from pyir.runtime.launcher import Launcher


def test_repeated_calls_pass_their_own_tensors_and_see_new_state(mock, mock_torch):
    gain = 1

    @pyir.kernel(block_size=4)
    def scale(x, k):
        x[0, pyir.builder().thread_id_x()] *= k * gain

    def launched(x, k):
        scale(x, k=k, grid=(2, 3))
        sizes, packed = mock.last_launch()
        assert sizes[:6] == [2, 3, 1, 4, 1, 1]
        return packed

    base = mock_torch.ones(8, 12)
    for k in (2.0, 3.0):
        for x in (base, base[4:], base[:, :8], base[:, 1:9], base[:, 2:10]):
            assert launched(x, k) == struct.pack("Piiif", x.data_ptr(), *x.shape, 12, k)
    modules = mock["live_modules"]
    assert launched(base.T, 2) == struct.pack("Piiii", base.data_ptr(), 12, 8, 12, 2)
    gain = 5
    launched(base, 2.0)
    assert mock["live_modules"] == modules + 2


def test_repeated_calls_tell_numpys_scalars_apart(mock, mock_torch):
    seen = []

    @pyir.kernel(block_size=1)
    def f(x, k):
        x[0] = k.real if isinstance(k, np.complex64) else k

    x = mock_torch.ones(1)
    for k in (np.complex64(1), np.complex64(2), ml_dtypes.bfloat16(1), ml_dtypes.float8_e5m2(1)):
        f(x, k, grid=1)
        seen.append(mock["live_modules"])
    assert len(set(seen)) == 4


@pytest.fixture
def copy():
    """It keeps its launches, so each mock needs its own."""

    @pyir.kernel(block_size=1)
    def copy(x, out):
        out[0] = x[0]

    return copy


def test_repeated_calls_tell_arrays_that_overlap_from_those_that_do_not(copy, mock_torch, monkeypatch):
    base, launched = mock_torch.ones(64), []
    queue = Launcher.queue
    monkeypatch.setattr(Launcher, "queue", lambda self, *rest: (launched.append(self), queue(self, *rest)))
    for x, out in 2 * [(0, 8), (0, 4), (8, 0), (4, 0), (0, 0)]:
        copy(base[x : x + 8], base[out : out + 8], grid=1)
    apart, aliased = launched[:2]
    assert apart is not aliased
    assert launched == 2 * [apart, aliased, apart, aliased, aliased]


def test_a_repeated_call_is_checked_like_the_first(copy, mock, mock_torch):
    x, out = mock_torch.ones(4), mock_torch.ones(4)
    copy(x, out, grid=1)
    version = out._version
    copy(x, out, grid=1)
    assert out._version > version
    mock.events()
    copy(x, out, grid=0)
    for grid in (-1, 2**32, 1.0, (1.0,)):
        with pytest.raises(pyir.LaunchError, match="the grid's x size"):
            copy(x, out, grid=grid)
    with pytest.raises(pyir.UsageError, match="unknown device"):
        copy(x, out, grid=1, device=[])
    with pytest.raises(pyir.LaunchError, match="negated view"):
        copy(x._neg_view(), out, grid=1)
    assert mock.events() == []
    with pytest.warns(pyir.GradientWarning):
        copy(x.requires_grad_(), out, grid=1)


def test_each_option_and_spelling_has_a_repeat_of_its_own(mock, mock_torch, monkeypatch):
    @pyir.kernel(block_size=1)
    def fill(out, k=1.0, *, N=1):
        out[0] = k / N

    def grid(given):
        assert set(given) <= {"N", "k", "out"}
        return given["N"], 2

    def launches():
        for keywords in ({}, {"N": 3}, {"waves": 2}, {"N": 3, "fast_math": True}, {"pipeline": ["fold"]}, {"k": 5}):
            fill(out, grid=grid, **keywords)
            fill(**keywords, device=mock.kind, grid=grid, out=out)
            yield mock.last_launch(), launched[-2:]

    out, launched, queue = mock_torch.ones(4), [], Launcher.queue
    monkeypatch.setattr(Launcher, "queue", lambda self, *rest: (launched.append(self), queue(self, *rest)))
    first = list(launches())
    assert len(set(launched)) == 6
    monkeypatch.setattr("pyir.frontend.kernel.function.Call", None)  # a repeated call binds no arguments
    assert list(launches()) == first


def test_an_empty_array_passes_its_own_strides(mock, mock_torch):
    @pyir.kernel(block_size=1)
    def step(x, out):
        out[0] = x.strides[0]

    out = mock_torch.ones(1)
    for stride in (8, 8, 12):
        step(mock_torch.empty_strided((2, 0), (stride, 1)), out, grid=1)
        assert mock.last_launch()[1] == struct.pack("PiiiPi", 0, 2, 0, stride, out.data_ptr(), 1)


def test_a_default_array_counts_as_one_that_is_given(mock, mock_torch):
    table = mock_torch.ones(4)

    @pyir.kernel(block_size=1)
    def fill(k, out=table):
        out[0] = k

    for size in (4, 4, 12):
        table.resize_(size)
        fill(1.0, grid=1)
        assert mock.last_launch()[1] == struct.pack("fPi", 1, table.data_ptr(), size)


def test_strided_arrays_of_cupy_and_jax(copy, mock):
    class GpuArray:
        def __init__(self, address, typestr, **interface):
            self.__cuda_array_interface__ = {"shape": (4,), "typestr": typestr, "data": (address, False), **interface}

        def __dlpack_device__(self):
            return {"cuda": 2, "hip": 10}[mock.kind], 0

    copy(GpuArray(0x1000, "<f4", strides=(12,), stream=7), GpuArray(0x2000, "|b1", stream=7), grid=1)
    sizes, packed = mock.last_launch()
    assert (sizes[-1], packed) == (7, struct.pack("PiiPi", 0x1000, 4, 3, 0x2000, 4))
    with pytest.raises(pyir.UsageError, match="cannot step by the strides of x"):
        copy(GpuArray(0x1000, "<f4", strides=(-4,)), GpuArray(0x2000, "<f4"), grid=1)
