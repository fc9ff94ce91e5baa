"""`kernel.attrs`, the dict in which rocke's kernels state their block size."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from pyir.ir.errors import UsageError, is_slip
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ir.types import whole_number

if TYPE_CHECKING:
    from pyir.ir.kernel import Kernel

_SIZE = "max_workgroup_size"
_LOOKALIKES = ("block_size", "workgroup_size", "max_workgroup", "max_block_size")


class KernelAttrs(MutableMapping[str, Any]):
    """`max_workgroup_size` is the kernel's block size. Other keys are hints, which are kept and change nothing."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def _all(self) -> dict[str, Any]:
        kernel = self._kernel
        return ({_SIZE: kernel.block_size} if kernel.block_size else {}) | kernel.hints

    def __getitem__(self, key: str) -> Any:
        return self._all()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == _SIZE:
            self._resize(whole_number(value, _SIZE, 1, MAX_BLOCK_SIZE))
        elif not isinstance(key, str) or key in _LOOKALIKES or is_slip(key, _SIZE):
            raise UsageError(f"the kernel attribute {key!r:.80} would change nothing; the block size is {_SIZE!r}")
        elif key == "cluster_dims" and value not in (None, (1, 1, 1), [1, 1, 1]):
            raise UsageError("cluster_dims needs gfx1250, which is no target")
        else:
            self._kernel.hints[key] = value

    def _resize(self, size: int) -> None:
        kernel = self._kernel
        if kernel.block_size is None and kernel.waves is None:
            raise UsageError(f"{kernel.name} is a device function, which has no block of its own")
        if kernel.is_transformed and size != kernel.block_size:
            raise UsageError(f"a pass may have relied on the block size of {kernel.name}; set {_SIZE} first")
        kernel.block_size, kernel.waves, kernel.has_chosen_size = size, None, True

    def __delitem__(self, key: str) -> None:
        if key == _SIZE:
            raise UsageError(f"a kernel always has a block size; give {_SIZE} another value instead")
        del self._kernel.hints[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The block size always has a value, so this sets it unless someone has chosen one."""
        if key not in self or (key == _SIZE and not self._kernel.has_chosen_size):
            self[key] = default
        return self[key]

    def __repr__(self) -> str:
        return repr(self._all())
