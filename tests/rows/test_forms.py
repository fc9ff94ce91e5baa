"""Each form of kernel that a nest can take, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyir
from pyir import F32
from pyir.index.expr import Expr, size
from pyir.passes.tensor.nest import Guard, Index, Lookup, Within
from tests.rows.nests import Sketch

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
SPREAD = {"parts": "spread", "lanes": 64, "stack": 1, "chunks": 1, "lds_bytes": 0}


def whole_numbers(shape, dtype=np.float16, seed=0, top=5):
    """Their sums are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "ub" else -top
    return np.random.default_rng(seed).integers(low, 2 if dtype is bool else top, shape).astype(dtype)


def with_edge_values(shape, dtype):
    x = whole_numbers(shape, dtype, top=100)
    if np.dtype(dtype).kind not in "iub":
        flat = x.reshape(-1)
        spots = np.random.default_rng(1).integers(0, flat.size, 8)
        flat[spots] = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.inf, -0.0]).astype(dtype)
    return x


def normalise(s, axes=None, *, in_place=False):
    """Two rounds of reductions, one with two of them, a weight, and results for each point and for each row."""
    order = list(range(len(s.shape))) if axes is None else axes
    x, w = whole_numbers([s.shape[i] for i in order]), whole_numbers(s.shape[-1], seed=1)
    exact = x.astype(np.float32).transpose(np.argsort(order))
    h, weight = (s.apply("arith.cast", load, to=F32) for load in (s.load(x, order), s.load(w, [len(order) - 1])))
    centred = s.apply("arith.fsub", h, s.reduce("max", h))
    total = s.reduce("sum", centred)
    result = s.apply("arith.fadd", s.apply("arith.fmul", centred, weight), total)
    s.store(s.apply("arith.cast", result, to=pyir.F16), x if in_place else np.zeros_like(x), offset=s.offset(order))
    s.store(total, once_a_row=True)
    s.store(s.reduce("argmin", h), once_a_row=True)
    centre = exact - exact.max(-1, keepdims=True)
    scaled = (centre * w + centre.sum(-1, keepdims=True)).astype(np.float16)
    return scaled.transpose(order), centre.sum(-1), exact.argmin(-1)


@pytest.mark.parametrize(
    ("extents", "axes", "changes", "form"),
    [
        ((("m", 5), 576), None, {}, "in registers"),
        ((3, 1), None, {}, "in registers"),
        ((2, ("m", 3), 1027), None, {}, "in registers"),
        ((("m", 131), 63), None, {}, "one dense run"),
        ((2, 4099), None, {"lanes": 64, "stack": 1, "chunks": 2, "lds_bytes": 4096}, "2 of 4 trips kept"),
        ((("m", 3), ("n", 1043)), None, {"lanes": 64, "stack": 1, "chunks": 1, "lds_bytes": 1024}, "1 of its trips"),
        ((("m", 3), ("n", 5)), None, {}, "streaming"),
        ((2, ("n", 2501)), None, SPREAD, "spread"),
        ((3, 4099), None, {"lanes": 64, "stack": 1, "chunks": 3, "shifts_weights": True}, "streaming"),
        ((2, 40, 70), [0, 2, 1], {}, "accesses of 8 across"),
        ((("m", 37), ("n", 90)), [1, 0], {"parts": "spread"}, "accesses of 1 across"),
        ((16, ("n", 600)), [1, 0], {"parts": "spread"}, "accesses of 8 across"),
    ],
)
def test_rounds_of_reductions(each_wave_size, extents, axes, changes, form):
    s = Sketch(*extents)
    expected = normalise(s, axes, in_place=each_wave_size.target.wave_size == 32)
    for actual, wanted in zip(s.run(each_wave_size, **changes), expected, strict=True):
        assert_array_equal(actual, wanted)
    assert form in s.descriptions[-1]


def test_misaligned_weights_and_prefetches_stay_inside_their_arrays(hopper):
    s = Sketch(9, 777)
    expected = normalise(s)
    assert_array_equal(s.run(hopper, stack=1, lanes=32, chunks=1, ahead=2)[0], expected[0])


@pytest.mark.parametrize(
    ("extents", "changes", "form"),
    [
        ((2, 2048), {"held": 4}, "2 of 4 trips kept"),
        ((3, 4099), {"held": 3, "line": 8}, "3 of 8 trips kept"),
        ((9, 1501), {"line": 8, "shifts_weights": True}, "2 of 3 trips kept"),
        ((3, ("n", 2043)), {"line": 8}, "3 of"),
        ((3, ("n", 701)), {"line": 8}, "3 of"),
        ((3, ("n", 40)), {"line": 8}, "3 of"),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_kept_trips_are_copied_ahead(hopper, extents, changes, form, in_place):
    s = Sketch(*extents)
    expected = normalise(s, in_place=in_place)
    changes = {"lanes": 32, "stack": 1, "chunks": 2, "lds_bytes": 3072, "copies_ahead": True, **changes}
    for actual, wanted in zip(s.run(hopper, **changes), expected, strict=True):
        assert_array_equal(actual, wanted)
    assert form in s.descriptions[-1]
    is_masked = in_place and isinstance(extents[1], tuple)
    assert ("tile.copy_runs" in pyir.to_text(s.stages(hopper.target, **changes)[-1].kernel)) is not is_masked


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_only_aligned_runs_are_copied_ahead(hopper, dtype):
    s, x, y = Sketch(2, 2048), whole_numbers((2, 2048), dtype), whole_numbers(2 * 2048 + 1, dtype, seed=1)
    total = s.apply(
        "arith.add" if dtype is np.int8 else "arith.fadd", s.load(x), s.load(y, offset=s.offset([0, 1]) + 1)
    )
    s.store(s.apply("arith.sub" if dtype is np.int8 else "arith.fsub", total, s.reduce("max", total)))
    changes = {"lanes": 32, "stack": 1, "chunks": 1, "lds_bytes": 4096, "copies_ahead": True}
    exact = x + y[1:].reshape(x.shape)
    assert_array_equal(s.run(hopper, **changes), exact - exact.max(axis=1, keepdims=True))
    assert pyir.to_text(s.stages(hopper.target, **changes)[0].kernel).count("tile.copy_runs") == 1


def test_rows_that_overlap_are_not_prefetched_as_one_run(hopper):
    s, x = Sketch(4, 256), whole_numbers(256 + 3 * 8)
    s.store(s.reduce("sum", s.load(x, offset=8 * s.point[0] + s.point[1])), once_a_row=True)
    assert_array_equal(s.run(hopper, stack=2, lanes=32, ahead=1), [x[8 * row :][:256].sum() for row in range(4)])


def test_a_rows_one_element_is_written_after_the_row_is_read(one_device):
    s, x = Sketch(2, 1024), whole_numbers((2, 1024), np.int64)
    given = x.copy()
    s.store(s.load(x))
    s.store(Index(s.point[0]), x, offset=1024 * s.point[0] + 1000, once_a_row=True)
    assert_array_equal(s.run(one_device)[0], given)
    assert x[:, 1000].tolist() == [0, 1]


def test_a_misaligned_slice_is_read_no_further_than_its_array(hopper):
    s, x = Sketch(2048), whole_numbers(2049)
    s.store(s.load(x, offset=s.point[0] + 1))
    assert_array_equal(s.run(hopper), x[1:])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, BF16, np.float64, FP8])
def test_each_kind_of_reduction(one_device, dtype):
    s, x = Sketch(5, 44), with_edge_values((5, 44), dtype)
    wide = x.astype(np.float64) if dtype in (BF16, FP8) else x
    kinds = ["argmax", "argmin", "max", "nanmin"] + ["sum", "prod"] * (wide.dtype.kind != "f")
    for kind in kinds:
        s.store(s.reduce(kind, s.load(x)), once_a_row=True)
    for kind, actual in zip(kinds, s.run(one_device), strict=True):
        expected = getattr(np, kind)(wide, axis=-1)
        assert_array_equal(actual.astype(expected.dtype), expected, kind)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_argmax_takes_the_first_nan_or_else_the_first_best(device, dtype):
    x = np.full((5, 200), -1, dtype)
    x[0, [9, 70, 150]] = np.inf, -np.nan, np.nan
    x[1, [130, 131, 190]] = -0.0, 0.0, 0.0
    x[2], x[3], x[4, -1] = -np.inf, np.nan, 3
    s = Sketch(("m", 5), 200)
    s.store(s.reduce("argmax", s.load(x)), once_a_row=True)
    assert_array_equal(s.run(device), x.argmax(axis=1))


def test_an_empty_row_sums_to_plus_zero(one_device):
    for length in (0, ("n", 0)):
        s = Sketch(3, length)
        s.store(s.reduce("sum", s.load(np.zeros((3, 0), np.float32))), np.ones(3, np.float32), once_a_row=True)
        assert s.run(one_device).tobytes() == bytes(12)


def affine(b, scale, shift, next_scale, next_shift):
    """Not commutative."""
    return scale * next_scale, shift * next_scale + next_shift


@pytest.mark.parametrize(
    ("extents", "axes", "changes"),
    [
        ((3, 20), [0, 1], {}),
        ((2, ("n", 700)), [0, 1], {"chunks": 2}),
        ((1, 1500), [0, 1], {"parts": "spread", "chunks": 1}),
        ((12, 30), [1, 0], {}),
        ((64, ("n", 560)), [1, 0], {"parts": "spread", "chunks": 1}),  # in batches
    ],
)
def test_scans_and_folds(one_device, extents, axes, changes):
    s = Sketch(*extents)
    scales, shifts = whole_numbers(s.shape, np.int32) | 1, whole_numbers(s.shape, np.int32, seed=1)
    loads = [s.load(np.ascontiguousarray(x.transpose(axes)), axes) for x in (scales, shifts)]
    scanned = s.scan(affine, *loads)[1]
    s.store(scanned)
    s.store(s.fold(lambda b, x, y: x ^ y, scanned), once_a_row=True)
    expected = shifts.copy()
    for column in range(1, s.shape[1]):
        expected[:, column] += expected[:, column - 1] * scales[:, column]
    running, folded = s.run(one_device, **changes)
    assert_array_equal(running, expected)
    assert_array_equal(folded, np.bitwise_xor.reduce(expected, axis=1))


@pytest.mark.parametrize(("length", "lanes"), [(40, 16), (64, 16), (40, 64), (260, 64), (260, 128)])
def test_a_fold_reaches_every_lane_and_takes_nothing_from_an_idle_one(each_wave_size, length, lanes):
    s, x = Sketch(4, length), whole_numbers((4, length), np.int32, top=1000) + 2000
    s.store(s.apply("arith.sub", own := s.load(x), s.fold(lambda b, p, q: b.smin(p, q), own)))
    s.store(s.apply("arith.sub", own, s.fold(lambda b, first, second: first, own)))  # lanes could disagree on this one
    above_least, above_first = s.run(each_wave_size, lanes=lanes, stack=max(64 // lanes, 1), chunks=2)
    assert_array_equal(above_least, x - x.min(axis=1, keepdims=True))
    assert_array_equal(above_first, x - x[:, :1])


@pytest.mark.parametrize(
    ("extents", "dtype", "descending", "count"),
    [
        ((70, 11), np.float16, False, None),
        ((2, ("n", 2100)), np.float64, True, None),
        ((2, 4200), np.float32, True, 5),
        ((3, 1), bool, False, None),
    ],
)
def test_sort(one_device, extents, dtype, descending, count):
    s = Sketch(*extents)
    x, kept = with_edge_values(s.shape, dtype), count or s.shape[1]
    place = {"offset": s.point[0] * kept + s.point[1], "guards": (Guard(s.point[1], Expr.of(kept)),)}
    for node, own in zip(s.sort(s.load(x), descending=descending, count=count), (dtype, np.int64), strict=True):
        s.store(node, np.zeros((len(x), kept), own), **place)
    if descending:
        order = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
    else:
        order = np.argsort(x, kind="stable")
    values, columns = s.run(one_device)
    assert_array_equal(columns, order[:, :kept])
    assert values.tobytes() == np.take_along_axis(x, order[:, :kept], 1).tobytes()


def test_a_long_row_is_sorted_in_place_by_kernels_for_any_sizes(one_device):
    s, x = Sketch(1, ("n", 2100)), whole_numbers((1, 2100), np.int32, top=999)
    expected = np.sort(x)
    s.store(s.sort(s.load(x))[0], x)
    assert_array_equal(s.run(one_device, for_any_sizes=True), expected)


def test_a_sort_whose_results_are_kept_for_some_rows_fills_those_rows(one_device):
    s, x = Sketch(5, 11), whole_numbers((5, 11))
    s.store(s.sort(s.load(x))[0], np.zeros_like(x[:3]), guards=(Guard(s.point[0], Expr.of(3)),))
    assert_array_equal(s.run(one_device), np.sort(x[:3]))


@pytest.mark.parametrize(("lanes", "words"), [(1, "1 thread a row"), (2, "2 threads a row")])
def test_a_description_counts_the_threads_of_a_row(lanes, words):
    s = Sketch(64, 16)
    s.store(s.reduce("sum", s.load(whole_numbers(s.shape))), once_a_row=True)
    (stage,) = s.stages(pyir.TARGETS["gfx942"], lanes=lanes, stack=64)
    assert words in stage.description


@pytest.mark.parametrize(
    ("extents", "form"),
    [
        ((2, 72, 80), "8 transposed in LDS to 8"),
        ((1, ("m", 67), 33), "1 transposed in LDS to 1"),
        ((2, 5, 3), "element-wise"),
    ],
)
def test_transposes(each_wave_size, extents, form):
    s = Sketch(*extents)
    batch, rows, columns = s.shape
    x, y = whole_numbers((batch, columns, rows), top=999), whole_numbers(s.shape)
    s.store(s.apply("arith.fadd", s.load(x, [0, 2, 1]), s.load(y)))
    assert_array_equal(s.run(each_wave_size), x.swapaxes(1, 2) + y)
    assert form in s.descriptions[0]


@pytest.mark.parametrize("extents", [(1,), (("n", 3),), (("n", 4101),), (("m", 3), 131), (2, 9001), (("m", 7), 3, 24)])
def test_element_wise_with_broadcasts(one_device, extents):
    s = Sketch(*extents)
    x, w = whole_numbers(s.shape, np.int16), whole_numbers(s.shape[-1], np.int16) | 1
    s.store(s.apply("arith.div", s.load(x), s.load(w, [len(extents) - 1])))  # padding must not divide by zero
    assert_array_equal(s.run(one_device), np.trunc(x / w))


@pytest.mark.parametrize("before", [8, 3])
def test_padding_and_any_index(one_device, before):
    s, x = Sketch(("m", 5), 40), whole_numbers((5, 24), np.int64, top=999)
    row, column = s.point
    guards = (Guard(column - before, Expr.of(24)),)
    load = s.load(x, offset=24 * ((row - 2) % s.axes[0].extent) + column - before, guards=guards)
    s.store(Within(guards, load, Index((column - 20) // 3 + 2**40 * row)))
    expected = (np.arange(40) - 20) // 3 + 2**40 * np.arange(5)[:, None]
    expected[:, before : before + 24] = np.roll(x, 2, axis=0)
    assert_array_equal(s.run(one_device), expected)


def embedding(ids):
    s, table = Sketch(len(ids), 16), whole_numbers((9, 16))
    s.store(s.load(table, [1], looked_up=(Lookup(s.load(ids, [0]), Expr.of(9), Expr.of(16)),)))
    return s, table


@pytest.mark.parametrize("pred", ["lt", "eq", "ge"])
def test_an_index_is_compared_with_any_64_bit_number(one_device, pred):
    s, limits = Sketch(5, 24), np.array([3, 2**32 + 3, -(2**63), 2**63 - 1, 3 - 2**32])
    column, compare = Index(s.point[1]), {"lt": np.less, "eq": np.equal, "ge": np.greater_equal}[pred]
    for other in (s.load(limits, [0]), Index(Expr.of(16)), Index(4 * s.point[0] + 1)):
        s.store(s.apply("arith.cmp", column, other, pred=pred))
    for actual, other in zip(s.run(one_device), (limits, np.full(5, 16), 4 * np.arange(5) + 1), strict=True):
        assert_array_equal(actual, compare(np.arange(24), other[:, None]))


def test_looked_up_rows(one_device):
    ids = np.array([3, -9, 8, -1], np.int32)
    s, table = embedding(ids)
    assert_array_equal(s.run(one_device), table[ids])


@pytest.mark.parametrize("outside", [9, -10])
def test_an_index_outside_is_reported_and_touches_nothing_without_the_check(outside):
    s, table = embedding(np.array([3, outside]))
    (stage,) = s.stages(pyir.TARGETS["gfx942"])
    arguments = [s.arrays[value] for value in stage.arguments]
    with pytest.raises(pyir.SimulationError, match=f"index {outside} is outside an axis of 9"):
        pyir.launch(stage.kernel, 1, arguments, "sim", "gfx942", pipeline=pyir.passes.DEFAULT_PIPELINE)
    pyir.Pipeline("expand{until=evaluate}").run(stage.kernel, "gfx942")
    for op in [op for op in stage.kernel.walk() if op.name == "sim.checked_index"]:
        op.replace_with(op.operands[0])
    pyir.launch(stage.kernel, 1, arguments, "sim", "gfx942")
    assert_array_equal(s.results[0][0], table[3])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, np.float32])
def test_scatter_combines(one_device, dtype):
    s, ids = Sketch(300), whole_numbers(300, np.int64, seed=2, top=7)
    x = whole_numbers(300, dtype)
    x[17] = np.nan if x.dtype.kind == "f" else 1
    place = {"offset": Expr.of(0), "looked_up": (Lookup(s.load(ids), Expr.of(7), Expr.of(1)),)}
    ufuncs = {"add": np.add, "max": np.maximum, "min": np.minimum}
    for combine in (*ufuncs, "set"):
        s.store(s.load(x), np.ones(7, dtype), combine=combine, **place)
    *combined, last = s.run(one_device)
    for ufunc, actual in zip(ufuncs.values(), combined, strict=True):
        with np.errstate(invalid="ignore"):
            ufunc.at(expected := np.ones(7, dtype), ids, x)
        assert_array_equal(actual, expected)
    assert all(value.tobytes() in {own.tobytes() for own in x[ids % 7 == at]} for at, value in enumerate(last))


def test_elements_beyond_2_to_the_32(one_device):
    if one_device.name != "sim":
        pytest.skip("only NumPy leaves the pages that nothing touches unmapped")
    step, x = 2**31 + 48, np.zeros(2**32 + 200, np.int8)
    x[2 * step + 5], x[step] = 7, 3
    s = Sketch(("m", 3), 16)
    s.store(s.reduce("sum", s.load(x, offset=step * s.point[0] + s.point[1] // 2)), once_a_row=True)
    assert s.run(one_device).tolist() == [0, 6, 14]


def test_indices_have_64_bits_unless_the_sizes_are_known_to_be_small():
    def index_types(rows):
        s = Sketch(("m", rows), 24)
        s.store(Index(s.point[1]), np.zeros(1, np.int64))
        (stage,) = s.stages(pyir.TARGETS["gfx942"])
        return {op.result.type.element for op in stage.kernel.walk() if op.attrs.get("op") == "arith.div"}

    assert index_types(1000) == {pyir.U32} and index_types(2**27) == {pyir.U64}


def test_indices_have_64_bits_if_their_bound_is_too_large_to_state():
    s, names = Sketch(("m", 3), 24), "abcdefgh"
    s.sizes |= dict.fromkeys(names, 1)
    total = sum(map(size, names))
    s.store(Index(s.point[1] * total * total * total), np.zeros(1, np.int64))
    (stage,) = s.stages(pyir.TARGETS["gfx942"])
    assert not s.choice.is_narrow and not stage.requirements


def test_a_long_thin_scan_merges_its_parts_in_batches():
    lowered = pyir.jit(lambda x: x.cumsum(0)).lower(np.empty((1 << 20, 64), np.float32), target="gfx942")
    assert [blocks for blocks, _, _ in lowered.grids] == [8192, 8192 // 64 - 1, 8192]
