"""The VF dialect's invariants and passes."""

from pyir.passes.vf import checks  # noqa: F401
from pyir.passes.vf.fuse import vf_fuse
from pyir.passes.vf.lower import vf_lower

__all__ = ["vf_fuse", "vf_lower"]
