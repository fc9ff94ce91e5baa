"""A kernel: its name, block shape, parameters and body."""

from __future__ import annotations

import contextlib
import gc
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs

from pyir.ir import unchecked
from pyir.ir.effects import Trait
from pyir.ir.errors import UsageError, unknown_name
from pyir.ir.graph import Op, Region, Value, clone_region
from pyir.ir.hooks import hooks
from pyir.ir.kernel_attrs import KernelAttrs
from pyir.ir.limits import MAX_BLOCK_SIZE, MAX_NAME_LENGTH, MAX_PARAMS
from pyir.ir.literals import Token
from pyir.ir.location import Location
from pyir.ir.records import Type
from pyir.ir.types import DataType, PtrType, ScalarType, SmemType, lds_offsets, power_of_two, whole_number

if TYPE_CHECKING:
    from pyir.targets import Target

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_DEFAULT_BLOCK_SIZE = 256


@contextlib.contextmanager
def bulk_allocation() -> Iterator[None]:
    """Pause the cycle collector, which would rescan a growing graph many times and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_identifier(name: object) -> bool:
    return isinstance(name, str) and len(name) <= MAX_NAME_LENGTH and bool(_IDENTIFIER.fullmatch(name))


def check_alignment(align: int) -> int:
    return power_of_two(align, "align", 256)


@attrs.frozen
class Param:
    """A kernel parameter and what the caller promises about it."""

    name: str = attrs.field()
    type: Type
    noalias: bool = attrs.field(default=False, converter=bool)
    readonly: bool = attrs.field(default=False, converter=bool)
    writeonly: bool = attrs.field(default=False, converter=bool)
    align: int | None = attrs.field(default=None, converter=attrs.converters.optional(check_alignment))
    location: Location | None = attrs.field(default=None, eq=False)

    def __attrs_post_init__(self) -> None:
        name, type = self.name, self.type
        if not is_identifier(name):
            raise UsageError(f"a parameter's name must be letters, digits and underscores, got {name!r}")
        if not isinstance(type, Type):
            raise UsageError(f"parameter {name!r} needs a type such as I32 or PtrType(F16), got {type!r}")
        if not isinstance(type, PtrType) and (self.noalias or self.readonly or self.writeonly or self.align):
            raise UsageError(f"parameter {name!r} is no pointer, so it takes no noalias, readonly, writeonly or align")
        if self.readonly and self.writeonly:
            raise UsageError(f"parameter {name!r} cannot be both readonly and writeonly")

    @property
    def attrs(self) -> Mapping[str, int]:
        """The promises that were made, by name."""
        return {name: made for name in ("noalias", "readonly", "writeonly", "align") if (made := getattr(self, name))}


class Kernel(Token):
    """One GPU function. A block has `block_size` threads, or `waves` waves of whichever target runs it.

    One that `is_program` runs on the host, and launches others. It refers to them, and so brings them along.
    """

    __slots__ = (
        "block_size", "body", "builder", "has_chosen_size", "hints", "is_draft", "is_program", "is_transformed",
        "location", "name", "params", "tolerate", "waves",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        block_size: int | None = None,
        waves: int | None = None,
        location: Location | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise UsageError(f"a kernel's name must be 1 to {MAX_NAME_LENGTH} printable characters, got {name!r}")
        self.has_chosen_size = block_size is not None or waves is not None
        if waves is None:
            size = _DEFAULT_BLOCK_SIZE if block_size is None else block_size
            block_size = whole_number(size, "block_size", 1, MAX_BLOCK_SIZE)
        elif block_size is None:
            waves = whole_number(waves, "waves", 1, MAX_BLOCK_SIZE // 32)
        else:
            raise UsageError("give block_size or waves, not both")
        self.name = name
        self.block_size = block_size
        self.waves = waves
        self.location = location
        self.params: list[Param] = []
        self.body = Region(self)
        self.builder: Any = None  # the builder that Python's operators on values emit through
        self.is_draft = False  # its author is writing it, and nothing has read it as IR yet
        self.tolerate: Callable[[str], None] | None = None  # told of an edit that would otherwise be refused
        self.is_transformed = False  # a pass has run on it
        self.is_program = False
        self.hints: dict[str, Any] = {}

    @property
    def attrs(self) -> KernelAttrs:
        """As in rocke, `attrs["max_workgroup_size"] = n` sets the block size."""
        return KernelAttrs(self)

    @attrs.setter
    def attrs(self, given: Mapping[str, Any]) -> None:
        self.attrs.update(given)

    @property
    def max_workgroup_size(self) -> int:
        """rocke's name for the block size; of a block that is counted in waves, a bound."""
        return self.most_threads(None)

    def threads(self, target: Target) -> int:
        """The number of threads in a block on `target`."""
        return self.block_size or (self.waves or 1) * target.wave_size

    def most_threads(self, target: Target | None) -> int:
        """A bound on the size of a block, also where the target or the calling kernel is not known."""
        return self.block_size or (self.threads(target) if target and self.waves else MAX_BLOCK_SIZE)

    def lds_bytes(self) -> int:
        """The LDS that a block's buffers take up, each one aligned, with no more sharing than views show."""
        return lds_offsets([type for op in self.body.flatten() for _, type in lds_buffers(op)])[-1]

    def _check_param(self, param: Param) -> None:
        type = param.type
        if type.has_parts or (isinstance(type, DataType | SmemType) and not isinstance(type, ScalarType)):
            raise UsageError(f"parameter {param.name!r} must be a scalar or a global pointer, got {type}")

    def add_param(self, param: Param) -> Value:
        self._check_param(param)
        if any(other.name == param.name for other in self.params):
            raise UsageError(f"kernel {self.name!r} already has a parameter {param.name!r}")
        passed = DataType | PtrType  # a formula's tensors are in no launch's arguments
        is_full = len(self.params) >= MAX_PARAMS and isinstance(param.type, passed)
        if is_full and sum(isinstance(other.type, passed) for other in self.params) >= MAX_PARAMS:
            raise UsageError(f"a kernel takes at most {MAX_PARAMS} parameters")
        self.params.append(param)
        return self.body.add_arg(param.type, param.name)

    def unused_name(self, hint: str) -> str:
        """`hint`, numbered if need be, as a name for a new parameter."""
        stem = hint[: MAX_NAME_LENGTH - 8] if is_identifier(hint) else "param"
        taken = {param.name for param in self.params}
        return next(name for i in range(len(taken) + 1) if (name := f"{stem}{i or ''}") not in taken)

    def get_param(self, name: str) -> Value:
        for param, value in zip(self.params, self.body.args, strict=True):
            if param.name == name:
                return value
        raise unknown_name("parameter", name, [param.name for param in self.params])

    def param_of(self, value: Value) -> Param | None:
        """The parameter that `value` stands for, if any."""
        is_param = value.op is None and value.region is self.body
        return self.params[[*map(id, self.body.args)].index(id(value))] if is_param else None

    def walk(self) -> Iterator[Op]:
        """Every op, outer before inner."""
        return self.body.walk()

    @property
    def launched(self) -> list[Kernel]:
        """The kernels that a program names, each once."""
        named = (value for op in self.walk() for value in op.attrs.values()) if self.is_program else ()
        return list(dict.fromkeys(value for value in named if isinstance(value, Kernel)))

    def spelling(self) -> str:
        return f"@{json.dumps(self.name)}"

    def _blank(self) -> tuple[Any, ...]:
        """The class and the arguments that make an empty one like this."""
        return Kernel, self.name, self.block_size, self.waves, self.location

    def clone(self) -> Self:
        make, *header = self._blank()
        copy: Self = make(*header)
        copy.params, copy.hints, copy.is_transformed = list(self.params), dict(self.hints), self.is_transformed
        with bulk_allocation():
            clone_region(self.body, copy.body, {})
        copy.is_program = self.is_program
        if copies := {kernel: kernel.clone() for kernel in self.launched}:
            redirect(copy, copies)
        return copy

    def __copy__(self) -> Kernel:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Kernel:
        return self.clone()

    def __str__(self) -> str:
        return hooks.print_kernel(self)

    def __repr__(self) -> str:
        return f"<kernel {self.name!r}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # how IPython and hypothesis show it

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat rows, because pickle would follow the graph's links recursively.
        return _unpickle, (self._blank(), self.params, _to_rows(self.body, {}), self.is_program)


def redirect(routine: Kernel, copies: Mapping[Any, Kernel]) -> None:
    """Make the ops that name a kernel or a function name its copy."""
    for op in routine.walk():
        if named := {name: value for name, value in op.attrs.items() if isinstance(value, Kernel) and value in copies}:
            op.attrs = op.definition.bind_attrs({**op.attrs, **{name: copies[old] for name, old in named.items()}})


def lds_buffers(op: Op) -> list[tuple[Value, SmemType]]:
    """The LDS buffers that `op` allocates."""
    if op.operands and Trait.ALLOCATES not in op.definition.traits:
        return []
    return [(value, value.type) for value in op.results if isinstance(value.type, SmemType)]


def require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise UsageError(f"expected a kernel, such as b.kernel or what pyir.parse gives, got {kernel!r:.80}")
    kernel.is_draft = False


def _to_rows(region: Region, numbers: dict[Value, int]) -> tuple[Any, ...]:
    def declare(values: Any) -> list[tuple[Type, str | None]]:
        for value in values:
            numbers[value] = len(numbers)
        return [(value.type, value.name) for value in values]

    def row(op: Op) -> tuple[Any, ...]:
        if any(operand not in numbers for operand in op.operands):
            raise UsageError(f"cannot pickle: {op.name} uses a value that is not defined before it", op.location)
        operands = [numbers[operand] for operand in op.operands]
        results = declare(op.results)
        regions = [_to_rows(inner, numbers) for inner in op.regions]
        return op.name, operands, op.absent, op.attrs, op.location, results, regions

    return declare(region.args), [row(op) for op in region]


def _from_rows(region: Region, rows: tuple[Any, ...], values: list[Value]) -> None:
    args, ops = rows
    values += [region.add_arg(*arg) for arg in args]
    for name, operands, absent, attributes, location, results, regions in ops:
        inputs = tuple([values[number] for number in operands])
        op = Op(hooks.definition(name), inputs, attributes, [type for type, _ in results], location, absent)
        unchecked.link(op, region)
        for result, (_, hint) in zip(op.results, results, strict=True):
            result.name = hint
        values += op.results
        op.regions = tuple(Region(region.kernel, op) for _ in regions)
        for inner, inner_rows in zip(op.regions, regions, strict=True):
            _from_rows(inner, inner_rows, values)


def _unpickle(header: tuple[Any, ...], params: list[Param], rows: tuple[Any, ...], is_program: bool = False) -> Kernel:
    kernel: Kernel = header[0](*header[1:])
    kernel.params, kernel.is_program = params, is_program
    with bulk_allocation():
        _from_rows(kernel.body, rows, [])
    return kernel
