"""`@pyir.kernel`: its arguments, what it builds, when it traces again, and its errors."""

import collections
import dataclasses
import importlib
import inspect
import math
import runpy
import types

import numpy as np
import pytest

import pyir
from pyir import F32, I32, Arg, tile


@pyir.kernel(block_size=64)
def axpy(x, y, k, *, shift=0):
    b = pyir.builder()
    row = b.block_id_x()
    for column in range(b.thread_id_x(), x.shape[1], 64):
        y[row, column] += k * x[row][column] + shift


def run(kernel, device, *args, grid=1, **named):
    kernel(*args, grid=grid, **device.options, pipeline=device.pipeline, **named)


@pytest.fixture
def traces(monkeypatch):
    """The kernels that are traced."""
    module, made = importlib.import_module("pyir.frontend.kernel.trace"), []
    remove_unread = module.remove_unread
    monkeypatch.setattr(module, "remove_unread", lambda body: (made.append(body.kernel), remove_unread(body)))
    return made


VIEWS = {
    "dense": lambda a: a[:5],
    "padded": lambda a: a[:5, 1:70],
    "transposed": lambda a: a.T[:7],
    "stepped": lambda a: a[::20, ::3],
    "reversed": lambda a: a[4::-1, ::-1],
    "one column": lambda a: a[:3, 2:3],
    "empty": lambda a: a[:2, :0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_arrays_of_any_strides(view, one_device):
    x, y = np.arange(80 * 96, dtype=np.float32).reshape(80, 96), np.ones((80, 96), np.float32)
    expected = y.copy()
    view(expected)[...] += 2 * view(x) + 3
    run(axpy, one_device, view(x), view(y), 2.0, shift=3, grid=len(view(x)))
    np.testing.assert_array_equal(y, expected)


def test_torch_tensors_and_interleaved_views(one_device):
    torch = pytest.importorskip("torch")
    place = "cpu" if one_device.name == "sim" else "cuda"
    for rows in (3, 3, 4):
        both = torch.arange(rows * 10, dtype=torch.bfloat16, device=place).reshape(rows, 10)
        expected = both[:, 5:] + 2 * both[:, :5]
        run(axpy, one_device, both[:, :5], k=2, y=both[:, 5:], grid=rows)
        assert torch.equal(both[:, 5:], expected)


def test_booleans_and_negative_indices(one_device):
    @pyir.kernel(block_size=4)
    def mark(x, keep, out, inverts):
        t = pyir.builder().thread_id_x()
        out[t] = (keep[t] and x[t] > x[-1]) != inverts

    x, keep, out = np.array([9, 1, 7, 5], np.int8), np.array([True, True, False, True]), np.zeros(4, bool)
    run(mark, one_device, x, keep, out, True)
    assert out.tolist() == [False, True, True, True]


def test_one_trace_serves_all_sizes(traces):
    copy = pyir.kernel(block_size=64)(axpy.__wrapped__)
    for rows, columns, k in [(4, 8, 1.0), (8, 200, 2.0), (4, 7, 1.0), (4, 9, 3.0)]:
        x, y = np.ones((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
        copy(x, y, k, grid=rows)
        assert (y == k).all()
    assert len(traces) == 1


def test_the_compiler_knows_alignment_and_unit_strides():
    @pyir.kernel(block_size=64)
    def quads(x, y):
        t = pyir.builder().thread_id_x()
        for i, value in enumerate([x[t, i] for i in range(4)]):
            y[t, i] = value

    def loads(columns):
        x = np.zeros((64, columns), np.float32)
        (kernel,) = quads.lower(x, x).kernels
        pyir.Pipeline("fold,cse,dce,vectorize,dce").run(kernel, pyir.TARGETS["gfx942"])
        return [op.result.type.lanes for op in kernel.walk() if op.name == "memref.load"]

    assert loads(8) == [4]
    assert loads(9) == [1] * 4


def test_huge_arrays_have_64_bit_indices():
    huge = np.broadcast_to(np.float32(0), (2, 2**31))
    (kernel,) = axpy.lower(huge, np.zeros((2, 2), np.float32), 1.0).kernels
    assert kernel.get_param("x_size1").type is pyir.I64
    assert kernel.get_param("y_size1").type is I32


def test_a_blocks_origin_in_a_huge_array_does_not_wrap():
    @pyir.kernel(waves=1)
    def sample(x, out):
        tile.store(out, tile.block_id(0), tile.load(x, tile.block_id(0) * 2**30, 1))

    sample(np.broadcast_to(np.float32(1), 2**32), out := np.zeros(5, np.float32), grid=5)
    assert out.tolist() == [1, 1, 1, 1, 0]


def test_int_widens_as_in_python(one_device):
    def widen(small, word, real, out):
        out[0], out[1], out[2] = int(small[0]) * int(small[0]), int(word[0]) - 1, int(real[0])

    given, (ours, pythons) = (np.uint8([200]), np.uint32([0]), np.float64([-5e9])), np.zeros((2, 3), np.int64)
    pyir.kernel(block_size=1)(widen)(*given, ours, grid=1, **one_device.options)
    widen(*given, pythons)
    assert ours.tolist() == pythons.tolist()


def test_powers_and_numpys_functions_of_scalars(one_device):
    def f(n, x, out):
        results = n**2, n**-1, n**-0.5, 2.0**-n, x**3, 2**x, 1 / np.sqrt(n), np.where(x > 0, n, 7), *np.divmod(n, 3)
        for i, result in enumerate(results):
            out[i] = result

    ours, pythons = np.zeros((2, 10), np.float32)
    pyir.kernel(block_size=1)(f)(4, -3.0, ours, grid=1, **one_device.options)
    f(4, -3.0, pythons)
    np.testing.assert_allclose(ours, pythons, rtol=2**-22)


@pytest.mark.parametrize("x", [2.5, -3.5, -1.37])
def test_rounding_and_numpys_types_and_math(x, one_device):
    def f(n, x, out):
        wholes = round(x) // 3, round(n), round(n, -1), math.floor(x) % 4, math.ceil(x), math.trunc(x), math.floor(n)
        converted = np.int16(x), np.float16(x), np.float32(n) / 8, np.bool_(x), np.float64(n) + 2**30 - 2**30
        floats = round(x, 1), math.sqrt(n), math.pow(n, -1), math.fabs(x), math.atan2(x, n), math.isnan(x)
        for i, result in enumerate((*wholes, *converted, *floats, round(0.5), round(0.25, 1), np.ndim(out))):
            out[i] = result

    ours, pythons = np.zeros((2, 21), np.float32)
    pyir.kernel(block_size=1)(f)(25, x, ours, grid=1, **one_device.options)
    f(25, x, pythons)
    np.testing.assert_allclose(ours, pythons, rtol=2**-21)


def test_python_values_stay_python():
    @pyir.kernel
    def f(out, n, *, twice=True):
        scale = 1
        for j in range(3):
            if twice and j != 1:
                scale *= 2
        for i in range(n):
            if not twice:
                scale = 0
            out[i] = [0, 0, 0, 0, 7][scale]

    (kernel,) = f.lower(np.zeros(3, np.int32), 3).kernels
    (loop,) = (op for op in kernel.walk() if op.regions)
    assert (loop.name, loop.results) == ("scf.for", ())


def test_an_early_return_is_one_branch():
    @pyir.kernel
    def f(out):
        t = pyir.builder().thread_id_x()
        if t >= out.shape[0]:
            return
        value = t * 2
        out[t] = value

    (kernel,) = f.lower(np.zeros(3, np.int32)).kernels
    assert [(op.name, op.results) for op in kernel.walk() if op.regions] == [("scf.if", ())]


def test_vf_code(each_wave_size):
    @pyir.kernel(waves=1)
    def total(x, out):
        vf = pyir.builder().vf
        with vf.scope():
            every, chunk, sums = vf.CreateMask(), vf.RegTensor(), vf.Duplicate(vf.RegTensor(), 0.0)
            for start in range(0, x.shape[0], 64):
                if start == 64:
                    continue
                vf.LoadAlign(chunk, x.pointer, start, every)
                sums = vf.Add(sums, chunk, sums, every)
            vf.StoreAlign(sums, every, out.pointer, 0)

    x, out = np.arange(256, dtype=np.float32), np.zeros(64, np.float32)
    run(total, each_wave_size, x, out)
    np.testing.assert_array_equal(out, x.reshape(4, 64)[[0, 2, 3]].sum(axis=0))
    assert total.lower(x, out).doubt is None


def test_a_users_type_is_carried(one_device, scratch_registry):
    @pyir.REGISTER_TYPE("my.complex")
    class Complex(pyir.Type):
        operators = types.MappingProxyType({"mul": "my.times"})

        def parts(self, target):
            return F32, F32

    def op(name, args, result, expansion):
        deduce = [lambda x: result, lambda x, y: result][len(args) - 1]
        pyir.REGISTER_OP(name, args=[Arg(arg) for arg in args], pure=True)(deduce).expand(expansion)

    op("my.make", "xy", Complex(), lambda b, x, y: (x, y))
    op("my.times", "xy", Complex(), lambda b, x, y: (x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]))
    op("my.real", "x", F32, lambda b, x: x[0])

    def power(z, n):
        result = pyir.builder().my.make(1.0, 0.0)
        for i in range(n):
            if i == 5:
                return result
            result *= z
        return result

    @pyir.kernel(block_size=8)
    def powers(out):
        b = pyir.builder()
        out[b.thread_id_x()] = b.my.real(power(b.my.make(1.0, 2.0), b.thread_id_x()))

    out = np.zeros(8, np.float32)
    run(powers, one_device, out)
    assert out.tolist() == [((1 + 2j) ** min(n, 5)).real for n in range(8)]


def test_barriers_in_a_loop_with_a_uniform_break(device):
    @pyir.kernel(block_size=128)
    def rotate(out, n):
        b = pyir.builder()
        t, cells = b.thread_id_x(), b.smem_alloc(I32, [128])
        mine = t
        for trip in range(n):
            if trip == 3:
                break
            b.smem_store(cells, [t], mine)
            b.sync()
            mine = b.smem_load(cells, (t - 1) % 128)
            b.sync()
        out[t] = mine

    out = np.zeros(128, np.int32)
    run(rotate, device, out, 9)
    np.testing.assert_array_equal(out, np.roll(np.arange(128), 3))


def test_a_kernel_is_a_helper_in_another():
    @pyir.kernel(block_size=64)
    def twice(x, y):
        for shift in (1, 2):
            axpy(x, y, 1.0, shift=shift)

    y = np.zeros((1, 3), np.float32)
    twice(y + 1, y, grid=1)
    assert y.tolist() == [[5, 5, 5]]


GAIN = 1


class Settings:
    def __init__(self):
        self.gain = GAIN


class Scaled(pyir.Type):
    def gain(self):
        return GAIN


@dataclasses.dataclass(frozen=True)
class Options:
    gains: list


def stored(kernel, **named):
    out = np.zeros(1, np.float32)
    kernel(out, grid=1, **named)
    return out[0]


@pytest.mark.parametrize("way", ["global", "constructor", "mapping", "argument", "record", "code", "type"])
def test_state_is_never_stale(way, monkeypatch):
    mapping, gains = collections.UserDict(gain=1), [1]

    def replaced():
        return 1

    read = {
        "global": lambda given: GAIN,
        "constructor": lambda given: Settings().gain,
        "mapping": lambda given: mapping["gain"],
        "argument": lambda given: given[0],
        "record": lambda given: given.gains[0],
        "code": lambda given: replaced(),
        "type": lambda given: Scaled().gain(),
    }[way]

    @pyir.kernel(block_size=1)
    def f(out, *, given):
        if out.shape[0] > 0:
            out[0] = read(given)

    given = Options(gains) if way == "record" else gains
    assert stored(f, given=given) == stored(f, given=given) == 1
    monkeypatch.setitem(globals(), "GAIN", 3)
    mapping["gain"], gains[0], replaced.__code__ = 3, 3, (lambda: 3).__code__
    assert stored(f, given=given) == 3


@pytest.mark.parametrize("slots", [False, True])
def test_records_differ_in_more_than_their_fields(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Named:
        name: str

    class WithGain(Named):
        def __init__(self, gain):
            Named.__init__(self, "same")
            object.__setattr__(self, "gain", gain)

    @pyir.kernel(block_size=1)
    def f(out, *, given):
        out[0] = given.gain

    assert [stored(f, given=WithGain(gain)) for gain in (1, 2)] == [1, 2]


def test_equal_constants_of_two_types_are_two_kernels():
    @pyir.kernel(block_size=1)
    def f(out, *, k):
        out[0] = len(repr(k))

    assert [stored(f, k=k) for k in [(1,), (1.0,), (True,), 0.0, -0.0]] == [4, 6, 7, 3, 4]


def test_an_edited_file_is_not_taken_for_the_source(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("import pyir\n@pyir.kernel(block_size=1)\ndef f(out):\n    out[0] = 1\n")
    f = runpy.run_path(str(path))["f"]
    path.write_text(path.read_text().replace("= 1\n", "= 2\n"))
    with pytest.raises(pyir.UsageError, match="has changed since it was run"):
        stored(f)


def test_no_source():
    with pytest.raises(pyir.UsageError, match="has not kept its source"):
        stored(pyir.kernel(eval("lambda out: None")))


def changes_type(out, n):
    x = n
    for _ in range(n):
        x = x * 0.5  # changes it from i32 to f32


def assigned_on_one_side(out, n):
    if n > 0:
        x = 1
    out[0] = x  # only one side


def two_types_after_a_branch(out, n):
    x = n
    if n > 0:
        x = "many"
    out[0] = len(x)  # 'many' on one side


def assigned_only_in_a_loop(out, n):
    for i in range(n):
        x = i
    out[0] = x  # may not have assigned it


def assigned_after_a_break(out, n):
    for i in (1, 2):
        if n > i:
            break
        x = i
    out[0] = x  # only one side


def appends(out, n):
    xs = []
    for i in range(n):  # changes a Python list in xs
        xs.append(i)


def sets_an_item_in_a_helper(out, n):
    state = collections.UserDict(sums=[0])

    def bump():
        state["sums"][0] += 1

    if n > 0:  # changes a Python list in state
        bump()


def sets_an_attribute(out, n):
    settings = Settings()
    while n > 0:  # in settings
        settings.gain = 2
        n -= 1


def sets_a_global(out, n):
    global GAIN
    if n > 0:  # changes the global GAIN
        GAIN = GAIN + 0.0


def advances_an_iterator(out, n):
    items = iter([1, 2, 3])
    out[0] = n > 0 and next(items) > 0  # changes a Python list_iterator


def changes_a_chosen_list(out, n):
    a, b = [1], [2]
    chosen = a if n > 0 else b  # a list that is changed later
    chosen[0] = 3


def raises(out, n):
    if n > 0:
        raise KeyError("no")  # KeyError is raised under a run-time condition


def enumerates(out, n):
    for _ in enumerate(range(n)):  # only a for statement
        pass


def loops_for_ever(out, n):
    while True:  # unrolled
        pyir.builder().sync()


def breaks_the_builders_block(out, n):
    for _ in range(n):
        with pyir.builder().scf_if(n > 1):
            break  # cannot leave the builder's


def chooses_an_array(out, n):
    (out if n > 0 else None)[0] = 1  # no one type


def compares_dicts(out, n):
    out[0] = {1: n} == {1: 3}  # cannot compare


def looks_up(out, n):
    out[0] = {3: 1}.get(n, 2)  # cannot be a dict's key


def takes_a_value_for_a_number(out, n):
    out[0] = n if isinstance(n, int) else 0  # only stands for


def takes_a_stand_in_for_an_array(out, n):
    out[0] = isinstance(out, np.ndarray)  # only stands for


def takes_a_value_for_a_scalar(out, n):
    out[0] = np.isscalar(n)  # only stands for


def takes_a_value_for_true(out, n):
    out[0] = (n > 0) is True  # write ==


def matches_a_truth(out, n):
    match n > 0, "any":  # match cannot test
        case True, _:
            out[0] = 1


def matches_a_class(out, n):
    match n:  # match cannot test
        case int():
            out[0] = 1


def takes_a_fraction_for_an_integer(out, n):
    out[0] = 2**-n  # may be a fraction


def indexes_a_list(out, n):
    out[0] = [1, 2, 3, 4][n]  # must be keyword-only


def filters(out, n):
    out[0] = len([i for i in range(4) if i < n])  # use tile.where


def slices(out, n):
    out[1:] = 0  # an integer scalar


def reads_outside(out, n):
    out[0] = out[n]  # index 3 is outside


def asserts(out, n):
    check_small(n)


def check_small(n):
    assert n < 2, "n is small"  # assertion failed: n is small


def returns_on_one_side(out, n):
    out[0] = positive(n)


def positive(n):  # result has no one type
    if n > 0:
        return n


def masks_a_load(out, n):
    tile.load(out, 0, 4, mask=tile.arange(4) < n)  # takes no mask


def leaves_out_an_argument(out, n):
    tile.zeros(4)  # missing a required argument: 'dtype'


def gives_a_method_too_much(out, n):
    tile.arange(4).astype(F32, copy=False)  # unknown argument of astype 'copy'


def takes_a_value_for_a_tile(out, n):
    if n > 0:
        n.astype(np.float16)  # as in tile.astype(x, np.float16)


def formats_a_value(out, n):
    print(f"{n:4d}")  # printf prints it


def computes_with_an_array(out, n):
    out * n.type.bits  # read it with a[i], tile.load


def gives_numpy_an_array(out, n):
    np.sum(out)  # got <array of i32


def calls_a_dtype(out, n):
    out.dtype(n)  # tile.astype(x, dtype)


MISTAKES = [
    (masks_a_load,),
    (leaves_out_an_argument,),
    (gives_a_method_too_much,),
    (takes_a_value_for_a_tile,),
    (formats_a_value,),
    (computes_with_an_array,),
    (gives_numpy_an_array,),
    (calls_a_dtype,),
    (changes_type,),
    (assigned_on_one_side,),
    (two_types_after_a_branch,),
    (assigned_only_in_a_loop,),
    (assigned_after_a_break,),
    (appends,),
    (sets_an_item_in_a_helper,),
    (sets_an_attribute,),
    (sets_a_global,),
    (advances_an_iterator,),
    (changes_a_chosen_list,),
    (raises,),
    (enumerates,),
    (loops_for_ever,),
    (breaks_the_builders_block,),
    (chooses_an_array,),
    (compares_dicts,),
    (looks_up,),
    (takes_a_value_for_a_number,),
    (takes_a_stand_in_for_an_array,),
    (takes_a_value_for_a_scalar,),
    (takes_a_value_for_true,),
    (matches_a_truth,),
    (matches_a_class,),
    (takes_a_fraction_for_an_integer,),
    (indexes_a_list,),
    (filters,),
    (slices,),
    (reads_outside,),
    (asserts, check_small),
    (returns_on_one_side, positive),
]


@pytest.mark.parametrize("functions", MISTAKES, ids=lambda functions: functions[0].__name__)
def test_a_mistake_is_an_error_at_its_line(functions, monkeypatch):
    """A comment marks the line, and holds a part of the message."""
    monkeypatch.setitem(globals(), "GAIN", 1)
    lines, first = inspect.getsourcelines(functions[-1])
    ((line, message),) = [(first + i, text.partition("# ")[2].strip()) for i, text in enumerate(lines) if "# " in text]
    with pytest.raises(pyir.Error) as caught:
        pyir.kernel(block_size=1)(functions[0])(np.zeros(1, np.int32), 3, grid=1)
    assert message in caught.value.message
    assert (caught.value.location.file, caught.value.location.line) == (__file__, line)


def test_bad_calls():
    x = np.zeros((1, 1), np.float32)
    for args, named, message in [
        ((x, x, 1), {}, "needs grid="),
        ((x, x), {"grid": 1}, "missing a required argument: 'k'"),
        ((x, x, 1, 2), {"grid": 1}, r"k, \*, shift.*too many positional"),
        ((x, x, 1), {"grid": 1, "shfit": 1}, "did you mean 'shift'"),
        (([[1.0]], x, 1), {"grid": 1}, "x must be a NumPy array, a torch tensor or"),
        ((x.astype(complex), x, 1), {"grid": 1}, "the dtype of x cannot be complex128"),
        ((x, np.broadcast_to(x, (2, 2)), 1), {"grid": 1}, "read-only"),
        ((x, x, np.longdouble(1)), {"grid": 1}, "k is a .*, which no GPU has"),
    ]:
        with pytest.raises(pyir.UsageError, match=message):
            axpy(*args, **named)
    with pytest.raises(pyir.UsageError, match="returns nothing"):
        pyir.kernel(lambda x: x[0, 0])(x, grid=1)
    with pytest.raises(pyir.UsageError, match="only inside a"):
        pyir.builder()


def test_an_array_is_not_said_to_be_no_tensor():
    torch = pytest.importorskip("torch")

    @pyir.kernel(block_size=1)
    def f(x, bias):
        x[0] = 1 if torch.is_tensor(bias) else 2

    f(x := torch.zeros(1), None, grid=1)
    assert x.item() == 2
    with pytest.raises(pyir.UsageError, match="only stands for"):
        f(x, x, grid=1)


def test_a_helper_that_cannot_be_rewritten_is_read_once(monkeypatch):
    def evens():
        yield from (0, 2)

    @pyir.kernel(block_size=1)
    def f(out):
        out[0] = sum(evens()) + sum(evens())

    module, read = importlib.import_module("pyir.frontend.kernel.expressions"), []
    definition_of = module.definition_of
    monkeypatch.setattr(module, "definition_of", lambda code, *rest: read.append(code) or definition_of(code, *rest))
    f(out := np.zeros(1, np.int32), grid=1)
    assert (out[0], read.count(evens.__code__)) == (4, 1)
