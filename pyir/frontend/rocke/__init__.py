"""Takes rocke's programs as they are: its text form `ckdsl.ir v1`, and its Python."""

from collections.abc import Sequence

from pyir.ir import Kernel
from pyir.ir.hooks import hooks


def _read(lines: Sequence[str], file: str) -> Kernel:
    from pyir.frontend.rocke.reader import read_kernel  # most programs never load it

    return read_kernel(lines, file)


hooks.read_rocke_text = _read
