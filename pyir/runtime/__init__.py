"""The simulator, and the HIP and CUDA launchers."""

from pyir.runtime import results  # noqa: F401  (gives pipelines their simulating observer)
from pyir.runtime.launch import launch

__all__ = ["launch"]
