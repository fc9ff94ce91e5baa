"""The calls that touch memory or direct control, as rows of a table with what NumPy gives."""

import numpy as np

import pyir
from pyir.helpers import rocke
from pyir.helpers.rocke import BF8E5M2, BF16, F16, F32, FP8E4M3, I8, I16, I32, I64, U8
from tests.rocke.operands import (
    BYTES,
    FLOATS,
    HALVES,
    LONG,
    SMALL,
    I,
    J,
    V,
    W,
    X,
    Y,
    each,
)
from tests.rocke.rows import THREADS, T, pointer, row
from tests.rocke.value_rows import permuted
from tests.support import bits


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
    sizes = {-8: 0, 8 - 2**32: 0, 8: 2, 2**32 + 8: THREADS}  # bytes as an i64, and the words in range

    def sized(b, ptr, size):
        return b.buffer_load(b.buffer_rsrc(ptr, b.readfirstlane(size)), b.thread_id_x() * 4, 0, I32)

    for size, words in sizes.items():
        yield row("buffer_rsrc", pointer(I), each(size, np.int64), gives=np.where(words > T, I, 0), call=sized)
    yield permuted(np.where(BYTES[:, :4] > 240, BYTES[:, :4], BYTES[:, :4] % 15))


def _lds_copies():
    data, back = BYTES.view(np.int32), 63 - T

    def staged(copy, wait, words):
        """The buffer has a row for each thread, and each wave copies into its own rows."""

        def call(b, src, index):
            stride, t = 4 if words > 1 else 1, b.thread_id_x()
            tile = b.smem_alloc(I32, [THREADS, stride])
            start = b.zext(b.wave_id() * b.wave_size() * stride * 4, I64)
            copy(b, src, index, tile, b.readfirstlane(b.smem_ptr_add(b.smem_addr_of(tile), start)))
            wait(b)
            b.s_barrier_bare()  # sync() would wait for the copies by itself
            return b.smem_load_vN(tile, 63 - t, 0, n=words)

        return call

    def from_buffer(name, words):
        return lambda b, src, at, tile, address: getattr(b, name)(b.buffer_rsrc(src, 1024), address, at, 0, words, 2)

    def drain(b):
        b.s_waitcnt(vmcnt=0)

    def wait_for_mark(b):
        b.asyncmark()
        b.wait_asyncmark(0)

    for words, names in (
        (1, ("smem_addr_of", "s_waitcnt")),
        (3, ("smem_ptr_add",)),
        (4, ("async_buffer_load_lds_addr",)),
    ):
        call = staged(from_buffer("async_buffer_load_lds_addr", words), drain, words)
        yield from (row(name, pointer(data), back * 16, gives=data[:, :words], call=call) for name in names)
    call = staged(from_buffer("buffer_load_lds_async", 1), wait_for_mark, 1)
    for name in ("buffer_load_lds_async", "asyncmark", "wait_asyncmark"):
        yield row(name, pointer(data), back * 16, gives=data[:, :1], call=call)
    for size, expected in ((2, BYTES.view(np.uint16)[:, :1].astype(np.int32)), (4, data[:, :1]), (16, data)):
        call = staged(lambda b, src, at, _, to, size=size: b.global_load_lds(src, at, to, size), drain, -(-size // 4))
        yield row("global_load_lds", pointer(data), back * 16, gives=expected, call=call)

    def whole_buffer(b, src, at, tile, address):
        first = b.view(tile, b.wave_id() * b.wave_size())
        b.async_buffer_load_lds(b.buffer_rsrc(src, 1024), first, at, 4, 1)

    def lane_by_lane(b, src, at, tile, address):
        b.global_load_async_to_lds(src, at, tile, [b.thread_id_x(), 0], width_bytes=16)

    def out_again(b, dst, value):
        tile, t = b.smem_alloc(I32, [THREADS * 4]), b.thread_id_x()
        b.smem_store_vN(tile, [t * 4], value, 4)
        b.sync()
        opposite = b.smem_ptr_add(b.smem_addr_of(tile), (63 - t) * 16)
        b.global_store_async_from_lds(dst + t * 4, opposite, width_bytes=8, offset_bytes=8)

    yield row("async_buffer_load_lds", pointer(data), back * 16, gives=data[:, 1], call=staged(whole_buffer, drain, 1))
    for name in ("global_load_async_to_lds", "s_wait_asynccnt"):
        call = staged(lane_by_lane, lambda b: b.s_wait_asynccnt(0), 4)
        yield row(name, pointer(data), back * 4, gives=data, call=call)
    yield row("global_store_async_from_lds", pointer(V), W, gives=np.hstack([V[:, :2], W[::-1, 2:]]), call=out_again)


def buffer_to_lds(target):
    return [row for row in _lds_copies() if row.name != "global_load_lds"]


def pointer_to_lds(target):
    return [row for row in _lds_copies() if row.name == "global_load_lds"]


def transposing_reads(target):
    def read(name, element):
        def call(b, value):
            tile, t, count = (
                b.smem_alloc(element, [THREADS * value.type.count // 16, 16]),
                b.thread_id_x(),
                value.type.count,
            )
            place = [t * count // 16, t * count % 16]
            b.smem_store_vN(tile, place, value, count)
            b.sync()
            return getattr(b, name)(tile, *place, dtype=element)

        return call

    for name, element, data in (
        ("ds_read_tr16_b64", BF16, FLOATS.astype(BF16.dtype)),
        ("ds_read_tr_b8", I8, V[:, :2].copy().view("i1")),
    ):
        if target.name == "gfx950":
            yield row(name, data, gives=data.reshape(4, -1, 16).mT, call=read(name, element))


def added(name, total, index, terms, **options):
    """Several threads add to each element."""

    def call(b, *given):
        getattr(b, name)(*given, **options)

    expected = total.copy()
    np.add.at(expected, index[:, None] + np.arange(terms[0].size), terms.reshape(THREADS, -1))
    return row(name, pointer(total), index, terms, gives=expected, call=call)


def atomics(target):
    def to_the_opposite(b, first, term):
        cells, t = b.smem_alloc(I32, [2, THREADS]), b.thread_id_x()
        b.smem_store(cells, [1, t], first)
        b.sync()
        old = b.lds_atomic_add(cells, [1, 63 - t], term, ordering="monotonic")
        b.sync()
        return old, b.smem_load(cells, 1, t)

    yield added("global_atomic_add", I, T % 3, J, ordering="acq_rel")
    yield row("global_atomic_add", pointer(I), 63 - T, J, gives=I[::-1])
    yield added("global_atomic_add_f32", SMALL[0].ravel(), T % 3, SMALL[1, :, 0])
    yield row("lds_atomic_add", I, J, gives=np.column_stack([I[::-1], I + J[::-1]]), call=to_the_opposite)


def packed_atomics(target):
    for name, half in HALVES:
        totals, terms = SMALL[:2].astype(half.dtype)
        yield added(f"global_atomic_add_pk_{name}", totals.ravel(), T // 4 * 2, terms[:, :2], ordering="release")
        old_pairs = totals[::-1, 2:]
        yield row(f"global_atomic_add_pk_{name}", pointer(totals), (63 - T) * 4 + 2, terms[:, :2], gives=old_pairs)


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
        b.global_store(ptr, t * 4 + 3, -1)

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
        yield row(name, pointer(V), T, gives=np.where(np.arange(4) < 3, counted, -1), call=filled_by_hand)
    yield row("scf_if_else", X < Y, LONG, gives=np.where(X < Y, 7, LONG), call=chosen)
    for name in ("static_for", "unroll", "static_if"):
        yield row(name, I, gives=np.column_stack([I + 5, I + 3, I + 1, -I, ~I]), call=unrolled)
    for name in ("scf_if", "ret"):  # last, since threads leave
        yield row(name, pointer(I), T, gives=np.where(T < 20, T, I), call=leaving)
