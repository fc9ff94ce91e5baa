"""rocke's text form."""

import codecs
import re
from pathlib import Path

import numpy as np
import pytest

import pyir
from pyir.frontend.rocke.reader import OPS
from pyir.helpers.spellings.refused import REFUSED
from pyir.ir.limits import MAX_NESTING

HERE = Path(__file__).parent
CENTRE, EVERY_OP = ((HERE / name).read_text() for name in ("centre.ckir", "every_op.ckir"))

FRAME = """ckdsl.ir v1
kernel @k {
  attrs { max_workgroup_size = i:64 }
  params {
    %in : ptr<i32,global>
    %out : ptr<i32,global>
  }
  region @entry {
    %t : i32 = gpu.thread_id (  ) { axis = s:"x" }
    %x : i32 = memref.global_load_typed ( %in, %t ) { align = i:1, elem_type = s:"i32" }
    %zero : i32 = arith.constant (  ) { ity = s:"i32", value = i:0 }
LINES
  }
}
"""
FIRST_LINE = 12
T = np.arange(64)
X = np.random.default_rng(0).integers(-(2**20), 2**20, 64).astype(np.int32)


def framed(lines):
    return FRAME.replace("LINES", lines.replace("; ", "\n"))


def refusal(text):
    with pytest.raises(pyir.ParseError) as caught:
        pyir.parse(text, "k.ckir")
    return caught.value


def test_a_kernel_with_loops_branches_and_lds_matches_numpy():
    kernel = pyir.load(HERE / "centre.ckir")
    x, y = np.random.default_rng(0).integers(-9, 9, (3, 256)).astype(np.float16), np.zeros((3, 256), np.float32)
    pyir.launch(kernel, 3, [x, y, 256], "sim")
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    np.testing.assert_array_equal(y, np.where(centred < 0, 2 * centred, centred))
    assert (kernel.name, kernel.block_size, kernel.attrs["waves_per_eu"]) == ("centre", 128, [1, 2])
    assert [param.attrs for param in kernel.params] == [
        {"align": 16, "noalias": True, "readonly": True},
        {"writeonly": True},
        {},
    ]
    assert str(pyir.parse(str(kernel))) == str(kernel)
    assert "%mean = arith.fdiv(%total, %count)" in str(kernel)


def test_every_op_gives_the_type_that_rocke_writes():
    assert set(re.findall(r"([\w.]+) \(", CENTRE + EVERY_OP)) == OPS
    kernel = pyir.parse(EVERY_OP)
    pyir.verify(kernel, "gfx950")
    assert kernel.params[4].readonly


# Around a copy of %in to the second row of %s.
COPYING = (
    "%s : smem<i32, [2x64]> = tile.smem_alloc (  ); %n : i32 = arith.constant (  ) { value = i:256 }; "
    "%one : i32 = arith.constant (  ) { value = i:1 }; %four : i32 = arith.constant (  ) { value = i:4 }; "
    "%first : i64 = tile.smem_addr_of ( %s ); %second : i64 = tile.smem_ptr_add ( %first, %n ); "
    "%at : i32 = arith.mul ( %t, %four )"
)
COPIED = (
    "tile.s_waitcnt (  ) { expcnt = i:-1, lgkmcnt = i:-1, vmcnt = i:0 }; "
    "%v : vec<i32x1> = tile.smem_load_vN ( %s, %one, %t ); %y : i32 = vector.extract ( %v ) { index = i:0 }"
)
# The ops whose operands and attributes are not simply handed on. Each gives %y.
MEANINGS = {
    '%c : i1 = arith.cmp ( %t, %x ) { pred = s:"ult" }; %y : i32 = arith.zext ( %c )': X.view(np.uint32) > T,
    "%c : i1 = arith.cmp ( %t, %x ); %y : i32 = arith.sext ( %c )": -1 * (T < X),
    "%s : i8 = arith.trunc ( %x ); %y : i32 = arith.sext ( %s )": X.astype(np.int8),
    "%s : i8 = arith.trunc ( %x ); %y : i32 = arith.zext ( %s )": X.astype(np.uint8),
    "%n : i32 = arith.not ( %x ); %o : i32 = arith.or ( %n, %t ); %y : i32 = arith.and ( %o, %x )": (~X | T) & X,
    '%y : i32 = arith.add ( %t, %t ) { wrap = s:"nuw" }': 2 * T,
    "%y : i32 = arith.assume_range ( %x, %t ) { hi_plus = i:2000000 }": X,
    '%f : f32 = arith.constant (  ) { value = f:-inf }; %y : i32 = arith.bitcast ( %f ) { target = s:"i32" }': -(2**23),
    "%f : f32 = arith.constant (  ) { value = f:1e-05 }; %y : i32 = arith.bitcast ( %f )": np.float32(1e-5).view("i4"),
    "%a : f32 = arith.sitofp_f32 ( %x ); %b : f32 = arith.sitofp_f32 ( %t ); "
    '%c : i1 = arith.fcmp ( %a, %b ) { pred = s:"ogt" }; %y : i32 = arith.select ( %c, %x, %t )': np.maximum(X, T),
    "%p : vec<i32x2> = vector.pack ( %t, %x ); %s : vec<i32x2> = vector.splat ( %zero ) { vec = i:2 }; "
    "%v : vec<i32x4> = vector.concat ( %s, %p ); %y : i32 = vector.extract ( %v ) { index = i:3 }": X,
    "%z : vec<i32x4> = arith.constant_vec (  ) { fill = f:0.0 }; "
    "%v : vec<i32x4> = vector.insert ( %z, %x ) { index = i:2 }; %y : i32 = vector.sum ( %v )": X,
    "%a : vec<i32x2> = vector.pack ( %t, %x ); %b : vec<i32x2> = vector.pack ( %x, %t ); "
    '%c : vec<i1x2> = vector.cmp ( %a, %b ) { pred = s:"lt" }; %v : vec<i32x2> = vector.select ( %c, %a, %b ); '
    "%y : i32 = vector.extract ( %v ) { index = i:0 }": np.minimum(X, T),
    "%y : i32 = tile.quad_perm ( %x ) { ctrl = i:57 }": X[T - T % 4 + (T + 1) % 4],
    "%y : i32 = tile.ds_swizzle_xor ( %x ) { xor_mask = i:5 }": X[T ^ 5],
    '%y : i32 = tile.wave_reduce ( %x ) { reduce_op = s:"min", strategy = i:0 }': X.min(),
    "%s : smem<i32, [64x2]> = tile.smem_alloc (  ); tile.smem_store ( %s, %t, %zero, %x ); "
    "%old : i32 = tile.lds_atomic_add ( %s, %t, %zero, %t ); %v : vec<i32x1> = tile.smem_load_vN ( %s, %t, %zero ); "
    "%new : i32 = vector.extract ( %v ) { index = i:0 }; %y : i32 = arith.add ( %old, %new )": 2 * X + T,
    "%n : i32 = arith.constant (  ) { value = i:40 }; %four : i32 = arith.constant (  ) { value = i:4 }; "
    "%r : vec<i32x4> = tile.buffer_rsrc ( %in, %n ); %at : i32 = arith.mul ( %t, %four ); "
    "%y : i32 = tile.buffer_load ( %r, %at, %zero )": X * (T < 10),
    f"{COPYING}; %r : vec<i32x4> = tile.buffer_rsrc ( %in, %n ); "
    f"tile.async_buffer_load_lds_addr ( %r, %second, %at, %zero ) {{ aux = i:2, dwords = i:1 }}; {COPIED}": X,
    f"{COPYING}; tile.global_load_lds ( %in, %at, %second ) {{ aux = i:0, size_bytes = i:4 }}; {COPIED}": X,
    f"{COPYING}; tile.global_load_async_to_lds ( %in, %t, %s, %one, %t ) {{ width_bytes = i:4 }}; {COPIED}": X,
}


@pytest.mark.parametrize("lines", MEANINGS, ids=lambda lines: "+".join(re.findall(r"\.(\w+) \(", lines)))
def test_meaning(lines):
    y = np.zeros(64, np.int32)
    pyir.launch(pyir.parse(framed(f"{lines}; memref.global_store_typed ( %out, %t, %y )")), 1, [X, y], "sim")
    np.testing.assert_array_equal(y, MEANINGS[lines])


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CENTRE.encode(),
        CENTRE.encode("utf-16"),
        CENTRE.replace("\n", "\r\n").encode(),
        CENTRE.replace("\n", "\r").encode(),
        ("\n# Größe\n" + CENTRE.rstrip()).encode("cp1252"),
        re.sub(" *([(),=]) *", r"\1", CENTRE).replace("  ", "\t").replace("\n", " \n\n").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "legacy comment first", "other spaces"],
)
def test_how_a_file_was_saved_changes_nothing(saved, tmp_path):
    (tmp_path / "k.txt").write_bytes(saved)
    assert str(pyir.load(tmp_path / "k.txt")) == str(pyir.parse(CENTRE))


LOOP = 'scf.for ( %t, %x, %t ) { iv = s:"%i", iv_type = s:"i32" }; region @body {'


@pytest.mark.parametrize(
    ("lines", "message", "line", "under"),
    [
        ("%y : f32 = arith.add ( %t, %t )", "arith.add: it gives i32 here, not f32", 0, "f32"),
        ("arith.add ( %t, %t )", "it gives i32 here, not nothing", 0, "arith"),
        ("%y : i32 = tile.sync (  )", "it gives nothing here, not i32", 0, "i32"),
        ("arith.zext ( %t )", "it gives 1 result, but 0 are named", 0, "arith"),
        ("%y : i32 = arith.sub ( %t )", "it takes 2 operands, got 1", 0, "arith"),
        ("%y : i64 = arith.zext ( %t, %t )", "cannot take 2 operands", 0, "arith"),
        ("%y : i32 = arith.fadd ( %t, %t )", "arith.fadd: ", 0, "arith"),
        ("%y : i32 = tile.quad_perm ( %t )", "needs the attribute 'ctrl'", 0, "tile"),
        ("%y : i32 = tile.quad_perm ( %t ) { ctrl = l:[  ] }", "ctrl takes a value with the tag i:", 0, "ctrl"),
        ("%y : i32 = arith.sub ( %t, %t ) { saturate = b:true }", "'saturate' is not supported", 0, "saturate"),
        (
            '%y : i32 = arith.constant (  ) { ity = s:"f32", value = i:1 }',
            "ity is 'f32', but the value is i32",
            0,
            "ity",
        ),
        ('%y : i32 = gpu.thread_id (  ) { axis = s:"y" }', "the axis 'x' alone", 0, "gpu"),
        ("%y : i32 = arith.constant (  ) { value = 1 }", "with its tag", 0, "1 }"),
        ("%y : i32 = arith.constant (  ) { value = i:1, value = i:2 }", "given twice", 0, "value = i:2"),
        ("%y : vec<fp4e2m1x8> = vector.bitcast ( %t )", "the type 'fp4e2m1' is not supported", 0, "vec<"),
        ("%y : vec<i32x999> = vector.splat ( %t )", "from 1 to 256", 0, "vec<"),
        ("%y : i32 = arith.add ( %t, %y )", "%y is used before it is defined", 0, "%y )"),
        ("%t : i32 = arith.add ( %x, %x )", "%t is already defined", 0, "%t"),
        (f"{LOOP}; }}; %y : i32 = arith.add ( %i, %t )", "%i is defined in a region that has ended", 3, "%i"),
        (LOOP.replace("i32", "i64") + "; }", "%i is i32 here, not i64", 0, "iv ="),
        ("scf.for ( %t, %x, %t ); region @body {; }", "needs iv and iv_type", 0, "scf"),
        ("scf.if ( %t )", "scf.if is followed by region @then", 0, "scf"),
        ("%y : i32 = tile.param (  )", "rocke's op tile.param is not supported", 0, "tile"),
    ],
)
def test_a_mistake_has_its_line_and_caret(lines, message, line, under):
    error = refusal(framed(lines))
    assert message in error.message
    assert (error.location.file, error.location.line, len(error.diagnostics)) == ("k.ckir", FIRST_LINE + line, 1)
    assert error.location.text[error.location.column - 1 :].startswith(under)


@pytest.mark.parametrize(
    ("old", "new", "message", "line"),
    [
        ("v1", "v2", "this is ckdsl.ir v2; this pyir reads v1", 1),
        ("i:64", "i:2048", "max_workgroup_size must be a whole number from 1 to 1024", 3),
        ("ptr<i32,global>", "ptr<i32,local>", "unknown address space 'local'", 5),
        ("%out : ptr<i32,global>", '%out : ptr<i32,global> { readonly = s:"no" }', "readonly cannot be 'no'", 6),
        ("%out : ptr<i32,global>", "%out : ptr<i32,global> { readonyl = b:true }", "did you mean 'readonly'", 6),
        ("LINES\n  }\n", "", "this '{' is never closed", 2),
        ("LINES\n  }\n}\n", "}\n}\nkernel @other {", "holds one kernel", 14),
    ],
)
def test_a_mistake_outside_the_ops(old, new, message, line):
    error = refusal(FRAME.replace(old, new).replace("LINES", ""))
    assert (message in error.message, error.location.line) == (True, line), error


def test_one_run_names_each_unsupported_op_once_and_every_other_mistake():
    error = refusal(
        framed(
            "%a : i64 = tile.exec_xor ( %t ); %b : i64 = tile.exec_xor ( %a ); %c : i1 = arith.cmp ( %a, %b ); "
            "scf.if ( %c ); region @then {; tile.inline_asm (  ); }; %d : f16 = arith.mul ( %t, %t )"
        )
    )
    assert [(found.location.line - FIRST_LINE, found.message) for found in error.diagnostics] == [
        (0, f"rocke's op tile.exec_xor is not supported: {REFUSED['exec_xor']}"),
        (5, f"rocke's op tile.inline_asm is not supported: {REFUSED['inline_asm']}"),
        (7, "arith.mul: it gives i32 here, not f16"),
    ]


def test_limits(monkeypatch):
    def nested(depth):
        return framed("%c : i1 = arith.cmp ( %t, %x ); " + "scf.if ( %c ); region @then {; " * depth + "}; " * depth)

    pyir.parse(nested(MAX_NESTING))
    assert "nest deeper than the limit" in refusal(nested(5000)).message
    assert "nests deeper than the limit" in refusal(framed("tile.sync (  ) { fence = " + "l:[ " * 5000)).message
    monkeypatch.setattr("pyir.text.parser.MAX_TEXT_BYTES", 100)
    assert "longer than the limit" in refusal(CENTRE).message


@pytest.mark.parametrize(
    ("origin", "place"),
    [
        ("", ("k.ckir", FIRST_LINE)),
        (' @loc "mine.py:7"', ("mine.py", 7)),
        (r' @loc "C:\\\\a\\;b\\\\io.py:31:9:store;C:\\\\k.py:80:5:build"', (r"C:\a;b\io.py", 31)),
    ],
)
def test_the_simulator_points_at_the_text_or_at_the_python_that_it_names(origin, place):
    kernel = pyir.parse(framed(f"memref.global_store_typed ( %out, %x, %t ){origin}"), "k.ckir")
    with pytest.raises(pyir.SimulationError) as caught:
        pyir.launch(kernel, 1, [X, np.zeros(64, np.int32)], "sim")
    assert (caught.value.location.file, caught.value.location.line) == place
