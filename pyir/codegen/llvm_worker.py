"""The child process that runs LLVM. It imports nothing of pyir, so it starts quickly.

It reads pickles from standard input: first the parent's `sys.path`, then one request after another.
"""

from __future__ import annotations

import functools
import os
import pickle
import signal
import sys
from typing import Any


@functools.cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@functools.cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    target = _binding().Target.from_triple(triple)
    logged = os.fstat(sys.stderr.fileno()).st_size
    # At level 3 the back end numbers values twice more, as the optimiser already has. That takes a tenth of its time.
    machine = target.create_target_machine(cpu=cpu, features=features, opt=2, reloc="pic", codemodel="default")
    if os.fstat(sys.stderr.fileno()).st_size > logged:  # of a name that it does not know, LLVM only warns
        raise RuntimeError(f"it does not know the processor {cpu!r}" + (f" with {features!r}" if features else ""))
    machine.set_asm_verbosity(True)
    return machine


def _check_callees(module: Any, linked: tuple[str, ...]) -> None:
    """LLVM takes an unknown intrinsic for an outside function. Only to a known one does it give attributes."""
    for function in module.functions:
        if function.is_declaration and function.name not in linked and not any(function.attributes):
            signature = str(function).strip().splitlines()[-1].removeprefix("declare ")
            raise RuntimeError(f"it has no intrinsic of this name and these types: {signature}")


def _compile(
    text: str, triple: str, cpu: str, features: str, pack: bool, linked: tuple[str, ...], assembly: bool
) -> bytes:
    binding, machine = _binding(), _machine(triple, cpu, features)
    header = f'target datalayout = "{machine.target_data}" target triple = "{triple}" '
    with binding.create_context() as context, binding.parse_assembly(header + text, context) as module:
        _check_callees(module, linked)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.slp_vectorization = pack
        tuning.loop_vectorization = tuning.loop_interleaving = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        code: bytes = machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)
        return code


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.path[:] = pickle.load(requests)
    while requests.peek(1):  # type: ignore[union-attr]
        reply: bytes | str
        try:
            reply = _compile(**pickle.load(requests))
        except (RuntimeError, ImportError, OSError) as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
