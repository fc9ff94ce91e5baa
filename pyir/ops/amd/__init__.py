"""Instructions that only AMD's GPUs have. Portable ops expand into them."""

from pyir.ops.amd import buffer, fp8, lanes, lds, lds_anywhere, matrix  # noqa: F401
