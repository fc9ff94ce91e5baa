"""C programs that run what `pyir export` wrote, on the mock driver. It takes any kernel for y[i] = x[i] + 1."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I32, I64, IRBuilder, PtrType, tile
from pyir.cli.deployment import export
from pyir.ops import host
from pyir.ops.tensor import TensorType

TARGETS = {"cuda": "sm_90", "hip": "gfx942"}
PROGRAM = """
#include "own.h"
#include "own.h"
extern int counts_up, live_modules;
uint64_t *last_launch(void);
_Alignas(256) float x[64] = {1, 2, 3, 4, 5}, y[64], room[256];
%s
int main(void) {
    own_code code;
    START_DRIVER();
    counts_up = 1;
    if (!own_load(&code, "elsewhere") || own_load(&code, ".")) return 1;
    %s
    own_unload(&code);
    return live_modules;
}
"""


@pytest.fixture
def run_c(mock_libraries, tmp_path):
    def run(kind, ir, body, definitions=""):
        source = tmp_path / ("own.py" if isinstance(ir, str) else "own.pyir")
        if isinstance(ir, str):
            source.write_text(ir)
        else:
            pyir.save(ir, source)
        export(str(source), str(tmp_path / "own.h"), TARGETS[kind])
        (tmp_path / "main.c").write_text(PROGRAM % (definitions, body))
        options = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-I", Path(__file__).with_name("mock_headers")]
        subprocess.run(["cc", *options, "main.c", mock_libraries[kind], "-o", "main"], cwd=tmp_path, check=True)
        return subprocess.run("./main", cwd=tmp_path, check=True, capture_output=True, text=True).stdout.split("\n")[
            :-1
        ]

    return run


def counting_up(name="up", names=("x", "y")):
    b = IRBuilder(name, block_size=64)
    x, y = (b.param(own, PtrType(F32), align=16) for own in names)
    b.global_store(y, b.block_id_x(), b.global_load_f32(x, b.block_id_x()) + 1.0)
    return b


@pytest.mark.parametrize("kind", TARGETS)
def test_a_kernel_takes_named_arguments_and_a_grid(run_c, kind, tmp_path):
    kernel = counting_up('"*/ up', names=("int", "größe")).kernel
    body = """
    own_args args = {.int_ = x, .gr_f6__df_e = y};
    printf("%d\\n", own_launch(&code, &args, 3, 2, 1, NULL));
    printf("%g %g %g %g\\n", y[0], y[1], y[2], y[3]);
    for (int i = 0; i < 6; i++) printf("%d ", (int)last_launch()[i]);
    printf("\\n%d %d ", own_launch(&code, &args, 0, 1, 1, NULL), own_launch(&code, &args, 1LL << 32, 1, 1, NULL));
    args.int_ = x + 1;
    printf("%d\\n", own_launch(&code, &args, 1, 1, 1, NULL));"""
    assert run_c(kind, kernel, body) == ["0", "2 3 4 0", "3 2 1 64 1 1 ", "0 1 1"]
    (code,) = tmp_path.glob("own_0.*")
    assert code.read_bytes() == pyir.compile(kernel, TARGETS[kind]).image


@pytest.mark.parametrize("kind", TARGETS)
def test_a_program_works_out_its_grids_and_its_workspace(run_c, kind):
    up, array, program = counting_up().kernel, TensorType(F32, ["2*n"]), pyir.Kernel("thrice")
    program.is_program = True
    with IRBuilder.editing(program) as b:
        b.create(host.require, (), {"value": "2*n", "what": "the length", "most": 99})
        stops = [b.param("x", array), *[b.create(host.alloc, (), {"type": array}).result for _ in range(3)]]
        for pair in itertools.pairwise(stops):
            b.create(host.launch, pair, {"kernel": up, "grid": ("(4*n + 1)//2", 1, 1)})
        b.create(host.return_, stops[-1:])
    body = """
    own_args args = {.x = x, .out = y, .n = 2};
    printf("%d %d\\n", (int)own_workspace_bytes(&args), own_launch(&code, &args, NULL));
    args.workspace = room;
    printf("%d\\n", own_launch(&code, &args, NULL));
    printf("%g %g %g\\n", y[0], y[3], y[4]);
    args.n = 33;
    printf("%d\\n", (int)own_workspace_bytes(&args));
    args.n = -1;
    printf("%d\\n", own_launch(&code, &args, NULL));
    args.n = 50;
    printf("%d\\n", own_launch(&code, &args, NULL));"""
    assert run_c(kind, pyir.Module(program), body) == ["512 1", "0", "4 7 0", "1024", "1", "1"]


def test_a_formula_is_exported_for_any_number_of_rows(run_c):
    x = np.ones((8, 64), np.float16)
    formula = pyir.jit(lambda x, w, gain: pyir.kernels.softmax(x @ w.T) * gain).lower(x, x[:4], 2.0).graph
    body = """
    own_args args = {.x = x, .w = x, .gain = 2, .out = y, .x_0 = 100000};
    printf("%d\\n", own_workspace_bytes(&args) >= 100000 * 4 * 2);
    args.x_0 = 0;
    printf("%d\\n", own_launch(&code, &args, NULL));"""
    assert run_c("hip", formula, body) == ["1", "0"]


@pytest.mark.parametrize(
    ("formula", "refused"),
    [
        ("x[:6] * x.shape[0] ** -0.5", [2, 5]),
        ("x[:9] + 1", [9, 10]),
        ("x + 1 if x.shape[0] > 5 else x", [2, 5]),
        ("x + 1 if x.shape[0] < 9 and x.shape[0] != 6 else x", [2, 5, 6, 9, 10]),
        ("x + len(x)", [2, 5, 6, 7, 9, 10]),
        ("x + getattr(x, 'shape')[0]", [2, 5, 6, 7, 9, 10]),
        ("x - x[:, None].var(axis=1)", []),
    ],
)
def test_a_formula_refuses_rows_for_which_python_would_have_traced_another(run_c, formula, refused):
    source = f"import numpy, pyir\nkernel = pyir.jit(lambda x: {formula}).lower(numpy.ones(8, 'f4'))"
    body = """
    counts_up = 0;
    for (int i = 0; i < 7; i++) {
        own_args args = {.x = x, .out = y, .x_0 = i ? 4 + i : 2};
        if (own_launch(&code, &args, NULL)) printf("%d\\n", (int)args.x_0);
    }"""
    assert run_c("hip", source, body) == [*map(str, refused)]


@pyir.kernel(waves=1)
def copy(x, y):
    start = tile.block_id(0) * 64
    tile.store(y, start, tile.load(x, start, 64))


def test_what_a_kernel_function_was_lowered_for_is_checked(run_c):
    x = np.ones(128, np.float32)
    (kernel,) = copy.lower(x, x.copy()).kernels
    first, second = (param.name for param in kernel.params if param.type is I32)
    launch = 'printf("%d\\n", own_launch(&code, &(own_args){{.x = x, .y = y, .{} = {}, .{} = {}}}, 1, 1, 1, 0));'
    calls = [launch.format(first, a, second, b) for a, b in ((64, 64), (65, 65), (64, 128))]
    assert run_c("hip", kernel, "counts_up = 0;" + "".join(calls)) == ["0", "1", "1"]
    with pytest.raises(pyir.SimulationError, match=r"lowered for .* in steps of 64, got 65"):
        pyir.launch(kernel, 1, {"x": x, "y": x.copy(), first: 65, second: 65})


def test_tensor_maps_are_encoded_from_the_arguments(run_c):
    b = counting_up()
    rows, array, eighths = b.param("rows", I32), b.param("array", PtrType(F16)), b.param("eighths", I32)
    window = 0, 0, rows, eighths * 8, b.param("stride", I64), 1
    buffer, bars = b.smem_alloc(F16, [512], align=1024), b.smem_alloc(I64, [1])
    b.nvvm.tma_load(buffer, 0, bars, 0, None, array, *window, box=(16, 32), swizzle_bytes=64)
    definitions = """
    CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
        return (void)size, (void)module, *address = 0x7000, strcmp(name, "stand_ins$");
    }
    CUresult cuTensorMapEncodeTiled(CUtensorMap *map, int type, cuuint32_t rank, void *at, const cuuint64_t *sizes,
        const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, int a, int swizzle, int b, int c) {
        printf("%d %u %p: %lu %lu, %lu, %u %u, ", type, rank, at, sizes[0], sizes[1], strides[0], box[0], box[1]);
        return (void)map, printf("%u %d %d %d %d\\n", steps[1], a, swizzle, b, c), 0;
    }"""
    body = """
    own_args args = {.x = x, .y = y, .rows = 5, .array = (void *)0x100, .eighths = 3, .stride = 40};
    own_launch(&code, &args, 1, 1, 1, NULL);
    args.rows = 0;
    own_launch(&code, &args, 1, 1, 1, NULL);"""
    expected = ["1 2 0x100: 24 5, 80, 32 16, 1 0 2 2 0", "1 2 0x7000: 1 1, 16, 32 16, 1 0 2 2 0"]
    assert run_c("cuda", b.kernel, body, definitions) == expected


def test_what_cannot_be_exported_is_refused_and_nothing_is_written(tmp_path):
    b = counting_up()
    b.printf("here")
    pyir.save(b.kernel, source := str(tmp_path / "own.pyir"))
    for output, message in (("own.h", "up prints"), ("own.c", "-o names the header")):
        with pytest.raises(pyir.UsageError, match=message):
            export(source, str(tmp_path / output))
    assert [path.name for path in tmp_path.iterdir()] == ["own.pyir"]
