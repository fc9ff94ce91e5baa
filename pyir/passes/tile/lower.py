"""`tile-lower`: all the tile passes, in order."""

from __future__ import annotations

from pyir.ir import Kernel, Op
from pyir.ops.tile.copy import COPIES
from pyir.ops.tile.define import LOWERING
from pyir.passes.analysis.lds import WORTH_SHARING
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.expand import expand_where
from pyir.passes.share_lds import share_lds
from pyir.passes.tile.barriers import tile_barriers
from pyir.passes.tile.layouts import tile_layouts
from pyir.passes.tile.lds import tile_lds
from pyir.passes.tile.pipeline import tile_pipeline
from pyir.passes.tile.read_ahead import read_ahead
from pyir.targets import Target

STEPS = (tile_layouts, tile_pipeline, tile_lds, tile_barriers)


def _is_own(op: Op) -> bool:
    return op.definition.lowered_by == LOWERING


@REGISTER_PASS(LOWERING)
def tile_lower(kernel: Kernel, *, target: Target) -> int:
    """Run `tile-layouts`, `tile-pipeline`, `tile-lds` and `tile-barriers`, then rewrite tile ops for each thread.

    `expand` runs this for a kernel that has tile ops. Each step keeps what an earlier run of it has decided, so a
    pipeline may name the first steps, and put passes of its own between them.
    """
    if not any(map(_is_own, kernel.walk())):
        return 0
    for step in STEPS:
        step().run(kernel, target)
    if any(op.definition in COPIES for op in kernel.walk()):
        share_lds(min_bytes=WORTH_SHARING).run(kernel, target)  # once expanded, a ring's end is out of sight
    return expand_where(kernel, target, _is_own) + (read_ahead().run(kernel, target) or 0)
