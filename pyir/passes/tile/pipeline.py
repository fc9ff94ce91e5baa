"""`tile-pipeline`: the loads of a loop run ahead of the trips that use them."""

from __future__ import annotations

from pyir.helpers import IRBuilder
from pyir.ir import Kernel
from pyir.ir.interfaces import LoopLike
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.tile.trips import Trips
from pyir.targets import Target


@REGISTER_PASS("tile-pipeline")
def tile_pipeline(kernel: Kernel, *, target: Target) -> int:
    """Start the loads of a counted loop in earlier trips than use them. `tile-layouts` must have run."""
    changes = 0
    with IRBuilder.editing(kernel, target) as b:
        for loop in [loop for op in kernel.walk() if (loop := LoopLike.of(op)) is not None]:
            Trips(b, loop).loads()
    return changes
