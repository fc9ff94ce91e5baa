"""`.pyir` text of each level. What parses must print to text that parses the same."""

import enum
import functools
import re
from typing import NamedTuple

import pyir
from parsers import TESTS, Subject, edited
from pyir.frontend.runner import Runner
from pyir.ir.literals import format_literal
from pyir.targets import get_target
from pyir.text.files import decode
from tests.generated import LEVELS


class Edge(enum.Enum):
    WRAP = 0
    CLAMP = 1


class Window(NamedTuple):
    size: int
    edges: tuple[Edge, ...] = ()


@pyir.REGISTER_TYPE("fuzz.pair")
class Pair(pyir.Type):
    half: pyir.Type
    window: Window

    def parts(self, target):
        return self.half, self.half


@pyir.REGISTER_OP(
    "fuzz.slide",
    args=[pyir.Arg("x")],
    attrs=[pyir.Attr("window", Window), pyir.Attr("edge", Edge, Edge.WRAP)],
    regions=[pyir.Body("step", args=lambda x: x, yields=lambda x: x)],
    pure=True,
)
def slide(x, *, window, edge):
    return Pair(x, window)


# What the tests' files have little of: functions, several kernels, records, enums and numbers as operands.
MODULE = """pyir 1
function @square {
  param %x : f32
  %y = arith.fmul(%x, %x)
  scf.yield(%y)
}
function @put {
  param %to : ptr<f32>
  param %x : f32
  %y = func.call(%x, callee=@square)
  %next = memref.view(%to, 1)
  memref.store(%next, 0, %y)
}
kernel "first" block_size=64 {
  param %out : ptr<f32>
  %last = scf.while(1.5) do(%x) {
    %again = arith.fcmp(%x, 100.0, pred="olt")
    %y = func.call(%x, callee=@square)
    scf.yield(%again, %y)
  }
  func.call(%out, %last, callee=@put)
}
kernel "second" {
  %t = gpu.thread_id()
  %pair = fuzz.slide(%t, window={size=3, edges=["WRAP", "CLAMP"]}, edge="CLAMP") step(%x) {
    %y = arith.add(%x, -1)
    scf.yield(%y)
  }
  %zero = parts.zeros(type=fuzz.pair<i32, {size=3, edges=["WRAP", "CLAMP"]}>)
  %either = arith.select(true, %pair, %zero)
}
"""
TARGET = get_target("gfx942")
LITERALS = re.split(
    r"\s*;\s*",
    """0; -1; 1; 64; 2147483648; 99999999999999999999999; 1.5; nan; -inf; none; true; "x"; ""; []; [0]; [-1]; [[1]];
    ["a"]; [f32]; [1.5]; [none]; f32; i1; i64; bf16; vec<i1, 2>; vec<f16, 256>; ptr<f32>; smem<f32, [1]>; i32 1;
    {}; {size=1}; {size={size=1}}; {size=1, size=2}; {size=1, edges=[0, 9]}; "WRAP"; @square; @put; @nothing;
    fuzz.pair<f32, {size=1}>; fuzz.pair<ptr<f32>, [1, []]>; fuzz.pair; vreg<f32>; vmask; f64 1e400; u64 -1;
    "n"; "i[0]"; "i[1] - 1"; "n//0"; "i[0]*n"; "-n"; "min(n, 3)"; ["n", 0]; ["i[0]", "i[0]"];
    [1, 0]; [4, 4]; 4611686018427387904;
    tensor<f32, []>; tensor<i1, ["n", 3]>; tile<f32, []>; tile<i1, [4, 4]>; {lanes=[]}; {lanes=[[1]], waves=[[1]]}""",
)


def thread_seeds():
    parts = [part for path in sorted(TESTS.rglob("*.pyir")) for part in path.read_text().split("// -----")]
    return [MODULE, *[re.sub("//.*", "", part) for part in parts]]


def generated(level, count):
    return (LEVELS[level](seed, TARGET, "sim", exact=True) for seed in range(count))


def tile_seeds():
    for case in generated("tile", 50):
        yield case.text
        pyir.Pipeline("tile-layouts").run(case.kernel, TARGET)
        yield str(case.kernel)


def formula_seeds():
    return (case.text for case in generated("tensor", 80))


def program_seeds():
    return (str(Runner(case.kernel).program(TARGET, case.graph.sizes)) for case in generated("tensor", 40))


@functools.cache
def ops_of(dialects):
    return [pyir.registry.get(name) for name in pyir.registry.names() if name.partition(".")[0] in dialects]


def random_op(rng, op, names):
    operands = [rng.choice(names if rng.random() < 0.8 else LITERALS) for _ in op.args]
    attributes = [
        f"{attr.name}={format_literal(rng.choice(attr.choices)) if attr.choices else rng.choice(LITERALS)}"
        for attr in op.attrs
        if rng.random() < 0.8
    ]
    result = rng.choice(["", f"%n{rng.randrange(99)} = "])
    return f"\n{result}{op.name}({', '.join(operands + attributes)})"


def edits(rng, text):
    """Mostly with ops of the dialects that the text has, and with its own types, lists and strings."""
    names = re.findall(r"%[\w.]+", text) or ["%x"]
    near = ops_of(frozenset(re.findall(r"(\w+)\.[\w.]+\(", text))) if rng.random() < 0.8 else []
    op = rng.choice(near) if near else pyir.registry.get(rng.choice(pyir.registry.names()))
    return [
        (r"\b[a-z]+\.[\w.]+(?=\()", lambda old: op.name),
        (r"%[\w.]+", lambda old: rng.choice([*names, "_"])),
        (r'(?<=[=<\[ ])(-?\d[\w.]*|"[^"]*"|[iuf]\d+|\[[^\]]*\])', lambda old: rng.choice(LITERALS)),
        (r"%[\w.]+(?=[,)])", lambda old: rng.choice(LITERALS)),
        (r"@\w+|\{[^{}\n]*\}", lambda old: rng.choice([*re.findall(r"@\w+", text), *LITERALS])),
        (r"\n(function|kernel) .*", lambda old: rng.choice(["\nfunction @square {", '\nkernel "first" {'])),
        (r"(?s)\n(function|kernel) .*?\n}", lambda old: rng.choice(["", old + old, old + MODULE[6:]])),
        (r"\n.*", lambda old: rng.choice(["", old + old])),
        (r"\n\s*}", lambda old: random_op(rng, op, names) + old),
        (r"(?<![\w%.])\d+\b", lambda old: str(rng.choice([0, 1, int(old[:99]) + 1, 2 * int(old[:99]), 2**20, 2**31]))),
        *[(own, lambda old, own=own: rng.choice(re.findall(own, text))) for own in (r"\[[^][]*\]", r'"[^"\n]*"')],
        (r"(?<=[ \[])(?:\d+|\"[^\"]*\"|\[[^][]*\]), ", lambda old: rng.choice(["", old + old])),
    ]


def verified(data):
    try:
        module = pyir.parse_module(decode(data, "fuzz"))
    except pyir.ParseError as error:
        assert "deduce function failed" not in str(error), error
        raise
    text = pyir.to_text(module, locations=True)
    try:
        assert pyir.to_text(pyir.parse_module(text), locations=True) == text, "it prints another text"
    except pyir.ParseError as error:
        raise AssertionError(f"its text is refused: {error}") from None
    pyir.verify(module, TARGET)
    return module


def lowered(data):
    """What the verifier accepts must also expand, or be refused in pyir's own words."""
    for kernel in verified(data).entries:
        if any(op.name.startswith("tensor.") for op in kernel.walk()):
            Runner(kernel).program(TARGET, None)
        else:
            pyir.Pipeline("expand").run(kernel, TARGET)


mutate = functools.partial(edited, edits)
SUBJECTS = {
    "thread": Subject(thread_seeds, verified, mutate),
    "tile": Subject(tile_seeds, verified, mutate),
    "formula": Subject(formula_seeds, verified, mutate),
    "program": Subject(program_seeds, verified, mutate, most_bytes=16384),
    "tile-lowered": Subject(tile_seeds, lowered, mutate, most_bytes=3000),
    "formula-lowered": Subject(formula_seeds, lowered, mutate, most_bytes=1500),
}
