"""Lowers the nodes of an aten graph into a formula."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from pyir.frontend.torch import attention, indexing, pointwise, products, random, reductions  # noqa: F401
from pyir.frontend.torch.array import Array, Draft
from pyir.frontend.torch.decompose import decomposed, signature
from pyir.frontend.torch.sizes import Layout, Symbols, Unsupported, element_of, view_of
from pyir.frontend.torch.table import TABLE, Call
from pyir.ir import BF16, F16, F32

aten = torch.ops.aten
_DEEPEST = 12
_ANY_STRIDES = (aten.as_strided.default, aten._reshape_alias.default)


def fake_of(node: fx.Node) -> Any:
    return node.meta.get("val")


@functools.cache
def _makes_views(op: Any) -> bool:
    """Not those, such as `reshape`, that only may."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return False
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd) and not op.py_kernels
    return op is aten._unsafe_view.default or (op.is_view and not is_composite and op is not aten.view.dtype)


def viewed_by(node: fx.Node) -> fx.Node | None:
    """The node of which this one is a view, or a list of views."""
    op = node.args[0].target if node.target is operator.getitem else node.target
    is_view = node.op == "call_function" and _makes_views(op) and isinstance(node.args[0], fx.Node)
    return node.args[0] if is_view else None


class Bases:
    """For each view whose strides tell which elements it has, the tensor that holds them."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.of: dict[fx.Node, fx.Node] = {}

    def add(self, node: fx.Node) -> bool:
        """Whether it is a view. Raises `Unsupported` for one that only torch can follow."""
        if (source := viewed_by(node)) is None:
            return False
        base, fake = self.of.get(source, source), fake_of(node)
        if isinstance(fake, torch.Tensor) and fake.dtype != fake_of(base).dtype:
            raise Unsupported(f"it views {fake_of(base).dtype} as {fake.dtype}")
        if node.target in _ANY_STRIDES:
            if base.op == "placeholder" and len(node.args) > 3:
                raise Unsupported("it counts from the start of an argument's storage")
            if not self._symbols.layout(fake_of(base)).holds(self._symbols.layout(fake)):
                raise Unsupported("it may reach outside its operand")
        self.of[node] = base
        return True


class Scope:
    """The arrays of one graph's nodes. `outside` gives that of a node which was not lowered here, with its layout."""

    def __init__(
        self,
        draft: Draft,
        bases: Bases,
        outside: Callable[[fx.Node], tuple[Array, Layout]],
        decompositions: dict[Hashable, fx.Graph],
        depth: int = 0,
    ) -> None:
        self._draft, self._bases, self._outside = draft, bases, outside
        self._decompositions, self._depth = decompositions, depth
        self.arrays: dict[fx.Node, Any] = {}
        self._stored: dict[fx.Node, tuple[Array, Layout]] = {}

    def stored(self, node: fx.Node) -> tuple[Array, Layout]:
        """An array that holds the elements of a node that is no view, and its layout."""
        if node not in self._stored:
            is_own = node in self.arrays
            self._stored[node] = (self.arrays[node], self._layout(node)) if is_own else self._outside(node)
        return self._stored[node]

    def _layout(self, node: fx.Node) -> Layout:
        return self._draft.symbols.layout(fake_of(node))

    def array(self, node: fx.Node) -> Any:
        """For a number, the number."""
        if node not in self.arrays:
            if not isinstance(fake_of(node), torch.Tensor):
                return fake_of(node)
            (base, layout), wanted = self.stored(self._bases.of.get(node, node)), self._layout(node)
            self.arrays[node] = base if layout == wanted else base.rounded.view(view_of(layout, wanted))
        return self.arrays[node]

    def lower(self, node: fx.Node) -> None:
        """One that is no view. If it raises `Unsupported`, it has left only ops that nothing uses."""
        if node.target is operator.getitem:
            self.arrays[node] = self._finished(self.arrays[node.args[0]][node.args[1]], node)
            return
        args, kwargs = map_arg((node.args, node.kwargs), self.array)
        made = self._made(node, args, kwargs)
        if isinstance(fake_of(node), torch.Tensor):
            self.arrays[node] = self._finished(made, node)
        else:
            picked = [user for user in node.users if user.target is operator.getitem]
            self.arrays[node] = {user.args[1]: self._finished(made[user.args[1]], user) for user in picked}

    def _made(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        op, draft, fake = node.target, self._draft, fake_of(node)
        results = [fake] if isinstance(fake, torch.Tensor) else fake if isinstance(fake, list | tuple) else []
        layouts = [draft.symbols.layout(result) for result in results if isinstance(result, torch.Tensor)]
        if not layouts or op._schema.is_mutable:
            raise Unsupported("it writes in place" if layouts else "its result is no tensor")
        if all(0 in layout.shape for layout in layouts) and op.namespace in ("aten", "prims"):
            zero = draft.operand(0, F32)
            return zero if results[0] is fake else [zero] * len(results)
        fakes, fake_kwargs = map_arg((node.args, node.kwargs), fake_of)
        if lowering := TABLE.get(op._schema.name):
            made = lowering(Call(draft, element_of(results[0].dtype), layouts[0].shape, fakes), *args, **kwargs)
            if made is not None:
                return made
        if self._depth > _DEEPEST:
            raise Unsupported(f"pyir has no lowering for {op}")
        if (key := signature(op, fakes, fake_kwargs)) not in self._decompositions:
            self._decompositions[key] = decomposed(op, fakes, fake_kwargs, fake)
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Array)]
        return self._inlined(self._decompositions[key], given)

    def _inlined(self, graph: fx.Graph, given: list[Array]) -> Any:
        bases = Bases(self._draft.symbols)
        inner = Scope(self._draft, bases, self._outside, self._decompositions, self._depth + 1)
        *nodes, output = graph.nodes
        inner.arrays.update(zip(nodes, given, strict=False))
        for node in nodes[len(given) :]:
            if node.op == "call_function" and not bases.add(node):
                inner.lower(node)
        return map_arg(output.args[0], inner.array)

    def _finished(self, made: Array | None, node: fx.Node) -> Array | None:
        """In the type and the shape that torch expects.

        A half that has one reader reaches it unrounded. One that has more is likely to be stored, at half the cost.
        """
        if (fake := fake_of(node)) is None:
            return None
        type, shape = element_of(fake.dtype), self._layout(node).shape
        if made is None or made.ndim > len(shape) or any(map(_clash, made.shape[::-1], shape[::-1])):
            raise Unsupported("torch's decomposition does not give all that the op gives")
        result = made.to(type).broadcast(shape)
        if len(node.users) > 1:
            return result.rounded
        is_rounded = type in (F16, BF16) and made.type is F32 and made.shape == shape
        return Array(self._draft, result.value, made) if is_rounded else result


def _clash(own: Any, wanted: Any) -> bool:
    return isinstance(own, int) and isinstance(wanted, int) and own not in (1, wanted)
