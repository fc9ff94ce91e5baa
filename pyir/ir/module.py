"""Device functions, and modules of them and of kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from pyir.ir.errors import UsageError, unknown_name
from pyir.ir.graph import Op
from pyir.ir.hooks import hooks
from pyir.ir.interfaces import CallLike
from pyir.ir.kernel import Kernel, Param, is_identifier, redirect
from pyir.ir.location import Location

if TYPE_CHECKING:
    from pyir.targets import Target


class Function(Kernel):
    """A device function. Its parameters may have any type, and its results are what its body yields.

    A call refers to the function itself, so a kernel brings along all that it calls.
    """

    __slots__ = ()

    def __init__(self, name: str, location: Location | None = None) -> None:
        if not is_identifier(name):
            raise UsageError(f"a function's name must be letters, digits and underscores, got {name!r}")
        super().__init__(name, location=location)
        self.block_size = None

    def _check_param(self, param: Param) -> None:
        if param.noalias or param.readonly or param.writeonly or param.align:
            raise UsageError(f"parameter {param.name!r} of a function takes no promises; a kernel's parameter does")

    def threads(self, target: Target) -> int:
        raise UsageError(f"{self.name} is a device function, which has no block of its own; call it from a kernel")

    def _blank(self) -> tuple[Any, ...]:
        return Function, self.name, self.location

    def __call__(self, *args: object) -> NoReturn:
        raise UsageError(f"{self.name} is a device function; call it with b.call({self.name}, ...)")

    def spelling(self) -> str:
        return f"@{self.name}"

    def __repr__(self) -> str:
        return f"<function {self.name!r}>"


def calls_in(routine: Kernel) -> Iterator[tuple[Op, Function]]:
    for op in routine.walk():
        if (call := CallLike.of(op)) is not None:
            yield op, call.callee()


def with_callees(routines: Iterable[Kernel]) -> list[Kernel]:
    """`routines` and every function that they reach, each after those that it calls."""
    ordered: list[Kernel] = []
    seen: set[Kernel] = set()
    path: list[tuple[Kernel | None, Iterator[Kernel]]] = [(None, iter(routines))]
    while path:
        caller, callees = path[-1]
        callee = next((routine for routine in callees if routine not in seen), None)
        if callee is not None:
            seen.add(callee)
            path.append((callee, (function for _, function in calls_in(callee))))
            continue
        path.pop()
        if caller is not None:
            ordered.append(caller)
    return ordered


class Module:
    """Kernels with distinct names, device functions, and programs. `module["name"]` is one of them."""

    def __init__(self, *members: Kernel) -> None:
        self._functions: list[Function] = []
        self._added: dict[tuple[bool, str], Kernel] = {}
        for member in members:
            self.add(member)

    def add(self, member: Kernel) -> None:
        """Add a kernel, a function or a program. What it calls or launches comes along."""
        if not isinstance(member, Kernel):
            raise UsageError(f"a module holds kernels, such as b.kernel, and device functions, got {member!r:.80}")
        if isinstance(member, Function):
            self._functions.append(member)
        elif (key := (member.is_program, member.name)) in self._added:
            raise UsageError(f"the module already has a {'program' if member.is_program else 'kernel'} {member.name!r}")
        else:
            self._added[key] = member

    @property
    def kernels(self) -> list[Kernel]:
        reached = (kernel for own in self._added.values() for kernel in (own.launched if own.is_program else [own]))
        return list(dict.fromkeys(reached))

    @property
    def programs(self) -> list[Kernel]:
        return [member for member in self._added.values() if member.is_program]

    @property
    def entries(self) -> list[Kernel]:
        """What a user would run: the programs, and the kernels that none of them launches."""
        launched = {kernel for program in self.programs for kernel in program.launched}
        return [member for member in self._added.values() if member not in launched]

    @property
    def functions(self) -> list[Function]:
        """Each after those that it calls."""
        reached = with_callees([*self._functions, *self.kernels])
        return [routine for routine in reached if isinstance(routine, Function)]

    def __iter__(self) -> Iterator[Kernel]:
        return iter([*self.functions, *self.kernels, *self.programs])

    def __getitem__(self, name: str) -> Kernel:
        named = {routine.name: routine for routine in self}
        if not isinstance(name, str) or name not in named:
            raise unknown_name("kernel or function", name, named)
        return named[name]

    def copy_functions(self) -> None:
        """Send the calls of its kernels to copies of the functions, which nothing outside the module can see."""
        copies = {function: function.clone() for function in self.functions}
        for routine in (*copies.values(), *self.kernels) if copies else ():
            redirect(routine, copies)
        self._functions = list(copies.values())

    def clone(self) -> Module:
        copy = Module(*self.functions, *[entry.clone() for entry in self.entries])
        copy.copy_functions()
        return copy

    def __deepcopy__(self, memo: object) -> Module:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (*self.functions, *self.entries)

    def __str__(self) -> str:
        return hooks.print_kernel(self)

    def __repr__(self) -> str:
        return f"<module of {', '.join(repr(member.name) for member in self) or 'nothing'}>"
