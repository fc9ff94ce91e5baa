"""Every built-in `lower` hook runs in a test, for each vendor that it serves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir
from pyir.runtime.results import difference, results_of
from pyir.targets.matrix import ATOMS
from pyir.testing import NotCheckable, check_op
from pyir.testing.strategies import programs
from tests.lowering import test_loops_and_views as views
from tests.lowering import test_primitives as primitives
from tests.lowering.device import FAMILIES, interpreting, lowered_device
from tests.ops import test_atomics as atomics
from tests.ops import test_control_and_memory as control
from tests.ops import test_hopper as hopper
from tests.ops import test_lds_transfers as transfers
from tests.ops import test_matrix as matrix
from tests.ops import test_printf as printf
from tests.ops import test_schedule_hints as hints
from tests.rocke import test_calls as rocke

HOOKED = [op for op in map(pyir.registry.get, pyir.registry.names()) if "lower" in op.hooks]


def fp8_pairs(device):
    fp8 = pyir.F8E4M3FNUZ if device.target.has("fp8-fnuz") else pyir.F8E4M3
    x = primitives.T.astype("f4") % 16 - 7
    assert (device.map(lambda b, v: b.cast(b.cast(v, fp8), pyir.F32), x, lanes=4) == x).all()


def unmet_requirement(device):
    b = pyir.IRBuilder("required", block_size=4)
    b.sim.require(b.thread_id_x() < 2, message="only the simulator minds")
    b.sim.require_index(b.thread_id_x(), size=2)
    b.sim.checked_index(b.cast(b.thread_id_x(), pyir.I64), b.const(2, pyir.I64), b.const(True, pyir.I1))
    pyir.launch(b.kernel, 1, **device.options)


def prefetched(device):
    b, x = pyir.IRBuilder("prefetched", block_size=4), np.zeros(64, np.float32)
    span = b.const(5, pyir.I64), b.const(59, pyir.I32), b.cmp_eq(b.thread_id_x(), 0)
    b.memref.prefetch(b.param("x", pyir.PtrType(pyir.F32), readonly=True, align=16), *span)
    pyir.launch(b.kernel, 1, [x], **device.options)


def all_hints(device):
    x = np.arange(64, dtype=np.float32)
    pyir.launch(hints.doubling(lambda b: [hint(b) for hint, _ in hints.HINTS]), 1, [x], **device.options)
    assert (x == 2 * np.arange(64)).all()


# The ops that `check_op` cannot call on sample operands, by the start of their names, and a test that runs each.
BY_HAND = {
    "scf.for": control.test_nested_loops_with_thread_dependent_bounds,
    "scf.if": control.test_a_side_that_returns_needs_no_yield,
    "scf.while": views.test_lanes_break_out_of_a_loop_one_by_one,
    "memref.view": views.test_a_views_offset_counts_elements_of_its_source,
    "memref.address": lambda device: rocke.test_a_family_of_calls(device, rocke.memory),
    "memref.bounded": lambda device: rocke.test_a_family_of_calls(device, rocke.buffers),
    "parts.": lambda device: views.test_a_lower_hook_takes_and_gives_the_parts_of_a_type(device, None),
    "gpu.trap": atomics.test_a_trap_that_no_thread_reaches_does_nothing,
    "gpu.printf": lambda device: device.launch(printf.greeting(), 1, []),
    "gpu.return": control.test_return_inside_a_loop_ends_only_that_thread,
    "gpu.schedule_": all_hints,
    "gpu.wave_priority": all_hints,
    "memref.alloc": control.test_lds_transpose,
    "amdgcn.buffer_load_lds": lambda device: transfers.check_ring(device, "buffer"),
    "amdgcn.global_load_lds": lambda device: transfers.check_ring(device, "pointer"),
    "amdgcn.s_waitcnt": lambda device: transfers.check_ring(device, "pointer"),
    "amdgcn.lds_barrier": lambda device: transfers.check_ring(device, "pointer"),
    "amdgcn.ds_read_tr": transfers.test_a_transposing_read_gives_each_lane_a_column,
    "amdgcn.buffer_load": primitives.test_buffer_loads_of_each_size,
    **{atom.op: lambda device, atom=atom: matrix.check_atom(device, atom) for atom in ATOMS.values()},
    "amdgcn.to_fp8": fp8_pairs,
    "amdgcn.from_fp8": fp8_pairs,
    "nvvm.to_fp8": fp8_pairs,
    "nvvm.cp_async": primitives.test_a_wait_covers_all_but_the_newest_copies_and_a_masked_copy_gives_zeros,
    "nvvm.ldmatrix": matrix.test_the_vendors_fragment_loads,
    "nvvm.stmatrix": transfers.test_matrices_go_out_of_lds_and_back,
    "nvvm.mbarrier": hopper.test_arriving_and_waiting_order_ordinary_accesses,
    "nvvm.tma": lambda device: hopper.copy_box(device, (1, 4), (3, 9), (12,)),
    "nvvm.wgmma": hopper.test_a_product_reads_ordinary_stores_after_a_proxy_fence,
    "nvvm.fence_async_proxy": hopper.test_a_product_reads_ordinary_stores_after_a_proxy_fence,
    "sim.require": unmet_requirement,
    "nvvm.bulk_prefetch": prefetched,
    "sim.checked_index": unmet_requirement,
}
AMD_ONLY = ("memref.bounded_load", "memref.bounded_store")  # their lower hooks


def assert_is_run(op):
    # The first target of each vendor that has the op; the families come first, as they have the most instructions.
    targets = [pyir.TARGETS[name] for name in (*FAMILIES, *pyir.TARGETS)]
    by_vendor = {target.vendor: target for target in reversed(targets) if op.runs_on(target)}
    test = next((test for start, test in BY_HAND.items() if op.name.startswith(start)), None)
    assert by_vendor, f"no target has {op.name}"
    for target in by_vendor.values():
        if test is not None:
            with interpreting() as lowered:
                test(lowered_device(target.name))
            is_expanded = op.name in AMD_ONLY and target.vendor != "amd"
            assert is_expanded or op.name in lowered, f"{test.__name__} does not run {op.name} on {target}"
            continue
        try:
            report = check_op(op, targets=[target], limit=2)
        except NotCheckable as reason:
            raise AssertionError(f"no test runs {op.name}; name one in BY_HAND. {reason.message}") from None
        assert any("on the CPU" in what for what in report.checked), f"{op.name} did not run: {report.skipped}"


@pytest.mark.parametrize("op", HOOKED, ids=lambda op: op.name)
def test_its_lowering_is_run(op, scratch_registry):
    assert_is_run(op)


def test_a_new_primitive_is_refused_until_it_is_run(scratch_registry):
    def primitive(name, operand, intrinsic):
        op = pyir.REGISTER_OP(name, args=[pyir.Arg("x", type=operand)], pure=True, targets="amd")(lambda x: x)
        op.evaluate(lambda sim, x: x)
        op.lower(lambda llvm, x: llvm.call(intrinsic, operand, x))
        return op

    with pytest.raises(AssertionError, match=r"no model of llvm\.amdgcn\.wqm"):
        assert_is_run(primitive("my.whole_quads", pyir.I32, "llvm.amdgcn.wqm.i32"))
    with pytest.raises(AssertionError, match="on the CPU against evaluate"):
        assert_is_run(primitive("my.wrong", pyir.I32, "llvm.amdgcn.readfirstlane.i32"))


@pytest.mark.parametrize(("mask", "members"), [(1, None), (2, None), (1, 0xFFFF)])
def test_a_users_cross_lane_lowering_is_held(scratch_registry, mask, members):
    op = pyir.REGISTER_OP("my.swap", args=[pyir.Arg("x", type=pyir.I32)], pure=True, convergent=True)(lambda x: x)
    op.evaluate(lambda sim, x: sim.from_lane(x, (sim.thread_id() % 32) ^ 1))

    @op.lower
    def _(llvm, x):
        lanes = llvm.members if members is None else llvm.constant(members, pyir.I32)
        fields = [llvm.constant(field, pyir.I32) for field in (mask, 31)]
        return llvm.call("llvm.nvvm.shfl.sync.bfly.i32", pyir.I32, lanes, x, *fields)

    if (mask, members) == (1, None):
        assert "code for sm_90 on the CPU against evaluate" in check_op(op, targets="sm_90").checked
    else:
        with pytest.raises(AssertionError, match="member mask leaves out" if members else "CPU against evaluate"):
            check_op(op, targets="sm_90")


@pytest.mark.parametrize("target", FAMILIES)
@settings(max_examples=8)
@given(data=st.data())
def test_generated_kernels_give_the_simulators_bits(target, data):
    program = data.draw(programs(target=target, exact=True))
    expected = results_of(program.kernel, program.args, program.grid, target=target)
    with interpreting():
        actual = results_of(program.kernel, program.args, program.grid, target=target)
    assert difference(actual, expected) is None
