"""The one table through which higher layers give behaviour to values and kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from pyir.ir.kernel import Kernel
    from pyir.ir.module import Module


class Hooks:
    operator: Callable[..., Any]  # (Python's name for the operator, *operands) -> Value
    print_kernel: Callable[[Kernel | Module], str]
    read_rocke_text: Callable[[Sequence[str], str], Kernel]  # (lines, file); it names ops, which text/ may not
    definition: Callable[[str], Any]  # an op's registry entry, by name
    load_plugins: Callable[[], None]
    is_malformed: Callable[[Kernel], bool]
    compare_results: Callable[..., Any]  # the pipeline observer that simulates
    simulate_formula: Callable[..., list[Any]]  # (formula or program, arguments, target) -> results
    on_register: ClassVar[list[Callable[[Any], None]]] = []  # each sees every new op's registry entry


hooks = Hooks()
