"""Attention. `program` is its tile code, `blocks` chooses sizes, and `call` is `kernels.attention`."""

from pyir.kernels.flash.blocks import Blocks

__all__ = ["Blocks"]
