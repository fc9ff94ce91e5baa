"""PyPTO's vector functions in a `@pyir.kernel`. Import it in place of `pypto_pro.language`."""

from builtins import max, min  # noqa: UP029  (a kernel's own take run-time values)
from typing import TYPE_CHECKING, NoReturn

from pyir import ir as _ir
from pyir.frontend.pypto.calls import Vf
from pyir.frontend.pypto.enums import (
    BinType,
    CastLayout,
    DataCopyMode,
    DuplicatePos,
    HistType,
    IndexOrder,
    LoadDist,
    MaskPattern,
    MaskWidth,
    MemBarMode,
    MergeMode,
    PackPart,
    SaturateMode,
    SqueezeMode,
    StoreDist,
    VFRoundMode,
)
from pyir.frontend.pypto.functions import const, get_spr, range, reset_mask, set_vec_mask, vector_function
from pyir.ir.errors import UnknownNameError, suggestion

DT_INT8, DT_INT16, DT_INT32, DT_INT64 = _ir.I8, _ir.I16, _ir.I32, _ir.I64
DT_UINT8, DT_UINT16, DT_UINT32, DT_UINT64 = _ir.U8, _ir.U16, _ir.U32, _ir.U64
DT_FP16, DT_BF16, DT_FP32, DT_BOOL = _ir.F16, _ir.BF16, _ir.F32, _ir.I1
DT_FP8E4M3FN, DT_FP8E5M2 = _ir.F8E4M3, _ir.F8E5M2

# A module may name these, and a call that is given one refuses it.
DT_INT4, DT_UINT4, DT_HF4, DT_HF8 = "DT_INT4", "DT_UINT4", "DT_HF4", "DT_HF8"
DT_FP4, DT_FP4E1M2, DT_FP4E2M1, DT_FP8E8M0 = "DT_FP4", "DT_FP4E1M2", "DT_FP4E2M1", "DT_FP8E8M0"

__all__ = [
    "DT_BF16",
    "DT_BOOL",
    "DT_FP4",
    "DT_FP4E1M2",
    "DT_FP4E2M1",
    "DT_FP8E4M3FN",
    "DT_FP8E5M2",
    "DT_FP8E8M0",
    "DT_FP16",
    "DT_FP32",
    "DT_HF4",
    "DT_HF8",
    "DT_INT4",
    "DT_INT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT64",
    "DT_UINT4",
    "DT_UINT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "BinType",
    "CastLayout",
    "DataCopyMode",
    "DuplicatePos",
    "HistType",
    "IndexOrder",
    "LoadDist",
    "MaskPattern",
    "MaskWidth",
    "MemBarMode",
    "MergeMode",
    "PackPart",
    "SaturateMode",
    "SqueezeMode",
    "StoreDist",
    "VFRoundMode",
    "Vf",
    "const",
    "get_spr",
    "max",
    "min",
    "range",
    "reset_mask",
    "set_vec_mask",
    "vector_function",
]


def _missing(name: str) -> NoReturn:
    advice = suggestion(name, __all__) or "; write what calls a vector function as a @pyir.kernel"
    raise UnknownNameError(f"pyir.pypto has PyPTO's vector functions only, and no {name!r}{advice}")


if not TYPE_CHECKING:
    __getattr__ = _missing
