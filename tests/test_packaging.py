import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    pytest.importorskip("setuptools", minversion="70.1")  # the first to build wheels unaided
    shutil.copytree(ROOT / "pyir", tmp_path / "pyir", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    files = {path.relative_to(tmp_path).as_posix() for path in (tmp_path / "pyir").rglob("*") if path.is_file()}
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        entry_points = wheel.read(next(name for name in wheel.namelist() if name.endswith("entry_points.txt")))
    assert b"pyir = pyir.cli:main" in entry_points and b"pyir.testing.plugin" in entry_points


WITHOUT_TORCH = """
import importlib, pkgutil, sys
import numpy as np
import pyir

for module in pkgutil.iter_modules(pyir.__path__, "pyir."):
    if module.name not in ("pyir.__main__", "pyir.torch"):
        importlib.import_module(module.name)
assert pyir.kernels.softmax(np.zeros((1, 4), np.float32)).tolist() == [[0.25] * 4]
assert pyir.compile(pyir.IRBuilder("empty").kernel).hsaco
assert "torch" not in sys.modules
"""


def test_pyir_imports_and_works_without_importing_torch():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
