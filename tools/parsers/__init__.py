"""Seeds, mutations and a property for each parser. tools/fuzz_parser.py runs them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).parents[2] / "tests"
TOKEN = re.compile(r"\w+|->|//|\.\.\.|\{\{|\}\}|\[\[|\]\]|\s+|.")
ODD = ["0", "-1", "1e999", "nan", "2147483648", "9" * 20, "9" * 5000, "0x", "1_0", "1j", "None", "True", "if", '"', "'"]
ODD += ["\\", "\0", "\n", "\t", "\u00b2", "\u0663", "\u212a", "\ufb01", "\u2028", "\udc80", "*", "**", "()", "[]", "{}"]


def text_of(data):
    """As Python decodes a command line."""
    return data.decode(errors="surrogateescape")


def with_other_tokens(rng, text, seeds):
    """A run of tokens is dropped, repeated, nested in itself, or replaced by an odd one or by a run of a seed's."""
    tokens, other = TOKEN.findall(text), TOKEN.findall(rng.choice(seeds))
    start, first = rng.randint(0, len(tokens)), rng.randint(0, len(other))
    end = start + rng.choice([0, 1, 1, 1, 2, 3, 8])
    before, run, after = "".join(tokens[:start]), "".join(tokens[start:end]), "".join(tokens[end:])
    times = rng.choice([2, 2, 2, 2, 3, 20, 150, 1500])
    if rng.random() < 0.1:
        return before * times + run + after * times
    borrowed = "".join(other[first : first + rng.choice([1, 1, 2, 6])])
    return before + rng.choice(["", run * times, rng.choice(ODD), text, borrowed, borrowed, borrowed]) + after


def edited(edits, rng, text, seeds):
    """After one of `edits(rng, text)`: each is a pattern, and a function that gives what replaces one match."""
    if rng.random() < 0.05:
        return with_other_tokens(rng, text, seeds)
    pattern, replace = rng.choice(edits(rng, text))
    if not (matches := list(re.finditer(pattern, text))):
        return text
    match = rng.choice(matches)
    return text[: match.start()] + replace(match[0]) + text[match.end() :]


class Subject(NamedTuple):
    """`check(bytes)` may raise `pyir.Error` and nothing else. Seeds are text, and binary ones as `text_of` gives."""

    seeds: Callable
    check: Callable
    mutate: Callable = with_other_tokens
    most_bytes: int = 8192
