"""Instructions that only NVIDIA's GPUs have. Portable ops expand into them."""

from pyir.ops.nvidia import fp8, lanes, launches, matrix, mbarrier, memory, tma, wgmma  # noqa: F401
