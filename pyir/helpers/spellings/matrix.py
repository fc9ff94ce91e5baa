"""Matrix instructions as methods of their own."""

from __future__ import annotations

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.spellings.table import spell, typed
from pyir.ir import ScalarType, Value, VectorType
from pyir.ir.types import BF8E5M2, FP8E4M3
from pyir.targets.matrix import get_atom

_OF_HALVES = (
    *[f"mfma_f32_{shape}" for shape in ("4x4x4", "16x16x16", "32x32x8", "16x16x32", "32x32x16")],
    *[f"{prefix}_f32_16x16x16" for prefix in ("wmma", "wmma_gfx12")],
)


def _product(b: IRBuilder, x: Value, y: Value, c: Value, name: str) -> Value:
    """`mma` with the instruction of this name."""
    return b.mma(get_atom(name), x, y, c)


def _product_of_fp8(b: IRBuilder, x: Value, y: Value, c: Value, shape: str, native: ScalarType) -> Value:
    """`mma` on eight bytes of the target's own fp8 from each lane, which may come packed in integers."""
    eight = VectorType(native, 8)
    x, y = (b.bitcast(v, eight) if type_of(v, "a factor").element.is_signed else typed(b, v, eight) for v in (x, y))
    return b.amdgcn.mfma_native_fp8(x, y, c, shape=shape)


for _name in [f"{stem}_{half}" for stem in _OF_HALVES for half in ("f16", "bf16")]:
    spell(_name, _product, name=_name)
for _shape in ("16x16x32", "32x32x16"):
    spell(f"mfma_f32_{_shape}_fp8", _product_of_fp8, shape=_shape, native=FP8E4M3)
    spell(f"mfma_f32_{_shape}_bf8", _product_of_fp8, shape=_shape, native=BF8E5M2)
