"""What AMD's GPUs have in common."""

from __future__ import annotations

import functools

from pyir.ir import F32, I1, I16, I32, I64
from pyir.targets.facts import Backend, Defaults, Hardware, Tuning, Workarounds
from pyir.targets.intrinsics import Intrinsic, Intrinsics, LLVMType

READ_FIRST_LANE = Intrinsic("llvm.amdgcn.readfirstlane.i32", I32, I32)
# What a kernel is not known to leave unused costs it scalar registers and set-up.
_INPUTS = (
    "completion-action default-queue dispatch-id dispatch-ptr flat-scratch-init heap-ptr hostcall-ptr implicitarg-ptr "
    "lds-kernel-id multigrid-sync-arg queue-ptr workitem-id-y workitem-id-z workgroup-id-y workgroup-id-z"
)


def _intrinsics(wave_size: int) -> Intrinsics:
    return Intrinsics(
        thread_id=Intrinsic("llvm.amdgcn.workitem.id.x", I32),
        block_ids=tuple(Intrinsic(f"llvm.amdgcn.workgroup.id.{axis}", I32) for axis in "xyz"),
        hidden_arguments=Intrinsic("llvm.amdgcn.implicitarg.ptr", LLVMType("ptr addrspace(4)")),
        barrier=Intrinsic("llvm.amdgcn.s.barrier", None),
        wave_barrier=Intrinsic("llvm.amdgcn.wave.barrier", None),
        ballot=Intrinsic(f"llvm.amdgcn.ballot.i{wave_size}", I64 if wave_size == 64 else I32, I1),
        schedule_fence=Intrinsic("llvm.amdgcn.sched.barrier", None, I32),
        schedule_group=Intrinsic("llvm.amdgcn.sched.group.barrier", None, I32, I32, I32),
        schedule_strategy=Intrinsic("llvm.amdgcn.iglp.opt", None, I32),
        wave_priority=Intrinsic("llvm.amdgcn.s.setprio", None, I16),
        to_scalar_register=READ_FIRST_LANE,
        exp2=Intrinsic("llvm.amdgcn.exp2.f32", F32, F32),
        rcp=Intrinsic("llvm.amdgcn.rcp.f32", F32, F32),
        rsqrt=Intrinsic("llvm.amdgcn.rsq.f32", F32, F32),
        log2=Intrinsic("llvm.amdgcn.log.f32", F32, F32),
    )


@functools.cache
def defaults(wave_size: int, features: frozenset[str]) -> Defaults:
    cdna, cdna4, gfx11 = (tag in features for tag in ("cdna", "cdna4", "gfx11"))
    cdna2 = cdna and "cdna3" not in features
    atomic_hints = ["amdgpu.no.fine.grained.memory"] if cdna2 or gfx11 else []
    if cdna2:
        atomic_hints.append("amdgpu.ignore.denormal.mode")
    backend = Backend(
        driver="hip",
        code_format="hsaco",
        triple="amdgcn-amd-amdhsa",
        # With halves of registers as operands, LLVM 22 makes copies between registers of unlike sizes, and aborts.
        llvm_features="-real-true16" if gfx11 else "",
        calling_convention="amdgpu_kernel",
        kernel_attributes='"amdgpu-flat-work-group-size"="{threads},{threads}" "uniform-work-group-size"="true"',
        optional_inputs=tuple(
            (f"llvm.amdgcn.{name.replace('-', '.')}", f'"amdgpu-no-{name}"') for name in _INPUTS.split()
        ),
        module_flags=('i32 1, !"amdhsa_code_object_version", i32 500',),
        pack_scalars=True,
        device_scope="agent",
        block_scope="workgroup",
        atomic_hints=tuple(atomic_hints),
        opcode_pattern=r"^\t([a-z]\w+)",
    )
    hardware = Hardware(
        barriers_order_memory=False,
        max_grid_threads=2**32 - 1,
        lds_granule=1280 if cdna4 else 512 if cdna else 1024,
        sgprs_per_simd=800 if cdna else None,
        float_atomics_flush=cdna2,
        copies_land_by_lane=True,
        matrix_flushes=cdna2,
        matrix_exact_on_integers=not gfx11,
    )
    workarounds = Workarounds(
        check_packed_integers=True,
        clobber_memory_at_barriers=True,
        diverge_at_traps=gfx11,
        fence_f16_narrowing=True,
        hide_far_lane_offsets=True,
        keep_exits_in_loops=True,
        wait_between_unlike_mfmas=cdna,
    )
    tuning = Tuning(
        gemm_tile=(128, 128, 64 if cdna else 32),
        attention_tile=(128, 64) if cdna else (64, 32),
        attention_deep_keys=None if cdna or gfx11 else 32,
        most_masked_scores=16,
        attention_rows_a_wave=32 if cdna else 16,
        attention_prefetch_depth=256 if cdna else 64,
        blocks_to_fill=256 if "cdna3" in features else 128,
        most_held_bytes=256 if cdna or gfx11 else 128,  # gfx11 holds each factor twice
        fewest_sums_a_wave=32 * 32 if cdna else 16 * 16,
        sums_in_lds_wait=64 if cdna else 0,
        lds_bank_bytes=256 if cdna4 else 128,
        lds_wide_read_lanes=(1, 2, 12, 20) if cdna4 else (1, 2, 20) if cdna else (),
        lds_pairs_chunks=cdna4,
    )
    return Defaults(backend, _intrinsics(wave_size), hardware, workarounds, tuning)
