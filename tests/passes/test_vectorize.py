import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir
from pyir import F16, F32, I32, IRBuilder, Pipeline, PtrType
from pyir.passes.analysis import own_accesses


def start(dtype=F32, align=16, noalias=True):
    b = IRBuilder("accesses", block_size=4)
    x, y = (b.param(name, PtrType(dtype), align=align, noalias=noalias) for name in "xy")
    return b, x, y, b.thread_id_x()


def widths(kernel, pipeline="vectorize"):
    """The lanes of each load, and of each store, after the pass."""
    Pipeline(pipeline).run(kernel)
    pyir.verify(kernel)
    found = [access for op in kernel.walk() for access in own_accesses(op) if access.type]
    return [[access.type.lanes for access in found if access.writes is writes] for writes in (False, True)]


def copy(offsets, stride=8, **options):
    b, x, y, t = start(**options)
    for offset in offsets:
        b.global_store(y, t * stride + offset, b.global_load(x, t * stride + offset))
    return b.kernel


@pytest.mark.parametrize(
    ("offsets", "options", "expected"),
    [
        (range(8), {}, [4, 4]),
        (range(8), {"dtype": F16}, [8]),
        ([3, 1, 0, 2], {}, [4]),
        (range(1, 8), {}, [1, 2, 4]),
        ([0, 1, 3], {}, [2, 1]),
        (range(4), {"stride": 6}, [2, 2]),
        (range(4), {"stride": 5}, [1] * 4),
        (range(4), {"align": 8}, [2, 2]),
        (range(4), {"align": None}, [1] * 4),
        (range(4), {"noalias": False}, [1] * 4),
    ],
)
def test_what_merges(each_wave_size, offsets, options, expected):
    kernel = copy(offsets, **options)
    assert widths(kernel) == [expected, expected]
    x = np.arange(1, 33).astype(options.get("dtype", F32).dtype)
    y, copied = np.zeros_like(x), np.add.outer(np.arange(4) * options.get("stride", 8), offsets)
    each_wave_size.launch(kernel, 1, [x, y])
    np.testing.assert_array_equal(y, np.where(np.isin(np.arange(32), copied), x, 0))


def test_max_bytes():
    assert widths(copy(range(4)), "vectorize{max_bytes=8}") == [[2, 2], [2, 2]]
    assert widths(copy(range(4)), "vectorize{max_bytes=4}") == [[1] * 4, [1] * 4]
    with pytest.raises(pyir.UsageError, match="max_bytes must be"):
        widths(copy(range(4)), "vectorize{max_bytes=0}")


def leave(b, x, t):
    with b.scf_if(t > 1):
        b.ret()


def store_in_a_loop(b, x, t):
    with b.scf_for(0, 2) as i:
        b.global_store(x, t * 2 + i, 7)


@pytest.mark.parametrize(
    "between",
    [
        lambda b, x, t: b.sync(),
        lambda b, x, t: b.schedule_fence(),
        lambda b, x, t: b.global_atomic_add(x, t * 2 + 1, 1),
        leave,
        store_in_a_loop,
    ],
)
@pytest.mark.parametrize("stores", [False, True])
def test_what_keeps_two_accesses_apart(between, stores):
    def count_pairs(between):
        b, x, _, t = start(I32)
        access = (lambda index: b.global_store(x, index, 1)) if stores else (lambda index: b.global_load(x, index))
        access(t * 2)
        between(b, x, t)
        access(t * 2 + 1)
        return widths(b.kernel)[stores].count(2)

    assert (count_pairs(between), count_pairs(lambda b, x, t: b.global_store(x, t * 2 + 100, 0))) == (0, 1)


def test_only_equal_masks_merge(each_wave_size):
    b, x, y, t = start()
    masks = [t < 2] * 2 + [t < 1, t < 3]
    for i, mask in enumerate(masks):
        b.global_store(y, t * 4 + i, b.masked_global_load(x, t * 4 + i, mask, -1.0, F32))
    assert widths(b.kernel) == [[2, 1, 1], [4]]
    data, out = np.arange(12, dtype=np.float32), np.zeros((4, 4), np.float32)
    each_wave_size.launch(b.kernel, 1, [data, out])
    np.testing.assert_array_equal(out, [[0, 1, 2, 3], [4, 5, -1, 7], [-1, -1, -1, 11], [-1] * 4])


def test_lds_inside_a_loop():
    b, _, y, t = start()
    lds = b.smem_alloc(F32, [4, 8])
    with b.scf_for(0, 8, 4) as i:
        for j in range(4):
            b.smem_store(lds, [t, i + j], float(j))
    b.global_store(y, t, b.smem_load(lds, t, 2) + b.smem_load(lds, t, 3))
    assert widths(b.kernel) == [[2], [4, 1]]


STEPS = st.lists(st.tuples(st.booleans(), st.integers(0, 1), st.integers(0, 3), st.booleans()), min_size=4, max_size=24)


@settings(max_examples=100)
@given(steps=STEPS, shift=st.integers(0, 1), aliased=st.booleans())
def test_any_order_of_accesses_keeps_its_meaning(steps, shift, aliased):
    """Loads and stores through two pointers that may be one, some at an offset that only the launch knows."""
    b, *pointers, t = start(I32, noalias=not aliased)
    unknown, state = b.param("shift", I32) * 2, b.const(1, I32)
    first = np.arange(32, dtype=np.int32)
    arrays = [first, first if aliased else -first]
    model = [first.copy()] * 2 if aliased else [array.copy() for array in arrays]
    expected = np.ones(4, np.int32)
    for stores, which, offset, shifted in steps:
        index, places = t * 8 + (unknown if shifted else 0) + offset, np.arange(4) * 8 + 2 * shift * shifted + offset
        if stores:
            state, expected = state + 1, expected + 1
            b.global_store(pointers[which], index, state)
            model[which][places] = expected
        else:
            state, expected = state * 3 + b.global_load(pointers[which], index), expected * 3 + model[which][places]
    b.global_store(b.param("out", PtrType(I32), noalias=True), t, state)
    out = np.zeros(4, np.int32)
    pyir.launch(b.kernel, 1, [*arrays, shift, out], pipeline="vectorize")
    np.testing.assert_array_equal([*arrays[0], *arrays[1], *out], [*model[0], *model[1], *expected])


def test_a_rising_load_does_not_pass_a_sinking_store(each_wave_size):
    b, x, y, t = start(I32)
    b.global_store(x, t * 4 + 1, 5)
    low = b.global_load(x, t * 4 + 2)
    b.global_store(x, t * 4, 6)
    b.global_store(y, t, low + b.global_load(x, t * 4 + 3) + b.global_load(x, t * 4 + 1))
    Pipeline("vectorize").run(b.kernel)
    out = np.zeros(4, np.int32)
    each_wave_size.launch(b.kernel, 1, [np.ones(16, np.int32), out])
    np.testing.assert_array_equal(out, 7)
