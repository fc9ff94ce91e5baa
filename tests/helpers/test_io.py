import numpy as np
import pytest

import pyir
from pyir import BF16, F16, F32, I32, IRBuilder, PtrType
from pyir.helpers import io
from tests.support import assert_same_bits, bits, count

DTYPES = ["f16", "bf16", "f32"]


@pytest.mark.parametrize(
    ("spelling", "type"),
    [("fp16", F16), ("Half", F16), ("torch.bfloat16", BF16), (np.float32, F32), (BF16.dtype, BF16), (F16, F16)],
)
def test_spellings(spelling, type):
    assert io.io_ir_type(spelling) is type


@pytest.mark.parametrize("spelling", ["f64", np.float64, I32, None, float])
def test_another_dtype_lists_the_choices(spelling):
    with pytest.raises(ValueError, match="choices: f16, fp16"):
        io.io_ir_type(spelling)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ept", [1, 2, 3, 4, 8])
def test_load_scale_and_store(each_wave_size, dtype, ept):
    type = io.io_ir_type(dtype)
    b = IRBuilder("scale", block_size=16)
    x, y = b.param("x", PtrType(type), align=16), b.param("y", PtrType(type), align=16)
    row, column = b.block_id_x() * (16 * ept), b.thread_id_x() * ept
    scaled = [value * 1.1 for value in io.load_lane_slice_f32(b, x, row, column, dtype=dtype, ept=ept)]
    if ept in (2, 4, 8):
        io.store_vec(b, y, row + column, io.pack_f32_to(b, scaled, dtype=dtype), n=ept)
    else:
        for i, value in enumerate(scaled):
            io.store_scalar_from_f32(b, y, row + column + i, value, dtype=dtype)
    assert count(b.kernel, "memref.load") == (3 if ept == 3 else 1)
    source = np.random.default_rng(0).standard_normal(32 * ept).astype(type.dtype)
    result = np.zeros_like(source)
    each_wave_size.launch(b.kernel, 2, [source, result])
    assert_same_bits(result, (source.astype(np.float32) * np.float32(1.1)).astype(type.dtype))


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize(("length", "vec_bytes", "align"), [(0, 16, 16), (3, 4, 16), (21, 8, None), (1001, 16, 16)])
def test_a_row_copy_is_exact_from_any_base(each_wave_size, dtype, length, vec_bytes, align):
    type, stride = io.io_ir_type(dtype), 1017
    b = IRBuilder("copy", block_size=9)
    src, dst = (b.param(name, PtrType(type), align=align) for name in ("src", "dst"))
    t = b.thread_id_x()
    io.vector_row_copy(
        b, src=src, dst=dst, src_base=t * 3, dst_base=t * stride, H=length, dtype=dtype, vec_bytes=vec_bytes
    )
    assert count(b.kernel, "memref.load") < 20
    source = np.frombuffer(np.random.default_rng(0).bytes(1100 * type.nbytes), type.dtype)  # NaNs of every kind
    result, expected = np.zeros((2, 9, stride), type.dtype)
    for thread in range(9):
        bits(expected)[thread, :length] = bits(source)[thread * 3 :][:length]
    each_wave_size.launch(b.kernel, 1, [source, result])
    np.testing.assert_array_equal(bits(result), bits(expected))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, p: io.load_vec(b, p, 0, dtype="f16", n=3), "n must be 2, 4 or 8"),
        (lambda b, p: io.load_scalar(b, p, 0, dtype="bf16"), "the pointer holds f16"),
        (lambda b, p: io.store_scalar(b, p, 0, b.const_f32(1), dtype="f16"), "the value is f32, not f16"),
        (lambda b, p: io.store_vec(b, p, 0, io.load_vec(b, p, 0, dtype="f16", n=2), n=4), "has 2 lanes"),
        (lambda b, p: io.pack_f32_to(b, [b.const_i32(1)], dtype="f16"), "cannot hold i32"),
        (
            lambda b, p: io.vector_row_copy(b, src=p, dst=p, src_base=0, dst_base=0, H=4, dtype="f16", vec_bytes=2),
            "4, 8",
        ),
    ],
)
def test_mistakes(mistake, message):
    b = IRBuilder("wrong")
    with pytest.raises(pyir.UsageError, match=message) as caught:
        mistake(b, b.param("p", PtrType(F16)))
    assert caught.value.location.file == __file__
