"""Instructions that only some targets have. Portable ops expand into them."""

from pyir.ops.primitives import amdgcn, buffer, matrix, nvvm, nvvm_memory  # noqa: F401
