"""A kernel function's launches on torch's GPU tensors, which later calls with the same key repeat at little cost."""

from __future__ import annotations

import itertools
import types
from collections.abc import Container, Hashable
from typing import Any

from pyir.frontend.arrays import ALIGN
from pyir.frontend.caches import keep
from pyir.frontend.kernel.call import OPTIONS, Call
from pyir.frontend.kernel.keys import constant_key, hashable_steps, passed_key
from pyir.frontend.kernel.trace import Trace
from pyir.runtime.launcher import Launcher
from pyir.runtime.repeat import Repeat, RepeatWriter
from pyir.runtime.tensors import is_torch_tensor, plain_classes

_KEPT = 1024
_KEPT_FOR_A_KEY = 8
_NOT_IN_A_KEY = frozenset({"grid", "max_steps"})
_NO_OPTIONS = frozenset[Hashable]()


def is_repeatable(call: Call) -> bool:
    arrays = [call.positional[name] for name in call.arrays]
    return bool(arrays) and all(is_torch_tensor(x) and type(x) in plain_classes() and x.is_cuda for x in arrays)


class Repeats:
    """The launches that one function keeps. Those of one key differ in alignment and overlaps."""

    def __init__(self, function: types.FunctionType, compiled_in: Container[str]) -> None:
        self._function, self._compiled_in = function, compiled_in
        self._kept: dict[Hashable, list[tuple[Repeat, Trace]]] = {}
        self.under = self._kept.get

    def read(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Hashable, tuple[Any, ...]]:
        """A call's key, or None, and its `Call.given`. `named` has the options too.

        Keys are equal for two calls on torch's GPU tensors only if just addresses, numbers and grids differ.
        """
        key: list[Any] = [_NO_OPTIONS]
        given = args + defaults if (defaults := self._function.__defaults__) else args
        try:
            plain = plain_classes()
            for name in named:  # this runs at each call, so the common kinds of argument cost no further one
                if name in _NOT_IN_A_KEY:
                    continue
                argument = named[name]
                if name in self._compiled_in:
                    key += name, argument if type(argument) is int else constant_key(argument)
                elif name not in OPTIONS:
                    key.append(name)
                    given += (argument,)
                elif argument is not None:
                    key[0] |= {(name, hashable_steps(argument) if name == "pipeline" else argument)}
            for argument in given:
                if (kind := type(argument)) in plain:
                    order = argument.is_contiguous() or argument.stride()
                    key += argument.dtype, argument.shape, order, argument.device
                elif kind is float or (kind is int and -(2**31) <= argument < 2**31):
                    key.append(kind)
                else:
                    key.append(passed_key(argument))
        except (KeyError, TypeError, RuntimeError):  # no torch, or bad, which the long way will say
            return None, given
        return tuple(key), given

    def keep(self, key: Hashable, call: Call, trace: Trace, launcher: Launcher) -> None:
        others = [(repeat, of) for repeat, of in self._kept.get(key, ()) if of.holds()]
        keep(self._kept, key, [(_repeat_of(call, trace, launcher), trace), *others][:_KEPT_FOR_A_KEY], _KEPT)


def _repeat_of(call: Call, trace: Trace, launcher: Launcher) -> Repeat:
    """For a call that `launcher` has accepted. The key vouches for classes, dtypes, shapes, strides and devices."""
    writer = RepeatWriter(len(call.given))
    nbytes = {name: array.end - array.start for name, array in call.arrays.items()}
    addresses = {name: writer.address(call.places[name]) for name in call.arrays if nbytes[name]}
    for place in (call.places[name] for name in call.arrays if not nbytes[name]):  # contiguous with any strides
        writer.require(f"{writer.arguments[place]}.stride() == {writer.name(call.given[place].stride())}")
    for name, address in addresses.items():
        writer.require(f"{address} % {ALIGN}" if call.arrays[name].start % ALIGN else f"not {address} % {ALIGN}")
    for x, y in itertools.combinations(addresses, 2):
        if x in trace.written or y in trace.written:
            overlap = f"{writer.name(-nbytes[y])} < {addresses[y]} - {addresses[x]} < {writer.name(nbytes[x])}"
            writer.require(overlap if (x, y) in call.overlaps else f"not {overlap}")
    writer.require(f"{writer.name(trace.holds)}()")

    words = []
    for name, how in call.passed.items():
        if name in call.arrays:
            words += [addresses.get(name, "0"), *map(writer.name, how.counts)]
        else:
            words.append(writer.bits(call.places[name], launcher.signature.scalars[call.parameters[name]]))
    outputs = [call.places[name] for name in trace.written]
    return writer.finish(words, outputs, launcher.grids, launcher.queue, launcher.device.ordinal)
