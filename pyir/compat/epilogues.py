"""The released epilogues were attrs records, so `attrs.evolve` and subclasses under `@attrs.frozen` still work."""

import dataclasses

import attrs

from pyir.helpers.fuse import FusedEpilogue, MultiDEpilogue

for _record in (FusedEpilogue, MultiDEpilogue):
    _fields = {
        field.name: attrs.field(
            default=attrs.NOTHING if field.default is dataclasses.MISSING else field.default,
            kw_only=field.kw_only is True,
        )
        for field in dataclasses.fields(_record)
    }
    attrs.define(_record, these=_fields, slots=False, init=False, eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
    setattr(_record, "__attrs_post_init__", _record.__post_init__)  # noqa: B010
