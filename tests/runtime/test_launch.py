import numpy as np
import pytest

import pyir
from pyir import BF16, F32, I32, IRBuilder, PtrType


def scaling(type=F32, **promises):
    b = IRBuilder("scale", block_size=12)
    x, y = (b.param(name, PtrType(type), **promises) for name in "xy")
    t = b.thread_id_x()
    b.global_store(y, t, b.global_load(x, t) * b.cast(b.param("factor", I32) + t, type))
    return b.kernel


X = np.arange(12, dtype=np.float32).reshape(3, 4)
EXPECTED = X * (X + 2)
LAYOUTS = {
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "odd address": lambda array: np.frombuffer(bytearray(b"\0" + array.tobytes()), np.float32, offset=1).reshape(3, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_host_layout_gives_the_same_result(device, layout):
    x, y = LAYOUTS[layout](X), LAYOUTS[layout](np.zeros_like(X))
    device.launch(scaling(align=16), 1, [x, y, 2])
    np.testing.assert_array_equal(y, EXPECTED)


@pytest.mark.parametrize("layout", ["fortran", "odd address"])
def test_in_place(device, layout):
    x = LAYOUTS[layout](X)
    device.launch(scaling(), 1, {"factor": np.int64(2), "y": x, "x": x})
    np.testing.assert_array_equal(x, EXPECTED)


def test_a_compiled_kernel_launches_again_and_again(each_wave_size):
    binary, y = pyir.compile(scaling(), each_wave_size.target), np.zeros_like(X)
    for factor in (2, 3):
        pyir.launch(binary, 1, [X, y, factor], device=each_wave_size.name)
        np.testing.assert_array_equal(y, X * (X + factor))


def test_a_kernel_changed_in_place_is_compiled_again(device):
    b = IRBuilder("grows", block_size=1)
    p, cell = b.param("p", PtrType(I32)), np.zeros(1, np.int32)
    for value in (1, 2):
        b.global_store(p, 0, value)
        device.launch(b.kernel, 1, [cell])
        assert cell[0] == value


BOTH = np.zeros(13, np.float32)


@pytest.mark.parametrize(
    ("grid", "args", "message"),
    [
        (1, [X, X.copy()], r"takes 3 arguments \(x, y, factor\), got 2"),
        (1, {"x": X, "y": X, "factr": 1}, "did you mean 'factor'"),
        (1, {"x": X}, "needs an argument for y, factor"),
        (1, [X.astype(np.float64), X.copy(), 1], "'x' is ptr<f32>, so it needs an array of float32, got float64"),
        (1, [X.tolist(), X.copy(), 1], "'x' .* needs an array, got list"),
        (1, [X, X.copy(), X], "'factor' is i32"),
        (1, [X, X.copy(), 1.5], "not a whole number"),
        (1, [X, X.copy(), 2**31], "does not fit"),
        (1, [BOTH[:-1], BOTH[1:], 1], "overlap and one is written"),
        (-1, [X, X.copy(), 1], "grid's x size"),
        (1.0, [X, X.copy(), 1], "whole number"),
        ((1, 1, 1, 1), [X, X.copy(), 1], "one to three"),
    ],
)
def test_wrong_arguments_are_refused_before_the_launch(each_wave_size, grid, args, message):
    with pytest.raises(pyir.LaunchError, match=message) as caught:
        pyir.launch(scaling(), grid, args, **each_wave_size.options)
    assert caught.value.location.file == __file__


@pytest.fixture
def torch_place(each_wave_size):
    torch = pytest.importorskip("torch")
    if each_wave_size.name != "sim" and not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")
    return torch, "cpu" if each_wave_size.name == "sim" else "cuda"


def test_torch_tensors_run_where_they_are(torch_place):
    torch, place = torch_place
    x = torch.tensor(X, device=place, dtype=torch.bfloat16)
    y = torch.zeros_like(x)
    pyir.launch(scaling(BF16), 1, [x, y, 2])
    np.testing.assert_array_equal(y.float().cpu().numpy(), EXPECTED)


def test_gpu_tensors_are_checked_and_use_the_callers_stream(torch_place, each_wave_size):
    torch, place = torch_place
    if place == "cpu":
        pytest.skip("needs a GPU")
    x, y = torch.zeros(13, device=place), torch.zeros(12, device=place)
    for args, message in [
        ([x[1:], y], "declared align=16"),
        ([x[::2], y], "contiguous"),
        ([x.half(), y], "got float16"),
    ]:
        with pytest.raises(pyir.LaunchError, match=message):
            pyir.launch(scaling(align=16), 1, [*args, 2])
    binary, stream = pyir.compile(scaling(), each_wave_size.target), torch.cuda.Stream()
    pyir.launch(binary, 1, [x, y, 2])
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # on any other stream the kernel would read x too early
        x.copy_(torch.arange(13, device=place))
        pyir.launch(binary, 1, [x, y, 2])
    stream.synchronize()
    np.testing.assert_array_equal(y.cpu().numpy(), EXPECTED.ravel())


@pytest.mark.parametrize("layout", ["fortran", "strided"])
def test_one_array_serves_three_parameters(device, layout):
    b = IRBuilder("thrice", block_size=12)
    first, second, third = (b.param(name, PtrType(F32)) for name in ("first", "second", "third"))
    t = b.thread_id_x()
    b.global_store(first, t, b.global_load(third, t) + 1.0)
    b.global_store(first, t, b.global_load(second, t) * 2.0)
    array = LAYOUTS[layout](X)
    device.launch(b.kernel, 1, [array] * 3)
    np.testing.assert_array_equal(array, (X + 1) * 2)


@pytest.mark.parametrize("option", ["max_steps", "stream"])
def test_an_option_of_the_wrong_kind(option):
    with pytest.raises(pyir.LaunchError, match=f"{option} must be"):
        pyir.launch(scaling(), 1, [X, X.copy(), 2], **{option: "default"})
