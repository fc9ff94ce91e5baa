"""Hands LLVM text to a long-lived child process, because LLVM ends the process that it fails in."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import re
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import attrs

from pyir.codegen.cache import Cache, key_of
from pyir.ir import CompileError
from pyir.targets import Target

_WORKER_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "llvm_worker.py")
_JOBS_BEFORE_RETIRING = 1000  # llvmlite leaks a little with each
# Else glibc hands LLVM's memory back after each job, and the next one pays for the page faults.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(64 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
_FENCED_NARROWING = re.compile(
    r"%\S+ = call [^@\n]+@llvm\.arithmetic\.fence[\w.]+\((.+)\)\s+(%\S+) = fptrunc .+ to (.+)"
)


class Worker:
    """A child process that answers pickled requests."""

    def __init__(self) -> None:
        self.jobs = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-P", "-S", _WORKER_SCRIPT]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env={**_KEEP_HEAP, **os.environ}
        )
        self.stop = weakref.finalize(self, _stop, self.process, self._log, os.getpid())
        self._greeting = pickle.dumps([str(entry) for entry in sys.path])

    def ask(self, request: dict[str, Any]) -> bytes | str:
        """The code, or what went wrong."""
        assert self.process.stdin is not None and self.process.stdout is not None
        greeting, self._greeting = self._greeting, b""
        self.jobs += 1
        logged_before = os.fstat(self._log.fileno()).st_size
        try:
            self.process.stdin.write(greeting + pickle.dumps(request))
            self.process.stdin.flush()
            reply: bytes | str = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.process.wait()
            self._log.seek(logged_before)
            last_words = self._log.read(2000).decode(errors="replace").strip()
            return "\n".join(last_words.splitlines()[:4]) or f"it ended with status {status}"
        return reply


def _stop(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
    for file in (process.stdin, process.stdout, log):
        with contextlib.suppress(OSError):
            file.close()  # type: ignore[union-attr]


_idle: list[Worker] = []  # threads that compile at once each get their own
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _take_worker() -> Worker:
    with contextlib.suppress(IndexError):
        while True:
            worker = _idle.pop()
            if worker.process.poll() is None and worker.jobs < _JOBS_BEFORE_RETIRING:
                return worker
    try:
        return Worker()
    except OSError as error:
        raise CompileError(f"cannot start a process for LLVM: {error}") from None


@functools.cache
def _compiler() -> bytes:
    """What decides the code, besides a request."""
    import llvmlite

    return key_of(llvmlite.__version__, Path(_WORKER_SCRIPT).read_bytes())


@attrs.frozen
class Job:
    """LLVM text, and how to compile it."""

    text: str
    target: Target

    def object_code(self) -> bytes:
        return self._code(assembly=False)

    def assembly(self) -> str:
        return self._code(assembly=True).decode()

    def _code(self, *, assembly: bool) -> bytes:
        backend = self.target.backend
        request = {
            "text": self.text,
            "triple": backend.triple,
            "cpu": self.target.processor,
            "features": backend.llvm_features,
            "pack": backend.pack_scalars,
            "linked": backend.driver_functions,
            "assembly": assembly,
        }
        if (cache := Cache.configured()) is None:
            return self._compiled(request)
        key = key_of(_compiler(), request)
        if (code := cache.get(key)) is None:
            cache.put(key, code := self._compiled(request))
        return code

    def _compiled(self, request: dict[str, Any]) -> bytes:
        text, worker = request["text"], _take_worker()
        try:
            reply = worker.ask(request)
        except BaseException:
            worker.stop()  # an interrupt left it in mid-job
            raise
        _idle.append(worker)
        if isinstance(reply, str) and "illegal VGPR to SGPR copy" in reply and _FENCED_NARROWING.search(text):
            # LLVM cannot fence a value that it finds the same in all lanes, and only LLVM knows which those are.
            # Narrowing with a stated rounding mode is as opaque as the fence, but packs less well.
            stated = r'\2 = call \3 @llvm.fptrunc.round(\1, metadata !"round.tonearest")'
            return self._compiled(request | {"text": _FENCED_NARROWING.sub(stated, text)})
        if isinstance(reply, str):
            raise CompileError(f"LLVM cannot compile this kernel for {self.target}: {reply.strip()}")
        return reply
