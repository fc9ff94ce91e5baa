"""`REGISTER_TYPE`, attributes that are enums and records, and the conversion of values and variables to parts."""

import dataclasses
import enum
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import pyir
from pyir import F32, I32, REGISTER_OP, REGISTER_TYPE, Arg, Attr, IRBuilder, PtrType, Trait
from pyir.registry import no_result, same_type
from tests.support import count

pytestmark = pytest.mark.usefixtures("scratch_registry")


class Order(enum.Enum):
    ROWS = enum.auto()
    COLUMNS = enum.auto()


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Side(enum.Flag):
    LEFT = 1
    RIGHT = 2


class Span(NamedTuple):
    start: int
    scale: float = 1.0


@dataclasses.dataclass(frozen=True)
class Layout:
    order: Order
    spans: tuple[Span, ...] = ()
    element: pyir.Type | None = None


LAYOUT = Layout(Order.COLUMNS, (Span(1, -0.0), Span(2)), pyir.VectorType(F32, 2))


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (Order, Order.COLUMNS, '"COLUMNS"'),
        (Level, Level.HIGH, '"HIGH"'),
        (Side, Side.LEFT | Side.RIGHT, "3"),
        (tuple[Order, ...], (Order.ROWS, Order.COLUMNS), '["ROWS", "COLUMNS"]'),
        (Span, Span(3, 0.5), "{start=3, scale=0.5}"),
        (Layout, LAYOUT, '{order="COLUMNS", spans=[{start=1, scale=-0.0}, {start=2, scale=1.0}], element=vec<f32, 2>}'),
    ],
)
def test_an_enum_or_a_record_is_saved_and_loaded_as_an_attribute_and_as_a_field(kind, value, text):
    holder = REGISTER_TYPE("my.holder")(type("Holder", (pyir.Type,), {"__annotations__": {"held": kind}}))
    REGISTER_OP("my.op", attrs=[Attr("how", kind)])(lambda *, how: holder(how))
    b = IRBuilder("k")
    b.my.op(how=value)
    assert f"my.op(how={text}) : my.holder<{text}>" in str(b.kernel)
    for copy in (pyir.parse(str(b.kernel)), pickle.loads(pickle.dumps(b.kernel))):
        op = copy.body.first
        assert repr(op.attrs["how"]) == repr(op.result.type.held) == repr(value)


def test_records_that_differ_in_the_sign_of_zero_do_not_merge():
    REGISTER_OP("my.op", attrs=[Attr("span", Span)], pure=True)(lambda *, span: I32)
    b = IRBuilder("k")
    for span in (Span(0, 0.0), Span(0, -0.0), {"start": 0, "scale": 0}):
        b.my.op(span=span)
    assert pyir.Pipeline("cse").run(b.kernel)[0].changes == 1


def test_an_op_with_an_enum_and_a_record_maps_over_tensors():
    attrs = [Attr("order", Order), Attr("span", Span)]
    scale = REGISTER_OP("my.scale", args=[Arg("x")], attrs=attrs, pure=True)(same_type)
    scale.expand(lambda b, x, *, order, span: x * span.scale if order is Order.COLUMNS else x)
    scaled = pyir.jit(lambda x: pyir.tensor.map("my.scale", x, order=Order.COLUMNS, span=Span(0, 3.0)))
    assert scaled(np.float32([1, 2])).tolist() == [3, 6]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (Order, "COLUMN", "did you mean 'COLUMNS'"),
        (Span, {"strat": 1}, "no field 'strat'; did you mean 'start'"),
        (Span, {"scale": 1.0}, "is no valid Span"),
        (Span, Span("a"), r"how\.start must be of kind int"),
        (tuple, (Order.ROWS,), r"tuple\[Mode, \.\.\.\]"),
        (tuple[int, int], (1, 2, 3), r"tuple\[int, int\]"),
    ],
)
def test_a_wrong_attribute_is_named(kind, value, message):
    REGISTER_OP("my.op", attrs=[Attr("how", kind)])(no_result)
    with pytest.raises(pyir.DeduceError, match=message):
        IRBuilder("k").my.op(how=value)


def subclass(base=pyir.Type, **members):
    return type("Mine", (base,), members)


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: REGISTER_TYPE("vec")(subclass()), "already registered"),
        (lambda: REGISTER_TYPE("f32")(subclass()), "already registered"),
        (lambda: REGISTER_TYPE("my type"), "must look like"),
        (lambda: REGISTER_TYPE("none"), "must look like"),
        (lambda: REGISTER_TYPE(subclass()), "must look like"),
        (lambda: REGISTER_TYPE("my.t")(Span), "subclass of pyir.Type"),
        (lambda: REGISTER_TYPE("my.t")(dataclasses.dataclass(subclass())), "leave out the other decorator"),
        (lambda: REGISTER_TYPE("my.t")(subclass(pyir.VariableType)), "needs a parts method"),
        (lambda: REGISTER_TYPE("my.t")(subclass(__annotations__={"parts": int})), "cannot be called 'parts'"),
        (lambda: Attr("how", dataclasses.make_dataclass("Loose", ["x"])), "a frozen record"),
    ],
)
def test_a_wrong_type_fails_at_registration(register, message):
    with pytest.raises(pyir.RegistrationError, match=message):
        register()


def test_a_type_is_a_frozen_record_that_checks_its_fields():
    @REGISTER_TYPE("my.row")
    class Row(pyir.Type):
        shape: tuple[int, ...]

        def __post_init__(self):
            if not self.shape:
                raise pyir.DeduceError("a row needs a shape")

    assert {Row([1, 2]), Row((1, 2))} == {pickle.loads(pickle.dumps(Row([1, 2])))}
    with pytest.raises(AttributeError):
        Row([1]).shape = ()
    for fields, message in (("[]", "needs a shape"), ('["a"]', "must be of kind int"), ("[1], 2", "which are shape")):
        with pytest.raises(pyir.ParseError, match=message):
            pyir.parse(f'pyir 1\nkernel "k" {{\nparam %x : my.row<{fields}>\n}}')


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda self, target: (self,), "never end"),
        (lambda self, target: F32, "must be a tuple of types"),
        (lambda self, target: {}["key"], "parts method of my.t failed: KeyError"),
    ],
)
def test_wrong_parts_are_an_error_at_the_op(parts, message):
    b = IRBuilder("k")
    b.zeros(REGISTER_TYPE("my.t")(subclass(parts=parts))())
    with pytest.raises(pyir.Error, match=message) as caught:
        pyir.compile(b.kernel, pipeline="")
    assert caught.value.location == b.kernel.body.first.location


@pytest.fixture
def pair():
    @REGISTER_TYPE("my.pair")
    class Pair(pyir.Type):
        first: pyir.Type
        second: pyir.Type

        def parts(self, target):
            return self.first, self.second

    REGISTER_OP("my.pair", args=[Arg("x"), Arg("y")], pure=True)(Pair).expand(lambda b, x, y: (x, y))
    REGISTER_OP("my.split", args=[Arg("p")], pure=True)(lambda p: (p.first, p.second)).expand(lambda b, p: p)
    return Pair


def test_parts_may_have_parts(pair, device):
    def program(b, t):
        with (loop := b.scf_for_iter(0, t, 1, [("p", b.my.pair(b.my.pair(0, 1), 0.0))])) as (_, (p,)):
            inner, total = b.my.split(p)
            x, y = b.my.split(inner)
            b.scf_yield(b.select(x < 50, b.my.pair(b.my.pair(y, x + y), total + 0.5), p))
        inner, total = b.my.split(loop.results[0])
        return b.my.split(inner)[0], total

    fibonacci, total = device.per_thread(program, 13)
    assert fibonacci.tolist() == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 55, 55]
    assert total.tolist() == [min(t, 10) / 2 for t in range(13)]


def test_an_expansion_builds_with_tuples_and_gets_tuples(pair, device):
    @REGISTER_OP("my.sorted", args=[Arg("p"), Arg("n")], pure=True)
    def sorted_(p, n):
        return p

    @sorted_.expand
    def _(b, p, n):
        assert isinstance(p, tuple)
        with (loop := b.scf_for_iter(0, n, 1, [("p", p)])) as (_, ((x, y),)):
            b.scf_yield(b.select(x < y, b.my.pair(x, y), (y, x + 100)))
        low, high = loop.results[0]
        return low, high

    low, high = device.per_thread(lambda b, t: b.my.split(b.my.sorted(b.my.pair(t, 1), 2)), 3)
    assert (low.tolist(), high.tolist()) == ([0, 1, 1], [1, 101, 102])


def test_evaluate_and_lower_hooks_take_and_give_tuples(pair, device):
    swap = REGISTER_OP("my.swap", args=[Arg("p")], pure=True)(lambda p: pair(p.second, p.first))
    swap.lower(swap.evaluate(lambda context, p: p[::-1]))

    def program(b, t):
        return b.my.split(b.select(t < 1, b.my.swap(b.my.pair(t, 7.0)), b.my.pair(1.0, 2)))

    assert [part.tolist() for part in device.per_thread(program, 2)] == [[7, 1], [0, 2]]
    b = IRBuilder("k")
    b.global_store(b.param("out", PtrType(F32)), 0, program(b, b.param("t", I32))[0])
    assert pyir.compile(b.kernel).hsaco


def test_a_load_is_not_moved_past_a_write_through_a_value_that_holds_its_pointer(pair, one_device):
    poke = REGISTER_OP("my.poke", args=[Arg("at")], writes="at")(lambda at: None)
    poke.expand(lambda b, at: b.global_store(*at, 5))
    b = IRBuilder("poked", block_size=1)
    data = b.param("data", PtrType(I32), noalias=True)
    out, at = b.param("out", PtrType(I32), noalias=True), b.my.pair(data, 0)
    with b.scf_for(0, 2) as trip:
        b.global_store(out, trip, b.global_load(data, 0))
        b.my.poke(at)
    pyir.Pipeline("licm").run(b.kernel)
    one_device.launch(b.kernel, 1, [np.int32([2]), seen := np.int32([0, 0])])
    assert seen.tolist() == [2, 5]


@pytest.mark.parametrize("moves", ["offset", "pointer"])
def test_a_part_may_be_a_pointer_if_it_stays_the_same(pair, device, moves):
    b = IRBuilder("walk", block_size=1)
    data, other = b.param("data", PtrType(I32)), b.param("other", PtrType(I32))
    with (loop := b.scf_for_iter(0, 20, 1, [("at", b.my.pair(data, 0))])) as (_, (at,)):
        pointer, offset = b.my.split(at)
        b.scf_yield(b.my.pair(pointer if moves == "offset" else other, offset + 1))
    b.global_store(*b.my.split(loop.results[0]), 5)
    arrays = [np.zeros(21, np.int32), np.zeros(21, np.int32)]
    if moves == "offset":
        device.launch(b.kernel, 1, arrays)
        assert arrays[0].tolist() == [0] * 20 + [5]
    else:
        with pytest.raises(pyir.PassError, match=r"scf\.for cannot choose between pointers"):
            device.launch(b.kernel, 1, arrays)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda b: (1,), r"the parts of my.pair<i32, f32> are \(i32, f32\)"),
        (lambda b: (b.const(1, F32), 1.0), r"are \(i32, f32\)"),
        (lambda b: b.my.pair(1.0, 1), "but my.pair<i32, f32> was deduced"),
        (lambda b: b.my.split((1, 2.0)), "which type this tuple of parts has"),
    ],
)
def test_an_expansion_with_wrong_parts_is_refused_and_leaves_nothing(pair, given, message):
    REGISTER_OP("my.wrong", pure=True)(lambda: pair(I32, F32)).expand(given)
    b = IRBuilder("k")
    b.my.wrong()
    with pytest.raises(pyir.Error, match=message):
        pyir.Pipeline("expand").run(b.kernel, "gfx942")
    assert [op.name for op in b.kernel.walk()] == ["my.wrong"]


@pytest.fixture
def counter():
    """A user's variable: `my.counter()` makes one, `my.bump(c, n)` adds to it and `my.count(c)` reads it."""

    @REGISTER_TYPE("my.counter")
    class Counter(pyir.VariableType):
        def parts(self, target):
            return (I32,)

    REGISTER_OP("my.counter", pure=True, traits=Trait.ALLOCATES)(lambda: Counter()).expand(lambda b: (0,))
    bump = REGISTER_OP("my.bump", args=[Arg("c"), Arg("n", type=I32)], reads="c", writes="c")(no_result)
    bump.expand(lambda b, c, n: b.assign(c, [b.read(c)[0] + n]))
    REGISTER_OP("my.count", args=[Arg("c")], reads="c")(lambda c: I32).expand(lambda b, c: b.read(c)[0])
    return Counter


def test_a_users_variable_changes_in_loops_branches_and_calls(counter, device):
    twice = pyir.function(counter())(lambda b, c: [b.my.bump(c, 1), b.my.bump(c, 1)][0])

    def program(b, t):
        c, untouched = b.my.counter(), b.my.counter()
        with b.scf_for(0, t) as i:
            with b.scf_if_else(i < 2) as (early, late):
                with early:
                    b.my.bump(c, b.my.count(untouched) + 10)
                with late:
                    b.call(twice, c)
            b.scf_break(when=b.my.count(c) > 23)
        return b.my.count(c)

    assert device.per_thread(program, 6).tolist() == [0, 10, 20, 22, 24, 24]


def test_a_read_sees_what_the_same_expansion_changed(counter, device):
    @REGISTER_OP("my.thrice", args=[Arg("c")], reads="c", writes="c")
    def thrice(c):
        return I32

    @thrice.expand
    def _(b, c):
        with b.scf_for(0, 3):
            b.assign(c, [b.read(c)[0] * 2 + 1])
        b.my.bump(c, 10)
        return b.read(c)[0]

    assert device.per_thread(lambda b, t: b.my.thrice(b.my.counter()), 1).tolist() == [17]


def test_a_variable_that_a_loop_only_reads_is_not_carried(counter):
    b = IRBuilder("k")
    c = b.my.counter()
    with b.scf_for(0, b.param("n", I32)) as i:
        b.global_store(b.param("out", PtrType(I32)), i, b.my.count(c))
    pyir.Pipeline("expand").run(b.kernel, "gfx942", verify_each=True)
    assert count(b.kernel, "scf.for") == 1 and not b.kernel.body.last.results


@pytest.mark.parametrize(
    ("declared", "expansion", "message"),
    [
        ({"reads": "c"}, lambda b, c: b.assign(c, [1]), "declared 'reads c', but its expansion assigns"),
        ({"reads": "c"}, lambda b, c: b.my.bump(c, 1), "holds my.bump, which writes"),
        ({"pure": True}, lambda b, c: b.read(c) and None, "declared pure, but its expansion reads"),
        ({"writes": "c"}, None, "works on variables, but has no expansion"),
    ],
)
def test_an_op_on_a_variable_is_held_to_what_it_declares(counter, declared, expansion, message):
    liar = REGISTER_OP("my.liar", args=[Arg("c")], **declared)(no_result)
    liar.expand(expansion) if expansion else liar.lower(lambda llvm, c: None)
    b = IRBuilder("k")
    b.my.liar(b.my.counter())
    with pytest.raises(pyir.Error, match=message):
        pyir.compile(b.kernel, pipeline="")


def test_two_declarations_stay_two_even_if_their_op_does_not_say_so(counter, device):
    REGISTER_OP("my.quiet", pure=True)(lambda: counter()).expand(lambda b: (0,))

    def program(b, t):
        first, second = b.my.quiet(), b.my.quiet()
        b.my.bump(first, 1)
        return b.my.count(second)

    assert device.per_thread(program, 1).tolist() == [0]


def test_a_variable_that_holds_a_pointer_is_not_assigned_by_an_op_that_only_reads():
    stream = REGISTER_TYPE("my.stream")(subclass(pyir.VariableType, parts=lambda self, target: (PtrType(I32), I32)))
    opened = REGISTER_OP("my.open", args=[Arg("p")], pure=True, traits=Trait.ALLOCATES)(lambda p: stream())
    opened.expand(lambda b, p: (p, 0))
    skip = REGISTER_OP("my.skip", args=[Arg("s")], reads="s")(no_result)
    skip.expand(lambda b, s: b.assign(s, [b.read(s)[0], 1]))
    b = IRBuilder("k")
    b.my.skip(b.my.open(b.param("p", PtrType(I32))))
    with pytest.raises(pyir.PassError, match="declared 'reads s', but its expansion assigns"):
        pyir.compile(b.kernel, pipeline="")


def test_a_name_that_the_builder_hides_gives_a_warning():
    with pytest.warns(UserWarning, match=r"b\.clone is the builder's own"):
        REGISTER_OP("my.clone", method="clone")(no_result)


def test_types_that_differ_in_the_sign_of_zero_are_two():
    scaled = REGISTER_TYPE("my.scaled")(subclass(__annotations__={"scale": float}))
    assert len({scaled(0.0), scaled(-0.0), scaled(0), scaled(float("nan")), scaled(float("nan"))}) == 3


def test_a_member_needs_no_quotes_in_text_and_is_no_wildcard_in_a_rule():
    REGISTER_OP("my.op", args=[Arg("x")], attrs=[Attr("order", Order)], pure=True)(same_type)
    kernel = pyir.parse('pyir 1\nkernel "k" {\n%x = my.op(1, order=ROWS)\n}')
    assert [pyir.apply_rules(kernel, [pyir.rule(f"my.op(x, order={name}) -> x")]) for name in ("COLUMNS", "ROWS")] == [
        0,
        1,
    ]
    with pytest.raises(pyir.RegistrationError, match="did you mean 'ROWS'"):
        pyir.rule("my.op(x, order=ROW) -> x")


def test_an_op_that_can_be_evaluated_is_expanded_if_a_variable_changes_inside_it(counter, device):
    once = REGISTER_OP("my.once", pure=True, regions=pyir.Body("do"))(no_result)
    once.evaluate(once.expand(lambda context, *, do: do()))

    def program(b, t):
        c = b.my.counter()
        b.my.once(do=lambda: b.my.bump(c, 4))
        return b.my.count(c)

    assert device.per_thread(program, 1).tolist() == [4]
