"""Runs the kernel code of an installed rocke on pyir's builder.

All of rocke takes its builder and types from `rocke.core.ir`, so pyir's are put there as soon as that module has run.
Its other names stay, since rocke's own compiler imports them whenever the package is imported.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Sequence

from pyir.helpers import IRBuilder
from pyir.ir import UsageError

_PACKAGE, _CORE = "rocke", "rocke.core.ir"


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        from pyir.helpers import rocke as ours  # most programs never load it

        super().exec_module(module)
        vars(module).update({name: getattr(ours, name) for name in ours.__all__ if hasattr(module, name)})


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _CORE else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def adopt_rocke() -> None:
    """From now on, rocke's kernels and helpers build pyir kernels. Call it before anything imports rocke."""
    if _CORE in sys.modules:
        if sys.modules[_CORE].IRBuilder is not IRBuilder:
            raise UsageError("rocke is already imported with its own builder; call adopt_rocke() before importing it")
    elif _PACKAGE not in sys.modules and importlib.util.find_spec(_PACKAGE) is None:
        raise UsageError("rocke is not installed: no package of that name is on Python's path")
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
