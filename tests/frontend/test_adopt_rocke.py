"""`adopt_rocke`, on a stand-in that is laid out as rocke is."""

import importlib
import sys

import numpy as np
import pytest

import pyir

STAND_IN = {
    "__init__.py": "from .core.ir import F32, IRBuilder\nfrom .core.compiler import SECRET",
    "core/__init__.py": "",
    "core/compiler.py": "from .ir import _SECRET as SECRET",
    "core/ir.py": """
_SECRET = 7
F32, I32, PtrType, Value, KernelDef = "abcde"
class IRBuilder: ...
def default_type(): return F32
""",
    "helpers.py": """
from dataclasses import dataclass
from .core.ir import F32, Value

@dataclass(frozen=True)
class Rows:
    pointer: Value
    width: int
    dtype: object = F32

    def load(self, b, row, column):
        assert isinstance(row, Value) and self.dtype.name == "f32"
        return b.global_load(self.pointer, b.add(b.mul(row, b.const_i32(self.width)), column), self.dtype, align=1)
""",
    "kernels.py": """
from .core.ir import IRBuilder, KernelDef, PtrType, default_type
from .helpers import Rows

def differences(width) -> KernelDef:
    b = IRBuilder("differences")
    b.kernel.attrs["max_workgroup_size"] = width
    x, y = (b.param(name, PtrType(default_type(), "global"), noalias=True) for name in "xy")
    first, second = (Rows(x, width).load(b, b.const_i32(row), b.thread_id_x()) for row in range(2))
    b.global_store(y, b.thread_id_x(), b.fsub(second, first))
    return b.kernel
""",
}


@pytest.fixture(autouse=True)
def _undo(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "rocke"]:
        del sys.modules[name]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "rocke" / "core").mkdir(parents=True)
    for name, text in STAND_IN.items():
        (tmp_path / "rocke" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)


def test_its_kernels_and_helpers_build_pyirs_kernels(installed):
    pyir.adopt_rocke()
    kernel = importlib.import_module("rocke.kernels").differences(48)
    x, y = np.arange(96, dtype=np.float32).reshape(2, 48) ** 2, np.zeros(48, np.float32)
    pyir.launch(kernel, 1, [x, y], "sim")
    np.testing.assert_array_equal(y, x[1] - x[0])
    with pytest.raises(pyir.SimulationError, match=r"helpers\.py:13"):
        pyir.launch(kernel, 1, [x[0], y], "sim")


def test_what_pyir_has_no_counterpart_for_stays(installed):
    pyir.adopt_rocke()
    rocke = importlib.import_module("rocke")
    pyir.adopt_rocke()
    assert (rocke.IRBuilder, rocke.F32, rocke.SECRET) == (pyir.IRBuilder, pyir.F32, 7)


def test_it_is_too_late_once_rocke_is_imported(installed):
    rocke = importlib.import_module("rocke")
    with pytest.raises(pyir.UsageError, match="before importing it"):
        pyir.adopt_rocke()
    assert rocke.core.ir.IRBuilder is not pyir.IRBuilder


def test_it_says_that_rocke_is_missing(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(pyir.UsageError, match="rocke is not installed"):
        pyir.adopt_rocke()
