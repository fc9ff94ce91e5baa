"""One call of a kernel function, with its arguments bound to the function's parameters."""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from pyir.frontend.catalog import check_call
from pyir.frontend.kernel.arguments import ArrayKind, passed_array, passed_number
from pyir.frontend.kernel.elements import elements_of
from pyir.frontend.kernel.keys import constant_key
from pyir.ir import I32, I64, ScalarType
from pyir.ir.constant import NUMBER_CLASSES
from pyir.runtime.tensors import require_eager

OPTIONS = ("grid", "waves", "fast_math", "device", "target", "pipeline", "max_steps")


class Call:
    """`places` says where each positional argument stands in `given`: `args`, the defaults, and those given by name.

    Those in `passed` go to the kernel when it runs, from the position in `parameters` on. All others are compiled in.
    """

    def __init__(self, function: types.FunctionType, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        signature = inspect.signature(function, follow_wrapped=False)
        unnamed = (*args, *(function.__defaults__ or ()))
        names = [name for name, each in signature.parameters.items() if each.kind is not each.KEYWORD_ONLY]
        by_name = dict(zip(filter(names.__contains__, named), itertools.count(len(unnamed))))
        self.given = given = (*unnamed, *[named[name] for name in by_name])
        bound = check_call(function.__name__, signature, range(len(args)), {**named, **by_name}, also=OPTIONS).arguments
        self.places = {name: bound.get(name, len(unnamed) - len(names) + i) for i, name in enumerate(names)}
        self.positional = {name: given[place] for name, place in self.places.items()}
        self.keywords = {
            name: named.get(name, each.default) for name, each in signature.parameters.items() if name not in names
        }
        require_eager(self.positional.values())
        arrays = self.arrays = {name: found for name, x in self.positional.items() if (found := elements_of(x, name))}
        self.overlaps = [(x, y) for x, y in itertools.combinations(arrays, 2) if arrays[x].may_overlap(arrays[y])]
        interleaved = {name for pair in self.overlaps for name in pair}  # their spans cannot be uploaded apart
        self.passed = {
            name: passed_array(arrays[name], may_copy=name in interleaved) if name in arrays else passed_number(x, name)
            for name, x in self.positional.items()
            if name in arrays or isinstance(x, NUMBER_CLASSES)
        }
        firsts = itertools.accumulate((1 + len(how.counts) for how in self.passed.values()), initial=0)
        self.parameters = dict(zip(self.passed, firsts, strict=False))

    @property
    def constants(self) -> dict[str, Any]:
        return {name: x for name, x in self.positional.items() if name not in self.passed} | self.keywords

    @property
    def kinds(self) -> tuple[Hashable, ...]:
        """All that a trace is specialised on."""
        arguments = self.positional | self.keywords
        return tuple(self.passed[n].kind if n in self.passed else constant_key(x) for n, x in arguments.items())

    @property
    def index_type(self) -> ScalarType:
        """The widest that one of the arrays needs."""
        kinds = [how.kind for how in self.passed.values() if isinstance(how.kind, ArrayKind)]
        return I64 if any(kind.index_type is I64 for kind in kinds) else I32

    def aliased(self, written: Collection[str]) -> frozenset[str]:
        """The arrays through which a kernel that writes these may reach memory that another one changes or reads."""
        return frozenset(name for pair in self.overlaps if any(each in written for each in pair) for name in pair)

    def flattened(self) -> list[Any]:
        """An argument for each of the kernel's parameters."""
        return [each for name, how in self.passed.items() for each in how.flattened(self.positional[name])]
