"""What `torch.compile(..., options=)` may say."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from pyir.frontend.routine import Place
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name
from pyir.passes.pipeline import Steps
from pyir.targets import Target, get_target


def _switch(options: object, field: attrs.Attribute[bool], value: object) -> None:
    if not isinstance(value, bool):
        raise UsageError(f"the option {field.name} must be True or False, got {value!r:.80}")


@attrs.frozen(kw_only=True)
class Options:
    strict: bool = attrs.field(default=False, validator=_switch)
    fast_math: bool = attrs.field(default=True, validator=_switch)
    device: str | None = None
    target: Target | None = attrs.field(default=None, converter=attrs.converters.optional(get_target))
    pipeline: Steps | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = attrs.fields_dict(Options)
        for name in (name for name in given if name not in known):
            raise unknown_name("option", name, known)
        return Options(**given)

    def place_for(self, tensor: Any) -> Place:
        return Place.of([tensor], self.device, self.target)
