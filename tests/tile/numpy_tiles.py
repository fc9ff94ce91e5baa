"""What `pyir.tile` means, in NumPy, so that a kernel function's own source gives the expected results."""

import numpy as np

from tests.tile.programs import window


def _summed_in(x):
    return np.int32 if x.dtype == np.int8 else np.float32


class NumPyTiles:
    """`pyir.tile` for one block. What is not here is NumPy's function of that name."""

    def __init__(self, block):
        self.block_id = block.__getitem__

    def __getattr__(self, name):
        return getattr(np, name)

    def arange(self, size):
        return np.arange(size, dtype=np.int32)

    def load(self, array, origin, shape, other=0, stages=None):
        indices, inside = window(array, origin, shape)
        return np.where(inside, array[indices] if array.size else 0, np.array(other, array.dtype)).astype(array.dtype)

    def store(self, array, origin, value):
        indices, inside = window(array, origin, value.shape)
        array[tuple(index[inside] for index in indices)] = value[inside]

    def gather(self, array, indices, other=0):
        indices = np.broadcast_arrays(*indices)
        inside = np.all([(at >= 0) & (at < size) for at, size in zip(indices, array.shape, strict=True)], axis=0)
        return np.where(inside, array[tuple(at * inside for at in indices)], other).astype(array.dtype)

    def dot(self, a, b, total=0):
        return (a.astype(np.float64) @ b.astype(np.float64) + total).astype(_summed_in(a))

    def scan(self, combine, x, axis):
        return combine.accumulate(x, axis, dtype=x.dtype)
