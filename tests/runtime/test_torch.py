"""Launches beside torch's autograd, tracers and transforms, and on a GPU beside its graphs and streams."""

import gc
import importlib
import warnings

import numpy as np
import pytest

import pyir
from pyir import F32, IRBuilder, PtrType
from pyir.ir.types import SCALAR_TYPES
from pyir.kernels import gemm

torch = pytest.importorskip("torch")


def adding(amount=1.0):
    b = IRBuilder("add", block_size=4)
    x, y = (b.param(name, PtrType(F32)) for name in "xy")
    b.global_store(y, b.thread_id_x(), b.global_load(x, b.thread_id_x()) + amount)
    return b.kernel


ADD_ONE = adding()


def by_launch(x):
    y = torch.empty_like(x)
    pyir.launch(ADD_ONE, 1, [x, y])
    return y


def by_gemm(x):
    """x + 1 too, for the x of these tests."""
    return gemm((x + 1).half().reshape(1, 4), torch.eye(4, device=x.device).half()).float().reshape(4)


WAYS = pytest.mark.parametrize("add_one", [by_launch, by_gemm])


@pytest.fixture
def x(one_device):
    """[0, 1, 2, 3], where the tests run."""
    if one_device.name != "sim" and not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")
    return torch.arange(4.0, device="cpu" if one_device.name == "sim" else "cuda")


@pytest.fixture
def on_gpu(x):
    if not x.is_cuda:
        pytest.skip("needs a GPU")


@pytest.mark.parametrize("type", [type for type in SCALAR_TYPES.values() if type.bits > 1], ids=str)
def test_a_tensor_of_every_type(x, type):
    b = IRBuilder("reverse", block_size=4)
    source, result = (b.param(name, PtrType(type)) for name in ("source", "result"))
    b.global_store(result, 3 - b.thread_id_x(), b.global_load(source, b.thread_id_x()))
    raw = torch.arange(4 * type.nbytes, dtype=torch.uint8, device=x.device).reshape(4, -1)
    out, dtype = torch.zeros_like(raw), getattr(torch, type.dtype.name)
    pyir.launch(b.kernel, 1, [raw.view(dtype), out.view(dtype)])
    assert out.tolist() == raw.tolist()[::-1]


def test_a_lost_gradient_is_a_warning_that_names_the_tensor(x):
    weight, half = torch.nn.Parameter(x.clone()), x.half().reshape(1, 4)
    scale = pyir.jit(lambda x, gain: x * gain)
    for name, call in [
        ("gain", lambda: scale(x, weight)),
        ("b", lambda: gemm(half, weight.half().reshape(1, 4))),
        ("x", lambda: by_launch(weight)),
    ]:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pyir.GradientWarning)
            with torch.no_grad():
                call()
        with pytest.warns(pyir.GradientWarning, match=f"'{name}' requires a gradient") as caught:
            call()  # a cached one
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_lost_tangent_is_a_warning(x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.warns(pyir.GradientWarning, match="tangent"):
        pyir.launch(ADD_ONE, 1, [forward_ad.make_dual(x, x + 1), x.clone()])


def test_backward_notices_a_tensor_that_a_launch_wrote(x):
    weight, saved = x.clone().requires_grad_(), x.clone()
    loss = (weight * saved).sum()
    pyir.launch(ADD_ONE, 1, [saved, torch.empty_like(x)])
    pyir.launch(ADD_ONE, 0, [x, saved])
    loss.backward(retain_graph=True)
    pyir.launch(ADD_ONE, 1, [x, saved[:]])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # its tensors have no version
        assert by_launch(x).tolist() == [1, 2, 3, 4]


@WAYS
def test_torch_compile_runs_the_call_between_two_graphs(x, add_one):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(lambda x: add_one(x * 2) * 3, backend=lambda graph, _: graphs.append(graph) or graph)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert compiled(x).tolist() == [3, 9, 15, 21]
        count = len(graphs)
        assert compiled(x + 1).tolist() == [9, 15, 21, 27]
    assert len(graphs) == count >= 2
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"pyir\.torch\.op"):
        torch.compile(add_one, backend="eager", fullgraph=True)(x)


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


MACHINERY = {
    "export": lambda f, x: torch.export.export(Model(f), (x,)).module()(x),
    "vmap": lambda f, x: torch.vmap(f)(torch.stack([x, x]))[1],
    "jit.trace": lambda f, x: torch.jit.trace(f, x * 0, check_trace=False)(x),
    "make_fx": lambda f, x: torch.fx.experimental.proxy_tensor.make_fx(f)(x * 0)(x),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
}


@WAYS
@pytest.mark.parametrize("machinery", [*MACHINERY, "grad"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_machinery_that_would_miss_the_kernel_is_told_what_to_do(x, add_one, machinery):
    add_one(x)  # a cached call must refuse too
    run = MACHINERY.get(machinery, lambda f, x: torch.func.grad(lambda w: (w * f(x)).sum())(x))
    with pytest.raises(pyir.LaunchError, match=r"pyir\.torch\.op") as caught:
        run(add_one, x)
    assert caught.value.location.file == __file__


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_that_advice_works(x):
    op = torch.library.custom_op("pyir_tests::add_one", by_launch, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(lambda x: torch.empty_like(x))
    op.register_vmap(lambda info, axes, x: (torch.stack([op(row) for row in x.unbind(axes[0])]), 0))
    for run in (*MACHINERY.values(), lambda f, x: torch.compile(f, backend="eager", fullgraph=True)(x)):
        assert run(lambda x: op(x), x).tolist() == [1, 2, 3, 4]


def test_a_tensor_without_memory_is_refused(x):
    for tensor in (x.to("meta")[1:], x.to("meta"), x.to_sparse()):
        with pytest.raises(pyir.LaunchError, match="'x'"):
            pyir.launch(ADD_ONE, 1, [tensor, x.clone()])


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a_graph_outlives_collection_and_eviction(x, on_gpu, one_device, mode, monkeypatch):
    monkeypatch.setattr(importlib.import_module("pyir.runtime.launch"), "_BINARIES_KEPT", 0)
    unique = len(mode)  # so that each run compiles and loads inside its capture
    eye, y, graph = torch.eye(4, unique, device=x.device).half().T.contiguous(), x.clone(), torch.cuda.CUDAGraph()
    doomed = [pyir.compile(adding(100.0 + unique), one_device.target)]
    pyir.launch(doomed[0], 1, [x, y])
    doomed.append(doomed)  # only the collector can free it
    with torch.cuda.graph(graph, capture_error_mode=mode):
        del doomed
        gc.collect()
        pyir.launch(adding(float(unique)), 1, [x, y])
        product = gemm(pyir.jit(lambda y: (y * 2 - 2 * unique).astype("f16"))(y).reshape(1, 4), eye)
        with pytest.raises(pyir.LaunchError, match="graph is being captured"):
            pyir.launch(ADD_ONE, 1, [np.ones(4, np.float32), y])
        gc.collect()
    pyir.kernels.matmul.call._routines.clear()
    pyir.kernels.matmul.call._cached_binary.cache_clear()
    for shift in (10, 20):
        gc.collect()
        pyir.launch(adding(float(shift + unique)), 1, [x, y])  # new code would take the place of unloaded code
        x.copy_(torch.arange(4.0) + shift)
        graph.replay()
        assert product[0, :4].tolist() == [2 * (shift + i) for i in range(4)]


def slowly(stream, write):
    """Queue `write` behind a long wait, so that a kernel on another stream would come too early."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        write()


@pytest.mark.parametrize("add_one", [by_launch, by_gemm, pyir.jit(lambda x: x + 1)])
def test_a_call_follows_torchs_current_stream(x, on_gpu, add_one):
    side = torch.cuda.Stream()
    add_one(x), x.add_(0)
    slowly(side, lambda: x.add_(10))
    with torch.cuda.stream(side):
        assert add_one(x).tolist() == [11, 12, 13, 14]


def test_a_named_stream_waits_for_the_current_one(x, on_gpu):
    side, named, y = torch.cuda.Stream(), torch.cuda.Stream(), by_launch(x.add_(0))
    slowly(side, lambda: x.add_(10))
    with torch.cuda.stream(side):
        pyir.launch(ADD_ONE, 1, [x, y], stream=named.cuda_stream)
    named.synchronize()
    assert y.tolist() == [11, 12, 13, 14]


def test_a_cupy_array_on_another_stream_is_waited_for(x, on_gpu):
    cupy = pytest.importorskip("cupy")
    side, y = torch.cuda.Stream(), by_launch(x.add_(0))
    theirs = cupy.asarray(y)
    slowly(side, lambda: y.add_(10))
    with cupy.cuda.ExternalStream(side.cuda_stream), torch.cuda.stream(torch.cuda.Stream()):
        pyir.launch(ADD_ONE, 1, [x, theirs])
    side.synchronize()
    torch.cuda.synchronize()
    assert y.tolist() == [1, 2, 3, 4]  # the kernel wrote last
