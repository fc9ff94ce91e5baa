"""Matrix instructions as ops: a wave computes D = A · Bᵀ + C from the fragments that its lanes hold."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from pyir.ir import Array, Type, Uniformity
from pyir.ir.constant import as_bits
from pyir.ops.lanes import require_whole_waves
from pyir.ops.runs import run_of
from pyir.ops.subnormals import flushed
from pyir.registry import REGISTER_OP, Arg, Emitter, LLVMValue, Machine
from pyir.targets.matrix import Atom


def _evaluate(atom: Atom, sim: Machine, a: Array, b: Array, c: Array) -> Array:
    require_whole_waves(sim)
    as_seen = flushed if sim.target.hardware.matrix_flushes and atom.dtype.bits == 16 else np.asarray
    matrices = []
    for name, fragment, value in (("a", atom.a, a), ("b", atom.b, b), ("c", atom.c, c)):
        held = sim.by_wave(value if fragment.slots > 1 else value[..., None])
        matrix = fragment.gather(held)
        if (0, 0) in fragment.lane_steps:
            differs = as_bits(fragment.scatter(matrix)) != as_bits(held)
            sim.report(sim.by_thread(differs), f"both halves of the wave must hold the same fragment of {name}")
        blocks = matrix.reshape(*matrix.shape[:-2], atom.blocks, -1, matrix.shape[-1])
        matrices.append(as_seen(blocks).astype(np.float64))
    left, right, addend = matrices
    exact = left @ right.swapaxes(-1, -2) + addend
    sums = as_seen(exact.astype(np.float32)) if atom.dtype.is_float else exact.astype(np.int64).astype(np.int32)
    return sim.by_thread(atom.c.scatter(sums.reshape(*sums.shape[:-3], *atom.c.shape)))


def _description(atom: Atom) -> str:
    m, n, k = atom.shape
    text = f"a · bᵀ + c for one whole wave: {m} by {n}, over {k} products of {atom.dtype}, summed in {atom.sum_type}."
    if atom.blocks > 1:
        text += f" Each {64 // atom.blocks} neighbouring lanes compute a product of their own."
    if not atom.dtype.is_float:
        return f"{text} A sum wraps."
    order = "The hardware picks the order of the sum, so the error bound is in ULP of the sum of the terms' magnitudes."
    return f"{text}\n\n{order}"


def register_atom(atom: Atom, lower: Callable[[Emitter, LLVMValue, LLVMValue, LLVMValue], LLVMValue]) -> None:
    m, n, k = atom.shape
    definition = REGISTER_OP(
        atom.op,
        category="Matrix",
        description=_description(atom),
        args=[
            Arg("a", f"This lane's fragment of A, {m} by {k}", run_of(atom.dtype, atom.a.slots)),
            Arg("b", f"This lane's fragment of B, {n} by {k}", run_of(atom.dtype, atom.b.slots)),
            Arg("c", f"This lane's fragment of the addend, {m} by {n}", run_of(atom.sum_type, atom.c.slots)),
        ],
        pure=True,
        convergent=True,
        targets=atom.feature,
        ulp=k << (24 - atom.sum_bits) if atom.dtype.is_float else 0,
        uniformity=Uniformity.VARYING,
    )(_addend_type)
    definition.evaluate(functools.partial(_evaluate, atom))
    definition.lower(lower)


def _addend_type(a: Type, b: Type, c: Type) -> Type:
    return c
