"""Block reductions of f32 values.

Any block size works, every thread gets the result, and a buffer is free again straight after a call: each
ends in a barrier, which the default pipeline removes when nothing needs it. `tid` is `b.thread_id_x()`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import require_builder, type_of
from pyir.ir import F32, I32, SmemType, Type, UsageError, Value
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ir.types import whole_number
from pyir.ops.combine import each_by, fold_pairs

__all__ = [
    "REGISTER_TILE_MAX_ELEMS_PER_THREAD",
    "block_lds_reduce",
    "block_lds_reduce_pair",
    "block_lds_reduce_with_index",
    "block_lds_reduce_with_wave_prologue",
    "row_norm_needs_two_pass",
    "tree_reduce",
    "welford_block_reduce",
    "welford_block_reduce_stable",
]

T = TypeVar("T")
REGISTER_TILE_MAX_ELEMS_PER_THREAD = 64
_COMBINES = ("sum", "max", "min", "prod")


def row_norm_needs_two_pass(elems_per_thread: int, *, max_cached: int = REGISTER_TILE_MAX_ELEMS_PER_THREAD) -> bool:
    """Whether a thread's share of a row is too large to keep in registers."""
    elements = whole_number(elems_per_thread, "elems_per_thread", 0, sys.maxsize)
    return elements > whole_number(max_cached, "max_cached", 0, sys.maxsize)


def tree_reduce(b: IRBuilder, combine: Callable[[T, T], T], xs: Sequence[T]) -> T:
    """Fold one thread's values: adjacent pairs, round by round, an odd last one carried over."""
    if not callable(combine):
        raise UsageError(f"combine must take two values, as b.fadd does; got {combine!r}")
    if not isinstance(xs, Iterable):
        raise UsageError(f"xs must be a list of values, such as b.vec_unpack gives; got {xs!r}")
    return fold_pairs(combine, xs)


def _check_combine(combine: str, choices: Sequence[str] = _COMBINES) -> None:
    if combine not in choices:
        raise unknown_name("combine", combine, choices)


def _check_type(value: Value, what: str, expected: Type) -> None:
    if type_of(value, what) != expected:
        raise UsageError(f"{what} must be {expected}, got {value.type}")


def _checked(
    b: IRBuilder,
    val: Value,
    buffers: Sequence[Value],
    tid: Value,
    block_size: int,
    wave_size: int | None = None,
    slots: int = 1,
) -> Value:
    """`val`, tied to a check of the block's shape that runs once the target is known."""
    require_builder(b)
    _check_type(val, "the value", F32)
    _check_type(tid, "tid", I32)
    whole_number(block_size, "block_size", 1, MAX_BLOCK_SIZE)
    for buffer in buffers:
        type = type_of(buffer, "the buffer")
        if not isinstance(type, SmemType) or type.elem is not F32:
            raise UsageError(f"the buffer must be f32 LDS from b.smem_alloc, got {type}")
        if type.size < slots:
            raise UsageError(f"the buffer has {type.size} slots, too few for a tree over {slots} threads")
    if len(set(buffers)) < len(buffers):
        raise UsageError("each value needs a buffer of its own")
    checked: Value = b.gpu.expect_shape(val, block_size=block_size, wave_size=wave_size)
    return checked


def _lds_trees(
    b: IRBuilder,
    values: Sequence[Value],
    buffers: Sequence[Value],
    combines: Sequence[str],
    tid: Value,
    block_size: int,
) -> list[Value]:
    for combine in combines:
        _check_combine(combine)
    merge = each_by(*combines)

    def write(state: Sequence[Value]) -> None:
        for buffer, value in zip(buffers, state, strict=True):
            b.memref.store(buffer, tid, value)

    def read(slot: Value | int) -> list[Value]:
        return [b.memref.load(buffer, slot, type=F32) for buffer in buffers]

    write([_checked(b, value, buffers, tid, block_size, slots=block_size) for value in values])
    b.sync()
    live = block_size
    while live > 1:
        half = (live + 1) // 2
        with b.scf_if(tid < live - half):
            write(merge(b, read(tid), read(tid + half)))
        b.sync()
        live = half
    results = read(0)
    b.sync()
    return results


def block_lds_reduce(
    b: IRBuilder, val: Value, lds_buf: Value, tid: Value, *, block_size: int, combine: str = "sum"
) -> Value:
    """A tree in LDS, with a slot for each thread: slot t takes slot t + half. The same order on every target."""
    return _lds_trees(b, [val], [lds_buf], [combine], tid, block_size)[0]


def block_lds_reduce_pair(
    b: IRBuilder,
    val_a: Value,
    val_c: Value,
    lds_a: Value,
    lds_c: Value,
    tid: Value,
    *,
    block_size: int,
    combine_a: str = "sum",
    combine_c: str = "sum",
) -> tuple[Value, Value]:
    """Two trees on one set of barriers."""
    first, second = _lds_trees(b, [val_a, val_c], [lds_a, lds_c], [combine_a, combine_c], tid, block_size)
    return first, second


def block_lds_reduce_with_wave_prologue(
    b: IRBuilder,
    val: Value,
    lds_buf: Value,
    tid: Value,
    *,
    block_size: int,
    combine: str = "sum",
    wave_size: int | None = None,
) -> Value:
    """The fast path: reduce in each wave, then exchange one slot a wave."""
    _check_combine(combine)
    val = _checked(b, val, [lds_buf], tid, block_size, wave_size)
    result: Value = b.gpu.block_reduce(val, lds_buf, combine=combine)
    return result


def welford_block_reduce(
    b: IRBuilder,
    sum_val: Value,
    sum_sq_val: Value,
    count_val: int,
    lds_sum: Value,
    lds_sumsq: Value,
    tid: Value,
    *,
    block_size: int,
) -> tuple[Value, Value]:
    """(mean, E[x²] − mean²) from each thread's sums over `count_val` elements; never negative.

    The subtraction cancels when the mean is large beside the spread: see `welford_block_reduce_stable`.
    """
    _check_type(sum_sq_val, "the sum of squares", F32)
    sum_val = _checked(b, sum_val, [lds_sum, lds_sumsq], tid, block_size)
    count = float(whole_number(count_val, "count_val", 1, 2**31 - 1) * block_size)
    total, squares = b.gpu.block_reduce(sum_val, lds_sum, sum_sq_val, lds_sumsq)
    mean = total / count
    return mean, b.fmaximum(squares / count - mean * mean, 0.0)


def welford_block_reduce_stable(
    b: IRBuilder,
    mean_val: Value,
    m2_val: Value,
    count_val: Value,
    lds_mean: Value,
    lds_m2: Value,
    lds_count: Value,
    tid: Value,
    *,
    block_size: int,
) -> tuple[Value, Value]:
    """(mean, variance) from each thread's (mean, M2, count), by Chan's formula. A count may be 0."""
    mean_val = _checked(b, mean_val, [lds_mean, lds_m2, lds_count], tid, block_size)
    _check_type(m2_val, "M2", F32)
    _check_type(count_val, "the count", F32)
    # A thread with no elements may well hold 0 / 0.
    mean_val, m2_val = (b.select(count_val > 0.0, value, 0.0) for value in (mean_val, m2_val))
    mean, m2, count = b.gpu.block_reduce(mean_val, lds_mean, m2_val, lds_m2, count_val, lds_count, combine="moments")
    return mean, m2 / count


def block_lds_reduce_with_index(
    b: IRBuilder,
    val: Value,
    idx: Value,
    lds_val: Value,
    lds_idx: Value,
    tid: Value,
    *,
    block_size: int,
    combine: str = "argmax",
) -> tuple[Value, Value]:
    """The best (value, index) as NumPy picks it: NaN wins, and ties go to the lowest index."""
    _check_combine(combine, ("argmax", "argmin"))
    _check_type(idx, "the index", I32)
    val = _checked(b, val, [lds_val, lds_idx], tid, block_size)
    value, index = b.gpu.block_reduce(val, lds_val, idx, lds_idx, combine=combine)
    return value, index
