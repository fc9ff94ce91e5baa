"""Fuzzes the parsers, the printer and the verifier with atheris: `python tools/fuzz_parser.py -max_total_time=600`.

The inputs are in pyir's form and in rocke's; `--only pyir` or `--only ckdsl` keeps to one.
Any input may be refused, but only with pyir's own error; and what parses must print to text that parses the same.
"""

import argparse
import contextlib
import enum
import random
import re
import sys
from pathlib import Path
from typing import NamedTuple

import atheris

with atheris.instrument_imports(
    include=["pyir.text", "pyir.frontend.rocke", "pyir.ir", "pyir.registry", "pyir.passes.verifier"]
):
    import pyir
    from pyir.frontend.rocke.reader import OPS as ROCKE_OPS
    from pyir.ir.literals import format_literal
    from pyir.text.files import decode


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
TESTS = Path(__file__).parents[1] / "tests"
FILES = TESTS.rglob("*.pyir")
SEEDS = [re.sub("//.*", "", part) for path in FILES for part in path.read_text().split("// -----")]
OPS = [pyir.registry.get(name) for name in pyir.registry.names()]
LITERALS = re.split(
    r"\s*;\s*",
    """0; -1; 1; 64; 2147483648; 99999999999999999999999; 1.5; nan; -inf; none; true; "x"; ""; []; [0]; [-1]; [[1]];
    ["a"]; [f32]; [1.5]; [none]; f32; i1; i64; bf16; vec<i1, 2>; vec<f16, 256>; ptr<f32>; smem<f32, [1]>; i32 1;
    {}; {size=1}; {size={size=1}}; {size=1, size=2}; {size=1, edges=[0, 9]}; "WRAP"; @square; @put; @nothing;
    fuzz.pair<f32, {size=1}>; fuzz.pair<ptr<f32>, [1, []]>; fuzz.pair; vreg<f32>; vmask; f64 1e400; u64 -1""",
)

ROCKE_SEEDS = [path.read_text() for path in sorted(TESTS.rglob("*.ckir"))]
ROCKE_KEYS = sorted({*re.findall(r"\w+(?= = [ifbsl]:)", "".join(ROCKE_SEEDS))})
ROCKE_TYPES = [
    *["i1", "i8", "u8", "i32", "i64", "f16", "f32", "f64", "tf32", "fp8e4m3", "i4"],
    *["vec<i1x4>", "vec<i32x4>", "vec<f32x0>", "vec<f32x1>", "vec<f32x4>", "vec<f16x256>", "vec<fp8e4m3x4>"],
    *["ptr<f32,global>", "ptr<i1,global>", "ptr<f32,lds>", "smem<f32, [4]>", "smem<f16, [64x8]>"],
]
ROCKE_LITERALS = [
    *["i:0", "i:-1", "i:1", "i:3", "i:64", "i:4294967296", "i:" + "9" * 300, "f:1.5", "f:nan", "f:-inf", "b:true"],
    *['s:""', 's:"%t"', 's:"%"', 's:"release"', "l:[ ]", "l:[ i:1 ]", "{ }", 'l:[ { name = s:"%v", type = s:"i1" } ]'],
    *[f's:"{type}"' for type in ROCKE_TYPES],
]


def random_op(rng, names):
    op = rng.choice(OPS)
    operands = [rng.choice(names if rng.random() < 0.8 else LITERALS) for _ in op.args]
    attributes = [
        f"{attr.name}={format_literal(rng.choice(attr.choices)) if attr.choices else rng.choice(LITERALS)}"
        for attr in op.attrs
        if rng.random() < 0.8
    ]
    result = rng.choice(["", f"%n{rng.randrange(99)} = "])
    return f"\n{result}{op.name}({', '.join(operands + attributes)})"


def pyir_edits(rng, text, names):
    return [
        (r"\b[a-z]+\.[\w.]+(?=\()", lambda old: rng.choice(OPS).name),
        (r"%[\w.]+", lambda old: rng.choice([*names, "_"])),
        (r'(?<=[=<\[ ])(-?\d[\w.]*|"[^"]*"|[iuf]\d+|\[[^\]]*\])', lambda old: rng.choice(LITERALS)),
        (r"%[\w.]+(?=[,)])", lambda old: rng.choice(LITERALS)),
        (r"@\w+|\{[^{}\n]*\}", lambda old: rng.choice([*re.findall(r"@\w+", text), *LITERALS])),
        (r"\n(function|kernel) .*", lambda old: rng.choice(["\nfunction @square {", '\nkernel "first" {'])),
        (r"(?s)\n(function|kernel) .*?\n}", lambda old: rng.choice(["", old + old, old + MODULE[6:]])),
        (r"\n.*", lambda old: rng.choice(["", old + old])),
        (r"\n\s*}", lambda old: random_op(rng, names) + old),
    ]


def rocke_edits(rng, text, names):
    used = [*re.findall(r"%\w+(?=,| \))", text), names[0]]
    return [
        (r"\b[a-z]+\.\w+(?= \()", lambda old: rng.choice(sorted(ROCKE_OPS))),
        (r"%\w+(?=,| \))", lambda old: rng.choice(sorted({*used}))),
        (r"\([^()\n]*\)", lambda old: f"( {', '.join(rng.choices(used, k=rng.randrange(5)))} )"),
        (r"(?<= : )\w+(<[^>]*>)?", lambda old: rng.choice(ROCKE_TYPES)),
        (r'\b[ifbs]:("[^"]*"|[^\s,]+)', lambda old: rng.choice(ROCKE_LITERALS)),
        (r"\w+(?= = [ifbsl]:)", lambda old: rng.choice(ROCKE_KEYS)),
        (r"%\w+ : [^=\n]*= | \{ .*", lambda old: ""),
        (r"\n.*", lambda old: rng.choice(["", old + old, old + "\nscf.yield (  )", old + "\ncf.return (  )"])),
    ]


def excerpt(rng, text):
    """A long seed with few of the results that nothing uses, since each input is read whole."""
    used = {*re.findall(r"%\w+(?=,| \))", text)}
    lines = re.findall(r"(?m)^(\s*(%\w+)?.*\n)", text)
    is_needed = re.compile(r"^[^(]*$|scf\.").search
    return "".join(line for line, name in lines if name in used or is_needed(line) or rng.random() < 0.1)


def mutate(data, most, seed):
    """Mostly whole tokens and lines, because random bytes seldom get past the first line."""
    rng, text = random.Random(seed), data.decode(errors="replace")
    names = re.findall(r"%[\w.]+", text)
    if not names or rng.random() < 0.05:
        forms = {"pyir": rng.choice([MODULE, rng.choice(SEEDS)]), "ckdsl": excerpt(rng, rng.choice(ROCKE_SEEDS))}
        text = forms[OPTIONS.only or rng.choice([*forms])]
        names = re.findall(r"%[\w.]+", text) or ["%x"]
    elif rng.random() < 0.2:
        return atheris.Mutate(data, most)
    pattern, replace = rng.choice((rocke_edits if text.startswith("ckdsl") else pyir_edits)(rng, text, names))
    if matches := list(re.finditer(pattern, text)):
        match = rng.choice(matches)
        text = text[: match.start()] + replace(match[0]) + text[match.end() :]
    return text.encode()[:most]


def check(data):
    try:
        module = pyir.parse_module(decode(data, "fuzz"))
    except pyir.ParseError as error:
        assert "deduce function failed" not in str(error)
        return
    text = pyir.to_text(module, locations=True)
    assert pyir.to_text(pyir.parse_module(text), locations=True) == text
    for routine in module:
        with contextlib.suppress(pyir.VerifyError):
            pyir.verify(routine, "gfx942")


if __name__ == "__main__":
    pyir.verify(pyir.parse_module(MODULE)["first"])  # a seed that is refused would teach nothing
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--only", choices=["pyir", "ckdsl"])
    OPTIONS, others = parser.parse_known_args()
    atheris.Setup([sys.argv[0], "-len_control=0", "-max_len=8192", *others], check, custom_mutator=mutate)
    atheris.Fuzz()
