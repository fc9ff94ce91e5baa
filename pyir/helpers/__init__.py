"""`IRBuilder`, and functions that emit common sequences of ops."""

import pyir.ops  # noqa: F401
from pyir.helpers import fuse, io, preshuffle, reduction
from pyir.helpers.builder import IRBuilder

__all__ = ["IRBuilder", "fuse", "gemm", "io", "preshuffle", "reduction"]
