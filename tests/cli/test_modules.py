import re
from pathlib import Path

import numpy as np
import pytest

import pyir
from pyir.testing import check_file

MODULE = """pyir 1
function @twice {
  param %v : f32
  %one = arith.constant(value=f32 1.0) : f32
  %same = arith.fmul(%v, %one) : f32
  %sum = arith.fadd(%same, %v) : f32
  scf.yield(%sum)
}
function @uncalled {
  param %v : i32
  scf.yield(%v)
}
kernel "double" block_size=4 {
  param %y : ptr<f32>
  %t = gpu.thread_id() : i32
  %v = memref.load(%y, %t, type=f32) : f32
  %w = func.call(%v, callee=@twice) : f32
  memref.store(%y, %t, %w)
}
kernel "negate" block_size=4 {
  param %z : ptr<f32>
  %t = gpu.thread_id() : i32
  %v = memref.load(%z, %t, type=f32) : f32
  %w = arith.fneg(%v) : f32
  memref.store(%z, %t, %w)
}
"""
DIALECT = '''
import enum
import pyir
from pyir import F32, I32, Arg, Attr, Body, PtrType

class Order(enum.Enum):
    UP = 0
    DOWN = 1

@pyir.REGISTER_TYPE("my.pair")
class Pair(pyir.Type):
    """Two of a kind."""
    elem: pyir.Type
    def parts(self, target):
        return self.elem, self.elem

@pyir.REGISTER_OP("my.apply", args=[Arg("x")], attrs=[Attr("order", Order, Order.UP)], pure=True,
                  regions=[Body("to", args=lambda x: (x,), description="What to apply")])
def apply(x, *, order):
    return x

apply.expand(lambda b, x, *, order, to: to(x))

@pyir.REGISTER_OP("my.repeat", args=[Arg("x")], pure=True, regions=[Body("step", args=lambda x: (x,))])
def repeat(x):
    return x

@repeat.implements
class Thrice(pyir.ir.interfaces.LoopLike):
    def initial(self):
        return self.op.operands
    def bounds(self):
        return 0, 3, 1

@pyir.REGISTER_PASS("spoil", functions=True)
def spoil(kernel):
    for op in [op for op in kernel.walk() if op.name == "arith.fadd"]:
        op.replace_with(op.operands[0])

@pyir.function(F32)
def square(b, v):
    return v * v

b = pyir.IRBuilder("loops", 4)
y, t = b.param("y", PtrType(F32)), b.thread_id_x()
with b.scf_while([("v", b.global_load(y, t))]) as (v,):
    b.scf_break(when=v > 100.0)
    b.scf_yield(b.call(square, v))
b.global_store(y, t, b.my.apply(b.cast(t, F32), to=lambda x: x + 1.0))
'''


@pytest.fixture
def command(pyir_command):
    Path("m.pyir").write_text(MODULE)
    Path("my.py").write_text(DIALECT)
    return pyir_command


def test_opt_prints_every_function_and_kernel(command):
    assert command("opt", "m.pyir").out == MODULE
    folded = pyir.parse_module(command("opt", "m.pyir", "-p", "fold,inline").out)
    assert [routine.name for routine in folded] == ["twice", "uncalled", "double", "negate"]
    assert "func.call" not in str(folded)


def test_opt_finds_the_pass_that_spoils_a_called_function(command):
    given = ("opt", "m.pyir", "y=arange:4", "--load", "my.py", "-p", "cse,spoil")
    assert "the pass spoil changes a result" in command(*given, "-k", "double", status=1).err
    assert "choose one with --kernel" in command(*given, status=1).err


def test_verify_checks_every_kernel(command):
    assert command("verify", "m.pyir").out == "m.pyir: ok\n"
    errors = command("verify", "-", stdin=MODULE.replace("ptr<f32>", "ptr<f32> readonly"), status=1).err
    assert re.findall(r"<stdin>:(\d+)", errors) == ["18", "25"]


def test_every_parse_error_is_shown(command):
    lines = "".join(f"  %v{n} = arith.fadd()\n" for n in range(30))
    errors = command("opt", stdin=f'pyir 1\nkernel "k" block_size=4 {{\n{lines}}}\n', status=1).err
    assert re.findall(r"<stdin>:(\d+):\d+: error", errors) == [str(line) for line in range(3, 33)]


def test_compile_and_run_take_the_kernel_that_is_named(command):
    assert 'kernel "negate"' in command("compile", "m.pyir", "--kernel", "negate", "--emit", "ir").out
    command("run", "m.pyir", "-k", "double", "y=arange:4", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * np.arange(4))


@pytest.mark.parametrize("name", ["compile", "run"])
def test_compile_and_run_say_which_kernels_there_are(command, name):
    assert "several kernels (double, negate); choose one with --kernel" in command(name, "m.pyir", status=1).err
    assert "no kernel 'x'; the kernels of m.pyir are: double, negate" in command(name, "m.pyir", "-kx", status=1).err
    assert "'twice' is a device function" in command(name, "m.pyir", "-k", "twice", status=1).err
    assert "has no kernel" in command(name, "-", stdin=MODULE.partition("kernel")[0], status=1).err


def test_a_jit_function_must_be_lowered_first(command):
    Path("m.py").write_text("import pyir\ntwice = pyir.jit(lambda x: 2 * x)\n")
    assert "write kernel = twice.lower(...)" in command("compile", "m.py:twice", status=1).err


def test_a_python_file_may_give_a_module(command):
    Path("m.py").write_text("import pyir\nboth = pyir.load_module('m.pyir')\nfirst = both['double']\n")
    assert command("opt", "m.py").out == MODULE
    assert "negate" not in command("opt", "m.py:first").out


def test_a_test_file_holds_a_module(command):
    Path("t.pyir").write_text(f"// pipeline: inline\n{MODULE}// CHECK: @uncalled\n// CHECK-NOT: func.call\n")
    check_file("t.pyir")
    expected = "".join(f"// {line}\n" for line in MODULE.splitlines())
    Path("t.pyir").write_text(f"{MODULE}// expected-output:\n{expected}")
    check_file("t.pyir")
    Path("t.pyir").write_text(f"{MODULE}// expected-output:\n{expected.replace('fneg', 'fabs')}")
    with pytest.raises(AssertionError, match="fabs"):
        check_file("t.pyir")
    Path("t.pyir").write_text(re.sub(r"(arith.f(mul|neg)).*", r"\1() // expected-error: is missing", MODULE))
    check_file("t.pyir")


def test_view_has_every_kernel_and_function(command):
    page = command("view", "m.pyir", "-o", "-").out
    assert re.findall("<h3>(.*?)</h3>", page.partition('id="graph"')[2].partition('id="assembly"')[0]) == [
        *("double", "negate", "function @twice", "function @uncalled")
    ]
    assert page.count("<dt>VGPRs") == 2
    assert "negate" not in command("view", "m.pyir", "-k", "double", "-o", "-").out


def test_view_draws_regions_and_calls(command):
    graph = command("view", "my.py", "-o", "-").out.split("<svg")[1]
    labels = dict(re.findall(r'data-node="(\d+)"[^>]*><title>([^\n<]*)', graph))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r'data-from="(\d+)" data-to="(\d+)"', graph)}
    assert edges >= {
        ("memref.load", "scf.while"),
        ("scf.while", "scf.while: do"),
        ("scf.while: do", "func.call @square"),
        ("scf.yield", "scf.while: do"),
        ("my.apply: to", "arith.fadd 1.0"),
        ("scf.yield", "my.apply: results"),
        ("my.apply: results", "memref.store"),
    }


def test_ops_and_types_show_a_users_dialect(command):
    entry = command("ops", "my.apply", "--load", "my.py").out
    assert "to=…)" in entry and "What to apply" in entry and '`"UP"`, `"DOWN"`' in entry
    assert "Interfaces: ControlFlow, LoopLike." in command("ops", "my.repeat").out
    assert {"my.repeat", "scf.while"} <= set(command("ops", "LoopLike").out.split())
    assert re.search(r"my.pair<elem: Type> +have parts +Two of a kind.", command("types").out)
    assert "unknown type" in command("types", "nothing", status=1).err
