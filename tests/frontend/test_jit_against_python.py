"""A jit function gives what the same Python gives on NumPy arrays, whatever it reads and whatever it asks."""

import os
import sys
import types

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pyir

PRELUDE = """
import collections, contextvars, dataclasses, enum, functools, itertools, math, numbers, os, random, sys, types
import attrs, numpy as np
this = sys.modules[__name__]
Mode = enum.IntEnum("Mode", "A B")
def ask(k):
    try:
        return 1 / k
    except ZeroDivisionError:
        return 7
def matched(k):
    match k:
        case bool(): return 2
        case int(n) if n > 1: return 3
        case float(): return 4
        case np.ndarray(): return 5
        case None: return 6
    return 7
def dead(k):
    1 / k
    return 2
"""

# How a gain is kept, how it is read, and how it becomes V. `@` is a name of its own.
GUARDED = {
    "global": ("@ = 1", "@", "@ = V"),
    "shadowed builtin": ("", "ord('\\1')", "ord = lambda _, v=V: v"),
    "closure": (
        "def make(g):\n return (lambda: g)\n@ = make(1)",
        "@()",
        "@.__closure__[0].cell_contents = V",
    ),
    "nested code": ("@ = 1", "sum(@ for _ in [(lambda: @)()])", "@ = V"),
    "dict item": ("@ = {'g': 1, 'other': os.environ}", "@['g']", "@['g'] = V"),
    "dict key": ("@ = {}", "@.get('g', 1)", "@['g'] = V"),
    "dict order": ("@ = {'a': 1, 'b': 2}", "next(iter(@.values()))", "first = next(iter(@)); @[first] = @.pop(first)"),
    "list": ("@ = [1]", "@[-1]", "@.append(V)"),
    "set": ("@ = {1}", "max(@)", "@.clear(); @.add(V)"),
    "list in a tuple": ("@ = ({'g': [1]},)", "@[0]['g'][0]", "@[0]['g'][0] = V"),
    "default": ("def @(g=1): return g", "@()", "@.__defaults__ = (V,)"),
    "keyword default": ("def @(*, g=1): return g", "@()", "@.__kwdefaults__['g'] = V"),
    "mutable default": ("def @(g=[1]): return g[0]", "@()", "@.__defaults__[0][0] = V"),
    "code": ("def @(): return 1", "@()", "@.__code__ = eval(f'lambda: {V}').__code__"),
    "function attribute": ("def @(): pass\n@.g = 1", "(@, 0)[0].g", "@.g = V"),
    "module attribute": ("@ = 1", "this.@", "@ = V"),
    "module passed on": ("@ = types.ModuleType('m'); @.g = 1", "(lambda m: m.g)(@)", "@.g = V"),
    "class attribute": ("class @: g = 1", "@.g", "@.g = V"),
    "inherited": ("class B@: g = 1\nclass C@(B@): pass\n@ = C@()", "@.g", "C@.g = V"),
    "class replaced": ("class C@: g = 1\n@ = C@()", "[@][0].g", "@.__class__ = type('D', (), {'g': V})"),
    "slot": ("class C@: __slots__ = 'g'\n@ = C@(); @.g = 1", "@.g", "@.g = V"),
    "namespace": ("@ = types.SimpleNamespace(g=1)", "(lambda c: c.g)(@)", "@.g = V"),
    "namespace text": ("@ = types.SimpleNamespace()", "len(str(@))", "setattr(@, f'a {V}', 0)"),
    "dataclass": ("C@ = dataclasses.make_dataclass('C', ['h'])\n@, o@ = C@(1), C@(1)", "1 + (@ == o@)", "@.h = V"),
    "attrs": ("C@ = attrs.make_class('C', ['g'], slots=True)\n@ = C@(1)", "(lambda c: c.g)(@)", "@.g = V"),
    "named tuple": ("C@ = collections.namedtuple('C', 'g')\n@ = C@([1])", "C@(*@).g[0]", "@.g[0] = V"),
    "named tuple's default": ("C@ = collections.namedtuple('C', 'g', defaults=[@ := [1]])", "C@().g[0]", "@[0] = V"),
    "named tuple's defaults": (
        "@ = collections.namedtuple('C', 'g', defaults=[1])",
        "@().g",
        "@.__new__.__defaults__ = (V,)",
    ),
    "bases replaced": (
        "class B@: __neg__ = lambda _: 1\nclass C@(B@): pass\n@ = C@()",
        "-@",
        "C@.__bases__ = (type('D', (), {'__neg__': lambda _, v=V: v}),)",
    ),
    "operator for a member": (
        "class C@: g = 0\n@ = C@()",
        "2 if @ else 3",
        "hasattr(C@, 'g') and delattr(C@, 'g'); C@.__bool__ = lambda _: False",
    ),
    "enum": ("@ = Mode.A", "@.value + (@ is Mode.B)", "@ = Mode(1 + V % 2)"),
    "property": ("class C@: g = property(lambda self: self.h)\n@ = C@(); @.h = 1", "@.g", "@.h = V"),
    "property added": ("class C@: pass\n@ = C@(); @.g = 1", "@.g", "C@.g = property(lambda _, v=V: v)"),
    "method": ("class C@:\n def m(self): return 1\n@ = C@()", "@.m()", "@.m = lambda v=V: v"),
    "static method": ("g@ = 1\nclass @: m = staticmethod(lambda: g@)", "@.m()", "g@ = V"),
    "operator": ("g@ = 1\nclass C@:\n def __neg__(self): return g@\n@ = C@()", "-@", "g@ = V"),
    "operator added": ("class C@: pass\n@ = C@()", "2 if @ else 3", "C@.__bool__ = lambda _, v=V: v > 2"),
    "callable object": ("class C@:\n def __call__(self): return self.g\n@ = C@(); @.g = 1", "@()", "@.g = V"),
    "partial": ("@ = functools.partial(lambda g: g, g=1)", "@()", "@.keywords['g'] = V"),
}
UNGUARDED = {
    "__init__": ("g@ = 1\nclass @:\n def __init__(self): self.g = g@", "@().g", "g@ = V"),
    "__getattr__": ("g@ = 1\nclass C@:\n def __getattr__(self, _): return g@\n@ = C@()", "@.g", "g@ = V"),
    "__getattribute__": (
        "g@ = 1\nclass C@:\n g = 0\n def __getattribute__(self, n): return g@ if n == 'g' else C@\n@ = C@()",
        "@.g",
        "g@ = V",
    ),
    "module __getattr__": ("g@ = 1\n@ = types.ModuleType('m'); @.__getattr__ = lambda _: g@", "@.g", "g@ = V"),
    "metaclass": (
        "g@ = 1\nclass M@(type): __len__ = lambda _: g@\nclass @(metaclass=M@): pass",
        "len(@)",
        "g@ = V",
    ),
    "instance check": (
        "g@ = 1\nclass M@(type): __instancecheck__ = lambda *_: g@ > 2\nclass @(metaclass=M@): pass",
        "2 + isinstance(0, @)",
        "g@ = V",
    ),
    "descriptor": ("g@ = 1\nclass D@:\n def __get__(self, *_): return g@\nclass @: g = D@()", "@.g", "g@ = V"),
    "UserDict": ("@ = collections.UserDict(g=1)", "@['g']", "@['g'] = V"),
    "ChainMap": ("d@ = {'g': 1}; @ = collections.ChainMap(d@)", "@['g']", "d@['g'] = V"),
    "deque": ("@ = collections.deque([1])", "@[0]", "@.appendleft(V)"),
    "getattr": ("@ = types.SimpleNamespace()", "getattr(@, 'g', 1)", "@.g = V"),
    "vars": ("@ = types.SimpleNamespace(g=1)", "@.__dict__['g']", "@.g = V"),
    "format": ("class C@: g = 1\n@ = C@()", "int('{0.g}'.format(@))", "@.g = V"),
    "globals": ("@ = 1", "globals()['@']", "@ = V"),
    "eval": ("@ = 1", "eval('@')", "@ = V"),
    "import": ("@ = 1\ndef f@():\n import generated_by_a_test as m\n return m.@", "f@()", "@ = V"),
    "array": ("@ = np.ones(2)", "float(@[1])", "@[1] = V"),
    "array interface": (
        "a@ = np.ones(())\n@ = types.SimpleNamespace(__array_interface__=a@.__array_interface__)",
        "float(np.add(@, 0))",
        "a@[...] = V",
    ),
    "ufunc": ("g@ = 1\n@ = np.frompyfunc(lambda _: g@, 1, 1)", "@(0)", "g@ = V"),
    "environment": ("", "int(os.environ.get('PYIR_TEST_GAIN', 1))", "os.environ['PYIR_TEST_GAIN'] = str(V)"),
    "context": ("@ = contextvars.ContextVar('g', default=1)", "@.get()", "@.set(V)"),
    "cache": ("g@ = 1\n@ = functools.cache(lambda: g@)", "@()", "g@ = V; @.cache_clear()"),
    "random": ("@ = random.Random(0)", "@.randrange(9)", ""),
    "NumPy's random": ("@ = np.random.default_rng(0)", "int(@.integers(9))", ""),
    "iterator": ("@ = itertools.count()", "next(@)", ""),
    "generator": ("@ = (i for i in range(99))", "next(@)", ""),
    "global counter": ("@ = 0\ndef f@():\n global @\n @ += 1\n return @", "f@()", "@ = V"),
    "nonlocal counter": ("def m(n):\n def f():\n  nonlocal n\n  n += 1\n  return n\n return f\n@ = m(0)", "@()", ""),
    "list counter": ("@ = []", "@.append(0) or len(@)", ""),
    "dict counter": ("@ = {'n': 0}\ndef f@():\n @['n'] += 1\n return @['n']", "f@()", "@['n'] = V"),
    "sum of arguments": ("@ = [0]\ndef f@(k):\n @[0] += k\n return @[0]", "f@(k)", ""),
}
STATES = GUARDED | UNGUARDED

QUESTIONS = [
    *[f"2 if isinstance(k, {kind}) else 3" for kind in ("float", "int", "numbers.Real", "numbers.Integral")],
    *["2 if isinstance(k * 2, np.floating) else 3", "2 if isinstance(k > 1, bool) else 3", "2 + np.isscalar(k)"],
    *["2 if type(k) is float else 3", "len(type(k).__name__)", "len(k.__class__.__name__)", "matched(k)"],
    *["len(str(k))", "len(repr(k))", "len('%s' % k)", "len(f'{k:.1f}')", "len(format(k))", "len('{}'.format(k))"],
    *["int(f'{k}'[-1], 36)", "hash(k) % 7", "{0: 2, 1: 3, 2.5: 4}.get(k, 5)", "2 + (k in (1, 2.5))"],
    *["ask(k)", "dead(k)", "2 + (k is True)", "2 + ((k > 1) is True)", "2 + (k is Mode.B)", "2 + (k == 2 + 0j)"],
    *["2 + hasattr(k, 'dtype')", "k.real", "2 + float(k).is_integer()", "divmod(k, 2)[1]", "math.copysign(2, k)"],
    *["k", "max(k, 1)", "float(np.clip(k, 1, 2))", "len(str(x.shape))", "2 + isinstance(x.shape[0], int)"],
    *["2 + (type(x.shape[0]) is int)", "2 + isinstance(b, np.ndarray)", "2 + isinstance(-x, np.ndarray)"],
    *["2 + isinstance(b, numbers.Number)", "matched(b)", "2 + (b is x)", "2 + (b is None)"],
]
NUMBERS = ["0", "1", "2", "13", "0.0", "-0.0", "2.5", "10.25", "True", "np.float32(2)", "np.int8(3)", "Mode.B"]
OTHERS = ["None", "x", "x + 1", "2.0"]
FORMS = [
    "f = jit(formula)",
    "f = jit(lambda x, k, b: formula(x, k, b))",
    "inner = jit(formula); f = jit(lambda x, k, b: inner(x, k, b=b))",
    "f = functools.partial(jit(lambda x, k, b, then: then(x, k, b)), then=formula)",
    "f = jit(functools.partial(lambda _, *rest: formula(*rest), 0))",
]


def run(states, questions, form, calls, jit):
    """What each call gives or raises, in a module of its own."""
    module = sys.modules["generated_by_a_test"] = types.ModuleType("generated_by_a_test")
    module.jit = jit
    parts = [[text.replace("@", f"state{i}") for text in STATES[name]] for i, name in enumerate(states)]
    terms = [read for _, read, _ in parts] + questions
    formula = "def formula(x, k, b): return [" + ", ".join(f"x * ({term})" for term in terms) + "]"
    exec("\n".join([PRELUDE, *[setup for setup, _, _ in parts], formula, form]), vars(module))
    outcomes = []
    try:
        for changed, gain, size, k, b in calls:
            module.V, module.x = gain, np.arange(1, size + 1, dtype=np.float32)
            exec("\n".join(change for i, (_, _, change) in enumerate(parts) if i in changed), vars(module))
            try:
                with np.errstate(all="ignore"):
                    results = eval(f"f(x, {k}, {b})", vars(module))
                outcomes.append([list(map(repr, result.astype(np.float32).tolist())) for result in results])
            except ArithmeticError as error:
                outcomes.append(type(error))
    finally:
        os.environ.pop("PYIR_TEST_GAIN", None)
        del sys.modules["generated_by_a_test"]
    return outcomes


def check(*program):
    assert run(*program, pyir.jit) == run(*program, lambda function: function)


CALLS = st.tuples(
    st.sets(st.integers(0, 1)),
    st.integers(2, 5),
    st.sampled_from([2, 10]),
    st.sampled_from(NUMBERS),
    st.sampled_from(OTHERS),
)


@st.composite
def calls(draw):
    """Each differs from the last in one thing, as that is when a stale trace could be taken for a good one."""
    made = [draw(CALLS)]
    for place in draw(st.lists(st.sampled_from([1, 1, 2, 3, 3, 4]), min_size=1, max_size=4)):
        other = draw(CALLS)
        made.append(tuple(other[i] if i in (0, place) else made[-1][i] for i in range(5)))
    return made


@settings(max_examples=50, phases=[Phase.generate])  # shrinking takes minutes, and the tests below name the cause
@given(
    st.lists(st.sampled_from([*GUARDED, *STATES]), max_size=2),
    st.lists(st.sampled_from(QUESTIONS), min_size=1, max_size=2),
    st.sampled_from(FORMS),
    calls(),
)
def test_generated_functions(states, questions, form, calls):
    check(states, questions, form, calls)


@pytest.mark.parametrize("state", STATES)
def test_each_way_to_keep_state(state):
    check([state], [], FORMS[0], [((), 0, 2, "2.5", "None"), *[((0,), gain, 2, "2.5", "None") for gain in (3, 2)]])


@pytest.mark.parametrize("state", STATES)
def test_which_state_is_traced_on_every_call(state):
    told = []
    form = "f = lambda *args: jit(formula, args) or []"
    run([state], [], form, [((), 0, 2, "2.5", "None")], lambda f, args: told.append(pyir.jit(f).lower(*args).explain()))
    assert ("traced on every call" in told[0]) == (state in UNGUARDED)


@pytest.mark.parametrize("question", QUESTIONS)
def test_each_question_about_an_argument(question):
    arguments = [("10.25", "x + 1"), ("2.5", "x"), ("0.0", "x"), ("2", "None")]
    check([], [question], FORMS[0], [((), 0, 2, k, b) for k, b in arguments])
