"""The simulator, and the HIP and CUDA launchers."""

from pyir.runtime.launch import launch

__all__ = ["launch"]
