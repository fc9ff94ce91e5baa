"""The command line's arguments, array files, test files and the cache. The checks write in the current folder."""

import contextlib
import io
from pathlib import Path

import ml_dtypes
import numpy as np

import pyir
from parsers import TESTS, Subject, text_of
from pyir.cli.arrays import SUFFIXES, npy_dtype, open_arrays, write_arrays
from pyir.cli.bindings import bind_arguments, parse_sizes, plan_outputs
from pyir.cli.sources import _keywords
from pyir.codegen.cache import Cache, key_of
from pyir.testing.files import sections_of

KERNEL = pyir.parse("""pyir 1
kernel "k" {
  param %x : ptr<f32>
  param %y : ptr<i8>
  param %n : i32
  param %a : f16
  param %b : i1
}""")
ARRAYS = {
    "x": np.arange(6, dtype=np.float32).reshape(2, 3),
    "y": np.ones(2, ml_dtypes.float8_e5m2),
    "n": np.array(3, np.int32),
    "a": np.ones(1, ml_dtypes.bfloat16),
}
BINDINGS = [
    "x=random:4x3\ny=arange:x\nn=0x10\na=-1.5e3\nb=true",
    "x=seed.npz:x\ny=ones:2, 2\nn=seed.safetensors\na=inf\nb=0",
    "x=seed.npy\ny=zeros:0\nn=-7\na=seed.npz:a\nb=1",
    "x=[1, (2.5, 'a')]\ny={1: None}\nout.npz",
]
DIRECTIVES = """// pipeline: fold,dce
// target: gfx942
pyir 1
kernel "k" {
  param %x : ptr<i32>
  // CHECK: [[t:%\\w+]] = gpu.{{thread|block}}_id
  // CHECK-NOT: arith.add
  // CHECK-COUNT-2: [[t]]
  // CHECK-NEXT: }
  %t = gpu.thread_id()
  memref.store(%x, %t, %t)
  memref.store(%x, 1, %t)
}
"""
REFUSED = 'pyir 1\nkernel "k" {\n  // expected-error @+1 {{unknown op}}\n  %t = gpu.thread()\n}\n// -----\n'
SAME = 'pyir 1\nkernel "k" {\n}\n// expected-output:\n// pyir 1\n// kernel "k" {\n// }\n'
KEY, CODE = key_of("fuzz"), b"some code"


def array_seeds():
    for suffix in SUFFIXES:
        write_arrays(f"seed{suffix}", {"x": ARRAYS["x"]} if suffix == ".npy" else ARRAYS)
    others = [io.BytesIO() for _ in range(3)]
    np.save(others[0], np.asfortranarray(ARRAYS["x"].astype(">f8")))
    np.save(others[1], np.zeros(1, [("field", "U2"), ("time", "M8[s]")]))
    np.savez_compressed(others[2], x=ARRAYS["x"])
    files = [Path(f"seed{suffix}").read_bytes() for suffix in SUFFIXES] + [other.getvalue() for other in others]
    return [*map(text_of, files)]


def binding_seeds():
    array_seeds()
    return BINDINGS


def bindings(data):
    """Each line as an argument, a grid, a `-D` and an `-o`. No command line can hold a zero byte."""
    lines = text_of(data).replace("\0", "").replace("/", "").split("\n")
    for read in (lambda: parse_sizes(lines[0], "the grid"), lambda: _keywords(lines)):
        with contextlib.suppress(pyir.Error):
            read()
    with contextlib.suppress(pyir.Error):
        plan_outputs(KERNEL, lines[-1:], ["x"])
    assert bind_arguments(KERNEL, lines, []).keys() == {param.name for param in KERNEL.params}


def array_file(data):
    """What is read as a number type is written and read again the same, and any array can be bound."""
    suffix = ".safetensors" if data[8:9] == b"{" else ".npz" if data.startswith(b"PK") else ".npy"
    Path(f"x{suffix}").write_bytes(data)
    for read in open_arrays(f"x{suffix}").values():
        if (array := read()).dtype in pyir.ir.types.SCALAR_OF_DTYPE:
            write_arrays("again.npy", {"again": array})
            again = open_arrays("again.npy")["again"]()
            assert (again.shape, again.dtype, again.tobytes()) == (array.shape, npy_dtype(array.dtype), array.tobytes())
    bind_arguments(KERNEL, ["y=ones:1", f"n=x{suffix}:x", "a=1", "b=1"], [f"x{suffix}"])


def directive_seeds():
    return [DIRECTIVES, REFUSED + SAME, *[path.read_text() for path in sorted(TESTS.glob("passes/files/*.pyir"))]]


def directives(data):
    """A test may fail, but only with a message that points into its file."""
    for section in sections_of(text_of(data), "fuzz.pyir")[:4]:
        try:
            section.run()
        except AssertionError as failure:
            assert "fuzz.pyir:" in str(failure) or "unexpected error" in str(failure), failure


def cache_seeds():
    (cache := Cache(Path("cache"), 1 << 20)).put(KEY, CODE)
    return [text_of(entry.path.read_bytes()) for entry in cache.entries()]


def cache_entry(data):
    """A changed entry is a miss."""
    cache = Cache(Path("cache"), 1 << 20)
    (entry,) = cache.entries()
    entry.path.write_bytes(data)
    assert cache.get(KEY) in (None, CODE)


SUBJECTS = {
    "bindings": Subject(binding_seeds, bindings),
    "arrays": Subject(array_seeds, array_file),
    "directives": Subject(directive_seeds, directives),
    "cache": Subject(cache_seeds, cache_entry),
}
