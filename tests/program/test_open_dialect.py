"""Tensor ops from outside: by an index map, by other ops and by a kernel."""

import numpy as np
import pytest

import pyir
from pyir import F32, I32, REGISTER_OP, Arg, Attr, formulas, tensor, tile
from pyir.formulas import TENSOR, TensorType, extents
from pyir.targets import get_target

pytestmark = pytest.mark.usefixtures("scratch_registry")
X = np.arange(15, dtype=np.float32).reshape(3, 5)


def assert_gives(device, function, arguments, expected):
    """Through its kernels, and op by op from its text."""
    compiled = pyir.jit(function)
    np.testing.assert_array_equal(compiled(*arguments, **device.options), expected, strict=True)
    graph = pyir.parse(str(compiled.lower(*arguments).graph))
    np.testing.assert_array_equal(formulas.evaluate(graph, arguments)[0], expected, strict=True)
    return compiled


def test_an_index_map_with_padding_fuses(device):
    @REGISTER_OP("my.shift", args=[Arg("x", type=TENSOR), Arg("fill")], attrs=[Attr("by", int)], pure=True)
    def shift(x, fill, *, by):
        return x

    @shift.implements
    class _(formulas.IndexMap):
        def index(self, at):
            return [at[0] - self.op.attrs["by"], *at[1:]]

        def other(self):
            return self.op.operand("fill")

    expected = np.concatenate([np.full((1, 5), 7, np.float32), X[:-1] * 2]).sum(1)
    compiled = assert_gives(device, lambda x: tensor.apply(shift, x * 2, 7, by=1).sum(1), [X], expected)
    assert len(compiled.lower(X).kernels) == 1


def test_an_expansion_may_use_other_users_ops_and_a_combiner(device):
    define = REGISTER_OP("my.largest", args=[Arg("x", type=TENSOR)], pure=True)
    largest = define(lambda x: TensorType(x.elem, x.shape[:-1]))
    largest.expand(lambda b, x: b.tensor.fold(x, combine=b.fmax))
    twice = REGISTER_OP("my.twice", args=[Arg("x", type=TENSOR)], pure=True)(largest.deduce)
    twice.expand(lambda b, x: b.my.largest(b.tensor.map(x, x, op="arith.fadd")))
    compiled = assert_gives(device, lambda x: tensor.apply("my.twice", x) + 1, [X], X.max(1) * 2 + 1)
    assert len(compiled.lower(X).kernels) == 1


@pyir.kernel(block_size=64)
def scaled(x, out, factor):
    origin = (tile.block_id(0), 0)
    tile.store(out, origin, tile.load(x, origin, 8) * factor)


@pyir.kernel(block_size=1)
def signs(x, is_large, rows, count):
    row = tile.block_id(0)
    is_large[row] = x[row, 0] > 20
    rows[row] = count


def with_stages(stages, deduce=lambda x, factor: x):
    op = REGISTER_OP("my.op", args=[Arg("x", type=TENSOR), Arg("factor", type=F32)], pure=True)(deduce)

    @op.implements
    class _(formulas.LibraryKernel):
        def stages(self, name, nest, target, choice):
            def stage(kernel, *arguments):
                return formulas.stage(kernel, *arguments, grid=extents(self.op.operands[0].type)[0], target=target)

            return stages(stage, *self.op.operands, *self.op.results)

    return op


def test_kernels_get_views_as_dense_arrays_and_are_shared(device):
    def stages(stage, x, factor, is_large, rows):
        between = formulas.temporary(F32, x.type.shape)
        return [stage(scaled, x, between, factor), stage(signs, between, is_large, rows, extents(x.type)[0])]

    op = with_stages(stages, lambda x, factor: [TensorType(element, x.shape[:1]) for element in (pyir.I1, I32)])

    def function(x, factor):
        (first, rows), (second, _) = (tensor.apply(op, own, factor) for own in (x[:, ::-1], x + 3))
        return tensor.where(first ^ second, rows, 0)

    compiled = assert_gives(device, function, [X, 2.4], np.int32([0, 3, 0]))
    taller = np.tile(X, (3, 1))
    assert compiled(taller, 2.4, **device.options).tolist() == [0, 9, 0] * 3
    names = [kernel.name for kernel in compiled.lower(X, 2.4).module.kernels]
    assert [name for name in names if name.startswith(("scaled", "signs"))] == ["scaled", "signs"]


def test_kernels_must_be_outlined_before_they_are_expanded():
    with pytest.raises(pyir.UsageError, match="outline-kernels must come before expand"):
        pyir.jit(lambda x: x + 1, pipeline="expand,outline-kernels")(X)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda stage, x, factor, out: stage(scaled, x, out, factor), "must give a list of Stage"),
        (lambda stage, x, factor, out: [], "no kernel of it writes its result number 0"),
        (lambda stage, x, factor, out: [stage(scaled, out, x, factor)], "writes an input"),
        (lambda stage, x, factor, out: [stage(scaled, x, out)], "scaled.*factor"),
        (lambda stage, x, factor, out: [stage(print, x)], "made of a @pyir.kernel function"),
        (lambda stage, x, factor, out: 1 / 0, "writing the kernels of my.op failed: ZeroDivisionError"),
    ],
)
def test_bad_stages(stages, message):
    op = with_stages(stages)
    with pytest.raises(pyir.Error, match=message):
        pyir.jit(lambda x: tensor.apply(op, x, 2))(X)


@pytest.mark.parametrize(
    ("deduce", "message"),
    [
        (lambda x: x, "test_open_dialect.*my.op is no IndexMap, and has neither an expansion nor kernels"),
        (lambda x: F32, "gives no tensors"),
        (lambda x: TensorType(F32, [x.shape[0] * 2]), "the size 'x_0x_0', which nothing has"),
    ],
)
def test_bad_ops(deduce, message):
    op = REGISTER_OP("my.op", args=[Arg("x", type=TENSOR)], pure=True)(deduce)
    with pytest.raises(pyir.Error, match=message):
        pyir.jit(lambda x: tensor.apply(op, x))(X)


def test_a_users_kernel_that_never_ends_is_stopped():
    @pyir.kernel(block_size=1)
    def endless(x, out):
        while x[0, 0] == 0:
            out[0, 0] = 1

    op = with_stages(lambda stage, x, factor, out: [stage(endless, x, out)])
    graph = pyir.jit(lambda x: tensor.apply(op, x, 2)).lower(X).graph
    with pytest.raises(pyir.SimulationError, match="limit of 500 steps"):
        formulas.Runner(graph, max_steps=500)(X[:1])


@pytest.mark.parametrize(("rows", "expected"), [(2**21 - 1, I32), (2**21, pyir.I64), ("n", pyir.I64)])
def test_a_stages_origins_cannot_wrap(rows, expected):
    origins = []

    @pyir.kernel(block_size=1)
    def look(small, large):
        origins.append(tile.block_id(0) * 1024)

    arrays = [formulas.temporary(F32, [count, 1024]) for count in (1, rows)]
    formulas.stage(look, *arrays, grid=1, target=get_target("gfx942"))
    assert [origin.type for origin in origins] == [expected]
