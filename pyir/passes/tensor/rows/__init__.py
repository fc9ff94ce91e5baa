"""A nest without a library's op becomes kernels of tile ops."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping

from pyir.passes.tensor.nest import Nest, Sort
from pyir.passes.tensor.rows.choice import Chooser
from pyir.passes.tensor.rows.forms import one_stage, shifted_weights, stage_name
from pyir.passes.tensor.rows.sort import SortChoice, Sorting, choose_sort, without_sorts
from pyir.passes.tensor.rows.spread import spread_stages
from pyir.passes.tensor.rows.tiling import Tiling
from pyir.passes.tensor.stage import Stage
from pyir.targets import Target

_CHOOSERS: weakref.WeakKeyDictionary[Nest, dict[Target, Chooser]] = weakref.WeakKeyDictionary()


def _is_idle(nest: Nest) -> bool:
    """Whether it is known to store nothing."""
    is_empty = nest.column.extent.constant == 0 and not any(store.once_a_row for store in nest.stores)
    return is_empty or any(axis.extent.constant == 0 for axis in nest.rows)


def choose(nest: Nest, target: Target, sizes: Mapping[str, int] | None = None, fast_math: bool = False) -> Hashable:
    """Which of a few forms suits these named sizes. Without them, one for any, and with as few stages as can be."""
    if _is_idle(nest):
        return None
    if any(isinstance(node, Sort) for node in nest.nodes):
        return choose_sort(nest, sizes)
    choosers = _CHOOSERS.setdefault(nest, {})
    if target not in choosers:
        choosers[target] = Chooser(nest, target)
    return choosers[target].choose(sizes)


def stages(name: str, nest: Nest, target: Target, choice: Hashable) -> list[Stage]:
    """The kernels of that form, in order."""
    if choice is None:
        return []
    if isinstance(choice, Tiling) and choice.parts == "spread":
        return spread_stages(name, nest, target, choice)
    if isinstance(choice, Tiling) and choice.shifts_weights:
        copying, copies = shifted_weights(nest, choice)
        first = stages(stage_name(name, "weights"), copying, target, choose(copying, target))
        return [*first, one_stage(name, nest, target, choice, copies)]
    if isinstance(choice, Tiling):
        return [one_stage(name, nest, target, choice, {})]
    assert isinstance(choice, SortChoice)
    found = []
    for number, step in enumerate(without_sorts(nest)):
        own = stage_name(name, number)
        found += (
            step.stages(own, target, choice)
            if isinstance(step, Sorting)
            else stages(own, step, target, choose(step, target))
        )
    return found
