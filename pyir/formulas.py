"""The tensor level as IR: for tensor ops of your own, and for running formulas and programs that jit did not trace."""

from pyir.frontend.library.stages import stage
from pyir.frontend.runner import Runner
from pyir.ops.tensor.ops import TENSOR, TENSOR_OR_SCALAR
from pyir.ops.tensor.shapes import ShapeError, TensorType, extents, known
from pyir.ops.tensor.views import IndexMap
from pyir.passes.tensor.pipelines import DEFAULT_PIPELINE
from pyir.passes.tensor.stage import LibraryKernel, Stage, temporary
from pyir.runtime.sim.formulas import evaluate

__all__ = [
    "DEFAULT_PIPELINE", "TENSOR", "TENSOR_OR_SCALAR",
    "IndexMap", "LibraryKernel", "Runner", "ShapeError", "Stage", "TensorType",
    "evaluate", "extents", "known", "stage", "temporary",
]  # fmt: skip
