"""Where a release had its generator of row kernels. The passes `fuse` and `outline-kernels` now do that work."""

from pyir.compat.rows import Group, NotOneKernel, Stage, is_computation, product_kernel, row_kernel

__all__ = ["Group", "NotOneKernel", "Stage", "is_computation", "product_kernel", "row_kernel"]
