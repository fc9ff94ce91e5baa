"""The library's GEMM as a kernel to compile and launch yourself, and the matrix instructions that it uses."""

from pyir.kernels.matmul.build import Gemm, build
from pyir.kernels.matmul.tiles import Tile, default_tile
from pyir.targets.matrix import Atom, Fragment, atoms_for, get_atom

__all__ = ["Atom", "Fragment", "Gemm", "Tile", "atoms_for", "build", "default_tile", "get_atom"]
