"""The GEMM's kernels for one problem: N, K and the epilogue are compiled in, and M is a parameter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs

from pyir.frontend.kernel.builder import KernelBuilder, traced
from pyir.frontend.kernel.facts import Fact
from pyir.frontend.kernel.function import KernelFunction
from pyir.frontend.kernel.regions import remove_unread
from pyir.frontend.kernel.tile_level import TileLevel
from pyir.helpers import IRBuilder
from pyir.helpers.dtypes import float_type
from pyir.helpers.fuse import EpilogueOp, FusedEpilogue, MultiDEpilogue
from pyir.helpers.preshuffle import PreshuffleBSpec, check_spec, host_preshuffle_layout
from pyir.ir import BF16, F32, I8, I32, I64, Kernel, PtrType, ScalarType, UsageError, Value
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ir.types import SCALAR_TYPES, whole_number
from pyir.kernels.matmul import program
from pyir.kernels.matmul.tiles import Tile, TileLike, arrange, as_tile, default_tile
from pyir.targets import DEFAULT_TARGET, Target, get_target
from pyir.tile import Array
from pyir.tile import Tile as Sums

MAX_SIZE = 2**31 - 2**16  # leaves room to round up to a tile
PARTS = "C_parts"
_ACCESS_BYTES = 16
_LEAST_TRIP_BYTES = 64
_ACCESSES_A_ROW = 16
PARTS_TILE = Tile(16, 64, 16)
PARTS_WAVES = 4


@attrs.frozen
class Varying:
    """A count that is a parameter: a multiple of one power of two, from 0 up to another."""

    multiple: int
    limit: int

    def declare(self, b: IRBuilder, name: str) -> Value:
        value = b.param(name, I32 if self.limit <= 2**31 else I64)
        return Fact(self.multiple, self.limit, is_positive=False, twin=None).shown(b, value)


@attrs.frozen
class Factor:
    """A or B: its dtype, and its strides along the batch if it has one, along its rows and along K."""

    dtype: ScalarType
    strides: tuple[int | Varying, ...]

    @property
    def width(self) -> int:
        """How many neighbours one access can take."""
        multiples = [step if isinstance(step, int) else step.multiple for step in self.strides if step != 1]
        return math.gcd(_ACCESS_BYTES // self.dtype.nbytes, *multiples) if 1 in self.strides else 1


@attrs.frozen
class Problem:
    """C is dense. A factor with no batch axis serves every batch. A preshuffled B is (K / block_k, N, block_k)."""

    n: int
    k: int
    a: Factor
    b: Factor
    block_k: int | None = None
    is_batched: bool = False

    @staticmethod
    def dense(n: int, k: int, a: ScalarType, b: ScalarType, preshuffle: PreshuffleBSpec | None = None) -> Problem:
        if preshuffle is None:
            return Problem(n, k, Factor(a, (k, 1)), Factor(b, (k, 1)))
        block_k = preshuffle.block_k
        return Problem(n, k, Factor(a, (k, 1)), Factor(b, (n * block_k, block_k, 1)), block_k)

    @property
    def sum_type(self) -> ScalarType:
        return I32 if self.a.dtype is I8 else F32

    def default_tile(self, target: Target, m: int | None = None, batch: int = 1, *, may_split: bool = False) -> Tile:
        """It takes a preshuffled block at a time, where that is not too little."""
        tile = default_tile(target, m=m, n=self.n, k=self.k, dtype=self.a.dtype, batch=batch, may_split=may_split)
        if target.tuning.rates is None:  # each access has a test, and too many of those spill
            tile = attrs.evolve(tile, k=min(tile.k, _ACCESSES_A_ROW * max(2, min(self.a.width, self.b.width))))
        depth = math.gcd(self.block_k or tile.k, tile.k)
        if self.block_k is None or depth * self.a.dtype.nbytes >= _LEAST_TRIP_BYTES:
            return attrs.evolve(tile, k=depth)
        # With such a B, fewer rows would take another matrix instruction, and give a row of C other bits.
        least = target.tuning.rows_of_four_waves or 0
        return tile if tile.m >= least else attrs.evolve(tile, m=least, stages=None)


@attrs.frozen(eq=False)
class Gemm:
    """A generated kernel for `target`, with the tile that it uses.

    Its parameters, in order: `A` (M by K), `B` (N by K, or preshuffled), `C` (M by N), the i32 `M`, then the
    epilogue's. Every array is dense and aligned to 16 bytes. Launch it over `grid(M)`.
    """

    kernel: Kernel
    target: Target
    tile: Tile
    n: int

    def grid(self, m: int) -> tuple[int]:
        return (self.tile.count(whole_number(m, "M", 0, MAX_SIZE), self.n),)


def as_epilogue(epilogue: FusedEpilogue | Sequence[EpilogueOp] | None, dtype: ScalarType) -> FusedEpilogue | None:
    """The chain for factors of `dtype`; None if C gets their i32 sums. Only a `MultiDEpilogue` has chosen its loads."""
    if epilogue is None and dtype is I8:
        return None
    if epilogue is None or isinstance(epilogue, list | tuple):
        return MultiDEpilogue(epilogue or (), dtype if dtype.nbytes > 1 else BF16)
    if not isinstance(epilogue, FusedEpilogue):
        raise UsageError(f"epilogue must be a FusedEpilogue or a list of epilogue ops, got {epilogue!r:.80}")
    return MultiDEpilogue(epilogue.ops, epilogue.dtype) if type(epilogue) is FusedEpilogue else epilogue


def build(
    n: int,
    k: int,
    dtype: object = "f16",
    *,
    target: str | Target = DEFAULT_TARGET,
    epilogue: FusedEpilogue | Sequence[EpilogueOp] | None = None,
    preshuffle: PreshuffleBSpec | None = None,
    tile: TileLike | None = None,
) -> Gemm:
    """Generate C = epilogue(A · Bᵀ) for A and B of `dtype`: f16, bf16, an fp8 type or i8. M is a parameter.

    The epilogue's first op gets the sums as f32, and C has the epilogue's dtype. For a plain list of ops that is
    `dtype`, or bf16 for 8-bit factors; i8 with no epilogue gives i32. The epilogue runs once for each element of C
    and never outside it, on slices of 1, 2, 4 or 8 columns.
    """
    n, k = whole_number(n, "N", 1, MAX_SIZE), whole_number(k, "K", 0, MAX_SIZE)
    element, target = _factor_type(dtype), get_target(target)
    if preshuffle is not None:
        check_spec(preshuffle, element.nbytes)
        host_preshuffle_layout(preshuffle, n=n, k=k)
    problem = Problem.dense(n, k, element, element, preshuffle)
    tile = problem.default_tile(target) if tile is None else as_tile(tile)
    (only,) = generate(problem, target, as_epilogue(epilogue, element), tile)
    return only


def _factor_type(dtype: object) -> ScalarType:
    named = SCALAR_TYPES.get(dtype) if isinstance(dtype, str) else dtype
    if isinstance(named, ScalarType) and (named is I8 or named.is_storage_only):
        return named
    if (element := float_type(dtype)) is F32:
        raise UsageError("the matrix instructions multiply i8, fp8, f16 or bf16, not f32")
    return element


def generate(problem: Problem, target: Target, chain: FusedEpilogue | None, tile: Tile, splits: int = 1) -> list[Gemm]:
    """The kernel, whose parameters are A, B, C, M, the varying strides and the epilogue's.

    With `splits` it has the parts in C's place and no epilogue. A second kernel then takes the parts, C, M and the
    epilogue's parameters. Axis 1 of a grid counts batches, and for the first of the two their splits as well.
    """
    n, k, arranged = problem.n, problem.k, arrange(tile, target, problem.a.dtype)
    tile, suffix = arranged.tile, "id" if chain is None else chain.kernel_name_suffix()
    stem = f"gemm_{problem.a.dtype}_n{n}_k{k}_{tile}"
    is_split = splits > 1
    own_chain = None if is_split else chain

    own = _Kernel(f"{stem}_{'parts' if is_split else suffix}", arranged.waves, target, problem)
    left, right = own.input("A", problem.a.dtype), own.input("B", problem.b.dtype)
    c = own.output(PARTS if is_split else "C", own_chain, has_batch=problem.is_batched or is_split)
    a = own.array("A", left, problem.a.strides, (own.batches, own.m, k))
    b_shape = (own.batches, n, k) if problem.block_k is None else (k // problem.block_k, n, problem.block_k)
    b = own.array("B", right, problem.b.strides, b_shape)
    epilogue = own.epilogue(own_chain, tile, target.tuning.gemm_slice)
    sizes = {"BM": tile.m, "BN": tile.n, "BK": tile.k, "stages": tile.stages, "block_k": problem.block_k}
    own.run(program.matmul, a, b, c, **sizes, splits=splits, layout=arranged.sums, epilogue=epilogue)
    product = Gemm(own.b.kernel, target, tile, n)
    if not is_split:
        return [product]

    last, small = _Kernel(f"{stem}_add{splits}_{suffix}", PARTS_WAVES, target, problem), PARTS_TILE
    pointer = last.input(PARTS, problem.sum_type)
    c = last.output("C", chain, has_batch=problem.is_batched)
    epilogue = last.epilogue(chain, small, _ACCESS_BYTES // F32.nbytes)
    parts = last.dense(pointer, has_batch=True)
    last.run(program.add_parts, parts, c, BM=small.m, BN=small.n, splits=splits, epilogue=epilogue)
    return [product, Gemm(last.b.kernel, target, small, n)]


class _Kernel:
    """Declares one kernel's parameters, and runs a tile program on them."""

    def __init__(self, name: str, waves: int, target: Target, problem: Problem) -> None:
        self.b = IRBuilder(name[:MAX_NAME_LENGTH], block_size=waves * target.wave_size)
        self._target, self._problem = target, problem
        self.batches = target.max_grid[1]  # no block has a batch outside an array, so that axis needs no true size

    def input(self, name: str, dtype: ScalarType) -> Value:
        return self.b.param(name, PtrType(dtype), noalias=True, readonly=True, align=_ACCESS_BYTES)

    def output(self, name: str, chain: FusedEpilogue | None, *, has_batch: bool) -> Array:
        """C or its parts, and then M."""
        dtype = self._problem.sum_type if chain is None else chain.dtype
        pointer = self.b.param(name, PtrType(dtype), noalias=True, writeonly=True, align=_ACCESS_BYTES)
        self.m = Varying(1, 2**31).declare(self.b, "M")
        return self.dense(pointer, has_batch=has_batch)

    def dense(self, pointer: Value, *, has_batch: bool) -> Array:
        n = self._problem.n
        batch = [self.b.mul(self.b.cast(self.m, I64), n, no_overflow=True)] if has_batch else []
        return self.array("C", pointer, (*batch, n, 1), (self.batches, self.m, n))

    def array(
        self, name: str, pointer: Value, strides: Sequence[int | Varying | Value], sizes: Sequence[int | Value]
    ) -> Array:
        """It has the last of `sizes`, as many as it has strides."""
        shape = tuple(map(self.b.value_of, sizes[-len(strides) :]))
        declared = [self._stride(f"{name}_stride{axis}", stride) for axis, stride in enumerate(strides)]
        return Array(pointer, pointer.type.element, shape, tuple(declared))

    def _stride(self, name: str, stride: int | Varying | Value) -> Value | int:
        if isinstance(stride, Varying):
            return stride.declare(self.b, name)
        return stride if stride == 1 else self.b.value_of(stride)

    def epilogue(self, chain: FusedEpilogue | None, tile: Tile, widest: int) -> program.Epilogue | None:
        """Declare the chain's parameters. It sees a batch as one tall matrix."""
        if chain is None:
            return None
        b, n = self.b, self._problem.n
        chain.declare_params(b)
        chain.record_runtime(b, N=n)
        if not chain.ops and type(chain) is MultiDEpilogue:
            return None
        return _Chained(
            chain, b, self.m, n if n % tile.n else None, math.gcd(n, widest), self._problem.is_batched
        ).apply

    def run(self, function: KernelFunction, *arrays: Array, **constants: Any) -> None:
        kernel = self.b.kernel
        with KernelBuilder.editing(kernel, self._target) as b, b.tracing(), TileLevel(b).emitting():
            function.__wrapped__(*arrays, **constants)  # its loops are in helpers, so it need not be rewritten
        remove_unread(kernel.body)


@attrs.frozen
class _Chained:
    """Runs a chain's ops, which are written for one thread and for the builder that declared their parameters."""

    chain: FusedEpilogue
    b: IRBuilder
    rows: Value
    columns: int | None
    width: int
    is_batched: bool

    def apply(self, sums: Sums, batch: Value, first_row: Value, first_column: Value) -> Sums:
        b, tracer = self.b, traced()
        above = batch * self.rows if self.is_batched else None

        def body(v: Value, m: Value, n: Value) -> Value:
            m = m if above is None else above + m
            return self.chain.apply_vec(b, b.cast(v, F32), m, n, n_elems=self.width, aligned=True)

        window = first_row, first_column, self.rows, self.columns
        b.kernel.builder = b
        result = b.op("tile.map_runs", sums.value, *window, width=self.width, to=self.chain.dtype, body=body)
        b.kernel.builder = tracer
        return Sums(result)
