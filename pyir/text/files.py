"""Reading and writing `.pyir` files."""

from __future__ import annotations

import codecs
import contextlib
import os
import secrets
import stat
from pathlib import Path

from pyir.ir import Kernel, Location, Module, ParseError, UsageError
from pyir.ir.limits import MAX_TEXT_BYTES
from pyir.text.parser import parse, parse_module
from pyir.text.printer import to_text

_ANY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_POINTERS = {
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, not the file itself; `git lfs pull` fetches that",
    b"/annex/objects/": "a git-annex pointer, not the file itself; `git annex get` fetches that",
}


def refuse_pointer(start: bytes, file: str) -> None:
    """A repository cloned without its large files has a few lines of text in place of each."""
    for mark, what in _POINTERS.items():
        if start.startswith(mark):
            raise UsageError(f"cannot read {file}: it is {what}")


def decode(data: bytes, file: str) -> str:
    """A file's text: UTF-8, or UTF-16 with a byte order mark."""
    refuse_pointer(data, file)
    if len(data) > MAX_TEXT_BYTES:
        raise ParseError(f"the file is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB", Location(file, 1))
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A comment in a legacy code page is harmless, and anywhere else the parser points at the bad byte.
    return data.decode("utf-16", "replace") if utf16 else data.decode("utf-8", "surrogateescape")


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a file, got {path!r:.80}")


def read_text(path: str | os.PathLike[str]) -> str:
    _check_path(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    return decode(data, os.fspath(path))


def load(path: str | os.PathLike[str]) -> Kernel:
    """The kernel in a `.pyir` file, or in one of rocke's text form."""
    return parse(read_text(path), os.fspath(path))


def load_module(path: str | os.PathLike[str]) -> Module:
    """All the kernels and functions in a `.pyir` file."""
    return parse_module(read_text(path), os.fspath(path))


def refuse_read_only(path: str | os.PathLike[str]) -> None:
    """Replacing a file needs no right to it, and root has every right, so the system would refuse neither."""
    _check_path(path)
    if os.path.isfile(path) and not (os.stat(path).st_mode & _ANY_WRITE and os.access(path, os.W_OK)):
        raise UsageError(f"cannot write {os.fspath(path)}: the file is read-only")


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file completely or not at all."""
    refuse_read_only(path)
    destination = Path(path)
    partial = None
    try:
        if destination.exists() and not destination.is_file():
            destination.write_bytes(data)  # a pipe or a device must not be replaced
            return
        destination = destination.resolve()
        partial = destination.with_name(f".pyir-{secrets.token_hex(8)}.partial")
        partial.write_bytes(data)
        if destination.exists():
            partial.chmod(destination.stat().st_mode)
        partial.replace(destination)
    except OSError as error:
        raise UsageError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    finally:
        if partial is not None:
            with contextlib.suppress(OSError):
                partial.unlink()


def save(kernel: Kernel | Module, path: str | os.PathLike[str], *, locations: bool = False) -> None:
    """Write the kernel or module as a `.pyir` file."""
    write_whole(path, to_text(kernel, locations=locations).encode())
