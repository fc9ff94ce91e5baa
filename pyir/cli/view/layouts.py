"""Pictures of a kernel's layouts: which wave and which lane hold each element of a tile, and in which bank it lies."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TypeAlias

import attrs

from pyir.index.layout import Layout, Point, lowest_bit, next_power_of_two
from pyir.index.swizzle import Swizzle
from pyir.ir import Kernel, Op, SmemType
from pyir.ops.tile.group import group_dot, panels_of
from pyir.ops.tile.types import TileType
from pyir.targets import Target

_MOST_CARDS, _MOST_BOXES, _BANK_BYTES = 60, 32, 4
_MARGIN, _SIDE = (16, 30), 192  # in pixels: above and left of a picture, and the longer side of an overview
_GOLDEN_ANGLE = 137  # so that neighbouring numbers get unlike hues

Pair: TypeAlias = tuple[int, int]


@attrs.frozen
class _Plane:
    """The two axes of a tile that are drawn. Along any other, it is the first element's plane."""

    shape: Point

    @property
    def axes(self) -> list[int | None]:
        longest = sorted(range(len(self.shape)), key=self.shape.__getitem__)[-2:]
        return [None, None, *sorted(longest)][-2:]

    def of(self, along: Callable[[int], int]) -> Pair:
        rows, columns = (1 if axis is None else along(axis) for axis in self.axes)
        return rows, columns

    def point(self, place: Pair) -> Point:
        drawn = dict(zip(self.axes, place, strict=True))
        return tuple(drawn.get(axis, 0) for axis in range(len(self.shape)))

    def picture(self, caption: str, box: Pair, counts: Pair, pixels: Pair, number: Callable[[Point], int]) -> str:
        """Up to `counts` boxes of `box` elements, each with the `number` of its first."""
        sizes, (top, left), (height, width) = self.of(self.shape.__getitem__), _MARGIN, pixels
        rows, columns = (range(0, n, step)[:most] for n, step, most in zip(sizes, box, counts, strict=True))
        parts = []
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
            x, y, shown = left + j * width, top + i * height, number(self.point((row, column)))
            rect = f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{_colour(shown)}"/>'
            label = _text(x + width / 2, y + height / 2, shown) if width >= 14 and height >= 11 else ""
            parts.append(f'<g data-number="{shown}">{rect}{label}</g>')
        parts += [_text(left - 4, top + i * height + 6, row, "row") for i, row in _spaced(rows, height, 12)]
        parts += [_text(left + j * width, top - 7, column, "column") for j, column in _spaced(columns, width, 24)]
        is_cut = rows[-1] + box[0] < sizes[0] or columns[-1] + box[1] < sizes[1]
        size = f'width="{left + len(columns) * width + 1}" height="{top + len(rows) * height + 1}"'
        caption = f"<figcaption>{caption}{', in the first corner' * is_cut}</figcaption>"
        return f'<figure>{caption}<svg {size} role="img">{"".join(parts)}</svg></figure>'


def _text(x: float, y: float, number: int, kind: str = "number") -> str:
    return f'<text class="{kind}" x="{x:g}" y="{y:g}">{number}</text>'


def _colour(number: int) -> str:
    return f"hsl({(210 + number * _GOLDEN_ANGLE) % 360} 70% 55%)"


def _spaced(starts: range, pixels: int, needed: int) -> list[tuple[int, int]]:
    return list(enumerate(starts))[:: next_power_of_two(-(-needed // pixels))]


def _pixels(box: Pair) -> Pair:
    """Room for a number, and a hint of the box's own shape."""
    return max(14, 6 * min(box[0], 8)), max(20, 6 * min(box[1], 8))


def _number_by(steps: Sequence[Point]) -> Callable[[Point], int]:
    return lambda point: sum(1 << bit for bit, step in enumerate(steps) if any(map(int.__and__, step, point)))


def _pictures_of_layout(layout: Layout, shape: Point) -> str:
    plane = _Plane(shape)
    run = plane.of(lambda axis: layout.run(axis, shape[axis]))
    reach = plane.of(lambda axis: 1 << sum(step[axis] for step in layout.lanes).bit_length())
    counts = (min(max(reach[0] // run[0], 4), _MOST_BOXES), min(max(reach[1] // run[1], 4), _MOST_BOXES))
    lanes = plane.picture("lanes", run, counts, _pixels(run), _number_by(layout.lanes))
    if not any(map(any, layout.waves)):
        return lanes
    padded = plane.of(lambda axis: next_power_of_two(shape[axis]))
    wave_bits = plane.of(lambda axis: sum(step[axis] for step in layout.waves))
    box = (lowest_bit(wave_bits[0] * (len(shape) > 1) | padded[0]), lowest_bit(wave_bits[1] | padded[1]))
    height, width = (min(max(_SIDE * size // max(padded), 14), _SIDE) for size in box)
    return plane.picture("waves", box, (16, 16), (height, width), _number_by(layout.waves)) + lanes


def _swizzle_card(swizzle: Swizzle, nbytes: int, ops: Sequence[Op], target: Target) -> str:
    def bank(point: Point) -> int:
        offset = (swizzle.line_start(point) + swizzle.in_line(point)) * nbytes
        return offset % target.tuning.lds_bank_bytes // _BANK_BYTES

    plane = _Plane(swizzle.shape)
    run = plane.of(lambda axis: swizzle.width if axis == swizzle.axis else 1)
    picture = plane.picture("banks", run, (16, 16), _pixels(run), bank)
    facts = f"each run of {swizzle.width * nbytes} bytes shows its first bank"
    return _card(f"{_spelt(swizzle.shape)} in LDS", facts, ops, picture, swizzle)


def _sources(ops: Iterable[Op]) -> str:
    """As in "gemm.py: tile.load 4, 5; tile.dot 6"."""
    lines: dict[str, dict[str, set[int]]] = {}
    for op in ops:
        file = f"{os.path.basename(op.location.file)}: " if op.location else ""
        lines.setdefault(file, {}).setdefault(op.name, set()).update([op.location.line] if op.location else [])
    return ". ".join(
        file + "; ".join(f"{name} {', '.join(map(str, sorted(at)))}".strip() for name, at in by_op.items())
        for file, by_op in lines.items()
    )


def _card(title: str, facts: str, ops: Iterable[Op], pictures: str, spelling: object) -> str:
    head = f'<b>{escape(title)}</b> <span class="facts">{escape(facts)}</span>'
    notes = f'<p class="note">{escape(_sources(ops))}</p>'
    code = f"<code>{escape(str(spelling))}</code>"
    return f'<div class="card">{head}{notes}<div class="figures">{pictures}</div>{code}</div>'


def _layout_card(layout: Layout, shape: Point, makers: Sequence[tuple[Op, TileType]]) -> str:
    elems = ", ".join(dict.fromkeys(str(type.elem) for _, type in makers))
    facts = f"{len(layout.registers(shape))} a thread"
    if copies := layout.copy_bits().bit_count():
        facts += f"; {1 << copies} threads hold each element"
    pictures = _pictures_of_layout(layout, shape)
    return _card(f"{_spelt(shape)} of {elems}", facts, [op for op, _ in makers], pictures, layout)


def _spelt(shape: Point) -> str:
    return " × ".join(map(str, shape))


def _swizzles_of(op: Op) -> list[tuple[Swizzle, int]]:
    """How the tiles that `op` finds or leaves in LDS lie there, and the bytes of their elements."""
    buffers = [operand.type for operand in op.operands if isinstance(operand.type, SmemType)]
    if op.definition is group_dot:
        return [(panels_of(buffer).swizzle, buffer.elem.nbytes) for buffer in buffers]
    swizzles = [value for value in op.attrs.values() if isinstance(value, Swizzle) and value.size > 1]
    return [(swizzle, buffer.elem.nbytes) for swizzle, buffer in zip(swizzles, buffers, strict=False)]


def draw_layouts(kernel: Kernel, target: Target) -> str:
    """A card for each layout of a tile with axes, and for each swizzle of LDS, in the order of the program."""
    layouts: dict[tuple[Layout, Point], list[tuple[Op, TileType]]] = {}
    swizzles: dict[tuple[Swizzle, int], list[Op]] = {}
    for op in kernel.walk():
        for type in (result.type for result in op.results):
            if isinstance(type, TileType) and type.layout is not None and type.size > 1:
                layouts.setdefault((type.layout, type.shape), []).append((op, type))
        for key in _swizzles_of(op):
            swizzles.setdefault(key, []).append(op)
    cards = [_layout_card(*key, makers) for key, makers in itertools.islice(layouts.items(), _MOST_CARDS)]
    cards += [_swizzle_card(*key, ops, target) for key, ops in itertools.islice(swizzles.items(), _MOST_CARDS)]
    count = len(layouts) + len(swizzles)
    note = f'<p class="note">Only {len(cards)} of {count} are shown.</p>' * (len(cards) < count)
    return f'{note}<div class="cards">{"".join(cards)}</div>' if cards else ""
