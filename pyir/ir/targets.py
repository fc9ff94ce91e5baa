"""The GPUs that pyir compiles for, as data."""

from __future__ import annotations

from typing import Literal

import attrs

from pyir.ir.errors import unknown_name


@attrs.frozen
class Target:
    """One GPU architecture. `features` are the tags by which an op limits itself to some targets."""

    name: str
    vendor: Literal["amd", "nvidia"]
    wave_size: int
    lds_bytes: int
    features: frozenset[str]
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    # What bounds occupancy: one SIMD's registers and wave slots, and the SIMDs that share an LDS.
    vgprs_per_simd: int = 0
    vgpr_granule: int = 8
    waves_per_simd: int = 0
    simds_per_lds: int = 4
    shared_lds_bytes: int = 0

    def has(self, tag: str) -> bool:
        """Whether `tag` is this target's name, its vendor or one of its features."""
        return tag in self.features or tag == self.name or tag == self.vendor

    def __str__(self) -> str:
        return self.name


def _cdna(name: str, lds_kib: int, *features: str) -> Target:
    lds = lds_kib << 10
    tags = frozenset({"cdna", *features})
    return Target(name, "amd", 64, lds, tags, vgprs_per_simd=512, waves_per_simd=8, shared_lds_bytes=lds)


def _rdna(name: str, generation: str) -> Target:
    tags = frozenset({"rdna", generation})
    return Target(
        name,
        "amd",
        32,
        64 << 10,
        tags,
        vgprs_per_simd=1536,
        vgpr_granule=24,
        waves_per_simd=16,
        shared_lds_bytes=128 << 10,
    )


TARGETS = {
    target.name: target
    for target in (
        _cdna("gfx90a", 64),
        _cdna("gfx942", 64, "cdna3"),
        _cdna("gfx950", 160, "cdna3", "cdna4"),
        _rdna("gfx1100", "gfx11"),
        _rdna("gfx1151", "gfx11"),
        _rdna("gfx1201", "gfx12"),
        Target("sm_80", "nvidia", 32, 163 << 10, frozenset()),
        Target("sm_90", "nvidia", 32, 227 << 10, frozenset()),
    )
}
DEFAULT_TARGET = "gfx942"


def get_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if not isinstance(target, str) or target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    return TARGETS[target]
