"""Copies between global memory and LDS that pass through no value, and the addresses and waits that go with them."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers.builder import IRBuilder
from pyir.helpers.hints import CACHE_STREAM, check_fence
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Index
from pyir.helpers.spellings.buffers import BufferResource, place_in
from pyir.helpers.spellings.memory import pointer_type
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import F16, I32, I64, U8, U32, DataType, PtrType, ScalarType, SmemType, UsageError, Value, VectorType
from pyir.ir.errors import unknown_name
from pyir.ir.interfaces import BranchLike
from pyir.ir.types import FP8E4M3, whole_number
from pyir.ops.views import address


def _lds_type(smem: Value) -> SmemType:
    type = type_of(smem, "smem")
    if not isinstance(type, SmemType):
        raise UsageError(f"expected an LDS buffer, got {type}")
    return type


@spelling
def smem_addr_of(b: IRBuilder, smem: Value) -> Value:
    """The buffer's address, an i64. A copy takes any address that is computed from that of one buffer."""
    _lds_type(smem)
    return b.memref.address(smem)


@spelling
def smem_ptr_add(b: IRBuilder, lds_addr: Value, byte_off: Index) -> Value:
    """That many bytes further on."""
    return typed(b, lds_addr, I64) + b.cast(byte_off, I64)


def _sources(value: Value) -> list[Value]:
    """What `value` may be computed from, also by way of a loop or a branch."""
    owner = value.op or (value.region.owner if value.region else None)
    if owner is None:
        return []
    return [*owner.operands, *[yielded for region in owner.regions for yielded in region.yielded]]


def _buffer_and_start(b: IRBuilder, lds: Value) -> tuple[Value, Value]:
    """The LDS buffer that a buffer or an address stands for, and the byte in it."""
    if isinstance(type_of(lds, "the place in LDS"), SmemType):
        return lds, b.const_i32(0)
    seen, waiting, buffers = set[Value](), [typed(b, lds, I64)], set[Value]()
    while waiting:
        if (value := waiting.pop()) not in seen and isinstance(value.type, DataType):
            seen.add(value)
            waiting += _sources(value)
            buffers.update(value.op.operands if value.op and value.op.definition is address else ())
    found = [buffer for buffer in buffers if isinstance(buffer.type, SmemType)]
    if len(found) != 1:
        raise UsageError(f"an LDS address must come from smem_addr_of of one buffer, but this comes from {len(found)}")
    return found[0], b.cast(lds - b.memref.address(found[0]), I32)


def _is_streaming(coherency: int) -> bool:
    return bool(whole_number(coherency, "coherency", 0, 3) & CACHE_STREAM)


@spelling
def async_buffer_load_lds(
    b: IRBuilder, rsrc: BufferResource, lds_ptr: Value, voffset: Index, soffset: Index, dwords: int, coherency: int = 0
) -> None:
    """Each lane copies 1, 3 or 4 words to LDS, 1, 4 or 4 words apart from the wave's buffer or address on."""
    src, num_bytes, offset = place_in(b, rsrc, voffset, soffset)
    nbytes = 4 * whole_number(dwords, "dwords", 1, 4)
    b.gpu.copy_to_lds(
        *_buffer_and_start(b, lds_ptr), src, offset, num_bytes, nbytes=nbytes, streaming=_is_streaming(coherency)
    )


spell("async_buffer_load_lds_addr", async_buffer_load_lds)
spell("buffer_load_lds_async", async_buffer_load_lds)


@spelling
def global_load_lds(
    b: IRBuilder, src_ptr: Value, byte_off: Index, lds_addr: Value, size_bytes: int, coherency: int = 0
) -> None:
    """The same from a plain pointer, for 1, 2, 4, 12 or 16 bytes. Fewer than four fill a word of LDS."""
    b.gpu.copy_to_lds(
        *_buffer_and_start(b, lds_addr), src_ptr, byte_off, nbytes=size_bytes, streaming=_is_streaming(coherency)
    )


def _moved(b: IRBuilder, source: Value, destination: Value, width_bytes: int) -> None:
    if width_bytes not in (1, 4, 8, 16):
        raise unknown_name("width_bytes", width_bytes, ["1", "4", "8", "16"])
    type = U8 if width_bytes == 1 else VectorType(U32, width_bytes // 4)
    align = type.element.nbytes
    b.memref.store(destination, 0, b.memref.load(source, 0, type=type, align=align), align=align)


def _at_byte(b: IRBuilder, memory: Value, start: Index) -> Value:
    type = memory.type
    in_bytes = SmemType(U8, (type.nbytes,)) if isinstance(type, SmemType) else PtrType(U8)
    return b.view(b.view(memory, 0, in_bytes), start)


@spelling
def global_load_async_to_lds(
    b: IRBuilder,
    src_ptr: Value,
    src_index: Index,
    lds_smem: Value,
    lds_indices: Sequence[Index],
    *,
    width_bytes: int,
    coherency: int = 0,
    offset_bytes: int = 0,
) -> None:
    """Each lane copies 1, 4, 8 or 16 bytes to a place of its own, at once. `offset_bytes` moves both ends."""
    source = b.view(src_ptr, src_index, pointer_type(src_ptr))
    start = b._smem_index(lds_smem, lds_indices, None) * _lds_type(lds_smem).elem.nbytes
    _moved(b, _at_byte(b, source, offset_bytes), _at_byte(b, lds_smem, start + offset_bytes), width_bytes)


@spelling
def global_store_async_from_lds(
    b: IRBuilder, dst_ptr: Value, lds_ptr: Value, *, width_bytes: int, offset_bytes: int = 0, cachepolicy: int = 0
) -> None:
    """The same the other way, from an LDS address."""
    pointer_type(dst_ptr)
    buffer, start = _buffer_and_start(b, lds_ptr)
    _moved(b, _at_byte(b, buffer, start + offset_bytes), _at_byte(b, dst_ptr, offset_bytes), width_bytes)


@spelling
def s_wait_asynccnt(b: IRBuilder, n: int = 0) -> None:
    """Nothing: the two copies that it would wait for are done at once."""
    whole_number(n, "n", 0, 0xFFFF)


@spelling
def s_waitcnt(b: IRBuilder, *, vmcnt: int = -1, lgkmcnt: int = -1, expcnt: int = -1) -> None:
    """Wait until at most that many accesses to global memory, or to LDS, are in flight; -1 for any number."""
    whole_number(expcnt, "expcnt", -1, 7)  # a compute kernel exports nothing
    vmcnt, lgkmcnt = whole_number(vmcnt, "vmcnt", -1, 63), whole_number(lgkmcnt, "lgkmcnt", -1, 63)
    b.gpu.wait_for_copies(vmcnt=63 if vmcnt < 0 else vmcnt, lgkmcnt=15 if lgkmcnt < 0 else min(lgkmcnt, 15))


@spelling
def asyncmark(b: IRBuilder) -> None:
    """Nothing, as `wait_asyncmark` waits for every copy."""


@spelling
def wait_asyncmark(b: IRBuilder, n: int = 0) -> None:
    """`s_waitcnt(vmcnt=0)`."""
    whole_number(n, "n", 0, 0xFFFF)
    s_waitcnt(b, vmcnt=0)


@spelling
def sync_lds_only(b: IRBuilder, *, fence: str | None = None) -> None:
    """A block barrier for LDS that leaves copies in flight. Inside a branch it is `sync()`, which waves may split."""
    check_fence(fence)
    owner = b.region.owner
    while owner is not None and not owner.implements(BranchLike):
        owner = owner.parent
    if owner is None:
        b.gpu.lds_barrier()
    else:
        b.sync()


spell("s_barrier_bare", sync_lds_only)


def _read_transposed(b: IRBuilder, smem: Value, indices: Sequence[Index], dtype: ScalarType, bits: int) -> Value:
    type = VectorType(dtype, 64 // bits)
    if {_lds_type(smem).elem.bits, dtype.bits} != {bits}:
        raise UsageError(f"it reads elements of {bits} bits, not {dtype} from {smem.type}")
    return b.bitcast(b.amdgcn.ds_read_tr(smem, b._smem_index(smem, indices, None)), type)


@spelling
def ds_read_tr16_b64(b: IRBuilder, smem: Value, *indices: Index, dtype: ScalarType = F16) -> Value:
    """The 8 bytes that each of 16 lanes names make 4 rows of 16 elements, and lane l gets column l."""
    return _read_transposed(b, smem, indices, dtype, 16)


@spelling
def ds_read_tr_b8(b: IRBuilder, smem: Value, *indices: Index, dtype: ScalarType = FP8E4M3) -> Value:
    """The same for 8 rows of 16 bytes."""
    return _read_transposed(b, smem, indices, dtype, 8)
