"""The groups of facts that a target holds. Each field is a keyword of `register_target`."""

from __future__ import annotations

from typing import Literal

import attrs

from pyir.targets.intrinsics import Intrinsics


@attrs.frozen(kw_only=True)
class Backend:
    """How LLVM compiles for a target, and what runs the code."""

    driver: Literal["hip", "cuda"]
    code_format: Literal["hsaco", "ptx"]
    triple: str
    llvm_processor: str = ""
    """The GPU's name to LLVM and to the driver, if that is not the target's name."""
    llvm_features: str = ""
    optional_features: tuple[tuple[str, str, str], ...] = ()
    """A tag of ops, then the processor, if another, and the LLVM feature that only a kernel with such an op gets."""
    calling_convention: str
    kernel_attributes: str
    """With `{threads}` for the block's size."""
    optional_inputs: tuple[tuple[str, str], ...] = ()
    """An intrinsic, and the attribute that spares a kernel its set-up if the kernel never calls it."""
    module_flags: tuple[str, ...] = ()
    driver_functions: tuple[str, ...] = ()
    """What a kernel may call besides intrinsics, since the driver links it in."""
    pack_scalars: bool = False
    """Run the SLP vectoriser, which finds packed instructions."""
    device_scope: str
    """The `syncscope` of an atomic in global memory."""
    block_scope: str
    """That of one in LDS."""
    atomic_hints: tuple[str, ...] = ()
    """The metadata without which an f32 add and other atomics on global memory are a compare-and-swap loop."""
    opcode_pattern: str
    """Finds each instruction's name in the assembly."""


@attrs.frozen(kw_only=True)
class Hardware:
    """What the GPU does, beyond the sizes in `Target` itself."""

    independent_lanes: bool = False
    """Lanes do not reconverge by themselves, so each cross-lane instruction names its partners."""
    barriers_order_memory: bool = True
    """If not, a barrier needs a fence on each side."""
    misaligned_loads: bool = True
    """A vector may be loaded from any address that its elements may."""
    packed_integers: bool = True
    """One instruction shifts, subtracts or compares both 16-bit integers of a word."""
    static_lds_bytes: int | None = None
    """A block gets more LDS than this only if the launch asks for it."""
    max_grid_threads: int | None = None
    """The most threads along the grid's x, where a launch counts threads rather than blocks."""
    lds_granule: int = 1
    """A block's LDS is rounded up to a multiple of this."""
    sgprs_per_simd: int | None = None
    """None where scalar registers never bound occupancy."""
    float_atomics_flush: bool = False
    """An f32 atomic add on global memory takes subnormal terms and sums for zero."""
    copies_land_by_lane: bool = False
    """An asynchronous copy fills LDS from one address a wave, and any later read of LDS waits for it."""
    matrix_flushes: bool = False
    """Matrix instructions of f16 and bf16 take subnormals for zero."""
    matrix_exact_on_integers: bool = True
    """Matrix instructions give the exact sum of small whole numbers."""


@attrs.frozen(kw_only=True)
class Workarounds:
    """What pyir does about faults of LLVM and of assemblers. Each is explained where it is done."""

    check_packed_integers: bool = False
    clobber_memory_at_barriers: bool = False
    diverge_at_traps: bool = False
    drop_noalias_at_barriers: bool = False
    fence_f16_narrowing: bool = False
    fence_ordered_atomics: bool = False
    hide_far_lane_offsets: bool = False
    hide_integer_negations: bool = False
    keep_exits_in_loops: bool = False
    pin_early_loads: bool = False
    wait_between_unlike_mfmas: bool = False
    widen_bf16_in_pairs: bool = False


@attrs.frozen(kw_only=True)
class Rates:
    """What a large GPU of a kind does in one cycle, as fitted to the times of GEMMs."""

    units: int
    products: int
    """Multiply-adds of 16 bits, in one compute unit."""
    cache_bytes: int
    """From the shared cache to one compute unit."""
    memory_bytes: int
    edge_surcharge: int
    """A row outside its array takes a bulk copy so many more rows' time."""
    block_cycles: int
    """A block's start and its stores."""
    launch_cycles: int
    spare_lds_bytes: int
    """What two blocks take of one LDS besides their tiles."""


@attrs.frozen(kw_only=True)
class Tuning:
    """Defaults of the generated kernels. Any choice gives right results."""

    gemm_tile: tuple[int, int, int] = (128, 128, 64)
    gemm_stages: int = 2
    """The most K tiles that it pays to keep in LDS."""
    gemm_slice: int = 8
    """The most neighbours in a row of C that a thread holds, and so that an epilogue takes at a time."""
    attention_tile: tuple[int, int] = (128, 64)
    """A block's queries, and the keys of one trip."""
    attention_deep_keys: int | None = None
    """Those keys beyond a depth of 128, if not half as many."""
    most_masked_scores: int | None = None
    """Of one thread in attention with a mask, where each test takes scalar registers."""
    attention_rows_a_wave: int = 32
    attention_prefetch_depth: int = 256
    """Beyond this depth, registers have no room for the keys and values of the next trip."""
    blocks_to_fill: int = 128
    """With about so many blocks, a large GPU of this kind has no idle compute unit."""
    rows_of_four_waves: int | None = None
    """Where four waves run one asynchronous product together, its rows."""
    rates: Rates | None = None
    """Of such products. They choose the GEMM's tile."""
    most_sums_a_thread: int = 64
    most_held_bytes: int = 256
    """Of a factor that a thread keeps all through a loop. A larger one stays in LDS."""
    fewest_sums_a_wave: int = 16 * 16
    sums_in_lds_wait: int = 0
    """How many of a lane's sums matrix instructions update during a wait for LDS; 0 for no scheduling groups."""
    lds_bank_bytes: int = 128
    """The bytes that all banks hold side by side."""
    lds_wide_read_lanes: tuple[int, ...] = ()
    """A 16-byte read serves together the lanes that differ by xors of these; with none, neighbouring lanes."""
    lds_pairs_chunks: bool = False
    """A wide read serves the middle rows of one 16-byte chunk together with the outer rows of the next."""
    streamed_arrays: int = 2
    """How many arrays a row kernel can hold four vectors of in registers, in any block but the largest."""
    late_weights: bool = False
    """A row kernel with several weights loads them after its reduction."""


@attrs.frozen
class Defaults:
    """The facts that follow from a target's vendor and features."""

    backend: Backend
    intrinsics: Intrinsics
    hardware: Hardware
    workarounds: Workarounds
    tuning: Tuning
