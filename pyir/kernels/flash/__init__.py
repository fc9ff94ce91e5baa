"""Attention. `program` is its tile code and `blocks` chooses sizes; `call` and `formula` are its two faces."""

from pyir.kernels.flash.blocks import Blocks

__all__ = ["Blocks"]
