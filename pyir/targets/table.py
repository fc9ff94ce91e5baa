"""The targets that pyir knows, and `register_target`."""

from __future__ import annotations

import re
from typing import Any

import attrs

from pyir.ir import RegistrationError
from pyir.ir.errors import unknown_name
from pyir.ir.hooks import hooks
from pyir.targets import nvidia
from pyir.targets.changes import with_facts
from pyir.targets.target import Target, compute_capability

_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_PROCESSORS = {"amd": re.compile(r"gfx[0-9a-f]+"), "nvidia": re.compile(r"sm_\d+[af]?")}


def _cdna(name: str, lds_kib: int, *features: str) -> Target:
    lds, tags = lds_kib << 10, frozenset({"cdna", *features})
    return Target(name, "amd", 64, lds, tags, vgprs_per_simd=512, waves_per_simd=8, shared_lds_bytes=lds)


def _rdna(name: str, vgprs: int, *features: str) -> Target:
    tags = frozenset({"rdna", *features})
    return Target(
        name,
        "amd",
        32,
        64 << 10,
        tags,
        vgprs_per_simd=vgprs,
        vgpr_granule=vgprs // 64,
        waves_per_simd=16,
        shared_lds_bytes=128 << 10,
    )


# The oldest PTX that will do, since a newer one needs a newer driver. From 8.1, sm_89 converts fp8.
_OLDEST_PTX = {"sm_80": 78, "sm_86": 78, "sm_87": 78, "sm_89": 81, "sm_90": 78, "sm_90a": 80}


def _ptx_facts(processor: str) -> dict[str, Any]:
    optional = nvidia.DEFAULTS.backend.optional_features
    if processor in _OLDEST_PTX:
        return {"llvm_features": f"+ptx{_OLDEST_PTX[processor]}", "optional_features": optional}
    # LLVM takes a later processor's first PTX by itself, and refuses the older one that an op would ask for.
    return {"llvm_features": "", "optional_features": tuple((tag, name, "") for tag, name, _ in optional)}


def _sm(name: str, lds_kib: int, *features: str) -> Target:
    backend = attrs.evolve(nvidia.DEFAULTS.backend, **_ptx_facts(name))
    tuning = nvidia.HOPPER_TUNING if name == "sm_90" else nvidia.DEFAULTS.tuning
    return Target(name, "nvidia", 32, lds_kib << 10, frozenset(features), backend=backend, tuning=tuning)


TARGETS = {
    target.name: target
    for target in (
        _cdna("gfx90a", 64),
        _cdna("gfx942", 64, "cdna3", "fp8-fnuz"),
        _cdna("gfx950", 160, "cdna3", "cdna4", "fp8-ocp"),
        _rdna("gfx1100", 1536, "gfx11"),
        _rdna("gfx1101", 1536, "gfx11"),
        _rdna("gfx1102", 1024, "gfx11"),
        _rdna("gfx1150", 1024, "gfx11"),
        _rdna("gfx1151", 1536, "gfx11"),
        _rdna("gfx1200", 1536, "gfx12", "fp8-ocp"),
        _rdna("gfx1201", 1536, "gfx12", "fp8-ocp"),
        _sm("sm_80", 163),
        _sm("sm_86", 99),
        _sm("sm_89", 99, "fp8-ocp", "fp8-mma"),
        _sm("sm_90", 227, "fp8-ocp", "fp8-mma", "hopper", "stmatrix", "early-launch"),
        _sm("sm_100", 227, "fp8-ocp", "fp8-mma", "stmatrix", "early-launch"),
        _sm("sm_120", 99, "fp8-ocp", "fp8-mma", "stmatrix", "early-launch"),
    )
}
DEFAULT_TARGET = "gfx942"


def get_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target not in TARGETS:
        hooks.load_plugins()
    if not isinstance(target, str) or target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    return TARGETS[target]


def target_tags() -> set[str]:
    """Every tag that some target `has`."""
    return {tag for one in TARGETS.values() for tag in (one.name, one.processor, one.vendor, *one.features)}


def target_for_gpu(architecture: str) -> Target | None:
    """The target of a GPU that its driver calls `architecture`: that of the name, or the newest whose code it runs."""
    if architecture not in TARGETS:
        hooks.load_plugins()
    if architecture in TARGETS:
        return TARGETS[architecture]
    fitting = [target for target in TARGETS.values() if target.runs_on_gpu(architecture)]
    return max(fitting, key=lambda target: compute_capability(target.processor) or 0, default=None)


def register_target(name: str, *, like: str | Target, **facts: object) -> Target:
    """Add the target `name`, which has the facts of `like` but for those that keywords change.

    A name such as "gfx1103" or "sm_87" is also the processor that LLVM compiles for. Under any other name the
    processor stays that of `like`. Registering the same target again does nothing.
    """
    model = get_target(like)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise RegistrationError(f"a target's name is a letter, then letters, digits, _ or -, got {name!r:.80}")
    vendor = next((vendor for vendor, pattern in _PROCESSORS.items() if pattern.fullmatch(name)), None)
    if vendor not in (None, model.vendor):
        raise RegistrationError(f"{name} is a name of {vendor}'s, so it cannot be like {model}")
    processor: dict[str, Any] = {"llvm_processor": "" if vendor else model.processor}
    if vendor == "nvidia":
        processor |= _ptx_facts(name)
    target = with_facts(attrs.evolve(model, name=name), processor | facts)
    if TARGETS.get(name) == target:
        return TARGETS[name]
    if name in TARGETS:
        raise RegistrationError(f"the target {name!r} is already registered, with other facts")
    if name == "all" or any(name == one.vendor or name in one.features for one in TARGETS.values()):
        raise RegistrationError(f"{name!r} already stands for a group of targets")
    TARGETS[name] = target
    return target
