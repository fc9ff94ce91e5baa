"""Finds, and steers round, a fault of LLVM for AMD: a float's negation as a modifier of a packed integer instruction.

Where both halves of an operand come from one register, `bitcast(-x)` of an f16 or bf16 becomes `neg_lo` or `neg_hi`,
which integer instructions do not have. LLVM makes such negations and pairs by itself, so only its output tells.
"""

from __future__ import annotations

import re

import numpy as np

from pyir.codegen.backend import Job

_PACKED_ENCODINGS = (0xD380, 0xCC00)  # the upper half of the first word: before gfx10, and since
_INTEGER_OPCODES = 14
_NEG_HI, _NEG_LO = 0b111 << 8, 0b111 << 29  # in the first word, and in the second
_IN_ASSEMBLY = re.compile(r"^\s+v_pk_\w+_[iub]16 .*\bneg_(?:lo|hi):", re.MULTILINE)
_BITS_OF_HALVES = re.compile(r"(%\w+) = bitcast ((?:half|bfloat|<(\d+) x (?:half|bfloat)>) %\w+) to (.+)")


def negates_integers(image: bytes, job: Job) -> bool:
    """Any word of `image` may look like such an instruction, so the assembly, which costs a second run, decides."""
    words = np.frombuffer(image, "<u4", len(image) // 4)
    first, second = words[:-1], words[1:]
    is_packed_integer = np.isin((first >> 16) & 0xFFF0, _PACKED_ENCODINGS) & ((first >> 16) & 0xF < _INTEGER_OPCODES)
    is_negated = (first & _NEG_HI) | (second & _NEG_LO) != 0
    return bool((is_packed_integer & is_negated).any()) and _IN_ASSEMBLY.search(job.assembly()) is not None


def _hidden(bitcast: re.Match[str]) -> str:
    name, source, lanes, result = bitcast.groups()
    type, zero = f"<{lanes} x i16>" if lanes else "i16", f"{name}.zero"
    lines = [f'{name}.word = call i32 asm "", "=s,0"(i32 0)', f"{zero} = trunc i32 {name}.word to i16"]
    if lanes:
        lines.append(f"{name}.lane = insertelement {type} poison, i16 {zero}, i32 0")
        zero = f"{name}.zeros"
        lines.append(f"{zero} = shufflevector {type} {name}.lane, {type} poison, <{lanes} x i32> zeroinitializer")
    lines += [
        f"{name}.bits = bitcast {source} to {type}",
        f"{name}.hidden = or {type} {name}.bits, {zero}",
        f"{name} = bitcast {type} {name}.hidden to {result}",
    ]
    return "\n  ".join(lines)


def with_hidden_bits(job: Job) -> Job:
    """The bits of each f16 and bf16 are joined with a zero that LLVM cannot see, and so are no float's any more."""
    return Job(_BITS_OF_HALVES.sub(_hidden, job.text), job.target)
