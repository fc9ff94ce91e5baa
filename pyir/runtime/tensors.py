"""What a launch must know of torch: where a tensor's memory is, and what autograd and the tracers expect.

torch is optional, so nothing here imports it: whoever holds a tensor already has.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, TypeVar

from pyir.ir import Array, LaunchError
from pyir.runtime.notices import GradientWarning, warn

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_MAKE_AN_OP = "call it as a jit function or a @pyir.kernel that pyir.torch.op has made an operator"
_KEEP_GRADIENT = "detach it, or give pyir.torch.op a backward="


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def plain_classes() -> tuple[type, ...]:
    """The classes of tensor whose address is all that a kernel needs. A `KeyError` until torch is imported."""
    return sys.modules["torch"].Tensor, sys.modules["torch.nn"].Parameter


@functools.cache
def dtype_name(dtype: object) -> str:
    """NumPy's name for a torch dtype. torch and ml_dtypes agree on the names of those that NumPy lacks."""
    return str(dtype).removeprefix("torch.")


def torch_to_numpy(tensor: Any) -> Array:
    """A CPU tensor's memory as an array."""
    bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
    array: Array = tensor.detach().view(bits).numpy().view(dtype_name(tensor.dtype))
    return array


def kind_of_gpu() -> str:
    """What torch calls "cuda"."""
    return "hip" if sys.modules["torch"].version.hip else "cuda"


def stream_on(ordinal: int) -> int:
    """torch's current stream on that GPU, without the object that `torch.cuda.current_stream` builds around it."""
    stream: int = sys.modules["torch._C"]._cuda_getCurrentRawStream(ordinal)
    return stream


def default_stream(kind: str, ordinal: int) -> int:
    """The stream for a launch whose arrays name none: torch's current one, if torch uses this kind of GPU."""
    torch = sys.modules.get("torch")
    return stream_on(ordinal) if torch is not None and torch.cuda.is_initialized() and kind == kind_of_gpu() else 0


def address_of(tensor: Any, name: str) -> int:
    """Where the tensor called `name` starts, for a kernel that is about to use it."""
    try:
        # A class that dispatches its own ops, as fake and distributed tensors do, may only wrap its data.
        is_wrapper = type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__
        address: int = 0 if is_wrapper and not tensor.untyped_storage().data_ptr() else tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        kind = f"{type(tensor).__name__}, {tensor.layout}, on {tensor.device}"
        raise LaunchError(f"the tensor for {name!r} ({kind}) has no memory that a kernel can use; pass a plain one")
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        warn(GradientWarning, f"{name!r} requires a gradient, and a pyir kernel passes none on; {_KEEP_GRADIENT}")
    return address


def mark_written(written: list[Any]) -> None:
    """Tell autograd, which then refuses a backward pass that needs the old values."""
    if written:
        sys.modules["torch._C"]._increment_version(written)


def require_eager(values: Iterable[Any]) -> None:
    """Refuse tensors that torch is tracing or transforming: it would not see the kernel, and leave it out."""
    if (forward_ad := sys.modules.get("torch.autograd.forward_ad")) is None:
        return
    state = sys.modules["torch._C"]
    is_traced = state._is_tracing() or state._len_torch_dispatch_stack() or state._are_functorch_transforms_active()
    if not is_traced and forward_ad._current_level < 0:
        return
    for tensor in filter(is_torch_tensor, values):
        modes = state._TorchDispatchModeKey
        if state._is_tracing():
            _refuse("torch.jit.trace")
        if any(state._get_dispatch_mode(mode) is not None for mode in (modes.FAKE, modes.PROXY)):
            _refuse("torch.export or another of torch's tracers")
        # Under torch.func.grad even a constant is wrapped by its first op.
        if state._functorch.is_functorch_wrapped_tensor(tensor.detach()):
            _refuse("torch.vmap or another torch.func transform")
        if forward_ad.unpack_dual(tensor).tangent is not None:
            warn(GradientWarning, f"a tensor has a forward-mode tangent, which a pyir kernel drops; {_KEEP_GRADIENT}")


def _refuse(machinery: str) -> NoReturn:
    raise LaunchError(f"{machinery} cannot look inside a pyir kernel; {_MAKE_AN_OP}")


def outside_torch_compile(
    function: Callable[_Parameters, _Result], first: Callable[[tuple[Any, ...], dict[str, Any]], object] | None = None
) -> Callable[_Parameters, _Result]:
    """What `torch.compiler.disable` does, without importing torch: a graph ends at the call, which runs as it is.

    `first` sees the arguments before Python binds them, which is slow. If it gives True, it has done the call's work.
    """
    reason = f"torch cannot look inside a pyir kernel; to keep one graph, {_MAKE_AN_OP}"

    @functools.wraps(function)
    def call(*args: _Parameters.args, **named: _Parameters.kwargs) -> Any:
        if "torch._dynamo" not in sys.modules:
            return None if first and first(args, named) else function(*args, **named)
        torch = sys.modules["torch"]
        if torch.compiler.is_dynamo_compiling():  # it has come to this frame, and will pass over it from now on
            torch._dynamo.skip_frame(reason)
        set_frame_hook = torch._C._dynamo.eval_frame.set_eval_frame
        hook = set_frame_hook(None)
        try:
            return None if first and first(args, named) else function(*args, **named)
        finally:
            set_frame_hook(hook)

    vars(call).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
    return call
