"""What reaches the driver from `launch`, jit and `kernels.gemm`, seen through its mock."""

import gc
import importlib
import struct
import weakref

import numpy as np
import pytest

import pyir
from pyir import F32, I8, I32, IRBuilder, PtrType
from pyir.frontend import arrays
from pyir.helpers import fuse
from pyir.ir.types import SCALAR_TYPES

TORCH, SIDE = 0xA00000000, 0xB00000000
DLPACK_CODES = {"cuda": 2, "hip": 10}


def copying(name="copy", lds_words=0, **promises):
    b = IRBuilder(name, block_size=4)
    x, y = (b.param(name, PtrType(F32), **promises) for name in "xy")
    t = b.thread_id_x()
    value = b.global_load(x, t)
    if lds_words:
        buffer = b.smem_alloc(F32, [lds_words], "buffer")
        b.smem_store(buffer, [t], value)
        b.sync()
        value = b.smem_load(buffer, 3 - t)
    b.global_store(y, t, value)
    return b.kernel


class GpuArray:
    """An array as CuPy and JAX show one."""

    def __init__(self, kind, address, ordinal=0, **interface):
        self.place, self.asked_for = (DLPACK_CODES.get(kind, kind), ordinal), []
        self.__cuda_array_interface__ = {"shape": (4,), "typestr": "<f4", "data": (address, False), **interface}

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, *, stream):
        self.asked_for.append(stream)


@pytest.mark.parametrize("type", SCALAR_TYPES.values(), ids=str)
def test_a_number_of_every_type_is_packed_as_numpy_lays_it_out(mock_cuda, type):
    b = IRBuilder("numbers", block_size=1)
    b.param("first", I8), b.param("value", type), b.param("last", I32)
    binary = pyir.compile(b.kernel, "sm_90")
    if type.is_float:
        values = [0.1, -0.0, 3, 1e-7, np.float32(2.5), 1 + 2**-11, 1 + 3 * 2**-11]
        values += [1e300, float("inf")] if type.bits > 8 else []  # what overflow gives in fp8 is tested with it
    else:
        values = [False, 1] if type.bits == 1 else [np.iinfo(type.dtype).min, np.iinfo(type.dtype).max, np.int8(7)]
    for value in values:
        pyir.launch(binary, 1, [-2, value, 5], "cuda")
        with np.errstate(over="ignore"):
            record = np.zeros((), np.dtype([("first", "i1"), ("value", type.dtype), ("last", "i4")], align=True))
            record["first"], record["value"], record["last"] = -2, value, 5
        assert mock_cuda.last_launch()[1] == record.tobytes()[: record.dtype.fields["last"][1] + 4], value


def test_a_number_in_an_array_is_read_anew(mock_cuda):
    b = IRBuilder("number", block_size=1)
    b.param("value", I32)
    binary, cell, number = pyir.compile(b.kernel, "sm_90"), np.array(0), np.int64(9)
    for value, expected in [(cell, 1), (cell, 2), (number, 9), (number, 9), (np.int64(4), 4)]:
        cell += 1
        pyir.launch(binary, 1, [value], "cuda")
        assert mock_cuda.last_launch()[1] == struct.pack("i", expected)


def test_launch_jit_and_gemm_pass_their_tensors_on_torchs_stream(mock, mock_torch):
    torch, scale = mock_torch, pyir.jit(lambda x, k: x * k)
    a, b, bias, residual = (torch.ones(shape, dtype=torch.float16) for shape in ((3, 8), (5, 8), (5,), (3, 5)))
    x, y, epilogue = torch.ones(4), torch.ones(4), [fuse.BiasAdd(), fuse.ResidualAdd()]
    for _ in range(2):  # the second call finds everything cached
        pyir.launch(copying(), (2, 3), [x, y])
        assert mock.last_launch() == ([2, 3, 1, 4, 1, 1, 0, TORCH], struct.pack("PP", x.data_ptr(), y.data_ptr()))
        scaled = scale(x, 2.5)
        packed = mock.last_launch()[1]
        for part in (struct.pack("P", x.data_ptr()), struct.pack("P", scaled.data_ptr()), struct.pack("f", 2.5)):
            assert part in packed
        c = pyir.kernels.gemm(a, b, epilogue, residual=residual, bias=bias)
        addresses = [tensor.data_ptr() for tensor in (a, b, c, bias, residual)]
        assert mock.last_launch()[1] == struct.pack("PPPiPP", *addresses[:3], 3, *addresses[3:])
        assert (c.shape, c.dtype, c.is_contiguous()) == ((3, 5), torch.float16, True)
        assert mock.events() == [f"launch on {TORCH:x}"] * 3

    for other in (torch.ones(8, 3).half().T, torch.ones(25).half()[1:].view(3, 8), torch._neg_view(a)):
        pyir.kernels.gemm(other, b, epilogue, residual=residual, bias=bias)
        assert mock.last_launch()[1][:8] != struct.pack("P", other.data_ptr())  # a dense copy went in its place
    for rows in (8, 16):  # a transposed factor is read where it lies, and the result is dense all the same
        transposed = torch.ones(8, rows).half().T
        c = pyir.kernels.gemm(transposed, weight := torch.ones(8, 8).half())
        addresses = [tensor.data_ptr() for tensor in (transposed, weight, c)]
        assert mock.last_launch()[1] == struct.pack("PPPii", *addresses, rows, rows) and c.is_contiguous()
    with pytest.raises(pyir.UsageError, match="bias must be f16 of shape"):
        pyir.kernels.gemm(a, b, epilogue, residual=residual, bias=bias[:4])


def test_gpu_tensors_are_checked_on_every_launch(mock, mock_torch):
    torch, binary = mock_torch, pyir.compile(copying(noalias=True, align=16), mock.target)
    x, y = torch.ones(12), torch.ones(4)
    pyir.launch(binary, 1, [x[:4], x[4:]])
    for grid, args, message in [
        (1, [x[1:], y], "declared align=16"),
        (1, [x[::2], y], "contiguous"),
        (1, [x.int(), y], "got int32"),
        (1, [x[:8], x[4:]], "noalias"),
        (1, [x[4:8], x[:5]], "noalias"),
        (1, [y, y], "noalias"),
        (1, [x, y.to("meta")], "no memory"),
        (1, [torch._neg_view(x), y], "negated view"),
        (1, [x, GpuArray(mock.kind, 256, ordinal=1)], "different GPUs"),
        (1, [x, GpuArray(mock.kind, 256, data=(256, True))], "read-only"),
        (1, [x, GpuArray(8, 256)], "neither CUDA nor ROCm"),
        (True, [x, y], "whole number"),
        ((1, 2**16), [x, y], "grid's y size"),
    ]:
        with pytest.raises(pyir.LaunchError, match=message):
            pyir.launch(binary, grid, args)
    pyir.launch(binary, (1, 0), [x, y])
    assert len(mock.events()) == 1


def test_a_capture_and_its_code_outlive_collection_and_eviction(mock, mock_torch, monkeypatch):
    monkeypatch.setattr(importlib.import_module("pyir.runtime.launch"), "_BINARIES_KEPT", 0)
    x, y = mock_torch.ones(4), mock_torch.ones(4)
    pyir.launch(copying("earlier"), 1, [x, y])
    mock["capturing"] = TORCH
    pyir.launch(pyir.compile(copying("captured"), mock.target), 1, [x, y])
    pyir.jit(lambda x: x + 1)(x)
    gc.collect()
    mock["capturing"] = 0
    pyir.launch(copying("earlier"), 1, [x, y])
    gc.collect()
    assert (mock["capture_is_ruined"], mock["live_modules"]) == (0, 3)


def test_a_capture_keeps_the_arrays_that_a_jit_function_made(mock, mock_torch, monkeypatch):
    def upload(*args, beside=arrays.beside):
        uploads.append(weakref.ref(copy := beside(*args)))
        return copy

    monkeypatch.setattr(arrays, "beside", upload)
    x, uploads = mock_torch.ones(4), []
    shifted = pyir.jit(lambda x, n: x + np.add([1.0] * 4, int(n), dtype=np.float32))
    for n in (1, 2):
        shifted(x, n)
    mock["capturing"] = TORCH
    shifted(x, 1)
    with pytest.raises(pyir.LaunchError, match="call it once before"):
        shifted(x, 3)
    mock["capturing"] = 0
    del shifted
    gc.collect()
    assert [upload() is not None for upload in uploads] == [True, False]


def test_host_arrays_are_refused_before_they_ruin_a_capture(mock, mock_torch):
    mock["capturing"], host = TORCH, np.ones(4, np.float32)
    for args in ([host, mock_torch.ones(4)], [host, host.copy()]):
        with pytest.raises(pyir.LaunchError, match="graph is being captured"):
            pyir.launch(copying(), 1, args, mock.kind)
    assert not mock["capture_is_ruined"]


def test_an_array_tells_its_kind_and_ordinal_through_dlpack(mock):
    pyir.launch(copying(), 1, [GpuArray(mock.kind, address, ordinal=1, stream=1) for address in (256, 512)])
    assert mock.last_launch() == ([1, 1, 1, 4, 1, 1, 0, 0], struct.pack("PP", 256, 512))
    with pytest.raises(pyir.DeviceError, match=f"no {mock.kind} device 2"):
        pyir.launch(copying(), 1, [GpuArray(mock.kind, address, ordinal=2) for address in (256, 512)])


@pytest.mark.parametrize(
    ("streams", "chosen", "capturing", "events"),
    [
        ((0xA, 0xA), None, 0, ["launch on a"]),
        ((0xA, 0xB), None, 0, ["a waits for b", "launch on a", "b waits for a"]),
        ((0xA, 1), None, 0, ["a waits for 0", "launch on a", "0 waits for a"]),
        ((None, 0xB), None, 0, ["launch on b"]),
        ((0xA, 0xB), 0xC, 0, ["c waits for a", "c waits for b", "launch on c"]),
        ((0xA, 0xB), None, 0xB, ["launch on b"]),
        ((0xA, 0xB), 0xC, 0xC, ["launch on c"]),
    ],
)
def test_each_arrays_stream_is_waited_for(mock, streams, chosen, capturing, events):
    mock["capturing"] = capturing
    arrays = [GpuArray(mock.kind, 256 * (i + 1), stream=stream) for i, stream in enumerate(streams)]
    pyir.launch(copying(), 1, arrays, stream=chosen)
    assert (mock.events(), mock["capture_is_ruined"], mock["live_events"]) == (events, 0, 0)


def test_an_array_that_names_no_stream_is_asked_to_order_ours(mock):
    silent = GpuArray(mock.kind, 256)
    for stream in (SIDE, 1):
        pyir.launch(copying(), 1, [silent, GpuArray(mock.kind, 512, stream=stream)])
    assert silent.asked_for == [SIDE, {"cuda": 1, "hip": 0}[mock.kind]]  # DLPack's names for the default stream


def test_local_memory_that_nvidias_assembler_adds_is_a_warning(mock_cuda):
    mock_cuda["local_bytes"], x = 72, np.ones(4, np.float32)
    with pytest.warns(pyir.SpillWarning, match="copy keeps 72 bytes a thread in local memory") as caught:
        for _ in range(2):
            pyir.launch(copying(), 1, [x, x], "cuda")
    assert [warning.filename for warning in caught] == [__file__]


def test_lds_is_held_to_the_devices_own_limit(mock_cuda):
    mock_cuda["capability"], mock_cuda["lds_bytes"] = 86, 99 << 10
    x = np.ones(4, np.float32)
    pyir.launch(copying(lds_words=99 << 8), 1, [x, x], "cuda", "sm_80")
    with pytest.raises(pyir.LaunchError, match=f"needs {100 << 10} bytes of LDS, but Mock 0 .* {99 << 10}"):
        pyir.launch(copying(lds_words=100 << 8), 1, [x, x], "cuda", "sm_80")


def test_jit_and_gemm_fit_themselves_to_a_device_with_less_lds(mock_cuda):
    mock_cuda["lds_bytes"] = 60 << 10
    a, row = np.ones((128, 512), np.float16), np.zeros((512, 1 << 17), np.float16)
    pyir.kernels.gemm(a, a, tile=(128, 128, 64), device="cuda")
    pyir.jit(lambda x: x - x.max(-1, keepdims=True))(row, device="cuda")
    assert len(mock_cuda.events()) == 2


@pytest.mark.parametrize(
    ("capability", "own", "also_runs", "refuses"),
    [(87, "sm_86", "sm_80", "sm_89"), (90, "sm_90", "sm_89", "sm_100"), (103, "sm_100", "sm_90", "sm_120")],
)
def test_ptx_runs_on_its_own_gpu_and_on_later_ones(mock_cuda, capability, own, also_runs, refuses):
    mock_cuda["capability"], x = capability, np.ones(4, np.float32)
    pyir.launch(pyir.compile(copying(), also_runs), 1, [x, x], "cuda")
    for target in (refuses, "gfx942"):
        with pytest.raises(pyir.LaunchError, match=f"Mock 0 runs {own}, not {target}"):
            pyir.launch(pyir.compile(copying(), target), 1, [x, x], "cuda")
    assert len(mock_cuda.events()) == 1


def test_an_unknown_gpu_is_pointed_to_register_target(mock_hip):
    mock_hip["architecture"], x = b"gfx1030", np.ones(4, np.float32)
    with pytest.raises(pyir.LaunchError, match=r"Mock 0 is gfx1030.*register_target"):
        pyir.launch(copying(), 1, [x, x], "hip")


def test_a_repeated_launch_still_reads_its_call_and_tells_autograd(mock, mock_torch):
    b = IRBuilder("fill", block_size=4)
    b.global_store(b.param("y", PtrType(F32)), b.thread_id_x(), b.param("value", F32))
    binary, y = pyir.compile(b.kernel, mock.target), mock_torch.ones(8)
    for count, (grid, part, value) in enumerate([(1, y[:4], 1.0), ([2, 3], y[4:], -0.0), ((4, 5, 6), y, 7)], 1):
        pyir.launch(binary, grid, {"y": part, "value": value})
        sizes = [*np.atleast_1d(grid), 1, 1][:3]
        assert mock.last_launch() == ([*sizes, 4, 1, 1, 0, TORCH], struct.pack("Pf", part.data_ptr(), value))
        assert y._version == count
    mock.events()
    pyir.launch(binary, 1, [y, 1.0], stream=SIDE)
    assert mock.events() == [f"{SIDE:x} waits for {TORCH:x}", f"launch on {SIDE:x}"]
    with pytest.raises(pyir.LaunchError, match="device is 'sim'"):
        pyir.launch(binary, 1, [y, 1.0], "sim")
    with pytest.raises(pyir.LaunchError, match=r"pyir\.torch\.op"):
        mock_torch.vmap(lambda row: pyir.launch(binary, 1, [row, 1.0]) or row)(y.view(2, 4))
    with pytest.warns(pyir.GradientWarning, match="'y'"):
        pyir.launch(binary, 1, [y.requires_grad_(), 1.0])
