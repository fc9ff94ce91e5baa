"""Ready kernels. Each takes NumPy arrays or torch tensors, and `device=` and `target=`."""

from pyir.kernels.flash import formula as _attention_in_jit  # noqa: F401
from pyir.kernels.flash.call import attention
from pyir.kernels.matmul import formula as _products_in_jit  # noqa: F401
from pyir.kernels.matmul.call import gemm
from pyir.kernels.rows import add_rmsnorm, argmax, layernorm, rmsnorm, softmax

__all__ = ["add_rmsnorm", "argmax", "attention", "gemm", "layernorm", "rmsnorm", "softmax"]
