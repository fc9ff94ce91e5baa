"""What a kernel prints."""

import numpy as np
import pytest

import pyir
from pyir import BF16, F16, F32, F64, I8, I32, I64, U8, U64, IRBuilder, PtrType, VectorType
from pyir.ops import printing as op
from pyir.runtime import printing
from pyir.runtime.sim import printing as simulated

ODD_TEXT = '100%% "quoted" \\ {} {0} \0 é 漢 \n'


def greeting():
    b = IRBuilder("greeting", block_size=1)
    b.printf(ODD_TEXT)
    return b.kernel


def test_text_stays_text(one_device, capsys):
    kernel = pyir.parse(str(greeting()))
    one_device.launch(kernel, 2, [])
    assert capsys.readouterr().out == ODD_TEXT.replace("%%", "%") * 2
    assert "quoted" not in pyir.compile(kernel, one_device.target).llvm


def test_lines_come_by_block_and_thread(each_wave_size, capsys):
    b = IRBuilder("lines", block_size=70)
    x, scale, t = b.param("x", PtrType(F32)), b.param("scale", I8), b.thread_id_x()
    with b.scf_if(b.cmp_eq(t % 33, 0)):
        b.printf("block %d,%d thread %2d:", b.block_id_x(), b.block_id_y(), t)
        with b.scf_for(0, t // 33, 1) as i:
            b.printf(" %.2f", b.global_load(x, i) * b.cast(scale, F32))
        b.printf("\n")
    for _ in range(2):
        each_wave_size.launch(b.kernel, (2, 2), [np.array([0.25, -1], np.float32), 2])
        rows = [" 0:", "33: 0.50", "66: 0.50 -2.00"]
        expected = [f"block {x},{y} thread {row}" for y in range(2) for x in range(2) for row in rows]
        assert capsys.readouterr().out.splitlines() == expected


def test_conversions(one_device, capsys):
    b = IRBuilder("conversions", block_size=1)
    cases = [
        ("%d", -5, I8, "-5"),
        ("%u", -5, I8, "251"),
        ("%hhu", 200, U8, "200"),
        ("%#010x", -2, I32, "0xfffffffe"),
        ("%+lld", 2**62, I64, "+4611686018427387904"),
        ("%i", 2**64 - 1, U64, "18446744073709551615"),
        ("%-4X|", 171, I32, "AB  |"),
        ("%d", True, pyir.I1, "1"),
        ("%f", 0.1, F16, "0.099976"),
        ("%g", 0.1, BF16, "0.100098"),
        ("%.17g", 0.1, F64, "0.10000000000000001"),
        ("%e", -np.inf, F32, "-inf"),
        ("%5.1f", 448, pyir.F8E4M3, "448.0"),
        ("%.1f", 1.5, VectorType(F16, 3), "[1.5, 1.5, 1.5]"),
        ("%d", True, VectorType(pyir.I1, 2), "[1, 1]"),
    ]
    b.printf(";".join(case[0] for case in cases), *[b.const(value, type) for _, value, type, _ in cases])
    b.printf(";%d;%g", 7, 2.5)
    one_device.launch(b.kernel, 1, [])
    assert capsys.readouterr().out.split(";") == [*[case[3] for case in cases], "7", "2.5"]


def test_what_does_not_fit_is_counted(one_device, capsys, monkeypatch):
    for module in (op, printing, simulated):
        monkeypatch.setattr(module, "RECORDS", 50)
    b = IRBuilder("flood", block_size=32)
    b.printf("%d\n", b.block_id_x() * 32 + b.thread_id_x())
    with pytest.warns(RuntimeWarning, match="called 96 times, but a launch keeps 50") as caught:
        one_device.launch(b.kernel, 3, [])
    numbers = [*map(int, capsys.readouterr().out.split())]
    assert len(numbers) == 50 and numbers == sorted(set(numbers) & set(range(96))) and len(caught) == 1


def test_the_simulator_shows_what_came_before_a_finding(capsys):
    b = IRBuilder("dying", block_size=1)
    b.printf("last words")
    b.trap()
    with pytest.raises(pyir.SimulationError):
        pyir.launch(b.kernel, 1)
    assert capsys.readouterr().out == "last words"


@pytest.mark.parametrize(
    ("format", "values", "message"),
    [
        ("%d %d", [1], "takes 2 values, got 1"),
        ("none", [1], "takes 0 values, got 1"),
        ("%d", [1.0], "%d takes an integer, but value 1 is f32"),
        ("%d %.2f", [1, 1], "%.2f takes a float, but value 2 is i32"),
        ("%s", [1], "has '%s'"),
        ("%n", [1], "has '%n'"),
        ("%*d", [1, 1], r"has '%\*d'"),
        ("%999999999d", [1], "has '%99999'"),
        ("50%", [], "has '%'"),
        ("\ud800", [], "surrogate"),
        ("%d" * 65, [1] * 65, "at most 256 bytes"),
        (b"bytes", [], "format"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_the_format_is_checked_when_the_call_is_built(format, values, message):
    b = IRBuilder("bad")
    with pytest.raises(pyir.UsageError, match=message) as caught:
        b.printf(format, *values)
    assert caught.value.location.file == __file__ and not list(b.kernel.walk())
