"""An expansion that is too large or never ends is refused, and many small ones are not."""

import functools
import importlib

import pytest

import pyir
from pyir import REGISTER_OP, Arg, Body, IRBuilder
from tests.support import count


@pytest.fixture(autouse=True)
def a_low_limit(scratch_registry, monkeypatch):
    monkeypatch.setattr(importlib.import_module("pyir.passes.expand"), "MAX_OPS_FROM_ONE", 200)


def define(name, expansion, **options):
    REGISTER_OP(name, args=[Arg("x")], pure=True, **options)(lambda x: x).expand(expansion)


def expanded(name, times=1):
    b = IRBuilder("k")
    for _ in range(times):
        b.op(name, b.thread_id_x())
    pyir.Pipeline("expand").run(b.kernel, "gfx942")
    return b.kernel


def test_the_limit_counts_all_that_comes_of_one_op_and_nothing_else():
    define("my.one", lambda b, x: x + x)
    define("my.many", lambda b, x: functools.reduce(lambda y, _: b.my.one(y), range(90), x))
    assert count(expanded("my.one", times=150), "arith.add") == 150
    with pytest.raises(pyir.PassError, match=r"my\.many never ends, or has over 200 ops"):
        expanded("my.many")


def test_an_op_that_emits_itself_inside_a_body_is_noticed():
    define("my.call", lambda b, x, *, body: body(x), regions=[Body("body", args=lambda x: x, yields=lambda x: x)])
    define("my.again", lambda b, x: b.my.call(x, body=lambda y: b.my.again(y)))
    with pytest.raises(pyir.PassError, match=r"my\.again never ends: it emits itself"):
        expanded("my.again")


def test_calls_count_with_the_size_of_their_functions(monkeypatch):
    monkeypatch.setattr(importlib.import_module("pyir.passes.inline"), "MAX_OPS_FROM_ONE", 200)
    long = pyir.function()(lambda b: [b.wave_sync() for _ in range(150)].pop())
    b = IRBuilder("k")
    b.call(long)
    b.call(long)
    with pytest.raises(pyir.Error, match="with its calls inlined, k has over 200 ops"):
        pyir.Pipeline("inline").run(b.kernel)
