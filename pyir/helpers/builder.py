"""`IRBuilder`: the builder that kernels are written with."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from pyir.helpers.control_calls import ControlCalls
from pyir.helpers.hints import check_fence
from pyir.helpers.memory_calls import MemoryCalls
from pyir.helpers.operators import apply_operator
from pyir.helpers.presets import Operand, also_named
from pyir.helpers.spellings.methods import SpelledMethods
from pyir.helpers.spellings.refused import REFUSED
from pyir.helpers.vf import VFDialect
from pyir.ir import Kernel, Param, Type, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.errors import UnknownNameError, unknown_name
from pyir.ir.hooks import hooks
from pyir.ir.location import caller_location
from pyir.registry import OpDef
from pyir.targets.matrix import ATOMS, Atom, get_atom

_WAVE_COMBINES = {"add": "sum", "fadd": "sum", "fmax": "max"}  # rocke's names


class NamesAtom(Protocol):
    @property
    def op_id(self) -> str: ...


def _spellings() -> Mapping[str, Callable[..., Any]]:
    from pyir.helpers.spellings.catalog import SPELLINGS  # most programs use none

    return SPELLINGS


class IRBuilder(SpelledMethods, ControlCalls, MemoryCalls):
    """Builds `self.kernel`, whose blocks have `block_size` threads (256 by default) or `waves` waves.

    Every registered op is a method: `b.op("my.softplus", x)` or `b.my.softplus(x)`. So is each of rocke's
    spellings, unless an op has its name. Ops always keep their source line, whatever `capture_loc` says.
    """

    @also_named("kernel_name", "name")
    def __init__(
        self, name: str, block_size: int | None = None, *, waves: int | None = None, capture_loc: bool | None = None
    ) -> None:
        super().__init__(Kernel(name, block_size, waves, caller_location()))
        self.kernel.is_draft = True

    def _other_method(self, name: str) -> Callable[..., Any]:
        if name in REFUSED:
            raise UnknownNameError(f"the builder method {name!r} is known from rocke, but is missing: {REFUSED[name]}")
        return types.MethodType(_spellings()[name], self) if name in _spellings() else super()._other_method(name)

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *_spellings()})

    @functools.cached_property
    def notes(self) -> dict[object, Any]:
        """What helpers remember about this kernel between calls, each under a key of its own."""
        return {}

    def param(
        self,
        name: str,
        type: Type,
        noalias: bool = False,
        readonly: bool = False,
        writeonly: bool = False,
        align: int | None = None,
        *,
        addr_space: str = "global",
    ) -> Value:
        """Add a parameter, at any time. `align` is in bytes. An array in the "constant" space is read only."""
        if addr_space not in ("global", "constant"):
            raise unknown_name("addr_space", addr_space, ("global", "constant"))
        readonly = readonly or addr_space == "constant"
        return self.kernel.add_param(Param(name, type, noalias, readonly, writeonly, align, caller_location()))

    if not TYPE_CHECKING:  # the stubs give it a subclass that has the ops

        @property
        def vf(self) -> VFDialect:
            """The VF ops, and `scope()`."""
            return VFDialect(self, "vf")

    def get_param(self, name: str) -> Value:
        return self.kernel.get_param(name)

    def block_id_x(self) -> Value:
        return self.gpu.block_id(axis="x")

    def block_id_y(self) -> Value:
        return self.gpu.block_id(axis="y")

    def block_id_z(self) -> Value:
        return self.gpu.block_id(axis="z")

    def sync(self, *, fence: str | None = None) -> None:
        """Wait for the whole block. Afterwards each thread sees what the others wrote before, whatever `fence` is."""
        check_fence(fence)
        self.gpu.barrier()

    def printf(self, format: str, *values: Operand) -> None:
        """Print as C does, once the launch has ended."""
        for value in values:
            if not isinstance(value, (Value, *NUMBER_CLASSES)):
                raise UsageError(f"printf prints a thread's scalars and vectors, got {value!r:.80}")
        with self.all_or_nothing():
            self.gpu.printf(*map(self.value_of, values), format=format)

    def warp_shuffle_xor(self, v: Operand, lane_xor: int) -> Value:
        return self.gpu.shuffle_xor(v, mask=lane_xor)

    @also_named("reduce_op", "combine")
    def wave_reduce(self, v: Operand, combine: str = "sum", *, width: int | None = None, strategy: int = 0) -> Value:
        """Reduce over the wave, or over each run of `width` lanes. rocke's `strategy` changes nothing."""
        combine = _WAVE_COMBINES.get(str(combine), combine)
        if width is None:
            return self.gpu.wave_reduce(v, combine=combine)
        return self.gpu.group_reduce(v, combine=combine, width=width)

    @also_named("op", "atom")
    def mma(
        self,
        atom: Atom | NamesAtom | str,
        a: Value,
        b: Value,
        c: Value,
        *scales: Value,
        attrs: Mapping[str, object] | None = None,
    ) -> Value:
        """a · bᵀ + c by one matrix instruction, on the fragments that each lane holds."""
        if scales or attrs:
            raise UsageError("scales and attrs belong to rocke's scaled matrix instructions, which pyir lacks")
        named: Any = getattr(atom, "op_id", atom)
        if isinstance(named, str) and named not in ATOMS:
            from pyir.helpers.arch import product_by_rockes_name  # most programs use none

            return product_by_rockes_name(self, named, a, b, c)
        total: Value = self.op(get_atom(named).op, a, b, c)
        return total

    def operate(self, name: str, *operands: Any) -> Any:
        """Build what Python's operator `name`, such as "add" or "lt", stands for."""
        return apply_operator(name, *operands)


def _operate(name: str, *operands: Any) -> Any:
    region = (operands[0] if isinstance(operands[0], Value) else operands[1]).region
    b = region and region.kernel.builder
    return b.operate(name, *operands) if isinstance(b, IRBuilder) else apply_operator(name, *operands)


def _warn_of_hidden_names(definition: OpDef) -> None:
    for name in {definition.method, definition.name.partition(".")[0]} & _OWN_NAMES:
        where = caller_location()
        message = f"b.{name} is the builder's own, so it does not lead to {definition.name}; build that with b.op(...)"
        warnings.warn_explicit(message, UserWarning, where.file, where.line)


_OWN_NAMES = {*dir(IRBuilder), *vars(IRBuilder("any"))} - {"vf"}
hooks.on_register.append(_warn_of_hidden_names)
hooks.operator = _operate
