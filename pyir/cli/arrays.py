"""Reads and writes `.npy`, `.npz` and `.safetensors` files."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyir.ir import Array, Error, UsageError
from pyir.text.files import write_whole

SUFFIXES = (".npy", ".npz", ".safetensors")


def suffix_of(path: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"{path}: an array file's name must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
    return suffix


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # a damaged file can make each of these libraries raise almost anything
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UsageError(f"cannot read {path}: {reason:.300}") from None


def open_arrays(path: str) -> dict[str, Callable[[], Array]]:
    """A reader for each array in a file, so that only those needed are read. A `.npy` is named after its file."""
    suffix = suffix_of(path)

    def lazily(read: Callable[[str], Array], name: str) -> Callable[[], Array]:
        return _reading(path)(lambda: read(name))

    with _reading(path):
        with open(path, "rb") as file:
            magic = file.read(6)
        if suffix == ".safetensors":
            from safetensors import safe_open

            tensors: Any = safe_open(path, framework="numpy")
            return {name: lazily(tensors.get_tensor, name) for name in tensors.keys()}  # noqa: SIM118
        if magic == np.lib.format.MAGIC_PREFIX:
            return {Path(path).stem: lazily(_read_npy, path)}
        if not magic.startswith(b"PK"):
            raise UsageError(f"cannot read {path}: it is not in NumPy's format")
        with np.load(path, allow_pickle=False) as archive:
            return {name: lazily(lambda name: _read_npz(path, name), name) for name in archive.files}


def _read_npy(path: str) -> Array:
    array: Array = np.load(path, allow_pickle=False)
    return array


def _read_npz(path: str, name: str) -> Array:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[name])


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """NumPy's formats cannot name bf16, so there it is two raw bytes, as `np.save` writes it."""
    suffix, buffer = suffix_of(path), io.BytesIO()
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if suffix == ".safetensors":
        from safetensors.numpy import save

        buffer.write(save(dict(arrays)))
    elif suffix == ".npy":
        (only,) = arrays.values()
        np.save(buffer, only)
    else:
        with zipfile.ZipFile(buffer, "w") as archive:  # np.savez would take a parameter called `file` for its own
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_whole(path, buffer.getvalue())
