"""Whole programs: registers through loops and branches, LDS tiles, the examples, and the text form."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyir
from examples import vf_layernorm, vf_online_softmax, vf_softmax
from pyir import F16, F32, I32, U8, U16, Arg, IRBuilder, PtrType
from tests.vf.harness import INPUTS, Program, check, few_examples

EXAMPLES = [vf_softmax, vf_layernorm, vf_online_softmax]
REGISTERS, MASKS, SLOTS = st.integers(0, 2), st.integers(0, 3), st.integers(0, 1)
MODES = st.sampled_from(["ZEROING", "MERGING"])
STEPS = st.one_of(
    st.tuples(
        st.sampled_from(["Add", "Sub", "Max", "Xor", "MulAddDst"]), REGISTERS, REGISTERS, REGISTERS, MASKS, MODES
    ),
    st.tuples(st.sampled_from(["Move", "Duplicate", "ReduceMax", "ReduceSum", "Lt"]), REGISTERS, REGISTERS, MASKS),
    st.tuples(st.just("Not"), MASKS, MASKS),
    st.tuples(st.sampled_from(["store", "load", "reload"]), REGISTERS, MASKS, SLOTS),
)


def blocks(inner):
    return st.lists(STEPS | inner, min_size=2, max_size=6)


def control(inner):
    repeats = st.tuples(st.just("repeat"), st.integers(0, 7), blocks(inner))
    return repeats | st.tuples(st.just("branch"), st.integers(0, 7), blocks(inner), blocks(inner))


def interpret(steps, vf, io):
    """Three registers, three masks that change and one that cannot, and two registers' worth of memory."""
    registers = [io.register(U16, slot) for slot in range(3)]
    masks = [io.mask(), io.mask(1), vf.CreateMask(pattern="H", dtype=U16), vf.CreateMask(dtype=U8)]
    memory = io.output("memory", U16)

    def run(block):
        for name, *fields in block:
            step(name, *fields)

    def step(name, first, second, *rest):
        if name == "repeat":
            io.repeat(io.count(0, 2, first), lambda index: run(second))
        elif name == "branch":
            io.branch(io.count(0, 1, first) > 0, lambda: run(second), lambda: run(rest[0]))
        elif name == "Not":
            vf.Not(masks[first], masks[second % 3], masks[3])
        elif name == "Lt":
            vf.Lt(registers[first], registers[second], masks[rest[0] % 3], masks[rest[0]])
        elif name == "Duplicate":
            vf.Duplicate(registers[second], registers[first], masks[rest[0]])
        elif name == "load":
            vf.LoadAlign(registers[first], memory, 128 * rest[0], masks[second])
        elif name in ("store", "reload"):
            vf.StoreAlign(registers[first], masks[second], memory, 128 * rest[0])
            if name == "reload":
                vf.LoadAlign(registers[first - 1], memory, 128 * rest[0], masks[second])
        elif len(rest) == 1:
            getattr(vf, name)(registers[first], registers[second], masks[rest[0]])
        else:
            getattr(vf, name)(registers[first], registers[second], registers[rest[0]], masks[rest[1]], mode=rest[2])

    run(steps)
    for number in range(3):
        io.emit(f"register {number}", registers[number])
        io.emit_mask(f"mask {number}", masks[number])


def test_random_programs_with_loops_and_branches(each_wave_size):
    @few_examples(20)
    @given(blocks(control(control(STEPS))), INPUTS)
    def run(steps, inputs):
        Program(each_wave_size, lambda vf, io: interpret(steps, vf, io)).check(inputs)

    run()


def test_a_result_is_an_alias_of_its_destination(device):
    def program(vf, io):
        x, every = io.register(I32), vf.CreateMask()
        doubled = vf.Add(x, x, vf.RegTensor(dtype=I32), every)
        vf.Adds(doubled, vf.Move(doubled, doubled), every, 1)
        io.emit("doubled", doubled)

    check(device, program, 1)


def test_equal_declarations_stay_separate_variables(device):
    def program(vf, io):
        first, second = vf.CreateMask(), vf.CreateMask()
        vf.Not(first, first, vf.CreateMask(pattern="M3"))
        io.emit_mask("changed", first)
        io.emit_mask("unchanged", second)

    check(device, program, 1)


def test_registers_travel_beside_a_loops_own_values(device):
    b = IRBuilder("mixed", waves=1)
    out, vf = b.param("out", PtrType(I32)), b.vf
    with vf.scope():
        every, x = vf.CreateMask(), vf.RegTensor(dtype=I32)
        loop = b.scf_for_iter(0, b.param("trips", I32), 1, [("total", 0)])
        with loop as (index, (total,)):
            branch = b.scf_if_else(b.cmp_eq(index, 0))
            with branch as (first, later):
                with first:
                    vf.Arange(x, 0)
                    b.scf_yield(100)
                with later:
                    vf.Add(x, x, x, every)
                    b.scf_yield(index)
            b.scf_yield(total + branch.results[0])
        vf.StoreAlign(vf.Adds(x, x, every, loop.results[0]), every, out)
    result = np.zeros(64, np.int32)
    device.launch(b.kernel, 1, [result, 4])
    np.testing.assert_array_equal(result, np.arange(64) * 8 + 106)


def test_scopes_exchange_data_with_thread_code_through_lds(device):
    b = IRBuilder("lds", block_size=128)
    x, y, tile, t, vf = (
        b.param("x", PtrType(F16)),
        b.param("y", PtrType(F16)),
        b.smem_alloc(F16, [2, 128]),
        b.thread_id_x(),
        b.vf,
    )
    b.smem_store(tile, [0, t], b.global_load(x, t))
    b.sync()
    cursor = vf.Cursor(tile, 0)
    with b.scf_if(b.cmp_eq(b.wave_id(), 1)):
        with vf.scope():
            values = vf.LoadAlign(vf.RegTensor(dtype=F16), cursor, 128, post_update=True)
            vf.StoreAlign(vf.Neg(values, values, vf.CreateMask(dtype=F16)), vf.CreateMask(dtype=F16), cursor)
        with vf.scope():  # other lanes read what the first scope stored
            last = vf.LoadAlign(vf.RegTensor(dtype=F16), cursor, 127, dist="BRC")
            vf.StoreAlign(last, None, tile, 0, dist="FIRST_ELEMENT")
    b.sync()
    b.global_store(y, t, b.smem_load(tile, 1, t) + b.smem_load(tile, 0, 0))
    values, result = np.arange(128, dtype=np.float16), np.zeros(128, np.float16)
    device.launch(b.kernel, 1, [values, result])
    np.testing.assert_array_equal(result, -values - 127)


def test_a_users_op_can_be_written_with_vf_ops(device, scratch_registry):
    @pyir.REGISTER_OP("my.square", args=[Arg("x"), Arg("mask")])
    def square(x, mask):
        """Square the active lanes in place."""

    @square.expand
    def _(b, x, mask):
        b.vf.Mul(x, x, x, mask, mode="MERGING")

    b = IRBuilder("square", waves=1)
    data, vf = b.param("data", PtrType(F32)), b.vf
    with vf.scope():
        x = vf.LoadAlign(vf.RegTensor(), data)
        with b.scf_for(0, 2):
            b.my.square(x, vf.CreateMask(pattern="VL4"))
        vf.StoreAlign(x, vf.CreateMask(), data)
    values = np.arange(64, dtype=np.float32)
    device.launch(b.kernel, 1, [values])
    np.testing.assert_array_equal(values, [0, 1, 16, 81, *range(4, 64)])


@pytest.mark.parametrize("length", [1, 64, 65, 203])
@pytest.mark.parametrize("example", [vf_softmax, vf_layernorm], ids=["softmax", "layernorm"])
def test_row_examples_at_any_length(each_wave_size, example, length):
    example.check(rows=5, length=length, **each_wave_size.options)


def test_online_softmax(each_target):
    vf_online_softmax.check(**each_target.options, pipeline=each_target.pipeline)


def every_kind_of_variable():
    b = IRBuilder("kinds", waves=1)
    vf = b.vf
    with vf.scope():
        cursor, x = vf.Cursor(b.smem_alloc(U8, [1024]), 3), vf.RegTensor(dtype=U8)
        loads, stores = vf.LoadUnalignInit(), vf.UnalignRegForStore()
        vf.LoadUnalignPre(loads, cursor)
        vf.Gather(vf.LoadUnalign(loads, x, cursor), x, x, vf.Ge(x, vf.MaskReg(), vf.CreateMask(), 2, cmp_dtype=F16))
        vf.StoreUnalign(x, stores, cursor, 5)
        vf.StoreUnalignPost(stores, cursor)
    return b.kernel


@pytest.mark.parametrize("build", [every_kind_of_variable, *[example.build for example in EXAMPLES]])
def test_programs_print_parse_clone_and_pickle(build):
    kernel = build()
    lowered = pyir.compile(kernel, "sm_90").llvm
    for copy in (pyir.parse(str(kernel)), kernel.clone(), pickle.loads(pickle.dumps(kernel))):
        assert str(copy) == str(kernel)
        assert pyir.compile(copy, "sm_90").llvm == lowered
