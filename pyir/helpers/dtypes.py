"""The spellings of the float types that helpers accept."""

from __future__ import annotations

import numpy as np

from pyir.ir import BF16, F16, F32, ScalarType, UsageError

_SPELLINGS = {
    **dict.fromkeys(("f16", "fp16", "half", "float16"), F16),
    **dict.fromkeys(("bf16", "bfloat16"), BF16),
    **dict.fromkeys(("f32", "fp32", "float", "float32"), F32),
}


def float_type(dtype: object) -> ScalarType:
    """F16, BF16 or F32, from an IR type, a name in any case, or a NumPy or torch dtype."""
    is_numpy_class = isinstance(dtype, type) and issubclass(dtype, np.generic)
    spelling = getattr(dtype, "__name__", "") if is_numpy_class else str(dtype)
    found = _SPELLINGS.get(spelling.lower().removeprefix("torch."))
    if found is None:
        raise UsageError(f"unsupported dtype {dtype!r}; choices: {', '.join(_SPELLINGS)}")
    return found
