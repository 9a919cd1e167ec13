"""Lays out a DAG's picture: a column for each layer, in an order that keeps arrows from crossing."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from kuntur.protocol.dags import Box, NodeState, Picture
from kuntur.protocol.views import Counts, Standing

WIDTH, HEIGHT = 156, 50
COLUMN, ROW, GAP = 208, 62, 12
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


class Leg(NamedTuple):
    """An arrow's SVG path from one column to the next."""

    path: str
    has_tip: bool


class Graph(NamedTuple):
    width: int
    height: float
    boxes: list[Placed]
    legs: list[Leg]
    counts: Counts


class _Stop(NamedTuple):
    """A box in its own column or, in a later one, the gap through which its arrows pass."""

    box: int
    column: int


def lay_out(picture: Picture) -> Graph:
    layers = {layer: column for column, layer in enumerate(sorted({box.layer for box in picture.boxes}))}
    homes = [_Stop(index, layers[box.layer]) for index, box in enumerate(picture.boxes)]
    legs: dict[tuple[_Stop, _Stop], None] = {}
    for parent, child in picture.arrows:
        gaps = (_Stop(parent, column) for column in range(homes[parent].column + 1, homes[child].column))
        legs |= dict.fromkeys(pairwise([homes[parent], *gaps, homes[child]]))
    room = {stop: GAP for leg in legs for stop in leg} | dict.fromkeys(homes, ROW)
    middles = _middles(room, list(legs))
    height = max((2 * abs(middle) + room[stop] for stop, middle in middles.items()), default=ROW)

    def left(stop: _Stop) -> tuple[float, float]:
        return MARGIN + stop.column * COLUMN, height / 2 + middles[stop]

    return Graph(
        2 * MARGIN + max(len(layers) - 1, 0) * COLUMN + WIDTH,
        height,
        [_placed(picture.boxes[stop.box], *left(stop)) for stop in sorted(homes, key=left)],
        [_leg(left(start), left(end), room[end] == ROW) for start, end in legs],
        _counts(picture.boxes),
    )


def _middles(room: dict[_Stop, int], legs: list[tuple[_Stop, _Stop]]) -> dict[_Stop, float]:
    """From the graph's axis. Each stop moves towards the mean of its parents, and then of its children."""
    parents, children, columns = defaultdict(list), defaultdict(list), defaultdict(list)
    for parent, child in legs:
        parents[child].append(parent)
        children[parent].append(child)
    for stop in sorted(room):
        columns[stop.column].append(stop)
    middles: dict[_Stop, float] = {}

    def stack(column: list[_Stop]) -> None:
        top = -sum(room[stop] for stop in column) / 2
        for stop in column:
            middles[stop] = top + room[stop] / 2
            top += room[stop]

    for column in columns.values():
        stack(column)
    for sweep in range(SWEEPS):
        neighbours = children if sweep % 2 else parents
        for _, column in sorted(columns.items(), reverse=neighbours is children):
            pull = {stop: fmean([middles[other] for other in neighbours[stop] or [stop]]) for stop in column}
            column.sort(key=pull.__getitem__)
            stack(column)
    return middles


def _counts(boxes: list[Box]) -> Counts:
    counts = Counts()
    for box in boxes:
        for state, nodes in box.states.items():
            standing = _STATES[state][0]
            setattr(counts, standing, getattr(counts, standing) + nodes)
    return counts


def _placed(box: Box, x: float, middle: float) -> Placed:
    present = [(*_STATES[state], box.states[state]) for state in _STATES if box.states.get(state)]
    standing, word, nodes = present[0] if present else ("idle", "", 0)
    counts = _counts([box])
    caption = word[:1].upper() + word[1:] if counts.total <= 1 else f"{nodes:,} of {counts.total:,} {word}"
    states = ", ".join(f"{nodes:,} {word}" if counts.total > 1 else word for _, word, nodes in present)
    # Like nodes often differ only at the end.
    label = box.label if len(box.label) <= LABEL_LENGTH_MAX else f"{box.label[:9]}…{box.label[-6:]}"
    title = f"{box.label}: {states}" + f". {box.detail}" * bool(box.detail)
    return Placed(box, x, middle - HEIGHT / 2, label, standing, caption, title, counts)


def _leg(start: tuple[float, float], end: tuple[float, float], has_tip: bool) -> Leg:
    """Takes the middles of left edges. With no tip, it goes on through the column that it has reached."""
    (x1, y1), (x2, y2) = (start[0] + WIDTH, start[1]), end
    bend = (x1 + x2) / 2
    onward = x2 - 1 if has_tip else x2 + WIDTH
    return Leg(f"M{x1} {y1}C{bend} {y1} {bend - 4} {y2} {x2 - 6} {y2}H{onward}", has_tip)
