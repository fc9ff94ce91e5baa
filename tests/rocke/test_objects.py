"""The objects that rocke's kernels touch, and rocke's forms of calls that pyir has too."""

import dataclasses

import attrs
import numpy as np
import pytest

import pyir
from pyir.helpers import fuse, rocke
from pyir.helpers.rocke import F16, F32, I32, I64, ArchTarget, IRBuilder, PtrType, SmemType, VectorType


def counting(size, *, late):
    b = IRBuilder("counting")
    if not late:
        b.kernel.attrs["max_workgroup_size"] = size
    b.global_store(b.param("out", PtrType(I32, "global")), b.thread_id_x(), b.block_size())
    if late:
        str(b.kernel)
        b.kernel.attrs = {"max_workgroup_size": size, "waves_per_eu": (2, 2)}
    return b.kernel


@pytest.mark.parametrize("late", [False, True])
def test_max_workgroup_size_is_the_block_size(one_device, late):
    kernel, out = counting(96, late=late), np.zeros(256, np.int32)
    one_device.launch(kernel, 1, [out])
    assert out.tolist() == [96] * 96 + [0] * 160
    assert kernel.max_workgroup_size == pyir.parse(str(kernel)).attrs["max_workgroup_size"] == 96
    assert kernel.clone().attrs == kernel.attrs and isinstance(kernel, rocke.KernelDef)


def test_setdefault_sets_the_size_once():
    kernel = IRBuilder("k").kernel
    assert [kernel.attrs.setdefault("max_workgroup_size", size) for size in (64, 128)] == [64, 64]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("max_workgroup_size", 2048, "1 to 1024"),
        ("max_work_group_size", 64, "would change nothing"),
        ("block_size", 64, "would change nothing"),
        ("cluster_dims", (2, 1, 1), "gfx1250"),
    ],
)
def test_an_attribute_that_cannot_be_honoured_is_refused(key, value, message):
    with pytest.raises(pyir.UsageError, match=message):
        IRBuilder("k").kernel.attrs[key] = value


def test_the_size_is_fixed_once_a_pass_may_have_used_it():
    kernel = counting(64, late=False)
    pyir.Pipeline("fold").run(kernel)
    with pytest.raises(pyir.UsageError, match="a pass may have relied"):
        kernel.attrs["max_workgroup_size"] = 128


def test_types_have_rockes_names():
    types = [F16, VectorType(F32, 4), PtrType(rocke.FP8E4M3, "global"), SmemType(F16, [64, 72]), rocke.FP6E2M3]
    names = ["f16", "vec<f32x4>", "ptr<fp8e4m3,global>", "smem<f16, [64x72]>", "fp6e2m3"]
    assert [type.name for type in types] == names
    found = map(rocke.dtype_to_ir_type, ["fp16", "fp32", "fp8", "bf8e5m2", "i4", "tf32"])
    assert list(found) == [F16, F32, rocke.FP8E4M3, rocke.BF8E5M2, rocke.I4, rocke.TF32]


def test_a_byte_of_native_fp8_is_no_number():
    b = IRBuilder("k")
    byte = b.cvt_f32_to_fp8(1.0)
    for mistake in (b.cast_to_f32, lambda x: b.add(x, x), lambda x: b.fadd(x, x), b.cvt_bf8_to_f32):
        with pytest.raises(pyir.UsageError, match="fp8e4m3"):
            mistake(byte)
    assert str(pyir.parse(str(b.kernel))) == str(b.kernel)


def test_arch_target():
    arch, shape = ArchTarget.from_gfx("gfx942"), {"a_dtype": "f16", "b_dtype": "fp16", "c_dtype": "fp32", "m": 32}
    assert (arch.wave_size, arch.fits_lds(65536), arch.fits_lds(65537)) == (64, True, False)
    assert arch.mma.op_for_shape(**shape, n=32, k=8) == arch.mma.by_op_id("mfma_f32_32x32x8_f16") is not None
    assert not arch.mma.has_shape(**shape, n=32, k=16)
    assert ArchTarget.from_gfx("gfx950").mma.has_shape(**shape, n=32, k=16)
    assert {op.family for op in ArchTarget.from_gfx("gfx1151").mma.ops} == {"wmma"}
    with pytest.raises(KeyError, match="gfx1250"):
        ArchTarget.from_gfx("gfx1250")


def test_one_product_written_against_the_layouts_runs_on_every_target(each_target):
    op = next(op for op in ArchTarget.from_gfx(each_target.target).mma.ops if op.a_dtype == "fp16")
    b = IRBuilder("product", op.wave_size)
    lane, factors = b.lane_id(), []
    for name, layout, width in (("a", op.a_layout(), op.k), ("b", op.b_layout(), op.n)):
        matrix, places = b.param(name, PtrType(F16)), [layout.coord(b, lane, i) for i in range(layout.frag_len)]
        factors.append(b.vec_pack([b.global_load(matrix, row * width + column) for row, column in places], F16))
    sums, out = b.mma(op, *factors, b.zero_vec_f32(op.c_frag_len)), b.param("c", PtrType(F32))
    for slot in range(op.c_frag_len):
        row, column = op.c_layout().coord(b, lane, slot)
        b.global_store(out, row * op.n + column, b.vec_extract(sums, slot))
    x, y = (np.random.default_rng(0).integers(-9, 9, shape) for shape in ((op.m, op.k), (op.k, op.n)))
    product = np.zeros((op.m, op.n), np.float32)
    each_target.launch(b.kernel, 1, [x.astype(np.float16), y.astype(np.float16), product])
    np.testing.assert_array_equal(np.rint(product), x @ y)


@pytest.mark.parametrize(("target", "op_id"), [("gfx1100", "wmma"), ("gfx1201", "wmma_gfx12")])
def test_a_product_of_bytes_takes_them_packed_in_words(target, op_id):
    op = ArchTarget.from_gfx(target).mma.by_op_id(f"{op_id}_i32_16x16x16_iu8")
    b = IRBuilder("product", 32)
    left, right, out = (b.param(name, PtrType(rocke.I32)) for name in "abc")
    lane, slots = b.lane_id(), range(op.a_frag_len)
    of_left = [b.global_load(left, row * 4 + k // 4) for row, k in (op.a_layout().coord(b, lane, i) for i in slots)]
    of_right = [b.global_load(right, col * 4 + k // 4) for k, col in (op.b_layout().coord(b, lane, i) for i in slots)]
    sums = b.mma(op, b.vec_pack(of_left), b.vec_pack(of_right), b.zero_vec(rocke.I32, op.c_frag_len))
    for slot in range(op.c_frag_len):
        row, column = op.c_layout().coord(b, lane, slot)
        b.global_store(out, row * 16 + column, b.vec_extract(sums, slot))
    x, y = np.random.default_rng(0).integers(-128, 128, (2, 16, 16), np.int8)
    product = np.zeros((16, 16), np.int32)
    pyir.launch(b.kernel, 1, [x.view(np.int32), y.view(np.int32), product], "sim", target)
    np.testing.assert_array_equal(product, x.astype(np.int32) @ y.T)
    assert op.shape == (16, 16, 16) and "v_wmma_i32_16x16x16_iu8" in pyir.compile(b.kernel, target).asm


@dataclasses.dataclass(frozen=True)
class Doubling(fuse.FusedEpilogue):
    _factor: float = 1.0

    def apply_scalar(self, b, v, m, n):
        bias = b.global_load(self._live_params["bias"], n)
        return b.cast(v * self._factor + bias, self._ir_dtype())


def test_an_epilogue_may_be_subclassed_as_a_dataclass(one_device):
    chain = Doubling(ops=[fuse.BiasAdd(dtype="f32")], dtype="fp16", _factor=2.0)
    for _ in range(2):
        b = IRBuilder("biased", 4)
        out, t = b.param("out", PtrType(F16)), b.thread_id_x()
        chain.declare_params(b)
        b.global_store(out, t, chain.apply_scalar(b, b.sitofp_f32(t), 0, t))
    result = np.zeros(4, np.float16)
    one_device.launch(b.kernel, 1, [result, np.full(4, 10, np.float32)])
    assert result.tolist() == [10, 12, 14, 16]
    assert dataclasses.replace(chain, dtype="f32").dtype is F32


def test_an_epilogue_is_still_an_attrs_record():
    @attrs.frozen
    class Tagged(fuse.FusedEpilogue):
        label: str = ""

    chain = attrs.evolve(Tagged([fuse.ReLU()], "bf16", "mine"), dtype="f32")
    assert (chain.ops, chain.dtype, chain.label) == ((fuse.ReLU(),), F32, "mine")


def test_a_loop_that_carries_nothing_is_entered_either_way(one_device):
    b = IRBuilder("loops", 1)
    out = b.param("out", PtrType(I32))
    with (loop := b.scf_for_iter(0, 2, 1, [], unroll=True, elide_trailing_barrier=False)) as i:
        b.global_store(out, i, i + 5, align=1)
    assert loop.iv is i and loop.iter_vars == []
    with b.scf_for_iter(2, 4, 1, []) as (j, carried):
        b.global_store(out, j, j + len(carried))
    result = np.zeros(4, np.int32)
    one_device.launch(b.kernel, 1, [result])
    assert result.tolist() == [5, 6, 2, 3]


@pytest.mark.parametrize("yielded", [(), (1, 2)])
def test_both_sides_must_yield_the_declared_types(yielded):
    b = IRBuilder("branch")
    with pytest.raises(pyir.UsageError, match="result_types"), b.scf_if_else(b.thread_id_x() < 1, [I64]) as sides:
        for side in sides:
            with side:
                b.scf_yield(*yielded)


def test_rockes_keywords():
    b = IRBuilder(kernel_name="k", capture_loc=False)
    b.param("table", PtrType(I32), addr_space="constant")
    assert b.kernel.params[0].attrs == {"readonly": True}
    assert b.zext(b.thread_id_x(), target=I64).type is I64
    assert b.wave_reduce(1.0, reduce_op="fmax", strategy=2).op.attrs["combine"] == "max"
    with pytest.raises(pyir.UsageError, match="unknown fence"):
        b.sync(fence="agent")


def test_a_users_op_keeps_a_name_that_is_also_a_spelling(scratch_registry):
    pyir.REGISTER_OP("my.fdot2", args=[pyir.Arg("x")], pure=True, method="fdot2")(lambda x: x)
    assert IRBuilder("k").fdot2(1).op.name == "my.fdot2"
