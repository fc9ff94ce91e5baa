"""Runs what `lower` hooks wrote on the CPU, so that they can be checked without a GPU."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Mapping

import numpy as np

from pyir.codegen import Binary
from pyir.codegen.backend import Worker
from pyir.ir import Array

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "host_worker.py")
_THREAD_ID = r"@llvm\.(?:amdgcn\.workitem\.id|nvvm\.read\.ptx\.sreg\.tid)\.x"
_GPU_ONLY = re.compile(r"@llvm\.(?:amdgcn|nvvm)\.[\w.]+|\basm\b|addrspace\(3\)")
_idle: list[Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def run_on_host(binary: Binary, args: Mapping[str, Array]) -> dict[str, Array] | str:
    """The arrays after one block of a kernel that takes only arrays has run; or why the CPU cannot run it."""
    text = re.sub(rf"^declare .*{_THREAD_ID}\(.*$", "", binary.llvm, flags=re.MULTILINE)
    text = re.sub(_THREAD_ID, "@pyir_thread_id", text)
    if found := _GPU_ONLY.search(text):
        return f"it uses {found[0]}"
    text = re.sub(r'\b(?:amdgpu|ptx)_kernel | addrspace\(1\)| syncscope\("\w+"\)', "", text)
    buffers = [args[param.name].tobytes() for param in binary.kernel.params]
    threads = binary.kernel.threads(binary.target)
    worker = _idle.pop() if _idle else Worker(_SCRIPT)
    reply = worker.ask({"text": text, "symbol": binary.symbol, "threads": threads, "buffers": buffers})
    if isinstance(reply, str):
        worker.stop()
        return f"LLVM cannot run it on this CPU: {reply}"
    _idle.append(worker)
    return {
        param.name: np.frombuffer(buffer, args[param.name].dtype).reshape(args[param.name].shape)
        for param, buffer in zip(binary.kernel.params, pickle.loads(reply), strict=True)
    }
