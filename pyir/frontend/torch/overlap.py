"""Holds a graph that writes its arguments to the way in which they shared memory when it was traced.

torch has no guard for that. Arguments that might overlap it merges into one, of which the graph takes fixed parts; all
others it assumes apart for good.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from pyir.frontend import memory
from pyir.frontend.torch.lines import argument_name
from pyir.frontend.torch.sizes import SYMBOLIC


def _is_plain(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested


def _is_dynamic(node: fx.Node) -> bool:
    fake = node.meta["example_value"]
    return any(isinstance(number, SYMBOLIC) for number in (*fake.shape, *fake.stride()))


def _storage(x: torch.Tensor) -> int:
    return int(x.untyped_storage().data_ptr())


def _places_in_storages(tensors: Sequence[torch.Tensor]) -> object:
    """All that decides how torch merges those that share a storage."""
    groups: dict[int, list[int]] = {}
    for place, x in enumerate(tensors):
        groups.setdefault(_storage(x), []).append(place)

    def geometry(x: torch.Tensor) -> object:
        base = x if x._base is None else x._base
        return x.storage_offset(), x.untyped_storage().nbytes(), base.shape, base.stride(), base.storage_offset()

    return [[(place, geometry(tensors[place])) for place in group] for group in groups.values() if len(group) > 1]


class Overlaps:
    """`writes` says of each argument that AOTAutograd has kept whether the graph writes it."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any], writes: Sequence[bool]) -> None:
        nodes = module.graph.find_nodes(op="placeholder")
        self._positions = [position for position, x in enumerate(inputs) if _is_plain(x)]
        self._names = [argument_name(nodes[position]) for position in self._positions]
        self._is_merged = len(writes) != len(inputs)
        self._written = {place for place, at in enumerate(self._positions) if self._is_merged or writes[at]}
        self._dynamic = [place for place, at in enumerate(self._positions) if _is_dynamic(nodes[at])]
        tensors = [inputs[position] for position in self._positions]
        self._lengths = np.array([memory.extent_of(x)[1] for x in tensors], np.int64)
        self._places = _places_in_storages(tensors) if self._is_merged else None
        # torch has not seen an overlap of two storages, as from_numpy can make.
        groups = self._sharing(tensors)
        self._seen = [group for group in groups if len({_storage(tensors[place]) for place, _ in group}) == 1]

    def _sharing(self, tensors: Sequence[torch.Tensor]) -> Sequence[Sequence[tuple[int, int]]]:
        """A model has hundreds, which seldom overlap, so one sort comes first."""
        starts = np.fromiter(map(torch.Tensor.data_ptr, tensors), np.int64, len(tensors))
        ends = starts + self._lengths
        for place in self._dynamic:
            ends[place] = starts[place] + memory.extent_of(tensors[place])[1]
        order = starts.argsort()
        return memory.sharing(tensors, self._written) if (starts[order[1:]] < ends[order[:-1]]).any() else ()

    def change_in(self, arguments: Sequence[Any]) -> str | None:
        """Why the graph does not hold for these."""
        tensors = [*map(arguments.__getitem__, self._positions)]
        if self._is_merged and _places_in_storages(tensors) != self._places:
            return "it writes arguments that shared a storage when it was traced, and now lie otherwise"
        for group in self._sharing(tensors):
            if group not in self._seen:
                names = " and ".join(self._names[place] for place, _ in group)
                return f"it writes an argument, and {names} overlap otherwise than when it was traced"
        return None
