"""The VF dialect: 256-byte registers under masks, run by a wave. Each op's lowering stands beside it."""

from pyir.ops.vf import (  # noqa: F401
    aligned,
    arithmetic,
    cast,
    counting,
    declare,
    indexed,
    logic,
    moves,
    permute,
    reduce,
    special,
    unaligned,
)
from pyir.ops.vf.arithmetic import lanewise
from pyir.ops.vf.types import FLOATS, INTS, MASK, REGISTER, register_of

__all__ = ["FLOATS", "INTS", "MASK", "REGISTER", "lanewise", "register_of"]
