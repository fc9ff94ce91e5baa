import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyir.testing import check_file

KERNEL = """pyir 1
kernel "k" block_size=4 {
  param %out : ptr<i32>
  %t = gpu.thread_id()
  %zero = arith.constant(value=i32 0)
  %i = arith.add(%t, %zero)
  memref.store(%out, %i, %t)
}
"""
READONLY = KERNEL.replace("ptr<i32>", "ptr<i32> readonly")
FOLDED = """expected-output:
pyir 1
kernel "k" block_size=4 {
  param %p : ptr<i32>
  %0 = gpu.thread_id()
  memref.store(%p, %0, %0)
}"""


def commented(text):
    return "".join(f"// {line}\n" for line in text.splitlines())


@pytest.fixture
def run(tmp_path):
    def run_text(text):
        (tmp_path / "case.pyir").write_bytes(text.encode())
        check_file(tmp_path / "case.pyir")

    return run_text


@pytest.mark.parametrize(
    "checks",
    [
        "CHECK: gpu.thread_id\nCHECK-NEXT: arith.constant\nCHECK-NOT: thread_id",
        "CHECK: [[T:%\\w+]] =   gpu.thread_id\nCHECK: store(%out, {{%.*}}, [[T]])",
        "CHECK-COUNT-3: {{ = [a-z]+\\.}}\nCHECK-NEXT: store",
        "pipeline: fold\nCHECK-NOT: arith",
        "pipeline: fold\n" + FOLDED,
    ],
)
def test_checks_that_hold(run, checks):
    run(commented(checks) + KERNEL)
    run("\ufeff" + (commented(checks) + KERNEL).replace("\n", " \t\r\n"))


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ("CHECK: store\nCHECK: thread_id", "case.pyir:2:4: no further line matches"),
        ("CHECK: thread_id\nCHECK-NEXT: arith.add", "the next line does not match"),
        ("CHECK-NOT: constant\nCHECK: store", "case.pyir:1:4: found '%zero"),
        ("CHECK: thread_id\nCHECK-NOT: store", "found 'memref.store"),
        ("CHECK-COUNT-2: thread_id", "no further line"),
        ("CHECK: [[Z:%\\w+]] = arith.constant\nCHECK: store(%out, [[Z]]", "no further line"),
        ("CHECK: [[T]]", "no earlier line captures T"),
        ("CHECK: {{(}}", "bad regular expression"),
        ("CHECK: {{a{99999999999}}}", "bad regular expression"),
        pytest.param("CHECK: {{" + "(" * 900 + ")" * 900 + "}}", "bad regular expression", id="deep"),
        pytest.param(f"CHECK-COUNT-{'9' * 5000}: thread_id", "no further line", id="many"),
        ("CHECK:", "the pattern is empty"),
        ("CHECK-NXT: store", "did you mean 'CHECK-NEXT'"),
        ("expected-eror {{x}}", "did you mean 'expected-error'"),
        ("expected-error {{anything}}", "no error on line 2"),
        (FOLDED, "the kernels differ"),
    ],
)
def test_checks_that_fail(run, checks, message):
    with pytest.raises(AssertionError, match=message):
        run(commented(checks) + KERNEL)


@pytest.mark.parametrize(
    "marked",
    [
        "memref.store(%out, %i, %t) // expected-error {{declared readonly}}",
        "// expected-error: declared readonly\n\n memref.store(%out, %i, %t)",
        "// expected-error @+1 {{declared readonly}}\n memref.store(%out, %i, %t)",
        "memref.store(%out, %i, %t)\n // expected-error@above {{declared readonly}}",
    ],
)
def test_an_expected_error_belongs_to_a_line(run, marked):
    text = READONLY.replace("memref.store(%out, %i, %t)", marked)
    run(KERNEL + "// -----\n" + text)
    with pytest.raises(AssertionError, match="unexpected error"):
        run(text.replace("declared", "said"))
    with pytest.raises(AssertionError, match="no output to check"):
        run(text + "// CHECK: store")


def test_an_error_on_another_line_is_unexpected(run):
    with pytest.raises(AssertionError, match=r"no error on line 4(.|\n)*case.pyir:7:3: unexpected error"):
        run(READONLY.replace("thread_id()", "thread_id() // expected-error {{readonly}}"))


def test_the_plugin_runs_files_in_a_project_without_hypothesis(tmp_path):
    (tmp_path / "hypothesis.py").write_text("raise ImportError('not installed')")
    (tmp_path / "two.pyir").write_text(
        f"// pipeline: fold\n// CHECK-NOT: add\n{KERNEL}// -----\n// CHECK: add\n{KERNEL}"
    )
    (tmp_path / "data.pyir").write_text("not a test, and not even a kernel")
    (tmp_path / "test_kit.py").write_text(f"from pyir.testing import *\ndef test(): assert_verifies({KERNEL!r})")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pyir.testing.plugin"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "1 failed, 2 passed" in output and "two.pyir:12:4: no further line matches" in output
