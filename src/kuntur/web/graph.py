"""Lays out a DAG's picture: a column for each layer, in an order that keeps arrows from crossing."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from kuntur.protocol.dags import Box, NodeState, Picture
from kuntur.protocol.views import Counts, Standing

WIDTH, HEIGHT = 156, 50
COLUMN, ROW = 200, 62
MARGIN = 4
LABEL_LENGTH_MAX = 16
SWEEPS = 3

_STATES: dict[NodeState, tuple[Standing, str]] = {
    "failed": ("failed", "failed"),
    "held": ("held", "held"),
    "running": ("running", "running"),
    "pre": ("running", "in PRE script"),
    "post": ("running", "in POST script"),
    "idle": ("idle", "idle"),
    "ready": ("idle", "ready"),
    "waiting": ("idle", "waiting"),
    "futile": ("idle", "will not run"),
    "done": ("done", "done"),
}


class Placed(NamedTuple):
    """Its `standing` is that of its most pressing node."""

    box: Box
    x: float
    y: float
    label: str
    standing: Standing
    caption: str
    title: str
    counts: Counts


class Graph(NamedTuple):
    """`arrows` are SVG paths."""

    width: int
    height: int
    boxes: list[Placed]
    arrows: list[str]
    counts: Counts


def lay_out(picture: Picture) -> Graph:
    layers: dict[int, list[int]] = defaultdict(list)
    for index, box in enumerate(picture.boxes):
        layers[box.layer].append(index)
    columns = [layers[layer] for layer in sorted(layers)]
    rows = _rows(columns, picture.arrows)
    tallest = max(map(len, columns), default=1)
    places = {
        index: (MARGIN + number * COLUMN, MARGIN + (rows[index] + (tallest - 1) / 2) * ROW)
        for number, column in enumerate(columns)
        for index in column
    }
    return Graph(
        2 * MARGIN + max(len(columns) - 1, 0) * COLUMN + WIDTH,
        2 * MARGIN + (tallest - 1) * ROW + HEIGHT,
        [_placed(picture.boxes[index], *places[index]) for column in columns for index in column],
        [_arrow(places[parent], places[child]) for parent, child in picture.arrows],
        _counts(picture.boxes),
    )


def _rows(columns: list[list[int]], arrows: list[tuple[int, int]]) -> dict[int, float]:
    """Counted from the middle. Each box moves towards the mean of its parents, and then of its children."""
    parents, children = defaultdict(list), defaultdict(list)
    for parent, child in arrows:
        parents[child].append(parent)
        children[parent].append(child)
    rows = {index: row - (len(column) - 1) / 2 for column in columns for row, index in enumerate(column)}
    for sweep in range(SWEEPS):
        order, neighbours = (columns[::-1], children) if sweep % 2 else (columns, parents)
        for column in order:
            pull = {index: fmean(rows[other] for other in neighbours[index] or [index]) for index in column}
            column.sort(key=pull.__getitem__)
            rows |= {index: row - (len(column) - 1) / 2 for row, index in enumerate(column)}
    return rows


def _counts(boxes: list[Box]) -> Counts:
    counts = Counts()
    for box in boxes:
        for state, nodes in box.states.items():
            standing = _STATES[state][0]
            setattr(counts, standing, getattr(counts, standing) + nodes)
    return counts


def _placed(box: Box, x: float, y: float) -> Placed:
    present = [(*_STATES[state], box.states[state]) for state in _STATES if box.states.get(state)]
    standing, word, nodes = present[0] if present else ("idle", "", 0)
    counts = _counts([box])
    caption = word[:1].upper() + word[1:] if counts.total <= 1 else f"{nodes:,} of {counts.total:,} {word}"
    states = ", ".join(f"{nodes:,} {word}" if counts.total > 1 else word for _, word, nodes in present)
    # Like nodes often differ only at the end.
    label = box.label if len(box.label) <= LABEL_LENGTH_MAX else f"{box.label[:9]}…{box.label[-6:]}"
    title = f"{box.label}: {states}" + f". {box.detail}" * bool(box.detail)
    return Placed(box, x, y, label, standing, caption, title, counts)


def _arrow(start: tuple[float, float], end: tuple[float, float]) -> str:
    """One that skips a layer runs half a row aside, or it would seem to touch the boxes on its way."""
    x1, y1, x2, y2 = start[0] + WIDTH, start[1] + HEIGHT / 2, end[0] - 2, end[1] + HEIGHT / 2
    bend = (COLUMN - WIDTH) / 2
    if x2 - x1 < COLUMN:
        return f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
    lane = y1 + ROW / 2 * (1 if y2 >= y1 else -1)
    there = f"M{x1} {y1}C{x1 + bend} {y1} {x1 + bend} {lane} {x1 + 2 * bend} {lane}"
    return f"{there}H{x2 - 2 * bend}C{x2 - bend} {lane} {x2 - bend} {y2} {x2} {y2}"
