"""The watched batches as lines that fit a given width and height."""

import os
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from rich.cells import cell_len
from rich.text import Text

from kuntur.cli import progress
from kuntur.cli.terminal import count_of, printable
from kuntur.cli.watch.sources import Tracked
from kuntur.core.wording import of_jobs, of_like_jobs
from kuntur.protocol.views import Counts, Standing
from kuntur.protocol.watching import Watched
from kuntur.units import period

NAME_WIDTH_LEAST, NAME_WIDTH_MOST = 12, 40
BAR_WIDTH_LEAST, BAR_WIDTH_MOST = 10, 50
CAUSES_SHOWN = 3
# A shorter terminal has no lines to spare for gaps, or for a bar that the rows already give.
ROOMY_HEIGHT = 16

_STYLES: dict[Standing, str] = {
    "done": "green",
    "failed": "red",
    "held": "magenta",
    "running": "cyan",
    "idle": "dim",
}
# As the terminal narrows, columns go in this order.
_DISPENSABLE = ("OWNER", "IDLE", "RUN", "FINISH", "FAILED", "HELD", "TOTAL", "DONE")


class Layout(Struct, frozen=True):
    """A batch that has left the queue is shown for `decay` seconds."""

    group_by: str = "cluster"
    table: bool = True
    row_bars: bool = True
    total_bar: bool = True
    summary: str = "totals"
    updated_at: bool = False
    abbreviate: bool = False
    decay: float = float("inf")


class Row(NamedTuple):
    label: str
    owner: str
    counts: Counts
    finish_at: float | None
    has_left: bool

    def finish(self) -> str:
        if self.has_left:
            return "ended"
        return "" if self.finish_at is None else f"in {period(max(self.finish_at - time.monotonic(), 1))}"


class Picture(NamedTuple):
    """`total` includes the batches that are no longer shown. `taken` is a Unix time."""

    rows: list[Row]
    total: Counts
    problems: list[str]
    taken: float


def picture(batches: Sequence[Tracked], latest: Watched | None, layout: Layout) -> Picture:
    groups: defaultdict[str, list[Tracked]] = defaultdict(list)
    for each in sorted(batches, key=lambda each: each.row.batch.cluster):
        groups[_label(each, layout)].append(each)
    horizon = time.monotonic() - layout.decay
    rows = [
        _row(label, group)
        for label, group in groups.items()
        if any(each.left_at is None or each.left_at > horizon for each in group)
    ]
    # Those that have left go last, with the newest first, since the bottom is what gets cut off.
    rows = [row for row in rows if not row.has_left] + [row for row in reversed(rows) if row.has_left]
    return Picture(rows, _sum(batches), list(_problems(latest)) if latest else [], time.time())


def _label(tracked: Tracked, layout: Layout) -> str:
    row, batch = tracked.row, tracked.row.batch
    if layout.group_by == "log" and row.log:
        *folders, name = row.log.split(os.sep)
        return os.sep.join([*(folder[:1] for folder in folders), name]) if layout.abbreviate else row.log
    if layout.group_by == "batch" and row.is_named:
        return batch.name
    return f"{batch.cluster} {batch.name}".strip() + " (nodes)" * bool(batch.nodes)


def _row(label: str, group: list[Tracked]) -> Row:
    finishes = [each.finish_at for each in group if not each.row.has_left]
    known = [at for at in finishes if at is not None]
    owners = ",".join(sorted({each.row.batch.owner for each in group}))
    finish_at = max(known) if known and len(known) == len(finishes) else None
    return Row(printable(label), printable(owners), _sum(group), finish_at, not finishes)


def _sum(batches: Sequence[Tracked]) -> Counts:
    every = [each.counts for each in batches]
    return Counts(*(sum(getattr(counts, name) for counts in every) for name in Counts.__struct_fields__))


def _problems(latest: Watched) -> Iterator[str]:
    findings = latest.held.findings
    for finding in findings[:CAUSES_SHOWN]:
        first = f"{finding.cluster}.{finding.proc}"
        jobs = of_like_jobs(finding.count, first, finding.sentence.rstrip("."))
        yield printable(f"{jobs}. See `kuntur why {first}`.")
    if others := latest.held.others + sum(finding.count for finding in findings[CAUSES_SHOWN:]):
        yield f"{of_jobs(others, 'is held')} besides. See `kuntur why`."
    if latest.unmatched:
        yield printable(f"{count_of(latest.unmatched, 'job')} cannot run here: {latest.unmatched_reason}.")


def frame(seen: Picture, layout: Layout, width: int, height: int, footer: Sequence[str] = ()) -> list[Text]:
    """Rows give way first, and then problems, so that the totals always show."""
    gap, totals = [Text()] * (height >= ROOMY_HEIGHT), []
    has_own_bars = layout.table and layout.row_bars
    if layout.total_bar and (not has_own_bars or (len(seen.rows) > 1 and gap)):
        totals.append(Text.assemble("Total ", _bar(seen.total, min(width - 6, 73))))
    if layout.summary:
        totals.append(Text(_summary(seen.total, layout.summary == "percentages")))
    ending = [Text(line, "dim") for line in footer]
    if layout.updated_at:
        ending.insert(0, Text(f"Updated at {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(seen.taken))}"))
    problems = [Text(line, "yellow") for text in seen.problems for line in _wrapped(text, width)]
    room = height - len(totals) - len(ending) - 3 * len(gap)
    problems = problems[: max(room - min(len(seen.rows) + 1, room // 2), 0)]
    table = _table(seen.rows, layout, width, room - len(problems)) if layout.table and seen.rows else []
    lines = [line for part in (table, totals, problems, ending) if part for line in (*gap, *part)][len(gap) :]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 10), max_lines=3, placeholder="…")


def _summary(total: Counts, in_percent: bool) -> str:
    def amount(jobs: int) -> str:
        return f"{round(100 * jobs / total.total)}%" if in_percent else f"{jobs:,}"

    jobs = {name: getattr(total, name) for name in Counts.__struct_fields__}
    parts = ", ".join(f"{amount(count)} {name}" for name, count in jobs.items() if count)
    return f"Total: {count_of(total.total, 'job')}" + (f"; {parts}" if parts else "")


def _bar(counts: Counts, width: int) -> Text:
    sections = progress.sections(counts, max(width - 2, len(progress.MARKS)))
    return Text.assemble("[", *((marks, _STYLES[standing]) for standing, marks in sections), "]")


def _table(rows: list[Row], layout: Layout, width: int, height: int) -> list[Text]:
    if height < 2:
        return []
    shown = rows if len(rows) < height else rows[: height - 2]
    columns = _columns(shown)
    label_width = min(max([5, *(cell_len(row.label) for row in shown)]), NAME_WIDTH_MOST)
    least = min(label_width, NAME_WIDTH_LEAST) + (BAR_WIDTH_LEAST + 1) * layout.row_bars

    def left() -> int:
        return width - sum(len(cells[0]) + 2 for cells in columns.values())

    for title in _DISPENSABLE:
        if left() < least:
            columns.pop(title, None)
    label_width = max(min(label_width, left() - (BAR_WIDTH_LEAST + 1) * layout.row_bars), 5)
    bar_width = min(left() - label_width - 1, BAR_WIDTH_MOST)

    lines = []
    for index, row in enumerate([None, *shown]):
        line = Text(row.label if row else "BATCH")
        line.truncate(label_width, overflow="ellipsis", pad=True)
        if layout.row_bars:
            line = Text.assemble(line, " ", _bar(row.counts, bar_width) if row else " " * bar_width)
        line.append("".join(f"  {cells[index]}" for cells in columns.values()))
        line.rstrip()
        lines.append(line)
    lines[0].stylize("bold")
    return lines + [Text(f"… and {len(rows) - len(shown):,} more", "dim")] * (len(shown) < len(rows))


def _columns(rows: list[Row]) -> dict[str, list[str]]:
    """The title and the cells of each, padded alike. Those that would say nothing are left out."""

    def numbers(name: str) -> list[str]:
        return [f"{count:,}" if (count := getattr(row.counts, name)) else "-" for row in rows]

    titles = {
        "DONE": "done",
        "FAILED": "failed",
        "RUN": "running",
        "IDLE": "idle",
        "HELD": "held",
        "TOTAL": "total",
    }
    columns = {title: _padded([title, *numbers(name)], str.rjust) for title, name in titles.items()}
    for title in ("FAILED", "HELD"):
        if not any(getattr(row.counts, titles[title]) for row in rows):
            del columns[title]
    columns["FINISH"] = _padded(["FINISH", *(row.finish() for row in rows)], str.ljust)
    if len({row.owner for row in rows}) > 1:
        columns["OWNER"] = _padded(["OWNER", *(row.owner[:16] for row in rows)], str.ljust)
    return columns


def _padded(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]
