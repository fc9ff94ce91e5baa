"""What NVIDIA's GPUs have in common."""

from __future__ import annotations

import attrs

from pyir.ir import F32, I1, I32, Constant
from pyir.targets.facts import Backend, Defaults, Hardware, Rates, Tuning, Workarounds
from pyir.targets.intrinsics import MEMBERS, Intrinsic, Intrinsics

DEFAULTS = Defaults(
    Backend(
        driver="cuda",
        code_format="ptx",
        triple="nvptx64-nvidia-cuda",
        llvm_features="+ptx78",
        optional_features=(("hopper", "sm_90a", "+ptx80"), ("fp8-mma", "", "+ptx84")),
        calling_convention="ptx_kernel",
        kernel_attributes='"nvvm.reqntid"="{threads}"',
        driver_functions=("vprintf", "malloc", "free", "__assertfail"),
        device_scope="device",
        block_scope="block",
        opcode_pattern=r"^\t(?:@!?%\w+\s+)?([a-z][\w.:]*)",
    ),
    # No log2: the hardware's bounds only its absolute error, which is useless near 1.
    Intrinsics(
        thread_id=Intrinsic("llvm.nvvm.read.ptx.sreg.tid.x", I32),
        block_ids=tuple(Intrinsic(f"llvm.nvvm.read.ptx.sreg.ctaid.{axis}", I32) for axis in "xyz"),
        grid_sizes=tuple(Intrinsic(f"llvm.nvvm.read.ptx.sreg.nctaid.{axis}", I32) for axis in "xyz"),
        barrier=Intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", None, Constant.of(0, I32)),
        staggered_barrier=Intrinsic("llvm.nvvm.barrier.cta.sync.all", None, Constant.of(0, I32)),
        wave_barrier=Intrinsic("llvm.nvvm.bar.warp.sync", None, MEMBERS),
        ballot=Intrinsic("llvm.nvvm.vote.ballot.sync", I32, MEMBERS, I1),
        exp2=Intrinsic("llvm.nvvm.ex2.approx.ftz.f32", F32, F32),
        rcp=Intrinsic("llvm.nvvm.rcp.approx.ftz.f", F32, F32),
        rsqrt=Intrinsic("llvm.nvvm.rsqrt.approx.ftz.f", F32, F32),
    ),
    Hardware(
        independent_lanes=True,
        misaligned_loads=False,
        packed_integers=False,
        static_lds_bytes=48 << 10,
        float_atomics_flush=True,
    ),
    Workarounds(
        drop_noalias_at_barriers=True,
        fence_ordered_atomics=True,
        hide_integer_negations=True,
        pin_early_loads=True,
        widen_bf16_in_pairs=True,
    ),
    Tuning(gemm_stages=4, attention_rows_a_wave=16, most_sums_a_thread=128, streamed_arrays=4, late_weights=True),
)
HOPPER_TUNING = attrs.evolve(
    DEFAULTS.tuning,
    gemm_stages=4,
    gemm_slice=2,
    attention_tile=(128, 128),
    rows_of_four_waves=64,
    rates=Rates(
        units=132,
        products=2048,
        cache_bytes=64,
        memory_bytes=2300,
        edge_surcharge=3,
        block_cycles=4400,
        launch_cycles=6000,
        spare_lds_bytes=3 << 10,
    ),
)
