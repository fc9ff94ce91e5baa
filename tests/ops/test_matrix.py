"""Matrix instructions and the loads that feed them. On a device, these check the layouts against the machine."""

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I32, I64, IRBuilder, PtrType, VectorType
from pyir.targets.matrix import ATOMS, get_atom
from tests.targets import KINDS_OF_TARGET, whole_sums


def one_product(atom, block_size=None):
    b = IRBuilder("one_product", block_size=block_size or 1 << len(atom.c.lane_steps))
    t, operands = b.thread_id_x(), []
    for name, fragment, dtype in (("a", atom.a, atom.dtype), ("b", atom.b, atom.dtype), ("c", atom.c, atom.sum_type)):
        type = VectorType(dtype, fragment.slots) if fragment.slots > 1 else dtype
        operands.append(b.global_load(b.param(name, PtrType(dtype)), t * fragment.slots, type))
    b.global_store(b.param("d", PtrType(atom.sum_type)), t * atom.c.slots, b.mma(atom.name, *operands))
    return b.kernel


def random_fragments(atom):
    rng = np.random.default_rng(0)
    most = 8 if atom.dtype.is_storage_only else 30  # whole numbers that the type holds
    matrices = [rng.integers(-most, most + 1, fragment.shape) for fragment in (atom.a, atom.b, atom.c)]
    kinds = zip((atom.a, atom.b, atom.c), matrices, (atom.dtype, atom.dtype, atom.sum_type), strict=True)
    return matrices, [fragment.scatter(matrix).astype(type.dtype) for fragment, matrix, type in kinds]


def check_atom(device, atom):
    (a, b, c), fragments = random_fragments(atom)
    d = np.zeros_like(fragments[2])
    device.launch(one_product(atom), 1, [*fragments, d])
    products = np.vstack([x @ y.T for x, y in zip(np.split(a, atom.blocks), np.split(b, atom.blocks), strict=True)])
    np.testing.assert_array_equal(whole_sums(device, atom.c.gather(d)), products + c, err_msg=atom.name)


def test_every_instruction_multiplies_as_its_layout_says(each_target):
    atoms = [atom for atom in ATOMS.values() if each_target.target.has(atom.feature)]
    assert {atom.dtype for atom in atoms} >= {F16, pyir.BF16, pyir.I8}
    for atom in atoms:
        check_atom(each_target, atom)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("mfma_f32_32x32x8_f16", lambda lane, i: (i // 4 * 8 + lane // 32 * 4 + i % 4, lane % 32)),
        ("mfma_f32_16x16x32_bf16", lambda lane, i: (lane // 16 * 4 + i, lane % 16)),
        ("mfma_f32_4x4x4_f16", lambda lane, i: (lane // 4 * 4 + i, lane % 4)),
        ("wmma_f32_16x16x16_f16", lambda lane, i: (2 * i + lane // 16, lane % 16)),
        ("wmma_gfx12_f32_16x16x16_f16", lambda lane, i: (lane // 16 * 8 + i, lane % 16)),
        ("mma_f32_16x8x16_f16", lambda lane, i: (lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2)),
    ],
)
def test_sums_lie_where_the_manuals_put_them(name, place):
    coordinates = get_atom(name).c.coordinates
    np.testing.assert_array_equal(coordinates, place(*np.indices(coordinates[0].shape)))


@pytest.mark.parametrize("atom", ATOMS.values(), ids=lambda atom: atom.name)
def test_each_instruction_compiles_where_it_exists_and_is_refused_elsewhere(atom):
    kernel = one_product(atom)
    for target in KINDS_OF_TARGET:
        if pyir.TARGETS[target].has(atom.feature):
            assert any("mma" in op or "mfma" in op for op in pyir.compile(kernel, target).report.opcodes)
        else:
            with pytest.raises(pyir.VerifyError, match=f"{atom.name}: {target} lacks"):
                pyir.verify(kernel, target)


def test_mfma_for_gfx1100_is_an_error_and_the_next_compile_works():
    kernel = one_product(get_atom("mfma_f32_32x32x8_f16"))
    with pytest.raises(pyir.Error, match=r"test_matrix\.py.*gfx1100 lacks this instruction; it needs cdna"):
        pyir.compile(kernel, "gfx1100")
    assert pyir.compile(kernel, "gfx942").hsaco.startswith(b"\x7fELF")


def test_wrong_calls_are_named():
    b = IRBuilder("wrong")
    half, sums = b.const(0.0, VectorType(F16, 4)), b.const(0.0, VectorType(F32, 4))
    with pytest.raises(pyir.Error, match="did you mean 'mfma_f32_32x32x8_f16'"):
        b.mma("mfma_f32_32x32x8f16", half, half, sums)
    with pytest.raises(pyir.Error, match=r"operand c must be vec<f32, 16>, got vec<f32, 4>"):
        b.mma("mfma_f32_32x32x8_f16", half, half, sums)


def test_the_simulator_reports_a_partial_wave():
    atom = get_atom("mfma_f32_16x16x16_f16")
    _, fragments = random_fragments(atom)
    with pytest.raises(pyir.SimulationError, match="every lane of the wave"):
        pyir.launch(one_product(atom, block_size=63), 1, [*fragments, np.zeros_like(fragments[2])])


def test_the_simulator_reports_halves_that_disagree_on_gfx11():
    atom = get_atom("wmma_f32_16x16x16_f16")
    _, fragments = random_fragments(atom)
    fragments[1][20, 3] += 1
    with pytest.raises(pyir.SimulationError, match=r"same fragment of b.*thread 20"):
        pyir.launch(one_product(atom), 1, [*fragments, np.zeros_like(fragments[2])], target="gfx1100")


def test_the_vendors_fragment_loads(each_target):
    b = IRBuilder("loads", block_size=32)
    src, dst = b.param("src", PtrType(I32), align=16), b.param("dst", PtrType(I32), align=16)
    t, data = b.thread_id_x(), np.arange(256, dtype=np.int32) * 3
    if each_target.target.vendor == "amd":
        words = b.amdgcn.buffer_load(src, b.const(128, I64), (31 - t) * 4, type=VectorType(I32, 4))
        expected = data[128:].reshape(32, 4)[::-1]
    else:
        lds = b.smem_alloc(I32, [128])
        b.global_store(lds, t * 4, b.global_load_vN(src, t * 4, I32, 4))
        b.sync()
        words, expected = b.nvvm.ldmatrix(lds, t * 4), data[:128].reshape(4, 32).T
    b.global_store(dst, t * 4, words)
    out = np.zeros((32, 4), np.int32)
    each_target.launch(b.kernel, 1, [data, out])
    np.testing.assert_array_equal(out, expected)


def test_a_negative_buffer_offset_is_reported_even_inside_the_array():
    b = IRBuilder("backwards", block_size=1)
    data = b.param("data", PtrType(I32))
    b.global_store(data, 0, b.amdgcn.buffer_load(data, 4, -1, type=I32))
    with pytest.raises(pyir.SimulationError, match="offset -1 is outside"):
        pyir.launch(b.kernel, 1, [np.zeros(8, np.int32)])
