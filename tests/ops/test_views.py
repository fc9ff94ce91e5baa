"""Pointers and LDS buffers with an offset, and buffers that share memory."""

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I8, I32, IRBuilder, Pipeline, PtrType, SmemType
from pyir.ir.interfaces import ViewLike
from tests.support import count


def test_views_of_views_with_offsets_for_each_thread(device):
    b = IRBuilder("k", block_size=8)
    data, t = b.param("data", PtrType(I32)), b.thread_id_x()
    row = (2 + (data + 8 * t)) + -1
    b.global_store(row, 0, b.cast(b.global_load(b.view(row, 1, PtrType(pyir.U16)), 1), I32))
    values = np.arange(64, dtype=np.int32) << 16
    expected = values.copy()
    expected[1::8] = np.arange(64)[2::8]
    device.launch(b.kernel, 1, [values])
    assert values.tolist() == expected.tolist()


def test_two_halves_of_a_buffer_as_tiles(device):
    def program(b, t):
        both = b.smem_alloc(I32, [2, 4, 8])
        halves = [b.view(both, 32 * half, SmemType(I32, [4, 8])) for half in range(2)]
        for half, tile in enumerate(halves):
            b.smem_store(tile, [t >> 3, t & 7], t + 100 * half)
        b.sync()
        return b.smem_load(both, t & 1, 3 - (t >> 3), t & 7)

    t = np.arange(32)
    assert device.per_thread(program, 32).tolist() == (100 * (t & 1) + (3 - (t >> 3)) * 8 + (t & 7)).tolist()


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (lambda b, p, s, t: b.global_load(p + 60, t), "index 64 of 'p', which has 64"),
        (lambda b, p, s, t: b.global_load(p + 8, t - 1), "index -1 lies before the view of 'p'"),
        (lambda b, p, s, t: b.global_store(b.view(s, 8, SmemType(F32, [8])), t, 1.0), "index 8 of the view of the LDS"),
        (lambda b, p, s, t: b.global_load(b.view(b.view(p, 0, PtrType(I8)) + 1, 0, PtrType(F32)), 0), "misaligned"),
        (lambda b, p, s, t: b.global_load_vN(p + 1, 0, F32, 4), "byte offset 4 is not aligned to 16"),
        (lambda b, p, s, t: (b.global_store(p, t, 1.0), b.global_load(p + 1, t)), "race"),
        (lambda b, p, s, t: b.smem_store(s, [0, t], 1.0), "index 8 is outside a dimension of 8"),
        (lambda b, p, s, t: b.smem_store(s, [7, -t], 1.0), "index -1 is outside a dimension of 8"),
    ],
)
def test_the_simulator_checks_an_access_against_the_view_and_the_array(access, message):
    b = IRBuilder("k", block_size=32)
    access(b, b.param("p", PtrType(F32)), b.smem_alloc(F32, [8, 8]), b.thread_id_x())
    with pytest.raises(pyir.SimulationError, match=message):
        pyir.launch(b.kernel, 1, [np.zeros(64, np.float32)], target="sm_90")


def test_a_view_keeps_its_roots_promises_and_cannot_be_chosen():
    b = IRBuilder("k")
    p = b.param("p", PtrType(F32), readonly=True)
    b.global_store(p + 1 + 2, 0, 1.0)
    with pytest.raises(pyir.VerifyError, match="it writes 'p', which is declared readonly"):
        pyir.verify(b.kernel)
    with pytest.raises(pyir.DeduceError, match="must be a scalar, a vector or a value with parts"):
        b.select(b.thread_id_x() < 1, p, p + 1)
    with pytest.raises(pyir.DeduceError, match="which is in other memory"):
        b.view(p, 0, SmemType(F32, [1]))


@pytest.mark.parametrize(
    ("offset", "type", "forwarded"),
    [(1, F32, True), (0, F32, False), (-1, F32, True), (1, F16, False), (2, F16, True), ("n", F32, False)],
)
def test_alias_analysis_sees_through_views(offset, type, forwarded):
    b = IRBuilder("k", block_size=1)
    p, n = b.param("p", PtrType(F32)), b.param("n", I32)
    four = b.const(4, I32)
    b.global_store(p, four, 1.0)
    b.global_store(b.view(p, 4, PtrType(type)) + (n if offset == "n" else offset), 0, 2.0)
    b.global_store(p, 0, b.global_load(p, four))
    Pipeline("forward").run(b.kernel, args=[np.zeros(8, np.float32), 0])
    assert count(b.kernel, "memref.load") == (not forwarded)


@pytest.mark.parametrize(("offset", "loads"), [(4, 1), (2, 2), (1, 4)])
def test_vectorize_knows_what_an_offset_does_to_alignment(offset, loads):
    b = IRBuilder("k", block_size=1)
    p = b.param("p", PtrType(F32), align=16)
    view = p + offset
    b.global_store(p, 0, sum([b.global_load(view, i) for i in range(4)], b.const(0, F32)))
    Pipeline("vectorize").run(b.kernel, args=[np.arange(8, dtype=np.float32)])
    assert count(b.kernel, "memref.load") == loads


def phases(script, words=64, align=16):
    """A letter reverses the values through its buffer, `|` is a barrier, `(` opens a loop and `[` a branch."""
    b = IRBuilder("phases", block_size=64)
    data, t, blocks = b.param("data", PtrType(I32)), b.thread_id_x(), []
    buffers = {name: b.smem_alloc(I32, [words], name, align=align) for name in sorted(filter(str.isalpha, set(script)))}
    for step in script:
        if step in "([":
            blocks.append(b.scf_for(0, b.block_id_x() + 2) if step == "(" else b.scf_if(b.block_id_x() < 1))
            blocks[-1].__enter__()
        elif step in ")]":
            blocks.pop().__exit__(None, None, None)
        elif step == "|":
            b.sync()
        else:
            b.smem_store(buffers[step], [t], b.global_load(data, t) + 1)
            b.sync()
            b.global_store(data, t, b.smem_load(buffers[step], 63 - t))
    return b.kernel


@pytest.mark.parametrize(
    ("script", "pools"),
    [
        ("A|B", 1),
        ("AB", 2),
        ("ABC", 2),
        ("A|B|A", 2),
        ("A|B|C|D", 1),
        ("(A|B|)", 2),
        ("(A|)|B", 1),
        ("A(|)B", 2),
        ("A[|]B", 2),
        ("[A|]B", 1),
        ("A[|B]", 1),
        ("[A|B]", 1),
    ],
)
def test_buffers_share_memory_where_a_barrier_keeps_them_apart(device, script, pools):
    kernel, data = phases(script), np.arange(64, dtype=np.int32)
    assert pyir.compile(kernel, device.target).report.lds_bytes == 256 * pools
    device.launch(kernel, 1, [data])
    steps = sum(map(str.isalpha, script)) + sum(map(str.isalpha, script.partition("(")[2].partition(")")[0]))
    assert data.tolist() == (np.arange(64)[:: (-1) ** steps] + steps).tolist()


@pytest.mark.parametrize("pipeline", [None, ""])
def test_buffers_that_fit_only_by_sharing_compile(pipeline):
    assert pyir.compile(phases("A|B", 12288), "gfx942", pipeline=pipeline).report.lds_bytes == 49152
    with pytest.raises(pyir.VerifyError, match="needs 98304 bytes of LDS"):
        pyir.compile(phases("AB", 12288), "gfx942", pipeline=pipeline)


def test_small_buffers_lie_side_by_side_in_a_large_one_at_their_alignment():
    b = IRBuilder("k", block_size=1)
    large, small, aligned = b.smem_alloc(F32, [256]), b.smem_alloc(I8, [300]), b.smem_alloc(F16, [8], align=256)
    b.smem_store(large, [0], 1.0)
    b.sync()
    b.smem_store(small, [0], 1)
    b.smem_store(aligned, [0], 1.0)
    Pipeline("share-lds").run(b.kernel, verify_each=True)
    assert [op.operands[1].constant.value for op in b.kernel.walk() if op.name == "memref.view"] == [0, 0, 512]
    assert "smem<i8, [1024], 256>" in str(pyir.parse(str(b.kernel)))


@pytest.mark.parametrize(("target", "words"), [("gfx942", 65), ("sm_90", 65), ("sm_90", 8193)])
def test_a_buffer_gets_the_alignment_that_it_asks_for(target, words):
    binary = pyir.compile(phases("AB", words, align=1024), target)
    assert "align 1024" in binary.llvm and binary.report.lds_bytes >= -(-4 * words // 1024) * 1024 + 4 * words
    with pytest.raises(pyir.UsageError, match="align must be a power of two, got 3"):
        phases("A", align=3)


@pytest.mark.parametrize("way", ["in a span that a branch gives", "by a copy in flight"])
def test_a_buffer_that_may_live_on_unseen_is_not_shared(scratch_registry, way):
    parts = {"parts": lambda self, target: (SmemType(F32, [4]),)}
    span = pyir.REGISTER_TYPE("my.span")(type("Span", (pyir.Type,), parts))
    spanning = pyir.REGISTER_OP("my.span", args=[pyir.Arg("buffer")], pure=True)(lambda buffer: span())
    spanning.implements(type("Whole", (ViewLike,), {"source": lambda self: self.op.operands[0]}))
    b = IRBuilder("k", block_size=1)
    first, second, flag = b.smem_alloc(F32, [4]), b.smem_alloc(F32, [4]), b.param("flag", pyir.I1)
    if "copy" in way:
        b.nvvm.cp_async(first, 0, b.param("p", PtrType(F32)), 0)
    else:
        whole = b.my.span(first)
        b.op("scf.if", flag, types=[span()], **dict.fromkeys(["then", "else"], lambda: whole))
    b.sync()
    b.smem_store(second, [0], 1.0)
    assert Pipeline("share-lds").run(b.kernel, "sm_80")[0].changes == 0


def test_large_buffers_that_expansions_allocate_share_too(scratch_registry):
    @pyir.REGISTER_OP("my.reverse", args=[pyir.Arg("x")], barrier=True)(lambda x: x).expand
    def _(b, x):
        buffer, t = b.smem_alloc(I32, [12000]), b.thread_id_x()
        b.smem_store(buffer, [t], x)
        b.sync()
        result = b.smem_load(buffer, 255 - t)
        b.sync()
        return result

    b = IRBuilder("k")
    b.global_store(b.param("out", PtrType(I32)), b.thread_id_x(), b.my.reverse(b.my.reverse(b.thread_id_x())))
    assert pyir.compile(b.kernel).report.lds_bytes == 48000


def test_a_float_is_not_stored_as_the_bytes_of_an_f64():
    b = IRBuilder("k")
    with pytest.raises(pyir.UsageError, match=r"cannot store f32 in ptr<f64>; convert it with b\.cast"):
        b.global_store(b.param("out", PtrType(pyir.F64)), 0, b.const(0.1, F32))
