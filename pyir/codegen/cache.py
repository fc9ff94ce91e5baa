"""Compiled code on disk, by a hash of all that decides it. A cache that cannot be read or written is just empty."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from pyir.ir import UsageError
from pyir.text.files import write_whole

_DEFAULT_MEGABYTES = 1024
_SHELVES = 16  # each has an equal share of the limit, so that a write looks through one only
_DIGEST_BYTES = hashlib.sha256().digest_size
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.code|\.pyir-[0-9a-f]+\.partial")  # the folder may hold others


@attrs.frozen
class Entry:
    path: Path
    nbytes: int
    last_used: float


@attrs.frozen
class Cache:
    folder: Path
    most_bytes: int

    @staticmethod
    def configured() -> Cache | None:
        """As the environment says. None if it is turned off."""
        usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pyir")
        if not (folder := os.environ.get("PYIR_CACHE_DIR", usual)):
            return None
        megabytes = os.environ.get("PYIR_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
        if not re.fullmatch(r"[0-9]{1,12}", megabytes):
            raise UsageError(f"PYIR_CACHE_MB must be a whole number of megabytes, got {megabytes!r:.80}")
        return Cache(Path(os.path.expanduser(folder)), int(megabytes) << 20)

    def get(self, key: bytes) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        code = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] != _seal(key, code):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return code

    def put(self, key: bytes, code: bytes) -> None:
        """Those that have gone unused for longest make room."""
        path, room = self._path(key), self.most_bytes // _SHELVES
        with contextlib.suppress(OSError, UsageError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, _seal(key, code) + code)
            for entry in sorted(_entries_in(path.parent), key=lambda entry: entry.last_used, reverse=True):
                if entry.nbytes <= room:
                    room -= entry.nbytes
                else:
                    entry.path.unlink(missing_ok=True)

    def entries(self) -> list[Entry]:
        return [entry for shelf in range(_SHELVES) for entry in _entries_in(self.folder / f"{shelf:x}")]

    def clear(self) -> None:
        for entry in self.entries():
            try:
                entry.path.unlink(missing_ok=True)
            except OSError as error:
                raise UsageError(f"cannot remove {entry.path}: {error.strerror}") from None

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{key[0] % _SHELVES:x}" / f"{key.hex()}.code"


def key_of(*parts: object) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def _seal(key: bytes, code: bytes) -> bytes:
    """It shows an entry that was cut short, changed, or moved to another's name."""
    return hashlib.sha256(key + code).digest()


def _entries_in(shelf: Path) -> Iterator[Entry]:
    with contextlib.suppress(OSError), os.scandir(shelf) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):  # another process has just removed it
                if _OWN_FILE.fullmatch(file.name):
                    yield Entry(Path(file.path), file.stat().st_size, file.stat().st_mtime)
