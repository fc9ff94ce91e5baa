"""The cache on disk."""

import concurrent.futures
import os
import subprocess
import sys

import pytest

import pyir
from pyir.cli.deployment import cache as show
from pyir.codegen import backend
from pyir.codegen.cache import Cache, key_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYIR_CACHE_DIR", str(tmp_path / "kept"))
    return tmp_path / "kept"


@pytest.fixture
def llvm_runs(monkeypatch):
    runs, ask = [], backend.Worker.ask
    monkeypatch.setattr(backend.Worker, "ask", lambda worker, request: runs.append(1) or ask(worker, request))
    return runs


def image(gain=1.5, target="gfx942", **options):
    b = pyir.IRBuilder("scale", block_size=64)
    p, t = b.param("p", pyir.PtrType(pyir.F32)), b.thread_id_x()
    b.global_store(p, t, b.global_load_f32(p, t) * gain + 1.0)
    return pyir.compile(b.kernel, target, **options).image


def test_only_the_same_code_for_the_same_target_is_a_hit(folder, llvm_runs):
    forms = [{}, {"gain": 3.0}, {"target": "gfx90a"}, {"target": "sm_90"}, {"fast_math": True}]
    images = [image(**form) for form in forms]
    assert len(set(images)) == len(llvm_runs) == len(forms)
    assert [image(**form) for form in forms] == images and len(llvm_runs) == len(forms)


SCRIPT = """
import sys, numpy as np, pyir
from pyir.codegen import backend
GAIN = float(sys.argv[1])
formula = pyir.jit(lambda x: pyir.kernels.softmax(x @ x.T) * GAIN)
binaries = formula.lower(np.ones((8, 64), np.float16), target="sm_90").compile()
print(bool(backend._idle), binaries[-1].ptx)
"""


def test_a_later_process_starts_no_llvm_and_sees_a_changed_global(folder):
    runs = [subprocess.check_output([sys.executable, "-c", SCRIPT, gain], text=True) for gain in "535"]
    started_llvm, codes = zip(*[run.split(" ", 1) for run in runs], strict=True)
    assert started_llvm == ("True", "True", "False") and codes[0] == codes[2] != codes[1]


@pytest.mark.parametrize("spoil", [lambda data: data[:-9], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_spoilt_entry_is_rebuilt(folder, llvm_runs, spoil):
    first = image()
    (entry,) = folder.glob("*/*")
    entry.write_bytes(spoil(entry.read_bytes()))
    assert image() == first == image() and len(llvm_runs) == 2


def test_a_reader_never_meets_half_of_what_two_write(tmp_path):
    cache, key, codes = Cache(tmp_path, 1 << 30), key_of("one"), [bytes([n]) * 200_000 for n in range(2)]
    cache.put(key, codes[0])
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        seen = pool.map(lambda code: cache.put(key, code) or cache.get(key), codes * 20)
    assert set(seen) <= set(codes) and len(cache.entries()) == 1


def test_it_works_without_a_folder_that_takes_files(folder, monkeypatch):
    folder.write_text("a file, where a folder should be")
    expected = image()
    folder.unlink()

    def full(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    assert image() == expected and not list(folder.glob("*/*"))


def test_it_stays_within_its_limit_and_keeps_what_is_used(tmp_path):
    cache = Cache(tmp_path, 16 * 3500)
    keys = [bytes([0, number + 1]) * 16 for number in range(6)]
    for age, key in enumerate(keys):
        cache.put(key, bytes(1000))
        os.utime(cache._path(key), (age, age))
        assert cache.get(keys[0]) is not None
    cache.put(large := bytes(32), bytes(4000))
    assert [key for key in (*keys, large) if cache.get(key)] == [keys[0], *keys[-2:]]


def test_the_command_shows_it_and_clears_only_its_own(folder, capsys, monkeypatch):
    image()
    (foreign := next(folder.iterdir()) / "notes.txt").write_text("mine")
    show()
    assert f"{folder}\nentries  1\n" in capsys.readouterr().out
    show(clear=True)
    assert "entries  0\nsize     0.0 of 1024 MB" in capsys.readouterr().out and list(folder.glob("*/*")) == [foreign]
    monkeypatch.setenv("PYIR_CACHE_MB", "1 GB")
    with pytest.raises(pyir.UsageError, match="PYIR_CACHE_MB must be a whole number"):
        image()


def test_it_lies_in_the_users_cache_folder_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    image()
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("PYIR_CACHE_DIR")
    image()
    assert len(list(tmp_path.glob("pyir/*/*"))) == 1
