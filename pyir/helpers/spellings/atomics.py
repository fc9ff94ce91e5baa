"""Atomics, fences and flags between blocks, and the barrier of half a block."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import ordering_named
from pyir.helpers.presets import Index, Operand
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import BF16, F16, F32, I32, ScalarType, UsageError, Value, VectorType
from pyir.ir.errors import unknown_name

_SCOPES = {"wavefront": "block", "workgroup": "block", "block": "block", "agent": "device", "device": "device"}


def _scope(scope: str) -> str:
    if scope == "system":
        raise UsageError("the scope 'system' is not supported: a kernel cannot talk to the host or to another GPU")
    if not isinstance(scope, str) or scope not in _SCOPES:
        raise unknown_name("scope", scope, _SCOPES)
    return _SCOPES[scope]


@spelling
def lds_atomic_add(
    b: IRBuilder, smem: Value, indices: Sequence[Index], value: Operand, *, ordering: str = "monotonic"
) -> Value:
    """Add to an element of an LDS buffer; gives the old value."""
    with b.all_or_nothing():
        return b.atomic(smem, b._smem_index(smem, indices, None), value, ordering=ordering_named(ordering))


@spelling
def global_atomic_add_f32(b: IRBuilder, ptr: Value, idx: Index, value: Operand) -> None:
    """Add to an f32."""
    b.atomic(ptr, idx, typed(b, value, F32))


def _add_pair(
    b: IRBuilder, ptr: Value, idx: Index, value: Value, *, ordering: str = "monotonic", elem: ScalarType
) -> Value:
    """Add to the two elements at an even index; gives the old pair."""
    return b.atomic(ptr, idx, typed(b, value, VectorType(elem, 2)), ordering=ordering_named(ordering))


spell("global_atomic_add_pk_f16", _add_pair, elem=F16)
spell("global_atomic_add_pk_bf16", _add_pair, elem=BF16)


@spelling
def fence(b: IRBuilder, *, scope: str = "agent", ordering: str = "acq_rel") -> None:
    """`memory_fence`, which also takes LLVM's names for the scopes."""
    b.memory_fence(ordering=ordering, scope=_scope(scope))


@spelling
def global_flag_store(
    b: IRBuilder, ptr: Value, idx: Index, value: Operand, *, scope: str = "agent", ordering: str = "release"
) -> None:
    """Set an i32 flag. It holds for the whole device, which covers every narrower scope."""
    _scope(scope)
    b.atomic_store(ptr, idx, typed(b, value, I32), ordering=ordering_named(ordering))


@spelling
def global_flag_wait_eq(
    b: IRBuilder, ptr: Value, idx: Index, expect: Operand, *, scope: str = "agent", ordering: str = "acquire"
) -> None:
    """Spin until an i32 flag has a value."""
    _scope(scope)
    with b.all_or_nothing():
        wanted = typed(b, expect, I32)
        # An acquire empties caches, so it comes once, after the wait.
        with b.scf_while():
            found = b.atomic_load(ptr, idx, ordering="relaxed" if ordering == "acquire" else ordering_named(ordering))
            b.scf_break(when=b.cmp_eq(found, wanted))
        if ordering == "acquire":
            b.memory_fence(ordering="acquire")


@spelling
def sync_half_block(b: IRBuilder, half_selector: Operand) -> None:
    """A barrier in the waves whose selector is not 0. It meets the next barrier of the others."""
    with b.all_or_nothing(), b.scf_if(b.cmp_ne(b.gpu.wave_uniform(b.cast(half_selector, I32)), 0)):
        b.staggered_sync()
