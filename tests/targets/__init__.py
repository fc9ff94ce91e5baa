"""The targets that tests repeat themselves for. test_table.py compiles for all of them."""

import numpy as np

import pyir

# One for each way in which pyir writes code; the others differ from one of these only in their sizes.
KINDS_OF_TARGET = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_89", "sm_90")
AMD_KINDS = [name for name in KINDS_OF_TARGET if pyir.TARGETS[name].vendor == "amd"]


def whole_sums(device, sums):
    """A matrix product of whole numbers, rounded only where the hardware misses them by a few bits."""
    is_exact = device.name == "sim" or device.target.hardware.matrix_exact_on_integers
    return sums if is_exact else np.rint(sums)
