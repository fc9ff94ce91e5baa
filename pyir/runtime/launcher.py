"""The launcher: packs a compiled kernel's arguments and queues it on a GPU."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from pyir.codegen import Binary
from pyir.ir import Constant, Kernel, LaunchError, PtrType, SpillWarning
from pyir.ops.nvidia.launches import may_start_early
from pyir.ops.nvidia.tensor_map import TensorMap
from pyir.ops.printing import Records
from pyir.runtime import tensors
from pyir.runtime.arguments import (
    LEGACY_STREAM,
    Argument,
    DeviceArray,
    Grid,
    GridReader,
    HostArray,
    HostView,
    Signature,
    gpu_of,
)
from pyir.runtime.driver import Device
from pyir.runtime.notices import warn
from pyir.runtime.printing import printing
from pyir.runtime.repeat import Repeat, RepeatWriter
from pyir.runtime.tensor_maps import map_encoders

_POINTER_BYTES = 8
_UNSIGNED_OF_BYTES = {1: "B", 2: "H", 4: "I", 8: "Q"}


def _codes(kernel: Kernel) -> list[str]:
    """The parameters for `struct`. A number goes as its bits, so only its type's size matters."""
    sizes = [_POINTER_BYTES if isinstance(p.type, PtrType) else p.type.element.nbytes for p in kernel.params]
    return [_UNSIGNED_OF_BYTES[size] for size in sizes]


def _offsets(codes: Sequence[str]) -> tuple[int, ...]:
    return tuple(struct.calcsize("".join(codes[: i + 1])) - struct.calcsize(code) for i, code in enumerate(codes))


def _names_no_stream(value: Any) -> bool:
    residence = gpu_of(value)
    return residence is not None and residence[2] is None and hasattr(value, "__dlpack__")


class Launcher:
    """One binary on one GPU. It holds no reference to the binary, so that a cache can be keyed weakly by that."""

    def __init__(self, binary: Binary, device: Device) -> None:
        kernel, report = binary.kernel, binary.report
        if report.lds_bytes > device.lds_bytes:
            needs = f"{kernel.name} needs {report.lds_bytes} bytes of LDS"
            raise LaunchError(f"{needs}, but {device.name} gives a block at most {device.lds_bytes}")
        if not binary.runs_on_gpu(device.architecture):
            raise LaunchError(f"{kernel.name} uses instructions that only {binary.target} has, and not {device.name}")
        threads = kernel.threads(binary.target)
        function = device.load(binary.image, binary.symbol, block_size=threads, dynamic_lds=binary.dynamic_lds)
        if report.spills is None and function.local_bytes:  # the driver allocated the registers, so only it knows
            spills = f"{kernel.name} keeps {function.local_bytes} bytes a thread in local memory on {device.name}"
            warn(SpillWarning, f"{spills}; give each thread less to hold, and index its vectors by constants")
        self.device, self.grids = device, GridReader(binary.target, threads)
        self.signature = Signature(kernel, binary.written)
        self._repeat: Repeat | None = None
        self._maps = map_encoders(kernel, device.tensor_map, function.address_of)
        self._records = Records.of(kernel)
        codes = [*_codes(kernel), *["Q"] * bool(self._records), *[f"{TensorMap.NBYTES}s"] * len(self._maps)]
        self._launch, self._pack = function.launch, struct.Struct("".join(codes)).pack
        self.function, self.offsets, self.prints = function, _offsets(codes), bool(self._records)
        self.overlaps = may_start_early(kernel)

    def packed(self, words: Sequence[int]) -> bytes:
        """The arguments as the driver takes them."""
        return self._pack(*words, *[encode(words) for encode in self._maps])

    def queue(self, grid: Grid, words: Sequence[int], stream: int) -> None:
        """Every launch ends here. `words` has each array's address and each number's bits, and is not checked."""
        if self._records:
            with printing(self._records, self.device, stream) as address:
                self._queue_with_maps(grid, [*words, address], stream)
        elif self._maps:
            self._queue_with_maps(grid, words, stream)
        else:
            self._launch(grid, self._pack(*words), stream)

    def _queue_with_maps(self, grid: Grid, words: Sequence[int], stream: int) -> None:
        self._launch(grid, self.packed(words), stream, self.offsets if self._maps else ())

    def launch_again(self, grid: object, args: Sequence[Any], device: object, stream: int | None) -> bool:
        """Queue a call that is like one already checked. Gives False for any other, and has then done nothing."""
        if self._repeat is None or (device is not None and device != self.device.kind):
            return False
        return (stream is None or stream == tensors.stream_on(self.device.ordinal)) and self._repeat(grid, args)

    def launch(
        self, grid: int | Sequence[int], args: Sequence[Any], streams: Sequence[int | None], stream: int | None
    ) -> None:
        """Check a call and queue it. `streams` are those of its arrays, and `stream` is the caller's choice."""
        sizes = self.grids.read(grid)
        arguments = self.signature.bind(args)
        if 0 in sizes:
            return
        self.signature.mark_written(args)
        with self.after(args, [each for each in streams if each is not None], stream) as chosen:
            self._run_on(chosen, sizes, arguments)
        arrays = [args[i] for i in self.signature.pointers]
        if self._repeat is None and arrays and all(tensors.is_torch_tensor(x) and x.is_cuda for x in arrays):
            self._repeat = self._repeat_of(args)

    def _repeat_of(self, args: Sequence[Any]) -> Repeat:
        """For any call on plain tensors that `Signature.bind` would accept, and that lie where these do."""
        signature, writer = self.signature, RepeatWriter(len(args))
        plain, given = writer.name(tensors.plain_classes()), writer.arguments
        words = {i: writer.bits(i, reader) for i, reader in signature.scalars.items()}
        for i, reader in signature.pointers.items():
            writer.require(f"type({given[i]}) in {plain}", f"{given[i]}.dtype is {writer.name(args[i].dtype)}")
            writer.require(f"{given[i]}.device == {writer.name(args[i].device)}", f"{given[i]}.is_contiguous()")
            words[i] = writer.address(i)
            writer.require(f"not {words[i]} % {writer.name(reader.align)}")
        for i, j in signature.promised_apart:
            first, second = words[i], words[j]
            gap, nbytes = f"abs({second} - {first})", f"({given[i]} if {first} < {second} else {given[j]}).nbytes"
            writer.require(f"{gap} >= {nbytes}")  # the one that starts first does not reach the other
        ordered = [words[i] for i in range(len(args))]
        return writer.finish(ordered, signature.outputs, self.grids, self.queue, self.device.ordinal)

    @contextlib.contextmanager
    def after(self, args: Sequence[Any], streams: list[int], stream: int | None) -> Iterator[int]:
        """A stream that waits for every array's work. If it is chosen here, the others then wait for it in turn."""
        device = self.device
        chosen = self._choose_stream(streams) if stream is None else stream
        # A graph cannot wait for work from before its capture, which is the caller's to finish.
        is_captured = device.is_capturing(chosen)
        others = [other for other in streams if other != chosen and (not is_captured or device.is_capturing(other))]
        for other in others:
            device.order(other, then=chosen)
        if not is_captured:
            # An array that names no stream, as JAX's do not, makes ours wait when DLPack asks for it.
            for array in filter(_names_no_stream, args):
                array.__dlpack__(stream=chosen or (LEGACY_STREAM if device.kind == "cuda" else 0))
        yield chosen
        if stream is None:
            for other in others:
                device.order(chosen, then=other)

    def _choose_stream(self, streams: list[int]) -> int:
        if not streams:
            return tensors.default_stream(self.device.kind, self.device.ordinal)
        return next(filter(self.device.is_capturing, streams), streams[0])

    def _run_on(self, stream: int, grid: Grid, arguments: Sequence[Argument]) -> None:
        """Queue the kernel. With host arrays, also copy them there, wait for it, and copy back what it wrote."""
        device, addresses = self.device, dict[HostArray, int]()
        hosts = dict.fromkeys(argument.array for argument in arguments if isinstance(argument, HostView))
        if hosts and device.is_capturing(stream):
            raise LaunchError("a graph is being captured, and cannot copy host arrays; move every array to the GPU")

        def word(argument: Argument) -> int:
            if isinstance(argument, Constant):
                return argument.bits
            return argument.address if isinstance(argument, DeviceArray) else addresses[argument.array]

        with contextlib.ExitStack() as cleanup:
            for array in hosts:
                addresses[array] = device.allocate(array.data.nbytes)
                cleanup.callback(device.free, addresses[array])
                device.upload(addresses[array], array.raw)
            self.queue(grid, list(map(word, arguments)), stream)
            if hosts:
                device.synchronize(stream)
            for array in hosts:
                if array.written:
                    device.download(array.raw, addresses[array])
                    array.write_back()
