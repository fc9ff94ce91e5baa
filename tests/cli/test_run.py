from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pyir
from pyir import formulas
from tests.support import assert_same_bits

X = np.array([[1, -2], [0.5, 3]], np.float32)


def save(path, **arrays):
    if path.endswith(".npy"):
        np.save(path, *arrays.values())
    else:
        np.savez_compressed(path, **arrays) if path.endswith(".npz") else save_file(arrays, path)


def load(path, name):
    return np.load(path) if path.endswith(".npy") else (np.load if path.endswith(".npz") else load_file)(path)[name]


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_reads_and_writes_each_format(pyir_command, suffix, element, dtype):
    Path("k.pyir").write_text(Path("scale.pyir").read_text().replace("f32", element))
    save("x" + suffix, x=X.astype(dtype))
    pyir_command("run", "k.pyir", f"x=x{suffix}", "y=zeros:x", "factor=2.5", "-o", "y" + suffix)
    assert_same_bits(load("y" + suffix, "y").view(dtype), (X * 2.5).astype(dtype))


def test_runs_on_the_device(pyir_command, each_wave_size):
    save("x.npy", x=X)
    where = ["-d", each_wave_size.name, "-t", each_wave_size.target]
    pyir_command("run", "scale.pyir", "-i", "x.npy", "y=zeros:2x2", "factor=-1", "-o", "y.npy", *where)
    assert_same_bits(np.load("y.npy"), -X)


def test_input_files_go_by_name_and_assignments_win(pyir_command):
    save("all.npz", x=X, y=np.zeros(4, np.float32), factor=np.float64(2), unused=np.array([None]))
    save("model.safetensors", **{"layers.0.weight": X + 1, "other": X})
    assert "y: float32 [4]\n[ 2. -4.  1.  6.]" in pyir_command("run", "scale.pyir", "-i", "all.npz").out
    pyir_command("run", "scale.pyir", "-i", "all.npz", "x=model.safetensors:layers.0.weight", "-o", "out.npz")
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {"y": [4, -2, 3, 8]}


@pytest.mark.parametrize("odd", [np.asfortranarray(X), X.astype(">f4")], ids=["fortran", "big-endian"])
def test_an_odd_layout_gives_the_same_result(pyir_command, odd):
    save("x.npy", x=odd)
    pyir_command("run", "scale.pyir", "x=x.npy", "y=x.npy", "factor=2", "-o", "y=out.safetensors")
    assert_same_bits(load("out.safetensors", "y"), X * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x=double.npy y=zeros:4 factor=1", "parameter 'x' is ptr<f32>, so it needs an array of float32, got float64"),
        ("x=ones:3 y=zeros:4 factor=1", "scale.pyir:9:3: error: memref.load: out of bounds: index 3 of 'x'"),
        ("x=ones:4 factor=1", "parameter 'y' (ptr<f32>) has no argument; give y=FILE or y=zeros:SHAPE"),
        ("x=ones:4 y=zeros:4 factor=1,5", "parameter 'factor' is f32, so it needs a number, got '1,5'"),
        ("x=ones:4 y=zeros:4 factor=double.npy", "parameter 'factor'"),
        ("x=ones:4 y=zeros:4 facter=1", "did you mean 'factor'"),
        ("x=ones:4 x=ones:4", "parameter 'x' is given twice"),
        ("x=3", "so it needs FILE, FILE:KEY"),
        ("double.npy", "expected NAME=VALUE"),
        ("x=ones:-4 y=zeros:4 factor=1", "the shape of 'x'"),
        ("x=ones:999999999999x999999999999 y=zeros:4 factor=1", "too large"),
        ("x=two.npz", "two.npz has no array 'x' for parameter 'x'"),
        ("x=objects.npy", "cannot read objects.npy"),
        ("x=cut.npy", "cannot read cut.npy"),
        ("x=cut.npz", "cannot read cut.npz"),
        ("x=text.npy", "cannot read text.npy: it is not in NumPy's format"),
        ("x=text.safetensors", "cannot read text.safetensors"),
        ("x=missing.safetensors", "cannot read missing.safetensors: No such file"),
        ("-g 2.5", "the grid must be whole numbers"),
        ("-o y.csv", "must end in .npy, .npz or .safetensors"),
        ("-o x=out.npy", "out.npy holds one array, not x, y"),
        ("x=ones:4 y=zeros:4 factor=1 -g 2", "race"),
    ],
)
def test_a_mistake_names_its_cause_and_writes_nothing(pyir_command, arguments, message):
    save("double.npy", x=X.astype(np.float64))
    save("two.npz", a=X, b=X)
    np.save("objects.npy", np.array([None]))
    Path("cut.npy").write_bytes(Path("double.npy").read_bytes()[:-3])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-30])
    for name in ("text.npy", "text.safetensors"):
        Path(name).write_text("1,2,3,4\n" * 4)
    assert message in pyir_command("run", "scale.pyir", *arguments.split(), "-o", "out.npy", status=1).err
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("part", ["graph", "module"])
def test_a_saved_formula_refuses_the_sizes_that_take_another_branch(pyir_command, part):
    def formula(x):
        return x[:6] * 2 if x.shape[0] > 4 else x + 1

    pyir.save(getattr(pyir.jit(formula).lower(np.ones(8, np.float32)), part), "branch.pyir")
    for size in (4, 5, 6, 9):
        np.save("x.npy", x := np.arange(size, dtype=np.float32))
        outcome = pyir_command("run", "branch.pyir", "x=x.npy", "-o", "out.npz", status=0 if size >= 6 else 1)
        if size < 6:
            assert "as the trace assumed" in outcome.err
        else:
            assert np.load("out.npz")["out"].tolist() == formula(x).tolist()
    pyir_command("export", "branch.pyir", "-o", "branch.h")
    assert "x_0 - 6" in Path("branch.h").read_text()


def test_a_graph_checks_its_sizes_when_it_is_evaluated():
    graph = pyir.jit(lambda x: x * 2 if x.shape[0] > 4 else x).lower(np.ones(8)).graph
    assert formulas.evaluate(graph, [np.ones(5)])[0].tolist() == [2] * 5
    with pytest.raises(pyir.SimulationError, match="x_0 - 5 must be at least 0, got -1"):
        formulas.evaluate(graph, [np.ones(4)])
