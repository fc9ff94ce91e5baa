"""CDNA's copy into LDS, its wait and its barrier, as ops that every target takes. Elsewhere a copy is done at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyir.ir import I32, I64, U8, U16, U32, PtrType, SmemType, Trait, Type, Value, VectorType
from pyir.ops.amd import lds
from pyir.ops.memory import STREAMING
from pyir.ops.reduce import LDS
from pyir.registry import REGISTER_OP, Arg, Attr
from pyir.registry.schema import POINTER

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_SIZES = {4: "cdna", 16: "cdna4"}  # of the instruction, and the feature that has each
_UNITS = {1: U8, 2: U16}


@REGISTER_OP(
    "gpu.copy_to_lds",
    category="Memory",
    args=[
        Arg("dst", "The LDS buffer", LDS),
        Arg("start", "The byte of dst at which the wave's copy begins; the same in every lane", I32),
        Arg("src", "The array", POINTER),
        Arg("offset", "The byte of src at which this lane reads, unsigned", I32),
        Arg("num_bytes", "With it, words that do not lie wholly below are zero", I32, optional=True),
    ],
    attrs=[Attr("nbytes", int, 4, "What a lane copies", choices=(1, 2, 4, 12, 16)), STREAMING],
    reads="src",
    writes="dst",
    convergent=True,
    traits=[Trait.MAY_FAULT, Trait.ASYNCHRONOUS],
)
def copy_to_lds(
    dst: Type, start: Type, src: Type, offset: Type, num_bytes: Type | None, *, nbytes: int, streaming: bool
) -> None:
    """Begin to copy. Lanes write 4 bytes apart from `start` on, padding with zeros, or 16 apart if they copy more."""


@copy_to_lds.expand
def _(
    b: IRBuilder,
    dst: Value,
    start: Value,
    src: Value,
    offset: Value,
    num_bytes: Value | None,
    *,
    nbytes: int,
    streaming: bool,
) -> None:
    assert isinstance(dst.type, SmemType)
    dst, src = b.view(dst, 0, SmemType(U8, (dst.type.nbytes,))), b.view(src, 0, PtrType(U8))
    start = b.gpu.wave_uniform(start)
    if nbytes not in [size for size, feature in _SIZES.items() if b.target.has(feature)]:
        _copy_at_once(b, b.view(dst, start), src, offset, num_bytes, nbytes)
    elif num_bytes is None:
        b.amdgcn.global_load_lds(dst, start, src, b.zext(offset, I64), nbytes=nbytes, streaming=streaming)
    else:
        b.amdgcn.buffer_load_lds(dst, start, src, 0, offset, None, num_bytes, nbytes=nbytes, streaming=streaming)


def _copy_at_once(b: IRBuilder, dst: Value, src: Value, offset: Value, num_bytes: Value | None, nbytes: int) -> None:
    unit, words = _UNITS.get(nbytes, U32), -(-nbytes // 4)
    if num_bytes is None:
        data = b.memref.load(b.view(src, b.zext(offset, I64)), 0, type=VectorType(unit, words), align=unit.nbytes)
    elif words == 3:
        data = b.vec_pack([b.memref.bounded_load(src, num_bytes, offset + 4 * i, type=unit) for i in range(words)])
    else:
        data = b.memref.bounded_load(src, num_bytes, offset, type=VectorType(unit, words))
    b.memref.store(dst, b.lane_id() * (4 if words > 1 else 1), b.cast(data, U32), align=4)


@REGISTER_OP(
    "gpu.wait_for_copies", category="Memory", attrs=lds.s_waitcnt.attrs, barrier=True, traits=[Trait.THREAD_FENCE]
)
def wait_for_copies(*, vmcnt: int, lgkmcnt: int) -> None:
    """`amdgcn.s_waitcnt` where the target has it. Elsewhere nothing is in flight that LLVM does not wait for."""
    lds.s_waitcnt.deduce(vmcnt=vmcnt, lgkmcnt=lgkmcnt)


@wait_for_copies.expand
def _(b: IRBuilder, *, vmcnt: int, lgkmcnt: int) -> None:
    if lds.s_waitcnt.runs_on(b.target):
        b.amdgcn.s_waitcnt(vmcnt=vmcnt, lgkmcnt=lgkmcnt)


@REGISTER_OP("gpu.lds_barrier", category="Thread", barrier=True, traits=[Trait.ASYNCHRONOUS])
def lds_barrier() -> None:
    """`amdgcn.lds_barrier` where the target has it, which leaves copies in flight. Elsewhere `gpu.barrier`."""


lds_barrier.expand(lambda b: b.amdgcn.lds_barrier() if lds.lds_barrier.runs_on(b.target) else b.sync())
