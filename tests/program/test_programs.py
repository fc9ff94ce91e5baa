"""A formula's program: its text, its buffers, its passes and its arguments."""

import pickle

import numpy as np
import pytest

import pyir
from pyir import Pipeline, formulas
from pyir.frontend.counts import Arena
from pyir.frontend.inputs import overwritten
from pyir.frontend.routine import Place
from pyir.index.expr import size
from tests.cli.conftest import pyir_command  # noqa: F401
from tests.support import count

X = np.arange(12, dtype=np.int32).reshape(3, 4)
FORMULA = """pyir 1
kernel "layers" {
  param %x : tensor<i32, ["m", 4]>
  param %step : i32
  %0 = tensor.map(%x, %step, op="arith.add")
  %1 = tensor.map(%0, %step, op="arith.add")
  %2 = tensor.map(%1, %step, op="arith.add")
  %3 = tensor.map(%2, %step, op="arith.add")
  %4 = tensor.map(%3, %0, op="arith.mul")
  %5 = tensor.iota(shape=["n"], index=["i[0] - m"])
  tensor.return(%4, %5, %4, %x)
}
"""


def assert_layers(results, x, step, n):
    product = (x + 4 * step) * (x + step)
    for result, expected in zip(results, [product, np.arange(n) - len(x), product, x], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in [x, *results[:i]])


@pytest.fixture(scope="module")
def text():
    program = pyir.parse(FORMULA)
    Pipeline("outline-kernels,reuse-buffers").run(program, "gfx942", verify_each=True)
    return str(program)


def test_a_program_prints_parses_pickles_and_runs_for_any_sizes(text):
    module = pyir.parse_module(text)
    (program,) = module.programs
    assert (count(program, "host.launch"), len(module.kernels)) == (8, 4)  # additions share one, and so do copies
    copies = [module.clone(), pickle.loads(pickle.dumps(module)), pickle.loads(pickle.dumps(program)), program.clone()]
    assert {str(copy) for copy in copies} == {text}
    assert set(copies[-1].launched).isdisjoint(program.launched)
    run = formulas.Runner(copies[1])
    for x, n in [(X, 2), (np.tile(X, (300, 1))[::-1], 0), (X[:0], 5)]:
        assert_layers(run(x, 3, sizes={"n": n}), x, 3, n)


def test_temporaries_share_slots_unless_both_are_alive(text):
    slots = [op.attrs["slot"] for op in pyir.parse(text).body if op.name == "host.alloc"]
    assert slots == [0, 1, 2, 1, None, None, None, None]
    with pytest.raises(pyir.VerifyError, match="another temporary needs slot 1 at the same time"):
        pyir.verify(pyir.parse(text.replace("slot=2", "slot=1")))


def test_a_slot_is_as_large_as_its_largest_tenant_and_seldom_moves():
    m, n = size("m"), size("n")
    arena = Arena([[m * 4, n], [m * 0 + 300], [n]])
    assert arena({"m": 200, "n": 5}) == arena({"m": 256, "n": 5}) == ([512, 0, 1536], 1792)
    assert arena({"m": 1, "n": 3000}) == ([512, 0, 4608], 8704)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('kernel=@"layers_0"', 'kernel=@"layers0"', "no kernel 'layers0' is defined above this line"),
        ("host.launch(%x, ", "host.launch(", "layers_0 takes 4 arguments, got 3"),
        ('%x : tensor<i32, ["m", 4]>', '%x : tensor<f32, ["m", 4]>', "parameter 'x' of layers_0 is ptr<i32>"),
        ("grid=[", "grid=[1, ", "grid must be three sizes"),
        ("  host.return(", '  host.require(value="m", what="m", least=2, most=1)\n  host.return(', "least must not"),
        ("host.return(", "host.return(%x, ", "each result must be a host.alloc of its own"),
        ("  host.return(", "  gpu.barrier()\n  host.return(", "a program holds only host ops"),
        ("  host.return(", "  // ", "a program must end in host.return"),
        ('program "layers"', 'kernel "other"', "only a program can hold it"),
    ],
)
def test_bad_programs(text, old, new, message):
    with pytest.raises(pyir.Error, match=message):
        pyir.verify(pyir.parse_module(text.replace(old, new, 1)))


@pytest.mark.parametrize(
    ("arguments", "sizes", "message"),
    [
        ([X], {"n": 1}, "takes 2 arguments"),
        ([X, 1], None, "no argument's shape shows the size 'n'"),
        ([X, 1], {"n": -1}, "the size 'n' must be a whole number"),
        ([X.T, 1], {"n": 1}, r"'x' must be i32 of shape \(4, 4\), got i32 of shape \(4, 3\)"),
        ([X, 0.5], {"n": 1}, "parameter 'step' is i32"),
        ([X.tolist(), 1], {"n": 1, "m": 3}, "x must be a NumPy array"),
    ],
)
def test_bad_calls(text, arguments, sizes, message):
    for source in (text, FORMULA):
        with pytest.raises(pyir.Error, match=message):
            formulas.Runner(pyir.parse(source))(*arguments, sizes=sizes)


def test_a_program_is_no_kernel(text):
    with pytest.raises(pyir.UsageError, match="layers is a program"):
        pyir.launch(pyir.parse(text), 1, [X, 1])
    with pytest.raises(pyir.UsageError, match="expected one formula or program"):
        formulas.Runner(pyir.parse(text).launched[0])


def test_a_users_pass_runs_at_each_level(scratch_registry, device):
    seen = []

    def look(kernel):
        seen.append({op.name.partition(".")[0] for op in kernel.walk()} & {"tensor", "host", "tile", "memref"})

    pyir.REGISTER_PASS("look")(look), pyir.REGISTER_PASS("look-at-host", host=True)(look)

    @pyir.REGISTER_PASS("subtract")
    def subtract(formula):
        for op in formula.walk():
            if op.attrs.get("op") == "arith.add":
                op.set_attrs(op="arith.sub")

    pipeline = "look,subtract,fuse,outline-kernels,look,look-at-host,expand,look"
    np.testing.assert_array_equal(pyir.jit(lambda x: x * x + x, pipeline=pipeline)(X, **device.options), X * X - X)
    assert seen == [{"tensor"}, {"host"}, {"tile"}, {"memref"}]
    short = pyir.jit(lambda x: x * x + x, pipeline="subtract")
    assert np.array_equal(short(X), X * X - X) and len(short.lower(X).kernels) == 1
    with pytest.raises(pyir.UsageError, match="look-at-host is a pass on programs, so it must follow outline-kernels"):
        pyir.jit(lambda x: -x, pipeline="look-at-host")(X)

    graph = pyir.jit(lambda x: x * x + x).lower(X).graph
    Pipeline(formulas.DEFAULT_PIPELINE).run(graph.clone(), "gfx942", args=[X])
    with pytest.raises(pyir.PassError, match=r"the pass subtract changes a result: out\[0, 1\] is 0, not 2"):
        Pipeline("subtract").run(graph, args=[X])


ASSIGNING = """pyir 1
kernel "assigning" {
  param %x : tensor<i32, ["m", 4]>
  param %y : tensor<i32, ["m", 4]>
  %0 = tensor.map(%y, %y, op="arith.add")
  tensor.assign(%x, %0)
  %1 = tensor.map(%0, %y, op="arith.add")
  tensor.return(%1)
}
"""


def test_an_assigned_argument_may_be_strided_or_overlap_another(device):
    run, memory = formulas.Runner(pyir.parse(ASSIGNING), fuse=False), X.copy()
    (result,) = run(memory[1:], memory[:-1], **device.options)
    assert np.array_equal(result, 3 * X[:-1]) and np.array_equal(memory, [X[0], *2 * X[:-1]])
    memory = np.zeros((4, 6), np.int32)
    run(memory.T[::2], X, **device.options)
    assert np.array_equal(memory.T[::2], 2 * X) and not memory.T[1::2].any()
    with pytest.raises(pyir.LaunchError, match="'x' is assigned to, but its array is read-only"):
        run(np.broadcast_to(X[0], (3, 4)), X, **device.options)


def test_two_assigned_arguments_must_not_overlap():
    run = formulas.Runner(
        pyir.parse(ASSIGNING.replace("  tensor.return(%1)", "  tensor.assign(%y, %1)\n  tensor.return()"))
    )
    memory = np.concatenate([X, X])
    with pytest.raises(pyir.LaunchError, match="'x' and 'y' are both assigned to, so they must not overlap"):
        run(memory[:3], memory[2:5])
    run(memory[:3], memory[3:])
    assert np.array_equal(memory, [*2 * X, *3 * X])


def formula_of(params, *lines):
    """The last line gives the result."""
    *earlier, last = lines
    body = [*[f"param %{param}" for param in params], *earlier, f"%result = {last}", "tensor.return(%result)"]
    return pyir.parse("\n".join(["pyir 1", 'kernel "f" {', *body, "}"]))


def test_a_size_may_have_the_name_of_an_index_in_a_kernel():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [16, (2, 8, 16)])
    product = formula_of(["x : tensor<f16, [16]>", 'w : tensor<f16, [2, "m", 16]>'], "tensor.matmul(%x, %w)")
    assert np.array_equal(formulas.Runner(product)(x, w)[0], w @ x)
    sums = formula_of(['x : tensor<f16, ["row", "column", "run"]>'], 'tensor.reduce(%x, kind="sum")')
    assert np.array_equal(formulas.Runner(sums)(w)[0], w.sum(-1))


@pytest.mark.parametrize(
    ("shape", "lines", "message"),
    [
        ('["n", "k"]', ['tensor.reduce(%x, kind="argmax")'], "of which the argmax is taken must be at least 1, got 0"),
        ('["n", "k"]', ["%top, %at = tensor.sort(%x, count=2)", "tensor.copy(%top)"], "must be at least 2, got 0"),
        ('["6 // k", "k"]', ["tensor.copy(%x)"], "the shape of 'x' divides by zero"),
    ],
)
def test_sizes_that_no_type_rule_could_check_are_refused(shape, lines, message):
    with pytest.raises(pyir.LaunchError, match=message):
        formulas.Runner(formula_of([f"x : tensor<i32, {shape}>"], *lines))(X[:, :0], sizes={"k": 0})


def test_a_program_refuses_sizes_that_overflow_its_32_bit_indices():
    def prepare(source, rows):
        return formulas.Runner(source).prepare({"x_0": rows}, [X, X[0]], Place.of([X], "sim", None))

    lowered = pyir.jit(lambda x, bias: x + bias).lower(X, X[0])
    saved = pyir.parse_module(str(lowered.module))
    Pipeline("cse,dce").run(saved.programs[0])
    assert np.array_equal(formulas.Runner(saved)(np.tile(X, (9, 1)), X[0])[0], np.tile(X + X[0], (9, 1)))
    with pytest.raises(pyir.LaunchError, match=r"32-bit indices of lambda, which was lowered for smaller arrays"):
        prepare(saved, 2**29)
    prepare(lowered.graph, 2**29)


def test_which_inputs_are_overwritten():
    starts, sizes = [0, 100, 90, 110, 40, 99, 300, 105], [50, 10, 10, 5, 1, 2, 8, 0]
    assert overwritten(starts, sizes, [0, 1]) == [4, 5]


def test_the_command(pyir_command, tmp_path):  # noqa: F811
    (tmp_path / "f.pyir").write_text(FORMULA)
    pyir_command("opt", "f.pyir", "-p", "fuse,outline-kernels,reuse-buffers,cse", "-o", "p.pyir")
    for source in ("f.pyir", "p.pyir"):
        pyir_command("run", source, "x=arange:3x4", "step=2", "n=6", "-o", "all.npz")
        with np.load("all.npz") as saved:
            assert_layers([saved[name] for name in ("out", "out1", "out2", "out3")], X, 2, 6)
    names = [kernel.name for kernel in pyir.load("p.pyir").launched]
    assert set(names) <= set(pyir_command("compile", "p.pyir").out.split())
    assert ", ".join(names) in pyir_command("compile", "f.pyir", "-o", "f.hsaco", status=1).err
    pyir_command("compile", "f.pyir", "-k", names[-1], "-o", "f.hsaco")
    assert (tmp_path / "f.hsaco").read_bytes().startswith(b"\x7fELF")
    pyir_command("view", "p.pyir")
    page = (tmp_path / "p.html").read_text()
    assert "host.launch" in page and page.count("s_endpgm") >= len(names)


def test_a_runner_takes_its_parameters_by_name():
    x = np.ones(2, np.float32)
    run = formulas.Runner(pyir.jit(lambda x, a, b: x * b - a).lower(x, 2.0, 5.0).graph)
    assert run(x, a=2.0, b=5.0)[0].tolist() == [3, 3]
    with pytest.raises(pyir.LaunchError, match="got b twice; its parameters begin x, b"):
        run(x, 2.0, b=5.0)
    with pytest.raises(pyir.LaunchError, match="needs an argument for a"):
        run(x, b=5.0)
