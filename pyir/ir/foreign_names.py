"""The names that other libraries give to operations. Whoever uses one has made no typing mistake."""

from __future__ import annotations

import functools
import math
import re
import sys

import numpy as np

# Each line is some regular expressions.
_TORCH = r"""
    (leaky_|p|r)?relu6? [cgs]?elu silu mish glu softplus softsign softmin (log_)?softmax log(sigmoid|it|sumexp)
    hard(tanh|sigmoid|swish) (layer|rms|group|batch)_norm normalize dropout linear embedding conv[123]d
    clamp(_min|_max)? lerp addc(mul|div) (add)?b?mm cum(max|min) aminmax topk gather scatter(_add)? index_select
    masked_fill unsqueeze permute expand(_as)? narrow chunk cat contiguous clone detach to type_as dim numel
    float half bfloat16 double int long cpu cuda numpy neg mul sub div rsub eq ne lt le gt ge frac sgn erfinv
"""
_C = r"""
    (a?(sin|cos|tan)h?|atan2|sincos|(sin|cos)pi|exp(2|10|m1)?|log(2|10|1p|b)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma)f?
    (ceil|floor|trunc|l{0,2}round|roundeven|l{0,2}rint|nearbyint|fmod|remainder|remquo|modf|frexp|ldexp|scalbn)f?
    (fabs|fma|fmax|fmin|fdim|copysign|nextafter|ilogb|[jy][01n])f? printf assert memcpy memset malloc ffs clz
"""


@functools.cache
def _pattern(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


def _is_listed(name: str, *namespaces: object) -> bool:
    return not name.startswith("_") and any(name in dir(namespace) for namespace in namespaces)


def libraries_with(name: str) -> list[str]:
    """Those that have an operation of this name."""
    torch = sys.modules.get("torch")  # it lists its rarer names itself, but is too slow to import for that
    in_torch = torch is not None and _is_listed(name, torch, torch.Tensor, torch.nn.functional, torch.special)
    has = {
        "NumPy": _is_listed(name, np, np.ndarray, np.ufunc, np.linalg),
        "torch": in_torch or _pattern(_TORCH).fullmatch(name),
        "C": _pattern(_C).fullmatch(name),
        "Python's math": _is_listed(name, math),
    }
    return [library for library, found in has.items() if found]
