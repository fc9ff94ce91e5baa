"""When a jit function reuses a trace or a kernel, what `explain` says of that, and calls from unusual places."""

import dataclasses
import functools
import itertools
import math
import multiprocessing
import os
import threading
import types

import numpy as np
import pytest

import pyir
from pyir import F32, kernels, tensor
from pyir.frontend import bytecode, runner, tracer

X = np.float32([1, 2])
GAIN = 2.0


@pytest.fixture
def counts(monkeypatch):
    """How often a function has been traced, and a graph lowered to kernels."""
    counts = types.SimpleNamespace(record=0, Lowering=0)

    def count(module, name):
        def counting(*args, real=getattr(module, name), **named):  # noqa: B008
            setattr(counts, name, getattr(counts, name) + 1)
            return real(*args, **named)

        monkeypatch.setattr(module, name, counting)

    count(tracer, "record")
    count(runner, "Lowering")
    return counts


@dataclasses.dataclass(frozen=True)
class Config:
    eps: float = 0.5
    gains: tuple = (1, 2)

    @property
    def twice(self):
        return 2 * self.eps


CONFIG = Config()


def _shifted(x, config, *, by=1):
    if x.ndim != 1:
        raise ValueError(f"expected a row, got {type(x).__name__} on {os.uname()}")
    return x + config.twice * by


def _listed(x, k):
    terms = []
    for i, gain in enumerate(CONFIG.gains):
        terms.append(x * gain + i)
    first, *rest = terms
    return {"sum": sum((term * k for term in rest), first), "all": [+term for term in terms[:2]]}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: tensor.exp(x * k) * np.tanh(x) / math.sqrt(2 * math.pi) + GAIN,
        lambda x, k: np.mean(x.astype(np.float16) * k, axis=-1) + np.finfo(np.float32).eps + np.float32(2),
        lambda x, k, bias=None: x * k if bias is None and x.dtype is F32 and x.dtype.is_float else x + bias,
        lambda x, k: x * k if isinstance(k, float) and isinstance(x, np.ndarray | Config) else x,
        lambda x, k: _shifted(x, CONFIG, by=k) * CONFIG.eps,
        lambda x, k: pyir.kernels.layernorm(kernels.softmax(x), x, x, eps=k) + kernels.add_rmsnorm(x, x, x, k)[0],
        lambda x, k, w=X: kernels.argmax(x * w + k),
        (lambda gain: lambda x, k: x * gain * k)(3),
        functools.partial(lambda gain, x, k: x * gain * k, 3),
        _listed,
    ],
)
def test_ordinary_formulas_are_traced_once(function, counts):
    compiled = pyir.jit(function)
    for k in (1.5, 2.5):
        compiled(X, k)
    assert counts.record == 1


def test_explain_names_what_cannot_be_proven_and_its_line():
    log = []

    def helper():
        return len(os.environ)

    def pops(x):
        log.append(1)
        return x * len(log)

    for function, culprit, offset, reason in [
        (lambda x: x * helper(), helper, 1, "it uses os.environ"),
        (pops, pops, 2, "it changes log"),
    ]:
        place = f"{__file__}:{culprit.__code__.co_firstlineno + offset}"
        assert pyir.jit(function).lower(X).explain().endswith(f"\ntraced on every call: {reason} ({place})")
    assert "every call" not in kernels.rmsnorm.lower(X, X).explain()


def test_an_unknown_instruction_is_not_proven(monkeypatch):
    monkeypatch.setattr(bytecode, "_LOCAL", bytecode._LOCAL - {"UNARY_INVERT"})
    assert "it has the instruction UNARY_INVERT" in pyir.jit(lambda x: ~(x > 1)).lower(X).explain()


def test_a_function_traced_on_every_call_finds_its_kernels(counts):
    ticks = itertools.count()
    function = pyir.jit(lambda x, k: {k: x * next(ticks) + k + 0.5})
    for tick in range(5):
        x, k = np.arange(tick + 1, dtype=np.float32), tick / 4
        np.testing.assert_equal(function(x, k), {k: x * tick + k + 0.5})
    assert (counts.record, counts.Lowering) == (5, 2)  # once as it came, and once with the tick as a parameter


def test_a_global_that_keeps_changing_stops_compiling(counts, monkeypatch):
    function = pyir.jit(lambda x: x * GAIN)
    for gain in (1.0, 2.0, 3.0, 4.0, 4.0, 4.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        np.testing.assert_array_equal(function(X), X * gain)
    assert (counts.record, counts.Lowering) == (4, 2)


def test_the_functions_own_defaults_and_code_may_change():
    def plain(x, k=1.0, *, shift=0.0):
        return x * k + shift

    partial = functools.partial(plain, k=1.0)
    pairs = [(pyir.jit(function), function) for function in (plain, partial)]
    for change in [
        lambda: None,
        lambda: setattr(plain, "__defaults__", (3.0,)),
        lambda: plain.__kwdefaults__.update(shift=2.0),
        lambda: partial.keywords.update(k=5.0),
        lambda: setattr(plain, "__code__", (lambda x, k, *, shift: x - k * shift).__code__),
    ]:
        change()
        for compiled, function in pairs:
            np.testing.assert_array_equal(compiled(X), function(X))


def test_a_wrapper_sees_the_call_as_it_was_written():
    @functools.wraps(lambda x, k=1.0: None)
    def wrapper(*args, **named):
        return args[0] * named.get("k", 3.0)

    assert pyir.jit(wrapper)(X).tolist() == [3, 6]
    assert pyir.jit(wrapper)(X, k=2.0).tolist() == [2, 4]


def test_callable_arguments_are_told_apart_and_watched():
    @dataclasses.dataclass(unsafe_hash=True)
    class Scale:
        gain: float = dataclasses.field(compare=False)

        def __call__(self, x):
            return x * self.gain

    apply, first = pyir.jit(lambda x, f: f(x)), Scale(1.0)
    assert [apply(X, f).tolist() for f in (first, Scale(2.0), first.__call__)] == [[1, 2], [2, 4], [1, 2]]
    first.gain = 3.0
    assert [apply(X, f).tolist() for f in (first, first.__call__)] == [[3, 6], [3, 6]]


def test_a_counter_that_is_set_back_counts_on():
    state = {"calls": 0}

    @pyir.jit
    def function(x):
        state["calls"] += 1
        return x * state["calls"]

    function(X)
    state["calls"] = 0
    assert [function(X)[0] for _ in range(3)] == [1, 2, 3]


def test_a_number_in_a_key_is_guarded():
    table = {"layer0": 1.0, "layer1": 5.0}
    function = pyir.jit(lambda x, i: x * table[f"layer{i}"])
    assert [function(X, i).tolist() for i in (0, 1)] == [[1, 2], [5, 10]]


def test_an_object_that_cannot_be_inspected_is_not_proven():
    class Shy:
        __dict__ = property(lambda self: 1 / 0)
        gain = 3

    shy = Shy()
    function = pyir.jit(lambda x: x * shy.gain)
    assert function(X).tolist() == [3, 6]
    assert "cannot be inspected" in function.lower(X).explain()


def test_what_a_stand_in_cannot_answer_is_refused():
    with pytest.raises(pyir.UsageError, match=r"cannot match np\.ndarray; use isinstance"):
        pyir.jit(lambda x: x + 1 if type(x) is np.ndarray else x)(X)
    with pytest.raises(pyir.UsageError, match=r"w is a stand-in .* cannot match X; default to None"):
        pyir.jit(lambda x, w=X: x if w is X else x * w)(X + 1)
    assert pyir.jit(lambda x: x + 1 if x.__class__ is np.ndarray else x)(X).tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_call_what_another_thread_was_tracing_at_the_fork(monkeypatch):
    parent, inside, forked, record = os.getpid(), threading.Event(), threading.Event(), tracer.record

    def slow_record(*args, **named):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return record(*args, **named)

    monkeypatch.setattr(tracer, "record", slow_record)
    function = pyir.jit(lambda x: x + 1)
    thread = threading.Thread(target=function, args=[X])
    thread.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: np.testing.assert_equal(function(X), X + 1))
    child.start()
    forked.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_a_stand_in_is_of_its_arrays_class(torch):
    def plain(x, w):
        match w:
            case torch.nn.Parameter():
                return x * 5
        tests = [torch.is_tensor(x), isinstance(x if w.ndim else w, np.ndarray), isinstance(x + 1, torch.Tensor)]
        return x * sum(2**i * test for i, test in enumerate(tests))

    ones = torch.ones(2)
    for function in (plain, lambda x, w: x * (2 + torch.is_tensor(w) + 2 * isinstance(w, np.ndarray))):
        compiled = pyir.jit(function)
        for x, w in [(ones, ones), (X, X), (ones, X), (ones, torch.nn.Parameter(ones, requires_grad=False))]:
            assert compiled(x, w).tolist() == function(x, w).tolist()
    tested = pyir.jit(lambda x: x + isinstance(x, (np.ndarray, torch.Tensor)) + torch.is_tensor(x))
    assert "every call" not in tested.lower(ones).explain()
    assert "uses torch.Tensor" in pyir.jit(lambda x: x + torch.Tensor(1).normal_().item()).lower(ones).explain()


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float32, np.float64])
def test_a_dtype_answers_as_numpys(dtype):
    def answers(x):
        own = x.dtype
        spelt = [own == bool, own == int, own != float, own == "float32", own in ("u1", "<f8"), own == "no type"]  # noqa: E721
        asked = [x.dtype.kind == "f", x.dtype.kind in "iu", x.dtype.name in ("bool", "int64"), x.dtype.itemsize == 8]
        return [x == answer for answer in (*spelt, *asked, x.dtype.type is np.uint8)]

    x = np.ones(1, dtype)
    assert np.ravel(pyir.jit(answers)(x)).tolist() == np.ravel(answers(x)).tolist()


def test_a_dtype_still_answers_as_pyirs():
    assert pyir.jit(lambda x: x + (x.dtype.kind == "float") + (x.dtype.name == "f32") + (x.dtype == "f32"))(X)[0] == 4
    assert pyir.jit(lambda x: x + len(max(x.dtype.kind, "")))(X)[0] == 1 + len("float")
    with pytest.raises(pyir.UsageError, match="int8 to pyir but int64 to NumPy"):
        pyir.jit(lambda x: x + (x.dtype == "i8"))(X)


def test_a_dtype_answers_as_torchs(torch):
    def answers(x):
        return x * (1 + (x.dtype is torch.float16) + 2 * (x.dtype is not torch.int32) + 4 * x.dtype.is_floating_point)

    for x in (torch.ones(1, dtype=dtype) for dtype in (torch.float16, torch.float32, torch.int32)):
        assert pyir.jit(answers)(x).tolist() == answers(x).tolist()


def test_torchs_own_functions_refuse_a_stand_in(torch):
    ones = torch.ones(2)
    for function in (torch.exp, torch.nn.functional.relu, torch.nn.Linear(2, 2), lambda x: torch.cat([x, x]), ones.mul):
        with pytest.raises(pyir.UsageError, match=r"cannot run inside a jit function; use pyir\.tensor"):
            pyir.jit(lambda x, f=function: f(x))(ones)
    for function in (lambda x: torch.as_tensor(x), lambda x: isinstance(torch.tensor([x]), torch.Tensor)):
        with pytest.raises((pyir.UsageError, TypeError, ValueError, RuntimeError)):
            pyir.jit(function)(ones)


def test_a_modules_forward_says_what_to_do(torch):
    class Layer(torch.nn.Module):
        @pyir.jit
        def forward(self, x):
            return x + 1

    with pytest.raises(pyir.UsageError, match=r"forward is a jit function and cannot take self; .* self\.weight"):
        Layer()(torch.ones(2))


def test_torch_compile_runs_a_jit_function_between_its_graphs(torch):
    graphs, function, x = [], pyir.jit(lambda x, k: x * k), torch.ones(2)
    options = {"backend": lambda graph, _: graphs.append(str(graph.graph)) or graph}
    torch.compiler.reset()
    compiled = torch.compile(lambda x, k: function(x + 1, k) - 1, **options)
    assert [compiled(x, k).tolist() for k in (2, 3)] == [[3, 3], [5, 5]]
    assert torch.compile(function, **options)(x, 4).tolist() == [4, 4]
    assert graphs and not any("mul" in graph for graph in graphs)
    with pytest.raises(Exception, match=r"pyir\.torch\.op"):
        torch.compile(lambda x: function(x, 2), fullgraph=True, **options)(x)
    with pytest.raises(pyir.LaunchError, match=r"torch\.vmap .*pyir\.torch\.op"):
        torch.vmap(lambda row: function(row, 2))(torch.ones(3, 2))
