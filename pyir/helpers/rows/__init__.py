"""The generator that turns a group of `tensor.*` ops into one kernel."""

from pyir.helpers.rows.generator import row_kernel
from pyir.helpers.rows.group import Group, NotOneKernel, is_computation
from pyir.helpers.rows.operands import Stage

__all__ = ["Group", "NotOneKernel", "Stage", "is_computation", "row_kernel"]
