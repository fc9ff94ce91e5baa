"""Instructions that only some targets have. Portable ops expand into them."""

from pyir.ops.primitives import amdgcn, nvvm  # noqa: F401
