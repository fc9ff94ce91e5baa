"""The VF dialect: 256-byte registers under masks, run by a wave. Each op's lowering stands beside it."""

from pyir.ops.vf import (  # noqa: F401
    aligned,
    arithmetic,
    cast,
    declare,
    indexed,
    logic,
    moves,
    permute,
    reduce,
    unaligned,
)
