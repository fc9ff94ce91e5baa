"""The child process that runs a kernel's LLVM text on the CPU, one thread after another. It imports nothing of pyir."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import pickle
import signal
import sys
from typing import Any

# What a CPU's back end calls to narrow to bf16. Few C libraries have it yet.
_SUPPORT = """
@pyir_thread = global i32 0
define i32 @pyir_thread_id() {
  %id = load i32, ptr @pyir_thread
  ret i32 %id
}
define bfloat @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %biased = add i32 %bits, 32767
  %sum = add i32 %biased, %odd
  %rounded = lshr i32 %sum, 16
  %nan = fcmp uno float %x, %x
  %quiet = or i32 %high, 64
  %chosen = select i1 %nan, i32 %quiet, i32 %rounded
  %narrow = trunc i32 %chosen to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}
"""


@functools.cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    with contextlib.suppress(RuntimeError):
        binding.load_library_permanently("libgcc_s.so.1")
    return binding


def _run(text: str, symbol: str, threads: int, buffers: list[bytes]) -> list[bytes]:
    binding = _binding()
    # Not the host's own CPU: the newest convert to bf16 with an instruction that flushes subnormals.
    features = [f"+{name}" for name in ("avx2", "f16c", "fma") if binding.get_host_cpu_features().get(name)]
    machine = binding.Target.from_default_triple().create_target_machine(features=",".join(features), opt=1)
    with binding.create_mcjit_compiler(binding.parse_assembly(text + _SUPPORT), machine) as engine:
        engine.finalize_object()
        thread = ctypes.c_int32.from_address(engine.get_global_value_address("pyir_thread"))
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(buffers))(engine.get_function_address(symbol))
        memory = [ctypes.create_string_buffer(len(buffer) + 256) for buffer in buffers]
        addresses = [ctypes.addressof(block) + -ctypes.addressof(block) % 256 for block in memory]
        for address, buffer in zip(addresses, buffers, strict=True):
            ctypes.memmove(address, buffer, len(buffer))
        for index in range(threads):
            thread.value = index
            kernel(*addresses)
        return [ctypes.string_at(address, len(buffer)) for address, buffer in zip(addresses, buffers, strict=True)]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    sys.path[:] = pickle.load(sys.stdin.buffer)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(pickle.dumps(_run(**pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
