"""Calling `@pyir.jit` functions: arguments, results, and when they trace again."""

import collections
import concurrent.futures
import functools
import math
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import pyir
from pyir import F32, I32, REGISTER_OP, Arg, kernels, tensor

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def counted(function):
    """The jit function, and a list that grows each time it is traced."""
    traces = []

    @functools.wraps(function)
    def traced(*args, **named):
        traces.append(None)
        return function(*args, **named)

    return pyir.jit(traced), traces


def test_a_new_row_count_or_scalar_value_does_not_trace_again(each_wave_size):
    def formula(x, w, rows, scale=2.0):
        return (x * w).sum(-1) * (1 - scale) + rows + x.shape[0]

    function, traces = counted(formula)
    for count, named in [(1, {}), (7, {"scale": 0.5}), (0, {}), (300, {"scale": -3.0}), (4, {})]:
        given = np.ones((count, 4), np.float32), X[1], np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(function(*given, **named, **each_wave_size.options), formula(*given, **named))
    assert len(traces) == 1
    function(np.ones((2, 5), np.float32), np.ones(5, np.float32), X[0, :2])
    function(X.astype(np.float16), X[1], X[0, :3])
    function(X, X[1], X[0, :3])
    assert len(traces) == 2  # a new dtype traces, and a new length does not


def test_element_wise_formulas_take_any_size():
    function, traces = counted(lambda x, y: x * y)
    for size in (5, 1, 10_000):
        x = np.arange(size, dtype=np.int32)
        np.testing.assert_array_equal(function(x, x), x * x)
    assert len(traces) == 1


def test_shapes_that_stop_agreeing_trace_again():
    add = pyir.jit(lambda x, y: x + y)
    for first, second in [(X[:1], X[:1]), (X, X[:1]), (X[:1], X), (X, X), (X[:, :1], X), (X, X[:, :1])]:
        np.testing.assert_array_equal(add(first, second), first + second, strict=True)
    with pytest.raises(pyir.DeduceError, match=r"\(3, 4\) and \(2, 4\)"):
        add(X, X[:2])


def test_scalar_arithmetic_keeps_pythons_precision():
    function = pyir.jit(lambda x, beta: x * (1 - beta))
    for beta in (0.9, 0.999999999, 1e300):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(function(X, beta), X * (1 - beta))


def test_python_may_look_at_a_scalar():
    def formula(x, k):
        for _ in range(k if k < 3 else 0):
            x = x + 1
        return x * math.sqrt(len(x)) if k > 0 else x * k

    function, traces = counted(formula)
    for x, k in [(X, 1), (X, 2), (X, 5), (X, 9), (X[:2], 9), (X, 0), (X, 1)]:
        np.testing.assert_array_equal(function(x, k), formula(x, k))
    assert len(traces) == 5  # 9 reuses the trace of 5, and the second 1 that of the first


def test_a_scalar_is_checked_at_each_call():
    add, small = pyir.jit(lambda x, k: x + k), np.zeros(2, np.int8)
    assert add(small, 5).tolist() == [5, 5]
    assert add(small, np.int32(300)).tolist() == [300, 300]
    with pytest.raises(pyir.UsageError, match="200 does not fit i8"):
        add(small, 200)


def test_switches_are_compiled_in():
    @pyir.jit
    def function(x, *more, bias=None, negate=False, dtype=F32, then=abs, **terms):
        total = sum([*more, *terms.values()], x if bias is None else x + bias)
        return then(-total if negate else total).astype(dtype)

    np.testing.assert_array_equal(function(X), X)
    np.testing.assert_array_equal(function(X, X, X, bias=X, a=1, b=X), 5 * X + 1)
    np.testing.assert_array_equal(
        function(X, negate=True, then=tensor.positive, dtype="int8"), -X.astype(np.int8), strict=True
    )


def test_results_keep_their_structure_and_are_new_arrays():
    Pair = collections.namedtuple("Pair", "first second")
    result = pyir.jit(lambda x: {"pair": Pair(x, x + 1), "again": [x + 1, 2.0]})(X)
    arrays = [X, *result["pair"], *result["again"]]
    for array, exact in zip(arrays[1:], [X, X + 1, X + 1, np.float32(2)], strict=True):
        np.testing.assert_array_equal(array, exact, strict=True)
    assert isinstance(result["pair"], Pair)
    assert len({array.ctypes.data for array in arrays}) == len(arrays)


SCALE = 2.0


def _helper(x):
    return x * SCALE


def test_a_changed_global_gives_the_new_result(monkeypatch):
    direct, indirect = pyir.jit(lambda x: x * SCALE), pyir.jit(lambda x: _helper(x))
    nested, passed = pyir.jit(lambda x: direct(x)), functools.partial(pyir.jit(lambda x, f: f(x)), f=_helper)
    for scale in (2.0, 3.0, -0.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for function in (direct, indirect, nested, passed):
            assert function(X).tobytes() == (X * scale).tobytes()


class _Settings:
    __slots__ = ("slot",)
    shared = 1

    @property
    def doubled(self):
        return 2 * self.slot


def test_changed_closures_containers_and_attributes_give_the_new_result():
    cell, table, array, settings = 1, {"k": [1]}, np.ones(2), _Settings()
    module, space = types.ModuleType("settings_of_a_user"), types.SimpleNamespace(factor=1)
    module.value = settings.slot = 1

    def formula(x):
        return (
            x
            + (cell + table["k"][0] + float(array[1]) + settings.doubled + settings.shared + module.value)
            * space.factor
        )

    def check():
        np.testing.assert_array_equal(function(X), formula(X))

    function = pyir.jit(formula)
    check()
    cell = 2
    check()
    for holder, key in [(table["k"], 0), (array, 1)]:
        holder[key] = 5
        check()
    for holder, name in [(settings, "slot"), (_Settings, "shared"), (module, "value"), (space, "factor")]:
        setattr(holder, name, getattr(holder, name) + 1)
        check()


def test_an_op_defined_anew_gives_the_new_result(scratch_registry):
    function = pyir.jit(lambda x: tensor.map("my.shift", x))
    for amount in (1.0, 2.0):
        REGISTER_OP("my.shift", args=[Arg("x")], pure=True)(lambda x: x).expand(lambda b, x, amount=amount: x + amount)
        np.testing.assert_array_equal(function(X), X + amount)
        pyir.registry.unregister("my.shift")


def test_a_tensor_cannot_outlive_its_call():
    kept = []
    pyir.jit(lambda x: kept.append(x) or x)(X)
    with pytest.raises(pyir.UsageError, match="kept from another call"):
        pyir.jit(lambda x: x + kept[0])(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.softmax(X.astype(np.complex64)), "dtype of x cannot be complex64"),
        (lambda: kernels.softmax(X.astype(np.complex64)), "cannot be complex64"),
        (lambda: kernels.softmax([1.0, 2.0]), "x must be a NumPy array"),
        (lambda: kernels.softmax(np.ma.masked_less(X, 1)), "masked array"),
        (lambda: kernels.rmsnorm(X), "missing a required argument: 'weight'"),
        (lambda: kernels.rmsnorm(X, X[0], epsilon=1.0), "did you mean 'eps'"),
        (lambda: kernels.softmax(X, devise="sim"), "did you mean 'device'"),
        (lambda: kernels.softmax(X, device="cpu"), "unknown device"),
        (lambda: kernels.softmax(X, target="gfx941"), "did you mean 'gfx942'"),
        (lambda: pyir.jit(lambda x, target: x), "cannot have a parameter 'target'"),
        (lambda: pyir.jit(3), "takes a Python function"),
        (lambda: pyir.jit(fastmath=True), "did you mean 'fast_math'"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(pyir.UsageError, match=message):
        call()


def test_offsets_past_32_bits():
    """Only the block that holds row 2²³ is simulated, and the pages that nothing touches are never mapped."""
    try:
        x = np.zeros((2**23 + 1, 256), np.float32)
    except MemoryError:
        pytest.skip("this machine cannot reserve 8 GB")
    x[2**23] = 3
    lowered = pyir.jit(lambda x: x.sum(-1)).lower(x)
    (kernel,), ((blocks, _, _),) = lowered.kernels, lowered.grids
    with pyir.IRBuilder.editing(kernel) as b:
        for op in [op for op in kernel.walk() if op.name == "gpu.block_id"]:
            op.replace_with(b.at(op).const(blocks - 1, I32))
    out = np.zeros(len(x), np.float32)
    pyir.launch(kernel, 1, [x, out, len(x)])
    assert out[2**23] == 3 * 256


def test_threads_share_a_function():
    function, traces = counted(lambda x, k: (x * k).sum(-1))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: function(X, k), range(12)))
    np.testing.assert_array_equal(results, [(X * k).sum(-1) for k in range(12)])
    assert len(traces) == 1


def test_a_jit_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(kernels.softmax)) is kernels.softmax


def test_a_plain_import_gives_the_tensor_level():
    code = "import pyir; pyir.jit, pyir.tensor.exp, pyir.kernels.softmax"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def place_for(device, torch):
    if device.name != "sim" and not torch.cuda.is_available():
        pytest.skip("this torch cannot use the GPU")
    return "cpu" if device.name == "sim" else "cuda"


@pytest.mark.filterwarnings("ignore::pyir.GradientWarning")
def test_torch_tensors_in_and_out(each_wave_size, torch):
    place = place_for(each_wave_size, torch)
    function = pyir.jit(lambda x, keep, scale: (tensor.where(keep, x * scale, 0), (x > 0).any(-1), x.argmax(-1)))
    base = torch.randn(6, 51, device=place).bfloat16().requires_grad_()
    for x, scale in [(base, 2.0), (base[1:], 0.5), (base[:, 1::2], 4.0), (base[:0], 1.0), (base, -1.0)]:
        keep = x.abs() > 0.5
        results = function(x, keep, scale, **each_wave_size.options)
        for result, exact in zip(
            results, [torch.where(keep, x * scale, 0), (x > 0).any(-1), x.argmax(-1)], strict=True
        ):
            torch.testing.assert_close(result, exact.detach(), rtol=0, atol=0)
    mixed = kernels.rmsnorm(base, np.ones(51, np.float32), **each_wave_size.options)
    torch.testing.assert_close(mixed, torch.nn.functional.rms_norm(base.detach(), (51,), eps=1e-6))


def test_arrays_past_two_to_the_31_elements_on_a_gpu(each_wave_size, torch):
    if each_wave_size.name != "cuda" or torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("this needs a GPU with 24 GB free")
    x = torch.zeros(2**23 + 1, 256, dtype=torch.float16, device="cuda")
    x[-1, 7] = 3
    assert kernels.argmax(x)[-2:].tolist() == [0, 7]
    assert pyir.jit(lambda x: x + 1)(x)[-1, 6:9].tolist() == [1, 4, 1]
    assert pyir.jit(lambda x, w: x + w)(x, x[-1])[-2:, 7].tolist() == [3, 6]
    assert kernels.argmax(x.view(-1)).item() == 2**31 + 7


def test_fast_math_is_opt_in():
    def formula(x, y):
        return x * y + x

    exact, fast = (pyir.jit(formula, fast_math=fast).lower(X, X).compile()[0].asm for fast in (False, True))
    assert "fma" in fast and "fma" not in exact


def test_a_jit_method_must_be_static():
    class Layer:
        @pyir.jit
        def bound(self, x):
            return x + 1

        @staticmethod
        @pyir.jit
        def free(x):
            return x + 1

    assert Layer().free(np.float32([1])).tolist() == [2]
    with pytest.raises(pyir.UsageError, match="cannot take self"):
        Layer().bound(np.float32([1]))
