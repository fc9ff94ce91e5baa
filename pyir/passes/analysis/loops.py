"""What is known about a loop before it runs."""

from __future__ import annotations

from pyir.ir import Op


def constant_indices(loop: Op) -> range | None:
    """The values of a loop's index, if its bounds are constants and its step is valid."""
    lower, upper, step = (operand.constant for operand in loop.operands[:3])
    if lower is None or upper is None or step is None or step.value <= 0:
        return None
    return range(int(lower.value), int(upper.value), int(step.value))
