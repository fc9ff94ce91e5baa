"""rocke's `ckdsl.ir` text. What parses must print to `.pyir` text that parses the same."""

import functools
import random
import re

from parsers import TESTS, Subject, edited
from parsers.pyir_text import verified
from pyir.frontend.rocke.reader import OPS

SEEDS = [path.read_text() for path in sorted(TESTS.rglob("*.ckir"))]
KEYS = sorted({*re.findall(r"\w+(?= = [ifbsl]:)", "".join(SEEDS))})
TYPES = [
    *["i1", "i8", "u8", "i32", "i64", "f16", "f32", "f64", "tf32", "fp8e4m3", "i4"],
    *["vec<i1x4>", "vec<i32x4>", "vec<f32x0>", "vec<f32x1>", "vec<f32x4>", "vec<f16x256>", "vec<fp8e4m3x4>"],
    *["ptr<f32,global>", "ptr<i1,global>", "ptr<f32,lds>", "smem<f32, [4]>", "smem<f16, [64x8]>"],
]
LITERALS = [
    *["i:0", "i:-1", "i:1", "i:3", "i:64", "i:4294967296", "i:" + "9" * 300, "f:1.5", "f:nan", "f:-inf", "b:true"],
    *['s:""', 's:"%t"', 's:"%"', 's:"release"', "l:[ ]", "l:[ i:1 ]", "{ }", 'l:[ { name = s:"%v", type = s:"i1" } ]'],
    *[f's:"{type}"' for type in TYPES],
]


def edits(rng, text):
    used = [*re.findall(r"%\w+(?=,| \))", text), "%x"]
    return [
        (r"\b[a-z]+\.\w+(?= \()", lambda old: rng.choice(sorted(OPS))),
        (r"%\w+(?=,| \))", lambda old: rng.choice(sorted({*used}))),
        (r"\([^()\n]*\)", lambda old: f"( {', '.join(rng.choices(used, k=rng.randrange(5)))} )"),
        (r"(?<= : )\w+(<[^>]*>)?", lambda old: rng.choice(TYPES)),
        (r'\b[ifbs]:("[^"]*"|[^\s,]+)', lambda old: rng.choice(LITERALS)),
        (r"\w+(?= = [ifbsl]:)", lambda old: rng.choice(KEYS)),
        (r"%\w+ : [^=\n]*= | \{ .*", lambda old: ""),
        (r"\n.*", lambda old: rng.choice(["", old + old, old + "\nscf.yield (  )", old + "\ncf.return (  )"])),
    ]


def excerpt(rng, text):
    """A long seed with few of the results that nothing uses, since each input is read whole."""
    used = {*re.findall(r"%\w+(?=,| \))", text)}
    lines = re.findall(r"(?m)^(\s*(%\w+)?.*\n)", text)
    is_needed = re.compile(r"^[^(]*$|scf\.").search
    return "".join(line for line, name in lines if name in used or is_needed(line) or rng.random() < 0.1)


def seeds():
    return [excerpt(random.Random(seed), text) for text in SEEDS for seed in range(30)]


SUBJECTS = {"ckdsl": Subject(seeds, verified, functools.partial(edited, edits))}
