"""Lays out a small graph in rows, from its inputs down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat_opt.report.explanation import Node

_BOX_WIDTH, _BOX_HEIGHT = 150, 38
_COLUMN, _ROW = _BOX_WIDTH + 14, _BOX_HEIGHT + 18
_MOST_NODES = 80
_MOST_COLUMNS = 6
"""As many as fit the page."""


class Box(NamedTuple):
    x: int
    y: int
    content: Node | str
    """A node, or the name of a value that comes from outside."""


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""
    width: int
    height: int
    left_out: int
    box_width: int = _BOX_WIDTH
    box_height: int = _BOX_HEIGHT


def draw(nodes: Sequence[Node]) -> Drawing:
    """Each node must come after those that it reads."""
    shown = nodes[:_MOST_NODES]
    boxes: list[Box] = []
    edges: list[str] = []
    source: dict[str, Box] = {}
    taken: set[tuple[int, int]] = set()

    def place(content: Node | str, near: int, y: int) -> Box:
        """In the nearest free column. A full row spills into the next."""
        while not (free := [x for x in range(0, _MOST_COLUMNS * _COLUMN, _COLUMN) if (x, y) not in taken]):
            y += _ROW
        boxes.append(box := Box(min(free, key=lambda x: abs(x - near)), y, content))
        taken.add((box.x, box.y))
        return box

    for node in shown:
        known = [source[name] for name in node.inputs if name in source]
        near, y = min((box.x for box in known), default=0), max((box.y for box in known), default=0)
        for name in node.inputs:
            if name not in source:
                source[name] = place(name, near, y)
        parents = [source[name] for name in dict.fromkeys(node.inputs)]
        near, y = min((box.x for box in parents), default=0), max((box.y for box in parents), default=0)
        source |= dict.fromkeys(node.outputs, box := place(node, near, y + _ROW))
        edges += [_edge(parent, box) for parent in parents]
    width = max((box.x + _COLUMN for box in boxes), default=0)
    height = max((box.y + _BOX_HEIGHT for box in boxes), default=0)
    return Drawing(boxes, edges, width, height, len(nodes) - len(shown))


def _edge(start: Box, end: Box) -> str:
    """One that skips rows runs down the gap beside its column, so that no box hides it."""
    x, y, to_x = start.x + _BOX_WIDTH // 2, start.y + _BOX_HEIGHT, end.x + _BOX_WIDTH // 2
    gap, half = start.x + (_BOX_WIDTH + _COLUMN) // 2, (_ROW - _BOX_HEIGHT) // 2
    detour = f" L{gap} {y + half} V{end.y - half}" if end.y - start.y > _ROW else ""
    return f"M{x} {y}{detour} L{to_x} {end.y}"
