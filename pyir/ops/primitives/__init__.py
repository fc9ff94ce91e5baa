"""Instructions that only some targets have. Portable ops expand into them."""

from pyir.ops.primitives import amdgcn, async_copy, buffer, matrix, nvvm  # noqa: F401
