"""Runs the LLVM text of a whole kernel without a GPU, to hold `lower` hooks and the emitter.

It follows LLVM's language reference and the vendors' manuals, and shares nothing with `evaluate` hooks.
"""

from pyir.testing.llvm import (  # noqa: F401
    amdgcn,
    arithmetic,
    atomics,
    buffers,
    cdna_lds,
    hopper,
    instructions,
    nvvm,
)
from pyir.testing.llvm.machine import execute as execute
from pyir.testing.llvm.values import NoModel as NoModel
