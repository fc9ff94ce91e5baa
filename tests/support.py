"""What many tests share."""

import functools
import sys
from pathlib import Path

import attrs
import numpy as np
from ml_dtypes import finfo

import pyir
from pyir import F32, I32, IRBuilder, PtrType, VectorType
from pyir.ir.types import SCALAR_OF_DTYPE
from pyir.runtime.executables import Executables

COMPLEX_DIALECT = Path(__file__).parents[1] / "examples" / "complex_dialect"


@attrs.frozen
class Device:
    """Where a numerical test runs."""

    name: str
    target: pyir.Target
    pipeline: str | None = None

    def __str__(self):
        return f"{self.name}-{self.target}{'-optimised' if self.pipeline else ''}"

    @property
    def options(self):
        """The keywords that send a `@pyir.jit` function or a library kernel here."""
        return {"device": self.name, "target": self.target.name}

    def optimise_array_calls(self, monkeypatch):
        """Make jit and `gemm` simulate their kernels after `pipeline`, unless a call has its own."""
        simulated, steps = Executables.simulated, self.pipeline and pyir.Pipeline(self.pipeline)
        monkeypatch.setattr(Executables, "simulated", lambda own, kernel, given: simulated(own, kernel, given or steps))
        for name, module in list(sys.modules.items()):
            if name.startswith(("pyir.frontend.", "pyir.kernels.")) and vars(module).get("launch") is pyir.launch:
                monkeypatch.setattr(module, "launch", functools.partial(pyir.launch, pipeline=self.pipeline))

    def launch(self, kernel, grid, args, **options):
        pyir.launch(kernel, grid, args, **self.options, pipeline=self.pipeline, **options)

    def map(self, function, *arrays, lanes=None, **options):
        """`function(b, *values)` of each element, or of each run of `lanes` elements, of equally long arrays."""
        count = len(arrays[0]) // (lanes or 1)
        b = IRBuilder("map", block_size=64)
        pointers = [b.param(f"in{i}", PtrType(type_of(array))) for i, array in enumerate(arrays)]
        index = b.block_id_x() * 64 + b.thread_id_x()
        with b.scf_if(index < count):
            types = [VectorType(p.type.element, lanes) if lanes else p.type.element for p in pointers]
            at = index * (lanes or 1)
            result = function(b, *[b.global_load(p, at, type) for p, type in zip(pointers, types, strict=True)])
            stored = b.cast(result, pyir.I8) if result.type.element is pyir.I1 else result
            b.global_store(b.param("out", PtrType(stored.type.element)), at, stored)
        out = np.zeros(len(arrays[0]), stored.type.element.dtype)
        self.launch(b.kernel, -(-count // 64), [*arrays, out], **options)
        return out.astype(result.type.element.dtype)

    def per_thread(self, function, block_size):
        """What `function(b, t)` gives in each thread of one block: an array, or a list for a list of values."""
        b = IRBuilder("per_thread", block_size=block_size)
        t = b.thread_id_x()
        results = function(b, t)
        values = results if isinstance(results, list | tuple) else [results]
        for i, value in enumerate(values):
            b.global_store(b.param(f"out{i}", PtrType(value.type), noalias=True), t, value)
        outs = [np.zeros(block_size, value.type.dtype) for value in values]
        self.launch(b.kernel, 1, outs)
        return outs if values is results else outs[0]


def type_of(array):
    return SCALAR_OF_DTYPE[array.dtype]


def bits(array):
    array = np.asarray(array)
    return array.view(f"u{array.dtype.itemsize}")


def from_bits(patterns, dtype):
    return np.array(patterns, f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same_bits(actual, expected):
    """Equal bit for bit, except that any NaN equals any other."""
    expected = np.asarray(expected)
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    np.testing.assert_array_equal(np.where(both_nan, 0, bits(actual)), np.where(both_nan, 0, bits(expected)))


def ulps(actual, exact):
    """How far each float is from its float64 reference, in steps of its own type."""
    info = finfo(actual.dtype)
    with np.errstate(all="ignore"):
        wide, rounded = actual.astype(np.float64), exact.astype(actual.dtype).astype(np.float64)
        step = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(exact), float(info.smallest_normal)))) - info.nmant)
        special = ~np.isfinite(wide) | ~np.isfinite(rounded)
        agree = (wide == rounded) | (np.isnan(wide) & np.isnan(rounded))
        return np.where(special, np.where(agree, 0.0, np.inf), np.abs(wide - exact) / step)


def count(kernel, name):
    return sum(op.name == name for op in kernel.walk())


def hoarder(vectors=1, lds_bytes=0, block_size=256):
    """Keeps vectors of four registers, and an LDS buffer, across a barrier."""
    b = IRBuilder("hoarder", block_size=block_size)
    p, t = b.param("p", PtrType(F32)), b.thread_id_x()
    held = [b.global_load(p, (t * vectors + i) * 4, VectorType(F32, 4)) for i in range(vectors)]
    if lds_bytes:
        slots = b.smem_alloc(I32, [lds_bytes // 4])
        b.smem_store(slots, [t], t)
    b.sync()
    t = b.smem_load(slots, t ^ 1) if lds_bytes else t
    for i, vector in enumerate(reversed(held)):
        b.global_store(p, (t * vectors + i) * 4, vector)
    return b.kernel
