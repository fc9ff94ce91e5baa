"""The `torch.compile` back end, and pyir's functions and kernels as torch's operators. Importing this needs torch."""

import torch._dynamo

from pyir.frontend.torch.backend import FallbackWarning, UnsupportedError, backend, recording
from pyir.frontend.torch.operators import op
from pyir.frontend.torch.split import CompiledGraph, Fallback

__all__ = ["CompiledGraph", "Fallback", "FallbackWarning", "UnsupportedError", "backend", "op", "recording"]

if "pyir" not in torch._dynamo.list_backends(exclude_tags=()):  # pyir is not installed, so it has no entry point
    torch._dynamo.register_backend(backend, name="pyir")
