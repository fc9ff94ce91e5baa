"""Fusion: which tensor ops share a kernel. No value and no rounding can change."""

from __future__ import annotations

from pyir.ir import Kernel
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.tensor.fusion import number_groups
from pyir.passes.tensor.open import is_tensor_op


@REGISTER_PASS("fuse")
def fuse(kernel: Kernel) -> int:
    """Give each tensor op the `group` number of its kernel, in the order in which the kernels run."""
    return number_groups(kernel) if any(map(is_tensor_op, kernel.body)) else 0
