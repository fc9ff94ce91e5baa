"""The `IRBuilder` call that each of rocke's ops stands for. What an op means is the builder's business.

As a rule `dialect.name ( operands ) { attributes }` is `b.name(*operands, **attributes)`, and `vector.name` is
`b.vector_name`. Only the ops listed here are built, so a file can reach no other method.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyir.helpers import IRBuilder
from pyir.helpers.hints import TemporalHint
from pyir.ir import SmemType, Type, UsageError, Value, VectorType
from pyir.ir.errors import suggestion
from pyir.ir.types import whole_number

# By the number of operands.
_BY_RULE = {
    0: """
        memref.fence tile.lane_id tile.sync tile.sync_lds_only tile.s_barrier_bare tile.trap
        tile.sched_barrier tile.sched_group_barrier tile.iglp_opt tile.s_setprio
        tile.s_waitcnt tile.s_wait_asynccnt tile.asyncmark tile.wait_asyncmark
    """,
    1: """
        arith.fneg arith.fabs arith.rint_f32 arith.sitofp_f32 arith.uitofp_f32 arith.cast_to_f32
        arith.trunc_f32_to_f16 arith.trunc_f32_to_bf16 arith.cvt_f32_to_f64 arith.cvt_f64_to_f32
        arith.cvt_f32_to_i8_sat arith.cvt_f32_to_u8_sat arith.cvt_pk_i8_f32x4
        arith.cvt_f32_to_fp8 arith.cvt_fp8_to_f32 arith.cvt_pk_fp8_f32x4 arith.cvt_pk_f32_fp8x4
        arith.cvt_f32_to_bf8 arith.cvt_bf8_to_f32 arith.cvt_pk_bf8_f32x4 arith.cvt_pk_f32_bf8x4
        math.exp2 math.exp2_fast math.log2 math.rcp math.rcp_fast math.sqrt math.rsqrt math.tanh
        vector.sum vector.reduce_max tile.global_ptr_to_i64 tile.smem_addr_of tile.s_wqm tile.sync_half_block
        tile.readfirstlane tile.pin_sgpr tile.wave_all tile.wave_any tile.wave_ballot
        tile.ds_swizzle tile.ds_swizzle_xor tile.dpp_xor tile.mov_dpp tile.mov_dpp8 tile.permlanex16 tile.permlane64
    """,
    2: """
        arith.sub arith.mul arith.div arith.mod arith.xor arith.shl arith.lshr arith.umul_hi_i32
        arith.smax arith.smin arith.umax arith.umin arith.fadd arith.fsub arith.fmul arith.fdiv arith.fmax arith.fmin
        vector.add vector.sub vector.mul vector.max vector.and vector.or vector.shl vector.lshr vector.smax vector.smin
        tile.readlane tile.ds_bpermute tile.ds_bpermute_b64 tile.permlane32_swap tile.byte_perm
        tile.global_ptr_add tile.global_ptr_offset tile.smem_ptr_add tile.buffer_rsrc tile.global_store_async_from_lds
    """,
    3: """
        arith.select arith.fma arith.fmax3 arith.fmin3 arith.fdot2 vector.select vector.fma
        memref.global_atomic_add memref.global_atomic_add_f32 memref.global_atomic_add_pk_f16
        memref.global_atomic_add_pk_bf16 memref.global_flag_store memref.global_flag_wait_eq
        memref.cooperative_global_store
        tile.writelane tile.perm_b32 tile.alignbyte tile.buffer_load_f16 tile.buffer_load_f16_d16 tile.buffer_load_bf16
        tile.buffer_load_vN_f16 tile.buffer_load_vN_bf16
    """,
    4: """
        tile.permlane16 tile.buffer_store_vN tile.buffer_store_f16 tile.buffer_store_bf16 tile.buffer_store_f32
        tile.buffer_store_vN_f16 tile.buffer_store_vN_bf16
    """,
}
_RENAMED = {
    "arith.and": ("land", 2),
    "arith.or": ("lor", 2),
    "arith.not": ("lnot", 1),
    "arith.cvt_scalef32_pk_f32_fp8": ("cvt_scalef32_pk_f32_fp8x4", 2),
    "arith.cvt_scalef32_pk_f32_bf8": ("cvt_scalef32_pk_f32_bf8x4", 2),
    "cf.return": ("ret", 0),
    "vector.concat": ("vec_concat", 2),
    "vector.trunc_f32_to_f16": ("vec_trunc_f32_to_f16", 1),
    "memref.global_load": ("global_load_f16", 2),
    "memref.global_store": ("global_store", 3),
    "memref.global_store_typed": ("global_store", 3),
}


def lanes(type: Type) -> int:
    return type.count if isinstance(type, VectorType) else 1


def _add(b: IRBuilder, x: Value, y: Value, *, wrap: str = "nsw") -> Value:
    if wrap not in ("nsw", "nuw"):
        raise UsageError(f"wrap is 'nsw' or 'nuw', got {wrap!r:.80}")
    return b.add_nuw(x, y) if wrap == "nuw" else b.add(x, y)


def _thread_id(b: IRBuilder, *, axis: str = "x") -> Value:
    if axis != "x":
        raise UsageError(f"a block has the axis 'x' alone, not {axis!r:.80}")
    return b.thread_id_x()


def _smem_alloc(b: IRBuilder, *, to: Type, exclusive: bool = False) -> Value:
    if not isinstance(to, SmemType):
        raise UsageError("it gives a type such as smem<f32, [64]>")
    return b.smem_alloc(to.elem, to.shape, exclusive=exclusive)


def _smem_load(b: IRBuilder, smem: Value, *indices: Value, to: Type) -> Value:
    return b.smem_load_vN(smem, *indices, dtype=to.element, n=lanes(to))


def _smem_store(b: IRBuilder, smem: Value, first: Value, *rest: Value, align: int = 1) -> None:
    *indices, value = first, *rest
    b.smem_store_vN(smem, indices, value, lanes(value.type))


def _lds_atomic_add(b: IRBuilder, smem: Value, first: Value, *rest: Value, ordering: str = "monotonic") -> Value:
    *indices, value = first, *rest
    return b.lds_atomic_add(smem, indices, value, ordering=ordering)


def _copy_to_lds(b: IRBuilder, rsrc: Any, lds: Value, v: Value, s: Value, *, dwords: int, aux: int = 0) -> None:
    b.async_buffer_load_lds(rsrc, lds, v, s, dwords, coherency=aux)


def _copy_each_to_lds(
    b: IRBuilder, ptr: Value, i: Value, smem: Value, *at: Value, width_bytes: int, cpol: int = 0, offset_bytes: int = 0
) -> None:
    b.global_load_async_to_lds(ptr, i, smem, at, width_bytes=width_bytes, coherency=cpol, offset_bytes=offset_bytes)


def _quad_perm(b: IRBuilder, x: Value, *, ctrl: int) -> Value:
    """`ctrl` has two bits for each lane of a quad."""
    return b.quad_perm(x, [(whole_number(ctrl, "ctrl", 0, 255) >> (2 * lane)) & 3 for lane in range(4)])


def _hint(nontemporal: bool) -> TemporalHint:
    return TemporalHint.STREAMING if nontemporal else TemporalHint.DEFAULT


# These take the builder, the operands and the attributes; and `to`, the type that is written for the result.
_ARRANGED: dict[str, Callable[..., Any]] = {
    "arith.constant": lambda b, *, to, value: b.const(value, to),
    "arith.constant_vec": lambda b, *, to, fill: b.const(fill if fill or to.element.is_float else 0, to),
    "arith.add": _add,
    "arith.cmp": lambda b, x, y, *, pred="lt": b.cmp_ult(x, y) if pred == "ult" else b.cmp(x, y, pred=pred),
    "arith.fcmp": lambda b, x, y, *, pred: b.fcmp(pred, x, y),
    "arith.zext": lambda b, x, *, to: b.zext(x, to),
    "arith.sext": lambda b, x, *, to: b.sext(x, to),
    "arith.trunc": lambda b, x, *, to: b.trunc(x, to),
    "arith.bitcast": lambda b, x, *, to: b.bitcast(x, to),
    "arith.cast_f32_to": lambda b, x, *, to: b.cast_f32_to(x, to),
    "arith.assume_range": lambda b, x, end=None, *, lo=0, hi=0, hi_plus=0, multiple_of=1, residue=0: x,
    "vector.extract": lambda b, v, *, index: b.vec_extract(v, index),
    "vector.insert": lambda b, v, x, *, index: b.vec_insert(v, x, index),
    "vector.pack": lambda b, *xs, to: b.vec_pack(xs, to.element),
    "vector.splat": lambda b, x, *, to: b.vec_splat(x, lanes(to)),
    "vector.bitcast": lambda b, v, *, to: b.vec_bitcast(v, to),
    "vector.trunc_f32_to": lambda b, v, *, to: b.vec_cast_f32_to(v, to.element),
    "vector.trunc": lambda b, v, *, to: b.vector_trunc(v, to.element),
    "vector.sext": lambda b, v, *, to: b.vector_sext(v, to.element),
    "vector.undef": lambda b, *, to: b.undef_vec(to.element, lanes(to)),
    "vector.cmp": lambda b, x, y, *, pred: b.vector_cmp(pred, x, y),
    "gpu.thread_id": _thread_id,
    "gpu.block_id": lambda b, *, axis="x": b.gpu.block_id(axis=axis),
    "memref.global_load_typed": lambda b, ptr, i, *, to, align=1: b.global_load(ptr, i, to, align=align),
    "memref.global_load_vN": lambda b, ptr, i, *, to, align=None, nontemporal=False: b.global_load_vN(
        ptr, i, to.element, lanes(to), align=align, temporal_hint=_hint(nontemporal)
    ),
    "memref.global_store_vN": lambda b, ptr, i, v, *, align=None, nontemporal=False: b.global_store_vN(
        ptr, i, v, lanes(v.type), align=align, temporal_hint=_hint(nontemporal)
    ),
    "tile.smem_alloc": _smem_alloc,
    **dict.fromkeys(["tile.smem_load_vN", "tile.smem_load_vN_f32", "tile.smem_load_v4"], _smem_load),
    **dict.fromkeys(["tile.smem_store", "tile.smem_store_vN", "tile.smem_store_vN_f32"], _smem_store),
    "tile.lds_atomic_add": _lds_atomic_add,
    "tile.buffer_load": lambda b, rsrc, v, s, *, to: b.buffer_load(rsrc, v, s, to),
    "tile.buffer_load_vN": lambda b, rsrc, v, s, *, to, dwords=0: b.buffer_load_vN(rsrc, v, s, to.element, lanes(to)),
    "tile.buffer_store_vN_f32": lambda b, rsrc, v, s, x, *, dwords: b.buffer_store_vN_f32(rsrc, v, s, x, dwords),
    **dict.fromkeys(
        ["tile.async_buffer_load_lds", "tile.async_buffer_load_lds_addr", "tile.buffer_load_lds_async"], _copy_to_lds
    ),
    "tile.global_load_lds": lambda b, ptr, v, lds, *, size_bytes, aux=0: b.global_load_lds(
        ptr, v, lds, size_bytes, aux
    ),
    "tile.global_load_async_to_lds": _copy_each_to_lds,
    "tile.ds_read_tr16_b64": lambda b, smem, *indices, to: b.ds_read_tr16_b64(smem, *indices, dtype=to.element),
    "tile.ds_read_tr_b8": lambda b, smem, *indices, to: b.ds_read_tr_b8(smem, *indices, dtype=to.element),
    "tile.quad_perm": _quad_perm,
    "tile.wave_reduce": lambda b, x, *, reduce_op, strategy=0: b.wave_reduce(x, reduce_op, strategy=strategy),
    "tile.register_p_from_qk_c": lambda b, x, *, to: b.register_p_from_qk_c(x, to.element),
    "tile.mma": lambda b, x, y, total, *, op_id: b.mma(op_id, x, y, total),
}

_METHODS = {
    name: (name.replace(".", "_") if name.startswith("vector.") else name.partition(".")[2], count)
    for count, names in _BY_RULE.items()
    for name in names.split()
} | _RENAMED
OPS = frozenset([*_METHODS, *_ARRANGED])

_NUMBERS = """
    align aux cachepolicy count cpol ctrl dwords expcnt group hi hi_plus index level lgkmcnt lo mask multiple_of n
    offset offset_bytes residue row_shl row_shr sel size_bytes strategy vmcnt width_bytes xor_mask
"""
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS.split(), (int,)),
    **dict.fromkeys(["axis", "fence", "op_id", "ordering", "pred", "reduce_op", "scope", "wrap"], (str,)),
    **dict.fromkeys(["bound_ctrl", "exclusive", "fi", "nontemporal"], (bool,)),
    **dict.fromkeys(["fill", "value"], (float, int)),
}
_TAGS = {int: "i:", float: "f:", bool: "b:", str: "s:"}


@functools.cache
def _signature(name: str) -> inspect.Signature:
    if name in _ARRANGED:
        return inspect.signature(functools.partial(_ARRANGED[name], None))
    return inspect.signature(getattr(IRBuilder("any"), _METHODS[name][0]))


@functools.cache
def _attribute_names(name: str) -> list[str]:
    parameters = [*_signature(name).parameters.values()]
    if name in _METHODS:
        return [parameter.name for parameter in parameters[_METHODS[name][1] :] if parameter.name in _KINDS]
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "to"]


def check_attribute(name: str, key: str, value: object) -> None:
    if key not in (known := _attribute_names(name)):
        raise UsageError(f"the attribute {key!r:.80} is not supported{suggestion(key, known)}")
    if type(value) not in (kinds := _KINDS[key]):
        raise UsageError(f"{key} takes a value with the tag {_TAGS[kinds[0]]}")


@functools.lru_cache(maxsize=1024)
def _check_shape(name: str, count: int, keys: tuple[str, ...]) -> None:
    if name in _METHODS and count != _METHODS[name][1]:
        raise UsageError(f"it takes {_METHODS[name][1]} operands, got {count}")
    for key in _attribute_names(name):
        if key not in keys and _signature(name).parameters[key].default is inspect.Parameter.empty:
            raise UsageError(f"it needs the attribute {key!r}")
    try:
        _signature(name).bind(*range(count), **dict.fromkeys(keys))
    except TypeError:
        raise UsageError(f"it cannot take {count} operands") from None


def build(
    b: IRBuilder, name: str, operands: Sequence[Value], attributes: Mapping[str, Any], written: Sequence[Type]
) -> Sequence[Value]:
    """Build the op `name`, whose attributes have been checked, and give its results.

    A result may be a record of the builder's that has a `type` as a value does, such as a buffer resource.
    """
    if name in _ARRANGED and "to" in _signature(name).parameters:
        if len(written) != 1:
            raise UsageError(f"it gives 1 result, but {len(written)} are named")
        attributes = {**attributes, "to": written[0]}
    _check_shape(name, len(operands), tuple(attributes))
    call = functools.partial(_ARRANGED[name], b) if name in _ARRANGED else getattr(b, _METHODS[name][0])
    given = call(*operands, **attributes)
    return () if given is None else given if isinstance(given, tuple) else (given,)
