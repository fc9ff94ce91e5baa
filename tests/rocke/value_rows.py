"""The calls that compute, as rows of a table with what NumPy gives."""

import operator
import re

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16

import pyir
from pyir.helpers import rocke
from pyir.helpers.rocke import BF8E5M2, BF16, F16, F32, FP8E4M3, I8, I16, I32, I64
from tests.rocke.operands import (
    BYTES,
    FLOATS,
    HALVES,
    LONG,
    POSITIVE,
    RELATIONS,
    SMALL,
    I,
    J,
    K,
    V,
    W,
    X,
    Y,
    Z,
    each,
    joined,
    signed,
)
from tests.rocke.rows import THREADS, Given, T, row
from tests.support import bits


def integers(target):
    for name, type, value in (("i32", np.int32, -7), ("i64", np.int64, 2**40), ("f32", "f4", 0.1), ("f64", "f8", 0.1)):
        yield row(f"const_{name}", value, gives=each(value, type))
    for name, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "smax": np.maximum}.items():
        yield row(name, I, J, gives=function(I, J))
    for name, function in {"smin": np.minimum, "land": operator.and_, "lor": operator.or_, "xor": operator.xor}.items():
        yield row(name, I, J, gives=function(I, J))
    for name, function in RELATIONS.items():
        yield row(f"cmp_{name}", I, J, gives=function(I, J))
    low, other, divisor, shift = I & 0x7FFFFFFF, J & 0x7FFFFFFF, (J >> 20) | 1, J & 31
    yield row("add_nuw", low, other, gives=low + other)
    yield row("div", I, divisor, gives=np.trunc(I / divisor).astype(np.int32))
    yield row("mod", I, divisor, gives=np.fmod(I, divisor))
    yield row("lnot", I, gives=~I)
    yield row("shl", I, shift, gives=I << shift)
    yield row("lshr", I, shift, gives=signed(bits(I) >> bits(shift)))
    yield row("cmp_ult", I, J, gives=bits(I) < bits(J))
    yield row("cmp_ult", LONG, 2**62, gives=bits(LONG) < 2**62)
    yield row("umax", BYTES[:, 0], BYTES[:, 1], gives=BYTES[:, :2].max(axis=1))
    yield row("umin", I, J, gives=signed(np.minimum(bits(I), bits(J))))
    yield row("umul_hi_i32", I, J, gives=(bits(I).astype(np.uint64) * bits(J) >> 32).astype(np.int32))
    yield row("zext", I, I64, gives=bits(I).astype(np.int64))
    yield row("sext", I, I64, gives=I.astype(np.int64))
    yield row("trunc", I, I16, gives=I.astype(np.int16))
    yield row("bitcast", X, I32, gives=signed(X))
    for name in ("select", "masked_select"):
        yield row(name, X < Y, I, J, gives=np.where(X < Y, I, J))
    yield row("alignbyte", I, J, K, gives=(joined(I, J) >> (8 * bits(K & 3))).astype(np.int32))
    for mask in (I & J & K, LONG & (LONG >> 7) & (LONG >> 13)):
        groups = np.unpackbits(mask.view(np.uint8)).reshape(-1, 4).any(axis=1).repeat(4)
        yield row("s_wqm", mask, gives=np.packbits(groups).view(mask.dtype))
    yield permuted(BYTES[:, :4] % 8)
    yield row(
        "byte_perm", I, J, 0x00010704, gives=joined(I, J).view(np.uint8).reshape(-1, 8).take([4, 7, 1, 0], 1).view("i4")
    )


def permuted(selectors):
    eight = joined(I, J).view(np.uint8).reshape(-1, 8)
    sources = np.hstack([eight, signed(eight)[:, 1::2] >> 7, each(0, "i1", 1), each(-1, "i1", 243)]).astype(np.uint8)
    picked = np.take_along_axis(sources, selectors, axis=1)
    return row("perm_b32", I, J, selectors.view(np.int32)[:, 0], gives=picked.view(np.int32))


def floats(target):
    for name, function in {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}.items():
        yield row(name, X, Y, gives=function(X, Y))
    holed, wide, (a, b, c) = np.where(T % 7 == 0, np.nan, X), POSITIVE.astype(np.float64), SMALL
    yield row("fmax", holed, Y, gives=np.fmax(holed, Y))
    yield row("fmin", holed, Y, gives=np.fmin(holed, Y))
    yield row("fmax3", holed, Y, Z, gives=np.nanmax([holed, Y, Z], axis=0))
    yield row("fmin3", holed, Y, Z, gives=np.nanmin([holed, Y, Z], axis=0))
    yield row("clamp_f32", holed, -1.5, 2.0, gives=np.clip(np.nan_to_num(holed, nan=-1.5), -1.5, 2))
    yield row("fcmp", "olt", holed, Y, gives=holed < Y)
    yield row("fneg", X, gives=-X)
    yield row("fabs", X, gives=np.abs(X))
    yield row("fma", X, Y, -(X * Y), gives=(X.astype(np.float64) * Y - X * Y).astype(np.float32))
    yield row("rint_f32", a[:, 0] / 2, gives=np.rint(a[:, 0] / 2))
    yield row("rcp", X, gives=1 / X)
    yield row("sqrt", POSITIVE, gives=np.sqrt(POSITIVE))
    approximated = {"exp2": np.exp2, "exp2_fast": np.exp2, "log2": np.log2, "rcp_fast": np.reciprocal, "tanh": np.tanh}
    for name, function in {**approximated, "rsqrt": lambda x: x**-0.5}.items():
        yield row(name, POSITIVE, gives=function(wide), ulp=pyir.registry.get(f"math.{name}").ulp)
    for _, half in HALVES:
        pairs = [factor[:, :2].astype(half.dtype) for factor in (a, b)]
        yield row("fdot2", *pairs, c[:, 0], gives=(a * b)[:, :2].sum(axis=1) + c[:, 0])
    for value in (X, I, X.astype(np.float16), X.astype(bfloat16), X.astype(np.float64)):
        yield row("optimization_barrier", value, gives=value)


def conversions(target):
    for name, half in HALVES:
        yield row(f"trunc_f32_to_{name}", X, gives=X.astype(half.dtype))
        yield row(f"vec_trunc_f32_to_{name}", FLOATS, gives=FLOATS.astype(half.dtype))
    yield row("cast_to_f32", X.astype(bfloat16), gives=X.astype(bfloat16).astype(np.float32))
    yield row("cast_f32_to", X, F16, gives=X.astype(np.float16))
    yield row("vec_cast_f32_to", FLOATS, BF16, gives=FLOATS.astype(bfloat16))
    yield row("sitofp_f32", I, gives=I.astype(np.float32))
    yield row("uitofp_f32", BYTES[:, 0], gives=BYTES[:, 0].astype(np.float32))
    yield row("cvt_f32_to_f64", X, gives=X.astype(np.float64))
    yield row("cvt_f64_to_f32", X / np.float64(3), gives=(X / np.float64(3)).astype(np.float32))
    edges = SMALL[0] * np.float32(10.5)
    edges[:3] = [[np.nan], [np.inf], [-np.inf]]
    whole = np.rint(np.nan_to_num(edges))
    yield row("cvt_f32_to_i8_sat", edges[:, 0], gives=whole[:, 0].clip(-128, 127).astype(np.int8))
    yield row("cvt_f32_to_u8_sat", edges[:, 0], gives=whole[:, 0].clip(0, 255).astype(np.uint8))
    yield row("cvt_pk_i8_f32x4", edges, gives=whole.clip(-128, 127).astype(np.int8))
    ties = np.where(T % 2, X, (bits(X) & 0xFFFFE000 | 0x1000).view(np.float32))  # f16 has as many bits of mantissa
    ties = np.concatenate([edges[:3, 0], np.where(np.abs(ties) < 1e-3, 1, ties)[3:]])
    rounded = ties.astype(np.float16).astype(np.float32)
    yield row("cvt_f32_to_tf32", ties, gives=rounded, call=lambda b, x: b.bitcast(b.cvt_f32_to_tf32(x), F32))

    codes, scales = np.arange(256, dtype=np.uint8).reshape(THREADS, 4), np.float32(-1.75) * 2.0 ** (T % 9 - 4)
    for name, type, ocp, fnuz in (("fp8", FP8E4M3, "e4m3fn", "e4m3fnuz"), ("bf8", BF8E5M2, "e5m2", "e5m2fnuz")):
        own, ocp = (getattr(ml_dtypes, f"float8_{n}") for n in (fnuz if target.name == "gfx942" else ocp, ocp))
        numbers, inputs = codes.view(own).astype(np.float32), FLOATS * np.float32(8)
        yield row(f"cvt_{name}_to_f32", Given(codes[:, 1], type), gives=numbers[:, 1])
        yield row(f"cvt_pk_f32_{name}x4", Given(codes, type), gives=numbers)
        yield row(f"cvt_f32_to_{name}", inputs[:, 0], gives=bits(inputs[:, 0].astype(own)))
        yield row(f"cvt_pk_{name}_f32x4", inputs, gives=bits(inputs.astype(own)))
        scaled = np.ldexp(codes.view(ocp).astype(np.float32), T[:, None] % 9 - 4)
        yield row(f"cvt_scalef32_pk_f32_{name}x4", Given(codes, type), scales.astype(np.float32), gives=scaled)


def vectors(target):
    a, b, c = SMALL
    yield row("fp16_zero", gives=each(0, np.float16))
    yield row("zero_vec", I16, 2, gives=each(0, np.int16, 2))
    yield row("zero_vec_f16", 8, gives=each(0, np.float16, 8))
    yield row("zero_vec_f32", 2, gives=each(0, np.float32, 2))
    yield row("zero_vec_f32_4", gives=each(0, np.float32, 4))
    yield row("undef_vec", I, gives=I, call=lambda b, x: b.vec_insert(b.undef_vec(I32, 1), x, 0))
    for name, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}.items():
        yield row(f"vector_{name}", V, W, gives=function(V, W))
        yield row("vector_binary", name, FLOATS, a, gives=function(FLOATS, a))
    for name, function in {"and": operator.and_, "or": operator.or_, "smax": np.maximum, "smin": np.minimum}.items():
        yield row(f"vector_{name}", V, W, gives=function(V, W))
    yield row("vector_shl", V, W & 31, gives=V << (W & 31))
    yield row("vector_lshr", V, W & 31, gives=signed(bits(V) >> bits(W & 31)))
    yield row("vector_fma", a, b, c, gives=a * b + c)
    yield row("vector_sum", FLOATS, gives=FLOATS.cumsum(axis=1)[:, -1])
    yield row("vector_reduce_max", V, gives=V.max(axis=1))
    yield row("vector_splat", X, 3, gives=X[:, None].repeat(3, axis=1))
    yield row("vector_select", a < b, V, W, gives=np.where(a < b, V, W))
    yield row("vector_cmp", "le", a, b, gives=a <= b)
    yield row("vector_cmp", "gt", V, W, gives=V > W)
    yield row("vector_trunc", V, I8, gives=V.astype(np.int8))
    yield row("vector_sext", V.astype(np.int8), I16, gives=V.astype(np.int8).astype(np.int16))
    yield row("vec_bitcast", V, rocke.VectorType(I16, 8), gives=V.view(np.int16))
    yield row("vec_extract", V, 2, gives=V[:, 2])
    yield row("vec_insert", V, I, 3, gives=np.column_stack([V[:, :3], I]))
    yield row("vec_concat", V, W, gives=np.hstack([V, W]))
    yield row("vec_pack", I, J, gives=np.column_stack([I, J]), call=lambda b, *both: b.vec_pack(both, I32))
    sums = np.hstack([FLOATS, a, b, c])
    yield row("register_p_from_qk_c", sums, F16, gives=sums[:, :8].astype(np.float16))


def lanes(target):
    size = target.wave_size
    lane, first, votes = T % size, T - T % size, (T % 3 == 0) | (T >= 32)

    def waves(array, fold):
        return fold(array.reshape(-1, size), axis=1).repeat(size)

    yield row("thread_id_x", gives=T)
    yield row("lane_id", gives=lane)
    yield row("readfirstlane", LONG, gives=LONG[first])
    yield row("to_sgpr_u32", I, gives=I[first])
    yield row("pin_sgpr", I[first], gives=I[first])
    yield row("readlane", X, 5, gives=X[first + 5])
    yield row("writelane", I[first], 5, J, gives=np.where(lane == 5, I[first], J))
    yield row("wave_ballot", votes, gives=waves(votes.astype(np.int64) << lane, np.sum))
    for given in (votes, T >= 0, T == 40, T < 0):
        yield row("wave_all", given * np.int32(6), gives=waves(given, np.all).astype(np.int32))
        yield row("wave_any", given, gives=waves(given, np.any).astype(np.int32))
    for name, operand, fold in (("fadd", SMALL[0, :, 0], np.sum), ("fmax", X, np.max), ("min", I, np.min)):
        yield row("wave_reduce", operand, name, gives=waves(operand, fold))
    yield row("ds_bpermute", K, I, gives=I[first + (K >> 2) % size])
    yield row("ds_bpermute_b64", K, LONG, gives=LONG[first + (K >> 2) % size])
    masks = {"warp_shuffle_xor": size - 3, "ds_swizzle_xor": 21, "dpp_xor": 15, "warp_shuffle_xor_quad": 2}
    for name, mask in {**masks, "warp_shuffle_xor_dpp": 4}.items():
        yield row(name, I, mask, gives=I[T ^ mask])
    yield row("vop2_f32_dpp_xor", X, 7, "v_add_f32", gives=X + X[T ^ 7])
    yield row("vop2_f32_dpp_xor", X, 1, "v_max_f32", gives=np.maximum(X, X[T ^ 1]))
    yield row("permlanex16", I, gives=I[T ^ 16])
    yield row("permlane64", I, gives=I[T ^ 32] if size == 64 else I)
    yield row("quad_perm", I, [3, 3, 0, 1], gives=I.reshape(-1, 4)[:, [3, 3, 0, 1]])
    yield row("ds_swizzle", I, 0x8000 + 0b10_01_00_11, gives=I.reshape(-1, 4)[:, [3, 0, 1, 2]])
    yield row("ds_swizzle", I, 0b00101_01000_10110, gives=I[T // 32 * 32 + ((T & 0b10110 | 0b01000) ^ 0b00101)])
    yield row("mov_dpp8", X, 0o76103325, gives=X.reshape(-1, 8)[:, [5, 2, 3, 3, 0, 1, 6, 7]])
    sources = [int(digit, 16) for digit in reversed("0123fedc" + "44a9b875")]
    yield row("permlane16", J, I, 0x44A9B875, 0x0123FEDC, gives=I.reshape(-1, 16)[:, sources])
    up, down = np.where(T % 16 >= 4, np.roll(I, 4), 0), np.where(T % 16 < 14, np.roll(I, -2), I)
    yield row("mov_dpp", I, gives=up, call=lambda b, x: b.mov_dpp(x, row_shr=4, bound_ctrl=True))
    yield row("mov_dpp", I, gives=down, call=lambda b, x: b.mov_dpp(x, row_shl=2))
    if size == 64:
        swapped = [np.concatenate([I[:32], J[:32]]), np.concatenate([I[32:], J[32:]])]
        yield row("permlane32_swap", I, J, gives=np.column_stack(swapped))


def in_blocks(name, lane, slots):
    """For each lane and slot: the block, the row of A or column of B, and k; then the row and column of the sums."""
    size, depth = map(int, re.search(r"(\d+)x\d+x(\d+)", name).groups())
    run, group = depth * size // 64, lane // size
    if size == 4:
        return (group, lane % 4, slots(4)), (slots(4), lane % 4)
    if name.startswith("mfma"):
        i = slots(size * size // 64)
        return (0, lane % size, group * run + slots(run)), ((i // 4 * (64 // size) + group) * 4 + i % 4, lane % size)
    group = group % 2
    if name.startswith("wmma_gfx12"):
        return (lane // 32, lane % 16, group * 8 + slots(8)), (group * 8 + slots(8), lane % 16)
    return (lane // 32, lane % 16, slots(16)), (2 * slots(8) + group, lane % 16)


MATRIX_CALLS = {
    "cdna": [f"mfma_f32_{shape}_{half}" for shape in ("4x4x4", "16x16x16", "32x32x8") for half, _ in HALVES],
    "cdna3": [f"mfma_f32_{shape}_{fp8}" for shape in ("16x16x32", "32x32x16") for fp8 in ("fp8", "bf8")],
    "cdna4": [f"mfma_f32_{shape}_{half}" for shape in ("16x16x32", "32x32x16") for half, _ in HALVES],
    "gfx11": [f"wmma_f32_16x16x16_{half}" for half, _ in HALVES],
    "gfx12": [f"wmma_gfx12_f32_16x16x16_{half}" for half, _ in HALVES],
}


def products(target):
    """The lanes' places are those of AMD's manuals."""
    a, b, c = np.random.default_rng(0).integers(-7, 8, (3, 16, 32, 32))
    own = "fnuz" if target.name == "gfx942" else ""
    kinds = {
        **{name: (half.dtype, half) for name, half in HALVES},
        "fp8": (getattr(ml_dtypes, f"float8_e4m3{own or 'fn'}"), FP8E4M3),
        "bf8": (getattr(ml_dtypes, f"float8_e5m2{own}"), BF8E5M2),
    }
    for name in [name for feature, names in MATRIX_CALLS.items() if target.has(feature) for name in names]:
        (block, line, k), place = in_blocks(name, T[:, None], np.arange)
        (dtype, type), depth = kinds[name.rpartition("_")[2]], k.max() + 1
        operands = *[Given(x[block, line, k].astype(dtype), type) for x in (a, b)], c[block, *place].astype("f4")
        expected = (a[..., :depth] @ b[..., :depth].mT + c)[block, *place].astype("f4")
        yield row(
            name, *operands, gives=expected, call=lambda b, *given, name=name: b.rint(getattr(b, name)(*given)) + 0.0
        )
        yield row("mma", *operands, gives=expected, call=lambda b, *given, name=name: b.rint(b.mma(name, *given)) + 0.0)
