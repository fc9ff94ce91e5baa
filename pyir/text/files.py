"""Reading and writing `.pyir` files."""

from __future__ import annotations

import codecs
import contextlib
import os
import secrets
from pathlib import Path

from pyir.ir import Kernel, Location, ParseError, UsageError
from pyir.ir.limits import MAX_TEXT_BYTES
from pyir.text.parser import parse
from pyir.text.printer import to_text


def decode(data: bytes, file: str) -> str:
    """A file's text: UTF-8, or UTF-16 with a byte order mark."""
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
    """The kernel in a `.pyir` file."""
    return parse(read_text(path), os.fspath(path))


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file completely or not at all."""
    _check_path(path)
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


def save(kernel: Kernel, path: str | os.PathLike[str], *, locations: bool = False) -> None:
    """Write the kernel as a `.pyir` file."""
    write_whole(path, to_text(kernel, locations=locations).encode())
