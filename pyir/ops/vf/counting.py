"""Ops that count active lanes."""

from __future__ import annotations

from pyir.ir import I32, I64, U8, U16, Trait, Type, Value
from pyir.ops.combine import fold_pairs
from pyir.ops.vf.define import vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import Condition, Conditions, Shares
from pyir.ops.vf.types import INTS, MASK, REGISTER, lane_count, register_of
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import Arg, Attr


def _bits_set(shares: Shares, words: list[Value]) -> Value:
    b = shares.b
    return fold_pairs(b.add, [b.cast(b.popcount(word), I32) for word in words])


def count_all(shares: Shares, conditions: Conditions) -> Value:
    """In how many of the register's lanes the condition holds."""
    return _bits_set(shares, [shares.ballot(condition) for condition in conditions])


def count_before(shares: Shares, conditions: Conditions) -> Value:
    """For each lane, in how many lanes below it the condition holds."""
    b = shares.b
    lower_threads = ~(-1 << b.cast(shares.thread, I64))
    counts = [_bits_set(shares, [shares.ballot(condition) & lower_threads for condition in conditions])]
    for condition in conditions[:-1]:
        counts.append(counts[-1] + b.cast(shares.as_value(condition), I32))
    return shares.join(counts)


@vf_op("Unsqueeze", [Arg("dst", "The counts", register_of(INTS)), Arg("mask", "The lanes to count", MASK)])
def unsqueeze(dst: Type, mask: Type) -> Type:
    """Each lane, active or not, takes the number of active lanes below it."""
    return dst


@lowering(unsqueeze)
def _(wave: Wave, dst: Variable, mask: Variable) -> None:
    wave.write(dst, wave.b.cast(count_before(wave, wave.active(mask, dst.dtype)), dst.dtype))


@vf_op(
    "Histograms",
    [
        Arg("src", "Its 256 bytes are the samples", REGISTER),
        Arg("dst", "The counts, which it adds to", register_of((U16,))),
        Arg("mask", "The active bytes", MASK),
    ],
    [
        Attr("bin_type", str, "BIN0", "Whether lane n is the bin of n, or of n + 128", ("BIN0", "BIN1")),
        Attr("hist_type", str, "ACCUMULATE", "Whether a bin counts smaller samples too", ("ACCUMULATE", "FREQUENCY")),
    ],
    accumulates=True,
    traits=[Trait.RAW_BITS],
)
def histograms(src: Type, dst: Type, mask: Type, *, bin_type: str, hist_type: str) -> Type:
    """Add to each lane of dst the number of active bytes that equal its bin or, by default, are at most that."""
    return dst


def _in_bins(wave: Wave, sample: Value, is_active: Condition, first_bin: Value, *, or_less: bool) -> list[Value]:
    """For each of this thread's bins, a bit for every thread whose `sample` falls in it.

    A ballot for each binary digit gives a thread all the samples, which it compares with its bins from the top down.
    The bins differ only in their last digits, so they share the steps before those.
    """
    b, own_digits = wave.b, wave.count(U16).bit_length() - 1
    equal_and_less = [(wave.ballot(is_active), b.const(0, I64))]
    for digit in reversed(range(8)):
        ones = wave.ballot(b.cmp_ne(sample & (1 << digit), 0))
        digits = (0, 1) if digit < own_digits else [(first_bin >> digit) & 1]
        wanted = [b.cast(-each, I64) for each in digits]  # in every bit
        equal_and_less = [
            (equal & ~(ones ^ bit), less | (equal & ~ones & bit)) for equal, less in equal_and_less for bit in wanted
        ]
    return [equal | less if or_less else equal for equal, less in equal_and_less]


@lowering(histograms)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, *, bin_type: str, hist_type: str) -> None:
    first_bin = wave.lane_indices(U16)[0] + (bin_type == "BIN1") * lane_count(U16)
    samples = zip(wave.split(wave.view(wave.read(src), U8)), wave.bits(mask), strict=True)
    found = [_in_bins(wave, *sample, first_bin, or_less=hist_type == "ACCUMULATE") for sample in samples]
    counts = [_bits_set(wave, list(words)) for words in zip(*found, strict=True)]
    wave.write(dst, wave.read(dst) + wave.b.cast(wave.join(counts), U16))
