"""Runs a table of builder calls as one kernel of 64 threads, with all their data in one array."""

import attrs
import numpy as np

import pyir
from pyir import I1, I8, U8, IRBuilder, PtrType, VectorType
from pyir.ir.types import aligned
from tests.support import assert_same_bits, type_of, ulps

THREADS = 64
T = np.arange(THREADS, dtype=np.int32)


@attrs.frozen
class Given:
    """An operand from an array: a row for each thread, or with `is_pointer` a pointer to all of it."""

    array: np.ndarray
    type: pyir.Type | None = None
    is_pointer: bool = False


def pointer(array, type=None):
    return Given(array, type, is_pointer=True)


@attrs.frozen
class Row:
    """`b.name(*operands)`, or `call(b, *operands)`, gives `expected`. If it gives None, its pointer's array does."""

    name: str
    operands: tuple
    expected: np.ndarray
    call: object = None
    ulp: float | None = None


def row(name, *operands, gives, call=None, ulp=None):
    return Row(
        name, tuple(Given(x) if isinstance(x, np.ndarray) else x for x in operands), np.asarray(gives), call, ulp
    )


class Watched:
    """A builder that notes which of its methods are asked for."""

    def __init__(self, b):
        self._b, self.asked = b, set()

    def __getattr__(self, name):
        self.asked.add(name)
        return getattr(self._b, name)


class Table:
    def __init__(self, rows, block_size=THREADS):
        self.b = b = IRBuilder("table", block_size)
        self._memory, self._thread = b.param("memory", PtrType(U8), align=16), b.thread_id_x()
        self._bytes = bytearray()
        self._results = [(row, *self._build(row)) for row in rows]

    def _place(self, array, element):
        start = aligned(len(self._bytes), 64)
        self._bytes += bytes(start - len(self._bytes)) + array.tobytes()
        return start, self.b.view(self._memory, start, PtrType(element))

    def _build(self, row):
        b, operands, written = self.b, [], None
        for operand in row.operands:
            if isinstance(operand, Given):
                array = operand.array.astype(np.int8) if operand.array.dtype == bool else operand.array
                element, lanes = operand.type or type_of(array), array[0].size
                start, value = self._place(array, element)
                if operand.is_pointer:
                    written = written or (start, array.dtype)
                else:
                    type = VectorType(element, lanes) if array.ndim > 1 else element
                    value = b.memref.load(value, self._thread * lanes, type=type)
                operand = b.cmp_ne(value, 0) if operand.array.dtype == bool else value
            operands.append(operand)
        watched = Watched(b)
        result = row.call(watched, *operands) if row.call else getattr(watched, row.name)(*operands)
        assert row.name in watched.asked, f"the row for {row.name} does not call it"
        if result is None:
            return written
        result = b.vec_pack(list(result)) if isinstance(result, list | tuple) else result
        dtype, lanes = result.type.element.dtype, result.type.lanes
        stored = b.cast(result, I8) if result.type.element is I1 else result
        start, out = self._place(np.full(THREADS * stored.type.nbytes, 0xA5, np.uint8), stored.type.element)
        b.memref.store(out, self._thread * lanes, stored)
        return start, dtype

    def check(self, device):
        memory = np.frombuffer(self._bytes, np.uint8).copy()
        device.launch(self.b.kernel, 1, [memory])
        wrong = []
        for row, start, dtype in self._results:
            actual = np.frombuffer(memory, dtype, row.expected.size, start).reshape(row.expected.shape)
            try:
                if row.ulp is None:
                    assert_same_bits(actual, row.expected)
                else:
                    assert ulps(actual, row.expected).max() <= row.ulp
            except AssertionError as error:
                wrong.append(f"{row.name}: {actual.dtype} for {row.expected.dtype} {error}")
        assert not wrong, "\n".join(wrong)
