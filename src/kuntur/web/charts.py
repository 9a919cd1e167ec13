"""Where the parts of each chart go: in percentages, so that a chart stretches and its text does not."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kuntur.protocol.job_views import RunBar
from kuntur.protocol.views import Counts, Histogram, Point, Series
from kuntur.web import text

SHORTEST_AXIS_SECONDS = 60
# Of a progress bar, so that one failure in a million can be seen.
LEAST_PERCENT = 1.2
TICKS_MAX = 5
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800)


class Tick(NamedTuple):
    at: float
    label: str


class Box(NamedTuple):
    kind: str
    x: float
    width: float
    height: float = 100.0
    title: str = ""


class Curve(NamedTuple):
    """`line` and `limit` are polylines' points, and `area` is a polygon's."""

    line: str
    area: str
    limit: str
    levels: list[Tick]
    times: list[Tick]
    hints: list[Box]


class Bars(NamedTuple):
    boxes: list[Box]
    ticks: list[Tick]
    marks: list[float]


class Lane(NamedTuple):
    run: RunBar
    boxes: list[Box]
    checkpoints: list[Tick]


def percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0.0), 100.0), 2) if whole > 0 else 0.0


def progress(counts: Counts) -> list[Box]:
    shares = {kind: getattr(counts, kind) for kind in Counts.__struct_fields__}
    widths = {
        kind: max(percent(jobs, counts.total), LEAST_PERCENT) for kind, jobs in shares.items() if jobs > 0
    }
    boxes, x = [], 0.0
    for kind, width in widths.items():
        boxes.append(Box(kind, round(x, 2), share := percent(width, sum(widths.values()))))
        x += share
    return boxes


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power: int = 10 ** math.floor(math.log10(max(value, 1)))
    tops = (tenths * power // 10 for tenths in (10, 12, 16, 20, 30, 40, 60, 80, 100))
    return next(top for top in tops if top >= max(value, 2) and top % 2 == 0)


def _time_ticks(start: float, end: float) -> list[Tick]:
    step = (
        next((each for each in _TIME_STEPS if (end - start) / each <= TICKS_MAX), None)
        or int(end - start) // 4
    )
    offset = time.localtime(end).tm_gmtoff
    first = math.ceil((start + offset) / step) * step - offset
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 43200 else "%a %H:%M" if step < 86400 else "%b %d"
    ticks = (
        Tick(percent(wall - start, end - start), time.strftime(form, time.localtime(wall)))
        for wall in range(first, int(end) + 1, step)
    )
    return [tick for tick in ticks if 4 < tick.at < 96]


def curve(series: Series, field: str, noun: str, limit: str = "") -> Curve:
    """Of one field of the points, with another as its `limit`."""
    points: Sequence[Point] = series.points or [Point(int(time.time()), 0, 0, 0)]
    end = points[-1].time
    start = min(points[0].time, end - SHORTEST_AXIS_SECONDS)
    most = max(getattr(point, name) for point in points for name in (field, limit or field))
    top = float(math.ceil(most)) if limit and most >= 2 else _round_up(most)
    places = [percent(point.time - start, end - start) for point in points]

    def trace(name: str) -> str:
        heights = (round(100 - percent(getattr(point, name), top), 2) for point in points)
        return " ".join(f"{x},{y}" for x, y in zip(places, heights, strict=True))

    hints = [
        Box(
            "hint",
            left,
            round(x - left, 2),
            title=f"{text.clock(point.time)}: {text.number(getattr(point, field))} {noun}",
        )
        for left, x, point in zip(places, places[1:], points[1:], strict=False)
    ]
    levels = [Tick(100 - percent(value, top), text.brief(value)) for value in (top, top // 2, 0)]
    area = f"{places[0]},100 {trace(field)} 100,100"
    return Curve(trace(field), area, trace(limit) if limit else "", levels, _time_ticks(start, end), hints)


def bars(histogram: Histogram, spell: Callable[[float], str], marks: Sequence[float] = ()) -> Bars:
    edges, tallest, end = histogram.edges, max(histogram.bars), histogram.edges[-1]
    width = 100 / len(histogram.bars)
    boxes = [
        Box(
            "bar",
            round((index + 0.06) * width, 2),
            round(0.88 * width, 2),
            max(percent(jobs, tallest), 2.0),
            f"{spell(edges[index])} to {spell(edges[index + 1])}: {text.count(jobs, 'job')}",
        )
        for index, jobs in enumerate(histogram.bars)
        if jobs
    ]
    every = next(step for step in (1, 2, 4, 6, 12) if len(histogram.bars) / step <= 4.5 or step == 12)
    ticks = [Tick(percent(edge, end), spell(edge)) for edge in edges[::every] if percent(edge, end) < 93]
    return Bars(boxes, ticks, [percent(mark, end) for mark in dict.fromkeys(marks)])


def lanes(runs: list[RunBar]) -> tuple[list[Lane], list[Tick]]:
    start = min(stretch.start for run in runs for stretch in run.stretches)
    end = max(start + 1, *(stretch.end for run in runs for stretch in run.stretches))

    def at(wall: float) -> float:
        return percent(wall - start, end - start)

    def lane(run: RunBar) -> Lane:
        boxes = [
            Box(
                each.kind,
                min(at(each.start), 99.5),
                max(round(at(each.end) - at(each.start), 2), 0.5),
                title=text.duration(each.end - each.start),
            )
            for each in run.stretches
        ]
        return Lane(run, boxes, [Tick(at(wall), text.clock(wall, seconds=True)) for wall in run.checkpoints])

    return [lane(run) for run in runs], _time_ticks(start, end)
