"""The kernels of a nest, once its tiling is chosen."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pyir.index.expr import Expr, Like
from pyir.ir import Value
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ir.location import Location
from pyir.ops.tensor import TensorType
from pyir.passes.tensor.nest import Axis, Load, Nest, Reduce, Store
from pyir.passes.tensor.rows.draft import Draft, ceiling
from pyir.passes.tensor.rows.row import Rows, body_runs, has_ends, trips_of
from pyir.passes.tensor.rows.staged import PackedRows, TurnedRows
from pyir.passes.tensor.rows.sweeps import Sweeper, rewritten_in
from pyir.passes.tensor.rows.tiling import Space, Tiling
from pyir.passes.tensor.rows.traffic import Traffic
from pyir.passes.tensor.stage import Stage, temporary
from pyir.targets import Target

_ROWS = {"rows": Rows, "across": Rows, "turned": TurnedRows, "packed": PackedRows}


def location_of(nest: Nest) -> Location | None:
    return next((own for node in reversed(nest.nodes) if (own := getattr(node, "location", None))), None)


def stage_name(name: str, suffix: object) -> str:
    return f"{name[: MAX_NAME_LENGTH - 16]}_{suffix}"


def draft_for(name: str, nest: Nest, target: Target, tiling: Tiling, pinned: Collection[Value] = ()) -> Draft:
    """Its parameters are the arrays that are only read, those that are written, and the scalars."""
    narrow = Traffic(nest).reaches if tiling.is_narrow else ()
    draft = Draft(name, tiling.threads, target, location_of(nest), narrow=narrow)
    rows = Space(nest.rows, ()).count
    draft.size_names = {rows: "rows", rows * nest.column.extent: "count"}
    read, written = {n.array for n in nest.nodes if isinstance(n, Load)}, {store.array for store in nest.stores}
    read |= {store.array for store in nest.stores if store.combine != "set"}
    for value in sorted(nest.parameters, key=lambda value: (not isinstance(value.type, TensorType), value in written)):
        if isinstance(value.type, TensorType):
            draft.array(value, reads=value in read, writes=value in written, noalias=value not in pinned)
        else:
            draft.param(value)
    return draft


def sharing(tiling: Tiling) -> str:
    rows = tiling.rows * tiling.row_width
    lanes = f"{tiling.lanes} thread{'s' * (tiling.lanes > 1)} a row"
    accesses = {
        "rows": f"accesses of {tiling.width}",
        "across": f"accesses of {tiling.width} across the rows",
        "turned": f"accesses of {tiling.turned_width} transposed in LDS to {tiling.width}",
        "packed": "moved as one dense run",
    }
    return ", ".join([lanes, *[f"{rows} rows a block"] * (rows > 1), accesses[tiling.kind]])


def _pinned(nest: Nest, target: Target, tiling: Tiling) -> set[Value]:
    """An assembler may put a load off until its use, past any barrier, if it knows that nothing writes the array."""
    is_early = tiling.copies_ahead or (trips_of(tiling).constant == 1 and not tiling.late_weights)
    is_wanted = is_early and tiling.kind == "rows" and target.workarounds.pin_early_loads
    if not (is_wanted and any(isinstance(n, Reduce) for n in nest.nodes)):
        return set()
    space = tiling.space
    return {n.array for n in nest.nodes if isinstance(n, Load) and space.varies(n) and not space.is_full(n)}


def shifted_weights(nest: Nest, tiling: Tiling) -> tuple[Nest, dict[Load, Value]]:
    """The nest that copies each weight from each head on, so that all rows find it aligned; and those copies."""
    space, length = tiling.space, (body_runs(tiling) + tiling.line - 1) * tiling.width
    head, column = Axis("head", Expr.of(tiling.width)), Axis("column", length)
    stores, copies = [], {}
    for load in nest.nodes:
        if isinstance(load, Load) and (start := space.start(load)) is not None and start.constant is not None:
            copies[load] = temporary(load.element, [head.extent * length])
            source = Load(load.array, start + head.index + column.index)
            stores.append(Store(copies[load], head.index * length + column.index, node=source))
    return Nest((head,), column, tuple(stores)), copies


def one_stage(name: str, nest: Nest, target: Target, tiling: Tiling, shifted: Mapping[Load, Value]) -> Stage:
    pinned = _pinned(nest, target, tiling)
    draft, elements = draft_for(name, nest, target, tiling, pinned), 1
    parts: Like = 1
    if tiling.parts == "trips":
        elements = tiling.lanes * tiling.chunks * tiling.width
        parts = ceiling(tiling.space.length, elements) if has_ends(tiling) else trips_of(tiling)
    rows = _ROWS[tiling.kind](draft, tiling, rewritten_in(nest), parts)
    rows.shifted = shifted
    for weight, copies in shifted.items():
        draft.array(copies, reads=True, writes=False, noalias=weight.array not in pinned)
    sweeper = Sweeper(nest, rows, pinned)
    sweeper.run()
    if tiling.parts == "trips" and not tiling.space.rows:
        return draft.stage(rows.grid, f"element-wise, {elements} elements a block")
    if tiling.parts == "trips":
        form = f"element-wise, {parts} blocks a row"
    elif sweeper.is_resident:
        form = "the row in registers"
    else:
        trips = trips_of(tiling).constant or "its"
        form = f"streaming in {len(sweeper.sweeps)} sweeps, {sweeper.kept.trips} of {trips} trips kept in LDS"
    return draft.stage(rows.grid, f"{form}, {sharing(tiling)}")
