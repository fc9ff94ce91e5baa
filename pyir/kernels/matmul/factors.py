"""From the arrays of a call to the problem that is compiled for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from pyir.frontend import arrays
from pyir.frontend.kernel.elements import Elements, elements_of, span_of
from pyir.frontend.kernel.facts import SHORT_STRIDE_BYTES
from pyir.frontend.routine import Input
from pyir.helpers.preshuffle import PreshuffleBSpec, check_spec, unshuffled_shape
from pyir.ir import BF16, F16, I8, UsageError
from pyir.ir.types import whole_number
from pyir.kernels.matmul.build import MAX_SIZE, Factor, Problem, Varying


@attrs.frozen
class Factors:
    """`m` and `batch` are as the kernel sees them, and `shape` is the result's. `strides` are its parameters."""

    problem: Problem
    inputs: list[Input]
    shape: tuple[int, ...]
    m: int
    batch: int
    strides: dict[str, int]

    @staticmethod
    def of(given_a: Any, given_b: Any, preshuffle: PreshuffleBSpec | None) -> Factors:
        a, b = _described(given_a, "a"), _described(given_b, "b")
        are_fp8 = a.dtype.is_storage_only and b.dtype.is_storage_only
        if not are_fp8 and (a.dtype is not b.dtype or a.dtype not in (F16, BF16, I8)):
            raise UsageError(f"a and b must be both f16 or both bf16, or both fp8 or i8, got {a.dtype} and {b.dtype}")
        if preshuffle is not None:
            check_spec(preshuffle, b.dtype.nbytes)
        shape = _result_shape(a.shape, b.shape if preshuffle is None else unshuffled_shape(b.shape, preshuffle))
        batch, m, n, k = (1, *shape, a.shape[-1])[-4:]
        for name, size in (("M, in all batches together,", batch * m), ("N", n), ("K", k)):
            whole_number(size, name, 0, MAX_SIZE)

        a_strides, a_input = _in_place(a, "a", 0)
        if preshuffle is None:
            b_strides, b_input = _in_place(b, "b", 1)
        else:
            b_strides, b_input = [], Input("b", 1, (b.shape, b.dtype))
        if len(b_strides) < 3 and len(a_strides) == 3 and a_strides[0] == m * a_strides[1]:
            a_strides, m, batch = a_strides[1:], batch * m, 1  # one tall matrix fills its tiles better

        # A's step along K is M if A is transposed, and a batch's step holds M too.
        strides = {"A_stride0": a_strides[0]} if len(a_strides) == 3 else {}
        strides |= {f"A_stride{len(a_strides) - 1}": a_strides[-1]} if a_strides[-1] != 1 else {}
        strides |= {"B_stride0": b_strides[0]} if len(b_strides) == 3 else {}
        dense = Problem.dense(max(n, 1), k, a.dtype, b.dtype, preshuffle)
        problem = attrs.evolve(
            dense,
            a=_factor(a, "A", a_strides, strides),
            b=dense.b if preshuffle else _factor(b, "B", b_strides, strides),
            is_batched=batch > 1,
        )
        return Factors(problem, [a_input, b_input], shape, m, batch, strides)


def _described(array: Any, name: str) -> Elements:
    elements = elements_of(array, name) if arrays.is_array(array) else None
    if elements is None:
        raise UsageError(f"{name} must be a NumPy array or a torch tensor, got {type(array).__name__}")
    return elements


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    batches = {shape[0] for shape in (a, b) if len(shape) == 3}
    batches = batches - {1} or batches
    if not {len(a), len(b)} <= {2, 3} or a[-1] != b[-1] or len(batches) > 1:
        hint = "; if b is preshuffled, pass its spec as preshuffle=" if len(b) == 4 else ""
        raise UsageError(f"a must be (M, K) and b must be (N, K), each alone or in a batch, got {a} and {b}{hint}")
    return (*batches, a[-2], b[-2])


def _in_place(array: Elements, name: str, position: int) -> tuple[list[int], Input]:
    """The strides by which the kernel reads it, with none for a batch that is one matrix.

    An array that is not dense is read where it lies if that allows wide loads. If not, a dense copy is faster.
    """
    shape, run = array.shape, arrays.ALIGN // array.dtype.nbytes
    strides = dense = arrays.dense_strides(shape)
    if array.strides is not None and 0 not in shape:
        own = [stride if size > 1 else usual for size, stride, usual in zip(shape, array.strides, dense, strict=True)]
        (nearest, other), batch = sorted(own[-2:]), own[:-2]
        if nearest == 1 and not any(stride % run for stride in (other, *batch)):
            strides = own
    input = Input(name, position, (shape, array.dtype), None if strides == dense else span_of(shape, strides))
    has_batch = len(shape) == 3 and shape[0] > 1 and strides[0] > 0
    return strides if has_batch else strides[-2:], input


def _factor(array: Elements, name: str, strides: Sequence[int], parameters: dict[str, int]) -> Factor:
    run, short = arrays.ALIGN // array.dtype.nbytes, SHORT_STRIDE_BYTES // array.dtype.nbytes

    def known(axis: int, stride: int) -> int | Varying:
        if f"{name}_stride{axis}" not in parameters:
            return stride
        is_short = stride < short and axis >= len(strides) - 2  # no tile spans batches, so their bound is of no use
        return Varying(1 if stride % run else run, short if is_short else 2**63)

    return Factor(array.dtype, tuple(known(axis, stride) for axis, stride in enumerate(strides)))
