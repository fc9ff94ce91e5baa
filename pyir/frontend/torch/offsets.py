"""Finds where `as_strided` or `unfold` would see another storage in a graph than in eager.

In eager a written argument stays where it lies, and the result of a `*_scatter` op has a copy of its operand's whole
storage. In a graph both are new tensors that start their storages and have nothing in their gaps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from pyir.frontend.torch.lines import argument_name

Check = Callable[[Sequence[Any]], str | None]
"""Tells from a call's arguments why a graph does not hold for them."""
_READERS = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter")
_KEEPERS = ("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter", "copy")


def _name(node: fx.Node) -> str:
    """Of a method, a function or an aten op."""
    return "" if node.op == "placeholder" else str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _operand(node: fx.Node) -> Any:
    return _fake(node.args[0] if node.args else node.kwargs["input"])


def _fake(node: fx.Node) -> Any:
    """Without the wrappers of `vmap` and `grad`, which hide its storage."""
    fake = node.meta.get("example_value")
    return torch.func.debug_unwrap(fake) if isinstance(fake, torch.Tensor) else fake


def _names_in(modules: Iterable[torch.nn.Module]) -> set[str]:
    return {_name(node) for module in modules if isinstance(module, fx.GraphModule) for node in module.graph.nodes}


def _end(x: torch.Tensor) -> Any:
    """In its storage."""
    return x.storage_offset() + 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))


def _is_as_new(x: torch.Tensor) -> bool:
    """Whether it starts its storage, and has no gaps."""
    return bool(x.storage_offset() == 0 and _end(x) <= x.numel())


def offset_check(module: fx.GraphModule, writes: bool) -> Check | None:
    """None if the graph holds for all arguments."""
    nested = _names_in(own for own in module.modules() if own is not module)
    names = nested | _names_in([module])
    if names.isdisjoint(_READERS):
        return None
    if (writes or not names.isdisjoint(_KEEPERS)) and not nested.isdisjoint((*_READERS, *_KEEPERS)):
        return lambda arguments: "as_strided counts in a storage that cannot be followed through checkpoint or cond"
    if not (readers := [node for node in module.graph.nodes if _name(node) in _READERS]):
        return None
    makers: dict[StorageWeakRef, fx.Node] = {}
    for node in module.graph.nodes:
        if isinstance(fake := _fake(node), torch.Tensor) and fake.layout == torch.strided:
            makers.setdefault(StorageWeakRef(fake.untyped_storage()), node)
    positions = {node: position for position, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    watched: dict[int, str] = {}
    for reader in readers:
        maker = reader if _name(reader) in _KEEPERS else makers[StorageWeakRef(_operand(reader).untyped_storage())]
        is_copied = _name(maker) in _KEEPERS
        if (is_copied or (writes and maker in positions)) and _end(_fake(reader)) > _end(_fake(maker)):
            return lambda arguments: "as_strided reaches past the end of a tensor that the graph copies"
        while _name(maker) in _KEEPERS:
            if not _is_as_new(_operand(maker)):
                reason = f"{_name(reader)} counts in the storage of a view that {_name(maker)} copies"
                return lambda arguments: reason
            maker = makers[StorageWeakRef(_operand(maker).untyped_storage())]
        if maker in positions and (is_copied or writes):
            reason = f"{_name(reader)} counts in the storage of {argument_name(maker)}, which has an offset or gaps"
            if not _is_as_new(_fake(maker)):
                return lambda arguments: reason
            watched[positions[maker]] = reason
    return lambda arguments: next((why for at, why in watched.items() if not _is_as_new(arguments[at])), None)


def unfold_check(module: fx.GraphModule, forward: fx.GraphModule) -> Check | None:
    """AOTAutograd turns a write through `unfold` into its gradient, which zeroes all that lies in no window."""
    if "unfold" in _names_in(module.modules()) and "unfold_backward" in _names_in(forward.modules()):
        return lambda arguments: "it writes through unfold, or takes its gradient with torch.func"
    return None
