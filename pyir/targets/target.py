"""One GPU architecture."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import Literal

import attrs

from pyir.ir.errors import unknown_name
from pyir.targets import amd, nvidia
from pyir.targets.facts import Backend, Defaults, Hardware, Tuning, Workarounds
from pyir.targets.intrinsics import Intrinsics


def compute_capability(processor: str) -> int | None:
    """86 for sm_86. None for a processor whose code runs on no later GPU, such as sm_90a or any of AMD's."""
    match = re.fullmatch(r"sm_(\d{1,4})", processor)
    return int(match[1]) if match else None


def _tags(tags: Iterable[str]) -> frozenset[str]:
    return frozenset(tags)


def _defaults(target: Target) -> Defaults:
    if target.vendor not in ("amd", "nvidia"):
        raise unknown_name("vendor", target.vendor, ("amd", "nvidia"))
    return amd.defaults(target.wave_size, target.features) if target.vendor == "amd" else nvidia.DEFAULTS


@attrs.frozen(cache_hash=True)
class Target:
    """One GPU architecture. `features` are the tags by which an op limits itself to some targets.

    The five groups of facts at the end follow from the vendor and the features, unless they are given.
    """

    name: str
    vendor: Literal["amd", "nvidia"]
    wave_size: int
    lds_bytes: int
    features: frozenset[str] = attrs.field(converter=_tags)
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    # What bounds occupancy: one SIMD's registers and wave slots, and the SIMDs that share an LDS.
    vgprs_per_simd: int = 0
    vgpr_granule: int = 8
    waves_per_simd: int = 0
    simds_per_lds: int = 4
    shared_lds_bytes: int = 0

    backend: Backend = attrs.field(
        default=attrs.Factory(lambda self: _defaults(self).backend, takes_self=True), kw_only=True, repr=False
    )
    intrinsics: Intrinsics = attrs.field(
        default=attrs.Factory(lambda self: _defaults(self).intrinsics, takes_self=True), kw_only=True, repr=False
    )
    hardware: Hardware = attrs.field(
        default=attrs.Factory(lambda self: _defaults(self).hardware, takes_self=True), kw_only=True, repr=False
    )
    workarounds: Workarounds = attrs.field(
        default=attrs.Factory(lambda self: _defaults(self).workarounds, takes_self=True), kw_only=True, repr=False
    )
    tuning: Tuning = attrs.field(
        default=attrs.Factory(lambda self: _defaults(self).tuning, takes_self=True), kw_only=True, repr=False
    )

    @property
    def processor(self) -> str:
        """The GPU's name to LLVM and to the driver."""
        return self.backend.llvm_processor or self.name

    def has(self, tag: str) -> bool:
        """Whether `tag` is this target's name, its processor, its vendor or one of its features."""
        return tag in self.features or tag == self.name or tag == self.vendor or tag == self.processor

    def using(self, tags: Container[str]) -> Target:
        """What to compile for, if the kernel's ops ask for these tags."""
        backend = self.backend
        for tag, processor, feature in backend.optional_features:
            if tag in tags:
                features = ",".join(filter(None, [backend.llvm_features, feature]))
                backend = attrs.evolve(
                    backend, llvm_processor=processor or backend.llvm_processor, llvm_features=features
                )
        return self if backend is self.backend else attrs.evolve(self, backend=backend)

    def runs_on_gpu(self, architecture: str) -> bool:
        """Whether this target's code runs on a GPU that its driver calls `architecture`. PTX runs on later GPUs too."""
        own, other = compute_capability(self.processor), compute_capability(architecture)
        if other is None:
            return self.processor == architecture
        return self.processor.rstrip("af") == architecture if own is None else own <= other

    def __str__(self) -> str:
        return self.name
