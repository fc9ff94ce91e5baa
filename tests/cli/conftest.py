import io
import sys
from types import SimpleNamespace

import pytest

from pyir.cli import main
from pyir.registry.plugins import LOADED_FILES

SCALE = """pyir 1
kernel "scale" block_size=4 {
  param %x : ptr<f32> readonly
  param %y : ptr<f32>
  param %factor : f32
  %t = gpu.thread_id()
  %zero = arith.constant(value=i32 0)
  %i = arith.add(%t, %zero)
  %v = memref.load(%x, %i, type=f32)
  %w = arith.fmul(%v, %factor)
  memref.store(%y, %i, %w)
}
"""


@pytest.fixture
def pyir_command(tmp_path, monkeypatch, capfd, scratch_registry):
    """Runs the command in this process, in a directory that holds scale.pyir."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "scale.pyir").write_text(SCALE)

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert ended.value.code == status, err
        assert "Traceback" not in err and "PYIR_TRACEBACK" not in err
        return SimpleNamespace(out=out, err=err)

    yield run
    while LOADED_FILES:
        sys.modules.pop(LOADED_FILES.popitem()[0], None)
