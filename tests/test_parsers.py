"""tools/parsers/, which the fuzzer runs, and inputs that once escaped a parser as an error of Python's."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pyir
from pyir.cli.bindings import bind_arguments
from pyir.frontend.arrays import scalar_type
from pyir.index.expr_text import parse
from pyir.passes import rule
from pyir.testing import assert_rejects

ROOT = Path(__file__).parent.parent
DEEP = "-(" * 190 + "-" * 1400 + "n" + ")" * 190  # too much for the stack of Python's parser
FIRST_SEEDS = """
from parsers import files, pyir_text, rocke_text, strings
for module in (files, pyir_text, rocke_text, strings):
    for name, subject in module.SUBJECTS.items():
        subject.check(next(iter(subject.seeds())).encode(errors="surrogateescape"))
        print(name)
"""


def test_each_parser_accepts_its_first_seed(tmp_path):
    """In a process of its own, as the seeds register an op, a type and a pass."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tools")])}
    command = [sys.executable, "-c", FIRST_SEEDS]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tool = (ROOT / "tools/fuzz_parser.py").read_text()
    assert done.stdout and all(f'"{name}": (' in tool for name in done.stdout.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add(x, {}) -> x", "an operand is a call, a name or a number, not {}"),
        ("add(x, 0) -> 'x'", "an operand is a call"),
        ("add(x, {[]: 1}) -> x", "not written as calls"),
        ("add(_, 0) -> _", "the pattern has no name '_'"),
        ("add(x, *f(y)) -> x", r"\* goes before a name"),
        pytest.param(f"add(x, {DEEP}) -> x", "not written as calls", id="deep"),
    ],
)
def test_a_rule_is_refused_when_it_is_made(text, message):
    with pytest.raises(pyir.RegistrationError, match=message):
        rule(text)


def test_a_deep_index_expression():
    with pytest.raises(ValueError, match="it nests too deeply"):
        parse(DEEP)


def test_a_dtype_with_a_malformed_shape():
    with pytest.raises(pyir.UsageError, match="the dtype cannot be"):
        scalar_type("2)i4,f8")


def test_a_regular_expression_that_overflows():
    with pytest.raises(pyir.UsageError, match="not a regular expression"):
        assert_rejects("pyir 1", match="a{99999999999}")


def test_an_array_that_fits_in_memory_but_cannot_be_filled(monkeypatch):
    def exhausted(size):
        raise MemoryError

    kernel = pyir.parse('pyir 1\nkernel "k" {\n  param %x : ptr<i8>\n}')
    monkeypatch.setattr(np, "arange", exhausted)
    with pytest.raises(pyir.UsageError, match="too large"):
        bind_arguments(kernel, ["x=arange:8"], [])
