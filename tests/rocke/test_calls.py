"""Each of rocke's builder calls against NumPy, or for a hint against the assembly."""

import operator
import re

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16

import pyir
from pyir.helpers import rocke
from pyir.helpers.rocke import BF8E5M2, BF16, F16, F32, FP8E4M3, I8, I16, I32, I64, U8
from tests.rocke.rows import THREADS, Given, T, Table, pointer, row
from tests.support import bits

RNG = np.random.default_rng(0)
I, J, K = RNG.integers(-(2**31), 2**31, (3, THREADS), np.int32)  # noqa: E741
J[::5] = I[::5]
LONG = RNG.integers(-(2**63), 2**63, THREADS, np.int64)
X, Y, Z = RNG.normal(0, 4, (3, THREADS)).astype(np.float32)
POSITIVE = np.abs(X) + np.float32(0.01)
SMALL = RNG.integers(-30, 31, (3, THREADS, 4)).astype(np.float32)  # their sums and products are exact
V, W = RNG.integers(-(2**31), 2**31, (2, THREADS, 4), np.int32)
FLOATS = RNG.normal(0, 4, (THREADS, 4)).astype(np.float32)
BYTES = RNG.integers(0, 256, (THREADS, 16), np.uint8)
HALVES = (("f16", F16), ("bf16", BF16))
RELATIONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


def each(value, dtype, *lanes):
    return np.full((THREADS, *lanes), value, dtype)


def signed(array):
    return array.view(f"i{array.itemsize}")


def joined(high, low):
    return bits(high).astype(np.uint64) << np.uint64(32) | bits(low)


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


def through_lds(store, load, element, lanes, sync="sync", alloc=None):
    """Each thread stores its value in its row, and loads that of the thread opposite."""

    def call(b, value):
        tile, t = alloc(b) if alloc else b.smem_alloc(element, [THREADS, 8], "tile", exclusive=True), b.thread_id_x()
        getattr(b, store)(tile, [t, 4], value, *[lanes] * ("vN" in store))
        getattr(b, sync)()
        return getattr(b, load)(tile, 63 - t, 4, **({"n": lanes} if "vN" in load else {}))

    return call


def memory(target):
    back, words, halves = 63 - T, V.ravel(), FLOATS.astype(np.float16)
    for type in (F16, BF16, F32, rocke.F64, I8, I16, I32, I64, FP8E4M3, BF8E5M2):
        array = X.astype(type.dtype) if type.is_float else LONG.astype(type.dtype)
        yield row(f"global_load_{type}", pointer(array, type), back, gives=array[::-1])
    yield row("global_load", pointer(words), back, I16, gives=words.view(np.int16)[back])
    yield row("global_load_vN", pointer(V), back * 4, I32, 4, gives=V[::-1])
    yield row("global_load_vN_f16", pointer(halves), back * 4, 4, gives=halves[::-1])
    yield row("masked_global_load", pointer(I), T - 9, T >= 9, -1, I32, gives=np.where(T >= 9, I[T - 9], -1))
    yield row("global_store", pointer(I), back, J, gives=J[::-1])
    yield row("store", J, pointer(I), back, gives=J[::-1])
    yield row("store_f16", pointer(halves[:, 0]), back, halves[:, 1], gives=halves[::-1, 1])
    yield row("global_store_vN", pointer(V), back * 4, W, 4, gives=W[::-1])
    yield row("global_store_vN_f16", pointer(halves), back * 4, -halves, 4, gives=-halves[::-1])
    yield row("cooperative_global_store", pointer(V), T[:, None] + np.int32([0, 64, 128, 192]), W, gives=W.T)

    def streamed(b, destination, source, index):
        hint = {"temporal_hint": rocke.TemporalHint.STREAMING}
        b.global_store_vN(destination, index, b.global_load_vN(source, index, I32, 4, **hint), 4, **hint)

    def there_and_back(b, ptr, t):
        return b.global_load(b.global_ptr_offset(b.global_ptr_offset(ptr, -(2**33)), b.sext(t * 4, I64) + 2**33), 0)

    def distance(b, ptr, step):
        return b.global_ptr_to_i64(b.global_ptr_add(ptr, step)) - b.global_ptr_to_i64(ptr)

    yield row("global_load_vN", pointer(V), pointer(W), T * 4, gives=W, call=streamed)
    yield row(
        "global_ptr_add",
        pointer(V),
        T * 8,
        gives=words[T * 2 + 1],
        call=lambda b, p, n: b.global_load(b.global_ptr_add(p, n), 1),
    )
    yield row("global_ptr_offset", pointer(I), back, gives=I[::-1], call=there_and_back)
    yield row("global_ptr_to_i64", pointer(I), I, gives=bits(I).astype(np.int64), call=distance)

    for value, store, load, sync in (
        (halves[:, 0], "smem_store_f16", "smem_load_vN_f16", "sync"),
        (halves, "smem_store_vN_f16", "smem_load_v4_f16", "sync_lds_only"),
        (FLOATS, "smem_store_vN_f32", "smem_load_vN_f32", "s_barrier_bare"),
        (V, "smem_store_vN", "smem_load_vN", "sync"),
    ):
        call = through_lds(store, load, pyir.ir.types.SCALAR_OF_DTYPE[value.dtype], value[0].size, sync)
        yield from (row(name, value, gives=value[::-1], call=call) for name in (store, load, sync))
    yield row("smem_alloc", V, gives=V[::-1], call=call)
    call = through_lds("smem_store_vN", "smem_load_vN", F32, 4, alloc=lambda b: b.smem_alloc_f32([THREADS, 8]))
    yield row("smem_alloc_f32", FLOATS, gives=FLOATS[::-1], call=call)


def buffers(target, *, straddling=False):
    """The buffer ends halfway along the threads. Some offsets mask their lane, or are negative."""
    data = BYTES.ravel() & 0x3F  # no NaNs

    def places(size):
        end, offsets = 32 * size + size // 2 * straddling, T * size - 8
        offsets[[3, 4]] = 2**31 - 1, -64
        word = min(size, 4)
        at = bits(offsets + np.int32(8)).astype(np.int64)[:, None] + np.arange(size)
        return end, offsets, at, at - np.arange(size) % word + word <= end

    def bounded(name, end):
        return lambda b, ptr, *rest: getattr(b, name)(b.buffer_rsrc(ptr, end), *rest)

    def load(name, dtype, count, *rest, covers=None):
        end, offsets, at, inside = places(np.dtype(dtype).itemsize * count)
        expected = np.where(inside, data[at % data.size], 0).view(dtype)
        return row(covers or name, pointer(data), offsets, 8, *rest, gives=expected, call=bounded(name, end))

    def store(name, dtype, count, *rest):
        end, offsets, at, inside = places(np.dtype(dtype).itemsize * count)
        given, expected = (BYTES[::-1, : at.shape[1]] & 0x37).copy(), data.copy()
        expected[at[inside]] = given[inside]
        value = given.view(dtype) if "vN" in name else given.view(dtype)[:, 0]
        return row(name, pointer(data), offsets, 8, value, *rest, gives=expected, call=bounded(name, end))

    yield load("buffer_load", np.float32, 1, F32)
    yield load("buffer_load", np.int32, 1, I32, covers="buffer_rsrc")
    yield load("buffer_load_f16_d16", np.float16, 1)
    for type, count in ((U8, 1), (I8, 2), (I8, 4), (I16, 8), (I64, 1), (rocke.F64, 2)):
        yield load("buffer_load_vN", type.dtype, count, type, count)
        yield store("buffer_store_vN", type.dtype, count)
    for name, half in HALVES:
        yield load(f"buffer_load_{name}", half.dtype, 1)
        yield load(f"buffer_load_vN_{name}", half.dtype, 4, 2)
        yield store(f"buffer_store_{name}", half.dtype, 1)
        yield store(f"buffer_store_vN_{name}", half.dtype, 8, 4)
    yield store("buffer_store_f32", np.float32, 1)
    yield store("buffer_store_vN_f32", np.float32, 2, 2)


def edge_cases(target):
    yield from [row for row in buffers(target, straddling=True) if row.name in ("buffer_load_vN", "buffer_store_vN")]
    yield permuted(np.where(BYTES[:, :4] > 240, BYTES[:, :4], BYTES[:, :4] % 15))


def atomics(target):
    def added(name, total, index, terms, **options):
        expected = total.copy()
        np.add.at(expected, index[:, None] + np.arange(terms[0].size), terms.reshape(THREADS, -1))
        return row(
            name,
            pointer(total),
            index,
            terms,
            gives=expected,
            call=lambda b, *given: (getattr(b, name)(*given, **options), None)[1],
        )

    def histogram(b, t, term):
        bins = b.smem_alloc(I32, [1, THREADS])
        b.smem_store(bins, [0, t], 0)
        b.sync()
        b.lds_atomic_add(bins, [0, t % 5], term, ordering="monotonic")
        b.sync()
        return b.smem_load(bins, 0, t % 5)

    a, b, _ = SMALL
    yield added("global_atomic_add", I, T % 3, J, ordering="acq_rel")
    yield row("global_atomic_add", pointer(I), 63 - T, J, gives=I[::-1])
    yield added("global_atomic_add_f32", a.ravel(), T % 3, b[:, 0])
    for name, half in HALVES:
        yield added(
            f"global_atomic_add_pk_{name}",
            a.ravel().astype(half.dtype),
            T // 4 * 2,
            b[:, :2].astype(half.dtype),
            ordering="release",
        )
    yield row("lds_atomic_add", T, I, gives=np.int32([I[t % 5 :: 5].sum(dtype=np.int32) for t in T]), call=histogram)


def control(target):
    def summed(b, upper):
        loop = b.scf_for_iter(0, upper, 2, [("total", 0)], "k", unroll=True)
        with loop as (k, (total,)):
            b.scf_yield(total + k)
        return loop.results

    def filled(b, ptr, t):
        with b.scf_for(0, t & 3, 1) as k:
            b.global_store(ptr, t * 4 + k, k)

    def filled_by_hand(b, ptr, t):
        loop = b.scf_for(0, t & 3, 1)
        b.push_region(loop.body)
        b.global_store(ptr, t * 4 + loop.iv, loop.iv)
        b.pop_region()

    def chosen(b, cond, x):
        branch = b.scf_if_else(cond, result_types=[I64])
        with branch as (then, other):
            with then:
                b.scf_yield(7)
            with other:
                b.scf_yield(x)
        return branch.results

    def unrolled(b, x):
        terms = []
        b.static_for(5, 0, -2, lambda i: terms.append(x + i))
        for i in b.unroll(2):
            b.static_if(i == 0, lambda: terms.append(-x), lambda: terms.append(~x))
        return terms

    def leaving(b, ptr, t):
        with b.scf_if(t >= 20):
            b.ret()
        b.global_store(ptr, t, t)

    counted = np.where(np.arange(4) < T[:, None] % 4, np.arange(4, dtype=np.int32), V)
    for name in ("scf_for_iter", "scf_yield"):
        yield row(name, T, gives=np.int32([sum(range(0, t, 2)) for t in T]), call=summed)
    yield row("scf_for", pointer(V), T, gives=counted, call=filled)
    for name in ("push_region", "pop_region"):
        yield row(name, pointer(V), T, gives=counted, call=filled_by_hand)
    yield row("scf_if_else", X < Y, LONG, gives=np.where(X < Y, 7, LONG), call=chosen)
    for name in ("static_for", "unroll", "static_if"):
        yield row(name, I, gives=np.column_stack([I + 5, I + 3, I + 1, -I, ~I]), call=unrolled)
    for name in ("scf_if", "ret"):  # last, since threads leave
        yield row(name, pointer(I), T, gives=np.where(T < 20, T, I), call=leaving)


PORTABLE = [integers, floats, conversions, vectors, lanes, memory, buffers, edge_cases, atomics, control]


@pytest.mark.parametrize("family", PORTABLE, ids=lambda family: family.__name__)
def test_a_family_of_calls(each_wave_size, family):
    Table(family(each_wave_size.target)).check(each_wave_size)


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


def test_the_matrix_calls(each_target):
    if not (rows := list(products(each_target.target))):
        pytest.skip("rocke names AMD's matrix instructions only")
    Table(rows).check(each_target)
