"""Vector functions in kernels: registers under control flow, cursors, reuse of kernels, and mistakes."""

import inspect
import sys

import numpy as np
import pytest

import pyir
import pyir.pypto as pl
from pyir.pypto import Vf as vf

X = np.arange(4 * 64, dtype=np.float32).reshape(4, 64) % 11
GAIN = 2.0


@pyir.kernel(waves=1)
def apply(x, out, n, *, function):
    function(x, out, n)


def run(device, function, n, rows=1):
    out = np.zeros((rows, 64), np.float32)
    apply(X, out, n, grid=1, function=function, **device.options, pipeline=device.pipeline)
    return out


@pl.vector_function
def fibonacci(x, out, n):
    every, a, b = vf.create_mask(), vf.load_align(x), vf.load_align(x, 64)
    first = a
    for step in pl.range(n):
        a, b = b, vf.add(a, b, every)
        if step == 4:
            break
        if step % 2:
            every = vf.lt(a, 20, every)
    for register in (first, a, b):
        vf.store(out, register)


@pytest.mark.parametrize("n", [0, 3, 9])
def test_names_behave_as_in_python(each_wave_size, n):
    active, a, b = True, X[0], X[1]
    for step in range(min(n, 5)):
        a, b = b, np.where(active, a + b, 0)
        active &= (a < 20) | (step % 2 == 0)
    np.testing.assert_array_equal(run(each_wave_size, fibonacci, n, 3), [X[0], a, b])


def test_helpers_share_the_scope_and_leave_their_callers_registers(one_device):
    def plus_square(total, x, mask):
        total = vf.mul_add_dst(x, x, mask)
        return total  # noqa: RET504

    @pl.vector_function
    def append(out, register):
        vf.store_align(out + 64, register, vf.create_mask(), 64, post_update=True)

    @pl.vector_function
    def function(x, out, n):
        start = vf.full(1.0)
        for row in pl.range(2):
            for _ in pl.range(2):
                last = plus_square(start, vf.load_align(x, [row, 0]), vf.create_mask())
            append(out, last)
        last = vf.move(start, vf.update_mask(n))
        vf.store_align(out, last, vf.create_mask())

    squares = 1 + X[:2] ** 2
    np.testing.assert_array_equal(run(one_device, function, 5, 3), [[1] * 5 + [*squares[1, 5:]], *squares])


def test_a_tile_steps_back_by_an_unsigned_offset(one_device):
    @pl.vector_function
    def function(x, out, n):
        vf.store_align(out, vf.load_align(x + 128 - pyir.builder().cast(n, pl.DT_UINT32)), vf.create_mask())

    np.testing.assert_array_equal(run(one_device, function, 64, 1), X[1:2])


def test_waves_work_on_their_own_rows_of_lds(each_wave_size):
    @pl.vector_function
    def negate(source, target, row, to):
        every = vf.create_mask()
        vf.store_align(target, vf.neg(vf.load_align(source, [row, 0]), every), every, [to, 0])

    @pyir.kernel(waves=4)
    def reverse(x, out):
        b = pyir.builder()
        staged, wave = b.smem_alloc(pyir.F32, [4, 64]), b.wave_id()
        negate(x, staged, wave, 3 - wave)
        b.sync()
        negate(staged, out, wave, wave)

    reverse(X, out := np.zeros_like(X), grid=1, **each_wave_size.options)
    np.testing.assert_array_equal(out, X[::-1])


@pl.vector_function
def amplify(x, out, n):
    vf.store(out, vf.muls(vf.load(x), GAIN, vf.create_mask(pattern=pl.MaskPattern.ALL, dtype=pl.DT_FP32)))


def test_a_kernel_is_reused_until_a_vector_function_would_build_another(one_device, monkeypatch):
    assert apply.lower(X, X.copy(), 1, function=amplify).doubt is None
    np.testing.assert_array_equal(run(one_device, amplify, 1)[0], 2 * X[0])
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 3.0)
    np.testing.assert_array_equal(run(one_device, amplify, 1)[0], 3 * X[0])


def test_the_kernel_prints_and_parses():
    @pl.vector_function
    def function(x, out, n):
        vf.store_unalign(out, vf.squeeze(vf.load(x), vf.get_mask_spr()), staging := vf.unalign_reg_for_store())
        vf.store_unalign_post(out, staging)
        vf.store(out, vf.arange(n, dtype=pl.DT_UINT64), vf.create_addr_reg(n, 2).offset)

    text = str(apply.lower(X, X.copy(), 1, function=function).kernels[0])
    assert "vspecial" in text and str(pyir.parse(text)) == text


def nothing_to_add_to(x, out, n):
    total = vf.axpy(vf.load(x), 2.0, vf.create_mask())  # noqa: F841


def nothing_to_merge_with(x, out, n):
    vf.store(out, vf.abs(vf.load(x), vf.create_mask(), mode=pl.MergeMode.MERGING))


def a_cursor_from_inside_a_loop(x, out, n):
    for row in pl.range(n):
        vf.load_align(x + row * 64, 8, post_update=True)


def a_dtype_that_a_loop_changes(x, out, n):
    value = vf.load(x)
    for _ in pl.range(n):
        value = vf.full(0, dtype=pl.DT_INT32)
    vf.store(out, value)


def a_loop_that_may_not_run(x, out, n):
    for _ in pl.range(n):
        value = vf.load(x)
    vf.store(out, value)


def two_of_no_dtype(x, out, n):
    _even, _odd = vf.load_align(x, dtype=np.float32)


MISTAKES = {
    "a register of f32 takes no operators": lambda x, out, n: 2 * vf.load_align(x),
    "a tile's offset is an integer, got 'a'": lambda x, out, n: x - "a",
    "dtype takes a DT_ name, got <class 'numpy.float32'>": two_of_no_dtype,
    "unknown call of Vf 'Add'; did you mean 'add'": lambda x, out, n: vf.Add(x, x),
    "(choices: OFF, ON)": lambda x, *_: vf.astype(vf.load(x), vf.create_mask(), dtype=pl.DT_INT32, saturate=True),
    "vf.Axpy reads the variable that it is assigned to": nothing_to_add_to,
    "MERGING reads the variable that it is assigned to": nothing_to_merge_with,
    "post_update starts from a place that no branch or loop computes": a_cursor_from_inside_a_loop,
    "changes it from a register of f32 to a register of i32": a_dtype_that_a_loop_changes,
    "may not have assigned it": a_loop_that_may_not_run,
    "precision=True is not supported": lambda x, out, n: vf.exp(vf.load(x), vf.create_mask(), precision=True),
    "merge_mode='MERGING' is not": lambda x, *_: vf.reduce_sum(vf.load(x), None, merge_mode=pl.MergeMode.MERGING),
    "pyir has no lanes of DT_INT4": lambda x, out, n: vf.load(x, dtype=pl.DT_INT4),
    "unknown argument of Vf.load_align 'dst'": lambda x, out, n: vf.load_align(x, dst=pl.LoadDist.BRC),
    "Vf.add(src0, src1, mask, *, mode): missing": lambda x, out, n: vf.add(vf.load(x), vf.load(x)),
    "expected a register or a mask": lambda x, out, n: vf.abs(x, vf.create_mask()),
    "operand src1 must be vreg<f32> like src0": lambda x, out, n: vf.add(vf.load(x), vf.full(n), vf.create_mask()),
    "a tile is an array of the kernel": lambda x, out, n: vf.load(n),
    "a tile's offset is an integer": lambda x, out, n: x + 0.5,
    "cannot index a tile": lambda x, out, n: x[0],
    "a mask is neither true nor false": lambda x, out, n: 1 if vf.create_mask() else 0,
    "Vf.store_align takes (tile, src": lambda x, out, n: vf.store_align(out, vf.load(x), vf.create_mask(), 0, 0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_an_error_at_its_line(message):
    with pytest.raises(pyir.Error) as caught:
        apply.lower(X, X.copy(), 1, function=pl.vector_function(MISTAKES[message]))
    lines, first = inspect.getsourcelines(MISTAKES[message])
    assert message in caught.value.message
    assert (caught.value.location.file, caught.value.location.line) == (__file__, first + len(lines) - 1)


def test_what_is_no_vector_function_in_a_kernel_is_refused():
    with pytest.raises(pyir.UsageError, match=r"only a @pyir\.kernel function can call it"):
        amplify(X, X, 1)
    with pytest.raises(pyir.UsageError, match="only inside a function marked @vector_function"):
        apply.lower(X, X, 1, function=lambda *_: vf.create_mask())
    with pytest.raises(AttributeError, match="vector functions only, and no 'make_tile'"):
        pl.make_tile  # noqa: B018


def test_a_tile_must_be_dense():
    wide = np.zeros((4, 128), np.float32)
    with pytest.raises(pyir.Error, match="must be dense and row-major, but this array is strided"):
        apply(wide[:, :64], X.copy(), 1, grid=1, function=amplify, device="sim")
