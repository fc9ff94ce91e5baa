import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import pyir
from pyir.testing import assert_same_ir

ROOT = Path(__file__).parents[2]
RMSNORM = ROOT / "examples/rmsnorm.py"
BUILDER = "import pyir\nb = pyir.IRBuilder('mine')\n"
PLUGIN = '''
import pyir

@pyir.REGISTER_OP("my.twice", category="Mine", args=[pyir.Arg("x", "[bold]Any[/] float")], pure=True)
def twice(x):
    """x + x."""
    return x

twice.expand(lambda b, x: x + x)

@pyir.REGISTER_PASS("swap")
def swap(kernel):
    return pyir.apply_rules(kernel, [pyir.rule("fmul(x, y) -> fadd(x, y)")])

@pyir.REGISTER_PASS("crash")
def crash(kernel):
    return 1 / 0
'''


@pytest.mark.parametrize(
    ("name", "target", "start"),
    [
        ("k.hsaco", "gfx1100", b"\x7fELF"),
        ("k.ptx", "sm_90", b".target sm_90"),
        ("k.s", "gfx942", b"v_mul_f32"),
        ("k.ll", "gfx942", b"define amdgpu_kernel"),
        ("k.pyir", "gfx942", b"pyir 1"),
    ],
)
def test_compile_writes_the_form_that_the_suffix_names(pyir_command, name, target, start):
    pyir_command("compile", "scale.pyir", "-t", target, "-o", name)
    assert start in Path(name).read_bytes()


def test_compile_reports(pyir_command):
    report = pyir.compile(pyir.load("scale.pyir")).report
    assert pyir_command("compile", "scale.pyir").out == f"{report}\n"
    figures = json.loads(pyir_command("compile", "scale.pyir", "--emit", "json").out)
    assert (figures["kernel"], figures["vgprs"], figures["instructions"]) == (
        "scale",
        report.vgprs,
        report.instructions,
    )


def test_defines_reach_the_build_function(pyir_command):
    text = pyir_command("opt", RMSNORM, "-D", "block_size=64", "-D", "dtype=bf16").out
    assert "block_size=64 {" in text and "ptr<bf16>" in text


@pytest.mark.parametrize(
    ("ending", "selector"),
    [
        ("", ""),
        ("kernel = b.kernel\nother = pyir.IRBuilder('other')", ""),
        ("def build():\n    return b\nif __name__ == '__main__':\n    raise SystemExit(3)", ""),
        ("def make():\n    return b.kernel\nkernel = pyir.IRBuilder('other')", ":make"),
        ("print('chatter')\nimport argparse\nargparse.ArgumentParser().parse_args()", ""),
    ],
)
def test_finds_the_kernel_in_a_python_file(pyir_command, ending, selector):
    Path("source.py").write_text(BUILDER + ending)
    assert pyir.parse(pyir_command("opt", "source.py" + selector).out).name == "mine"


@pytest.mark.parametrize(
    ("ending", "first_line", "quoted"),
    [
        ("x = (1 +\n", "source.py:3:5: error: SyntaxError", "x = (1 +"),
        ("x = 1 + nothing", "source.py:3:9: error: NameError", "x = 1 + nothing"),
        ("import json\njson.loads('{')", "source.py:4:1: error: JSONDecodeError", "json.loads('{')"),
        ("b.fadd(b.thread_id_x(), 1)", "source.py:3: error: arith.fadd: operand a must be", "b.fadd("),
        ("def build(n):\n    pass", "source.py:3: error: build(): missing a required argument: 'n'", "def build"),
        ("def build():\n    pass", "source.py:3: error: build must give a kernel or a builder", "def build"),
        ("raise SystemExit(0)", "source.py:3:1: error: SystemExit", "raise"),
    ],
)
def test_a_mistake_in_python_gets_file_line_and_caret(pyir_command, ending, first_line, quoted):
    Path("source.py").write_text(BUILDER + ending)
    message, line, caret = pyir_command("compile", "source.py", status=1).err.splitlines()
    assert message.startswith(first_line) and quoted in line and caret.strip() == "^"


def test_a_mistake_in_text_gets_file_line_and_caret(pyir_command):
    Path("bad.pyir").write_text(Path("scale.pyir").read_text().replace("(%v, %factor)", "(%v, %factr)"))
    assert pyir_command("compile", "bad.pyir", "-o", "out.hsaco", status=1).err.splitlines() == [
        "bad.pyir:10:23: error: %factr is used before it is defined",
        "    %w = arith.fmul(%v, %factr)",
        "                        ^",
    ]
    assert not Path("out.hsaco").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile missing.pyir", "pyir: error: cannot read missing.pyir: No such file"),
        ("compile missing.py", "pyir: error: cannot read missing.py: No such file"),
        ("compile .", "Is a directory"),
        ("compile scale.pyir -t gfx943", "did you mean 'gfx942'"),
        ("compile scale.pyir -o k.ptx", "gfx942 compiles to hsaco, not ptx"),
        ("compile scale.pyir -o k.bin", "give --emit"),
        ("compile scale.pyir -o nowhere/k.s", "cannot write nowhere/k.s"),
        ("compile scale.pyir --emit llmv", "did you mean 'llvm'"),
        ("compile scale.pyir -D n=1", "scale.pyir is a text file"),
        ("opt scale.pyir -p fold,csee", "<pipeline>:1:6: error: unknown pass 'csee'; did you mean 'cse'"),
        ("ops arith.fadf", "did you mean 'arith.fa"),
        ("passes flod", "did you mean 'fold'"),
        ("--load missing.py ops", "cannot read missing.py"),
    ],
)
def test_other_mistakes(pyir_command, arguments, message):
    assert message in pyir_command(*arguments.split(), status=1).err


def test_a_misspelt_option_exits_with_2(pyir_command):
    assert "--target" in pyir_command("compile", "scale.pyir", "--targt", "gfx942", status=2).err


def test_verify_reports_every_finding_of_every_file(pyir_command):
    text = Path("scale.pyir").read_text()
    Path("bad.pyir").write_text(text.replace("}", "memref.store(%x, %i, %w)\nmemref.store(%x, %t, %w)\n}"))
    done = pyir_command("verify", "bad.pyir", "scale.pyir", "-t", "all", status=1)
    assert [line.partition(" ")[0] for line in done.err.splitlines()[::3]] == ["bad.pyir:12:1:", "bad.pyir:13:1:"]
    assert done.out == "scale.pyir: ok\n"


def test_verify_holds_a_kernel_to_a_targets_limits(pyir_command):
    text = 'pyir 1\nkernel "big" {\n%s = memref.alloc(type=smem<f32, [20000]>)\n}'
    pyir_command("verify", "-", "-t", "gfx950", stdin=text)
    assert "<stdin>:3:1: error" in pyir_command("verify", "-", "-t", "gfx942", stdin=text, status=1).err


def test_opt_works_in_a_shell_pipe(pyir_command):
    command = f'"{sys.executable}" -m pyir opt'
    piped = f'{command} "{RMSNORM}" -p fold | {command} -p "repeat(cse,dce)"'
    done = subprocess.run(piped, shell=True, cwd=ROOT, capture_output=True, text=True, check=True)
    kernel = pyir.parse(pyir_command("opt", RMSNORM).out)
    assert any(stats.changes for stats in pyir.Pipeline("fold,repeat(cse,dce)").run(kernel))
    assert_same_ir(done.stdout, kernel)


def test_opt_keeps_its_commentary_out_of_the_result(pyir_command):
    done = pyir_command("opt", "scale.pyir", "-p", "fold,cse", "--print-changes", "--print-stats", "--verify-each")
    assert "arith.add" not in done.out and pyir.parse(done.out).name == "scale"
    assert "after fold" in done.err and "after cse" not in done.err and "(total)" in done.err


def test_opt_names_the_pass_that_changes_a_result(pyir_command):
    Path("plugin.py").write_text(PLUGIN)
    arguments = ["--load", "plugin.py", "x=arange:4", "y=zeros:x", "factor=3"]
    done = pyir_command("opt", "scale.pyir", "-p", "fold,swap,dce", *arguments, "--reproducer", "r.pyir", status=1)
    assert "the pass swap changes a result: y[0] is 3.0, not 0.0" in done.err
    assert "the pass swap changes a result" in pyir_command("opt", "r.pyir", *arguments, status=1).err


def test_a_failing_pass_leaves_a_reproducer_that_fails_again(pyir_command):
    Path("plugin.py").write_text(PLUGIN)
    err = pyir_command("--load", "plugin.py", "opt", "scale.pyir", "-p", "fold,crash", status=1).err
    assert err.startswith("plugin.py:17:12: error: the pass crash failed: ZeroDivisionError")
    reproducer = Path(err.split()[-1])
    assert reproducer.read_text().startswith("// pipeline: crash\n") and "arith.add" not in reproducer.read_text()
    assert "the pass crash failed" in pyir_command("--load", "plugin.py", "opt", reproducer, status=1).err


def test_a_loaded_op_lists_parses_runs_and_compiles(pyir_command):
    Path("plugin.py").write_text(PLUGIN)
    Path("k.pyir").write_text(Path("scale.pyir").read_text().replace("arith.fmul(%v, %factor)", "my.twice(%v)"))
    assert "unknown op 'my.twice'" in pyir_command("verify", "k.pyir", status=1).err
    assert pyir_command("--load", "plugin.py", "ops", "mine").out.split()[3:] == ["my.twice", "Mine", "x", "+", "x."]
    assert "[bold]Any[/] float" in pyir_command("ops", "my.twice").out
    assert "[0. 2. 4. 6.]" in pyir_command("run", "k.pyir", "x=arange:4", "y=zeros:4", "factor=0").out
    assert "v_add_f32" in pyir_command("compile", "k.pyir", "--emit", "asm").out


def test_a_loaded_file_that_the_source_also_imports_runs_once(pyir_command):
    Path("my_dialect.py").write_text(PLUGIN)
    Path("source.py").write_text("import my_dialect\n" + BUILDER + "b.my.twice(b.const_f32(1))")
    assert "my.twice" in pyir_command("--load", "my_dialect.py", "opt", "source.py", "--load", "./my_dialect.py").out


def test_listings(pyir_command):
    def first_column(*arguments):
        return [line.split()[0] for line in pyir_command(*arguments).out.split("\n\n")[0].splitlines()[1:]]

    assert first_column("ops") == pyir.registry.names()
    assert first_column("passes") == pyir.passes.pass_names()
    assert first_column("targets") == list(pyir.TARGETS)
    assert "nvvm.shfl" in set(first_column("ops", "-t", "sm_90")) - set(first_column("ops", "-t", "gfx942"))
    assert "`until`" in pyir_command("passes", "expand").out


def test_the_commands_in_the_manual_work(pyir_command):
    block = (ROOT / "docs/cli.md").read_text(encoding="utf-8").split("```")[1].removeprefix("sh\n")
    for line in block.splitlines():
        piped = ""
        for command in line.split(" | "):
            words = [ROOT / word if word.startswith("examples/") else word for word in shlex.split(command)[1:]]
            piped = pyir_command(*words, stdin=piped).out
    assert all(Path(name).stat().st_size for name in ("rmsnorm.hsaco", "y.npy", "rmsnorm.pyir", "rmsnorm.html"))
