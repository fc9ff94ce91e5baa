"""Keeps the negation of an integer from NVIDIA's assembler, which folds it into its users and may lose it there.

ptxas 12.9 and 13.0 read `max(max(a, -b), c)` as `max(a, b, c)` on sm_90 and sm_100. They also negate 16 bits in 32, so
that -32768 changes its sign. LLVM makes negations by itself, so its output is rewritten: `x - 2 * x` stays as it is.
"""

from __future__ import annotations

import re

_NEGATION = re.compile(r"\bneg\.(s16|s32)\s+(%\w+), (%\w+);")
_MAGNITUDE = re.compile(r"\babs\.s16\s+(%\w+), (%\w+);")


def without_negations(ptx: str) -> str:
    ptx = _MAGNITUDE.sub(
        r"{\n\t.reg .b16 \t%negated;\n\tneg.s16 \t%negated, \2;\n\tmax.s16 \t\1, \2, %negated;\n\t}", ptx
    )
    return _NEGATION.sub(r"mad.lo.\1 \t\2, \3, -2, \3;", ptx)
