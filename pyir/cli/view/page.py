"""The page: the report, the layouts, the graph, the IR after each pass and the assembly. It fetches nothing."""

from __future__ import annotations

import base64
import difflib
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

import attrs

from pyir.cli.programs import has_kernels
from pyir.cli.view.graph import draw_graph
from pyir.cli.view.layouts import draw_layouts
from pyir.codegen import Binary, compile
from pyir.ir import Error, Function, Kernel, Module
from pyir.ops.tile.types import touches_tiles
from pyir.passes import DEFAULT_PIPELINE, Observer, Pass, PassStats, Pipeline, expand, verify
from pyir.passes.observers import History, Snapshot
from pyir.passes.tensor.lower import is_formula
from pyir.passes.tensor.pipelines import ON_PROGRAM
from pyir.passes.tile.layouts import FIRST_STEPS
from pyir.passes.tile.lower import STEPS, tile_lower
from pyir.targets import Target

_TITLES = ("Error", "Report", "Passes", "Layouts", "Graph", "Assembly")
_CONTEXT = 3
_MOST_LINES = 20_000


class _Grouped(Observer):
    """Keeps the last kernel that shows fusion groups, which lowering then takes away; else the input."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def after(self, step: Pass, kernel: Kernel, target: Target | None, stats: PassStats) -> None:
        if any(op.attrs.get("group") is not None for op in kernel.walk()):
            self.kernel = kernel.clone()


class _Tiled(Observer):
    """Draws the layouts of the last kernel that has any, which lowering then takes away."""

    def __init__(self) -> None:
        self._kernel: Kernel | None = None

    def before(self, step: Pass, kernel: Kernel, target: Target | None) -> None:
        self.finish(kernel, target)

    def finish(self, kernel: Kernel, target: Target | None) -> None:
        if any(map(touches_tiles, kernel.walk())):
            self._kernel = kernel.clone()

    def html(self, target: Target) -> str:
        return "" if self._kernel is None else draw_layouts(self._kernel, target)


def _by_name(pipeline: Pipeline, kernel: Kernel) -> Pipeline:
    """With the tile passes that `expand` would run out of sight."""
    lowering = next((i for i, step in enumerate(pipeline.steps) if str(step).startswith("expand")), None)
    if lowering is None or not any(map(touches_tiles, kernel.walk())):
        return pipeline
    return Pipeline(pipeline.steps[:lowering], FIRST_STEPS, STEPS, tile_lower, pipeline.steps[lowering:])


def _lines(lines: Iterable[str], tag: str = "span", sign: str = " ") -> str:
    return "".join(f"<{tag}>{sign}{escape(line)}\n</{tag}>" for line in lines)


def _listing(text: str) -> str:
    lines = text.splitlines()
    note = f'<p class="note">Only the first {_MOST_LINES} of {len(lines)} lines are shown.</p>'
    shown = escape("\n".join(lines[:_MOST_LINES]))
    return f"{note * (len(lines) > _MOST_LINES)}<pre>{shown}</pre>"


def _diff(before: str, after: str) -> str:
    """Both texts in full, with long unchanged runs folded away."""
    old, new, parts = before.splitlines(), after.splitlines(), []
    if max(len(old), len(new)) > _MOST_LINES:
        return _listing(after)
    for change, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        lines = new[new_start:new_end]
        if change != "equal":
            parts += [_lines(old[old_start:old_end], "del", "-"), _lines(lines, "ins", "+")]
        elif len(lines) <= 2 * _CONTEXT + 1:
            parts.append(_lines(lines))
        else:
            hidden = lines[_CONTEXT:-_CONTEXT]
            fold = f"<details><summary>{len(hidden)} unchanged lines</summary>{_lines(hidden)}</details>"
            parts += [_lines(lines[:_CONTEXT]), fold, _lines(lines[-_CONTEXT:])]
    return f'<div class="diff">{"".join(parts)}</div>'


def _step(title: str, facts: str, body: str | None) -> str:
    summary = f'<b>{escape(title)}</b> <span class="facts">{escape(facts)}</span>'
    if body is None:
        return f'<div class="step idle">{summary}</div>'
    return f'<details class="step"><summary>{summary}</summary>{body}</details>'


def _passes(snapshots: Sequence[Snapshot]) -> str:
    steps = [_step("input", f"{snapshots[0].ops} ops", _listing(snapshots[0].text))]
    for before, after in itertools.pairwise(snapshots):
        assert after.stats is not None
        changed = after.text != before.text
        facts = f"{before.ops} → {after.ops} ops" if changed else "no change"
        body = _diff(before.text, after.text) if changed else None
        steps.append(_step(after.stats.name, f"{facts}, {after.stats.seconds * 1e3:.1f} ms", body))
    if len(snapshots) > 1:
        steps.append(_step("result", f"{snapshots[-1].ops} ops", _listing(snapshots[-1].text)))
    return "".join(steps)


def _report(binary: Binary) -> str:
    figures = (line.rsplit(maxsplit=1) for line in str(binary.report).splitlines())
    tiles = "".join(f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>" for label, value in figures)
    counts = ", ".join(f"{opcode} ×{count}" for opcode, count in binary.report.opcodes.most_common())
    return f'<dl>{tiles}</dl><p class="note">These are static counts, not speed.</p>' + _step(
        "opcodes", f"{len(binary.report.opcodes)} kinds", f"<p>{escape(counts)}</p>"
    )


@attrs.define
class _Sections:
    """The HTML of each section so far. A module or a formula adds to them once for each of its kernels."""

    target: Target
    fast_math: bool
    html: dict[str, str] = attrs.Factory(lambda: dict.fromkeys(_TITLES, ""))

    def run(self, pipeline: Pipeline, kernel: Kernel, heading: str, *observers: Observer) -> None:
        history, tiled = History(), _Tiled()
        try:
            pipeline.run(kernel, self.target, verify_each=True, observers=[history, tiled, *observers])
        finally:
            self.html["Passes"] += f'{heading}<p class="note">{escape(str(pipeline))}</p>{_passes(history.snapshots)}'
            if layouts := tiled.html(self.target):
                self.html["Layouts"] += heading + layouts

    def compile(self, kernel: Kernel, heading: str) -> None:
        binary = compile(kernel, self.target, pipeline="", fast_math=self.fast_math)
        self.html["Report"] += heading + _report(binary)
        llvm = _step("LLVM", "before its optimiser", _listing(binary.llvm))
        self.html["Assembly"] += heading + llvm + _listing(binary.asm)

    def follow(self, kernel: Kernel, pipeline: Pipeline | None, heading: str, grouped: _Grouped) -> None:
        steps = Pipeline(DEFAULT_PIPELINE).steps
        default = Pipeline([expand(fast_math=True) if self.fast_math and s == expand() else s for s in steps])
        self.run(
            pipeline or (Pipeline() if has_kernels(kernel) else _by_name(default, kernel)), kernel, heading, grouped
        )
        if not has_kernels(kernel):
            self.compile(kernel, heading)
            return
        if is_formula(kernel):
            if all(op.attrs.get("group") is None for op in kernel.walk()):
                self.run(Pipeline("expand-tensors,fuse"), kernel, "<h3>Fusion</h3>", grouped)
            self.run(Pipeline("outline-kernels", ON_PROGRAM), kernel, "<h3>Program</h3>")
        for launched in kernel.launched:
            self.run(_by_name(default, launched), launched, _heading(launched))
            self.compile(launched, _heading(launched))

    def add(self, routine: Kernel, pipeline: Pipeline | None, heading: str) -> Error | None:
        """A device function has only a graph: its code is part of each kernel that calls it."""
        grouped, failure = _Grouped(routine), None
        try:
            if not isinstance(routine, Function):
                self.follow(routine.clone(), pipeline, heading, grouped)
        except Error as error:
            failure = error
            self.html["Error"] += f'{heading}<pre class="error">{escape(str(error))}</pre>'
        self.html["Graph"] += f'{heading}<div class="graph">{draw_graph(grouped.kernel)}</div>'
        return failure


def _heading(routine: Kernel) -> str:
    return f"<h3>{escape(f'function {routine.spelling()}' if isinstance(routine, Function) else routine.name)}</h3>"


def _asset(name: str) -> tuple[str, str]:
    """A file's text, and the hash by which the page's policy allows it and nothing else."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return text, f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render_page(
    kernel: Kernel | Module, target: Target, pipeline: Pipeline | None = None, *, fast_math: bool = False
) -> tuple[str, Error | None]:
    """The page, and the first error that stopped a pass or the compiler. The page shows all that came before it."""
    verify(kernel, target)
    module, sections = kernel if isinstance(kernel, Module) else Module(kernel), _Sections(target, fast_math)
    routines = [*module.entries, *module.functions]
    failures = [sections.add(routine, pipeline, _heading(routine) * (len(routines) > 1)) for routine in routines]
    name = escape(", ".join(routine.name for routine in module.entries or routines))
    shown = {title: body for title, body in sections.html.items() if body}
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    heading = f"{name} <small>for {escape(target.name)}</small>"
    links = "".join(f'<a href="#{title.lower()}">{title}</a>' for title in shown)
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" ',
        f"content=\"default-src 'none'; style-src {style_hash}; script-src {script_hash}\">",
        f"<title>{name}</title><style>{style}</style>",
        f"<header><h1>{heading}</h1><nav>{links}</nav></header><main>",
        *[f'<section id="{title.lower()}"><h2>{title}</h2>{body}</section>' for title, body in shown.items()],
        f"</main><script>{script}</script></html>\n",
    ]
    return "\n".join(lines), next(filter(None, failures), None)
