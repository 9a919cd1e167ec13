"""Counts of jobs as a bar and in words, for `kuntur run` and `kuntur watch`."""

import os
from typing import TextIO

from kuntur.protocol.views import Counts, Standing

BAR_WIDTH = 30
# The marks are those of HTCondor's condor_watch_q.
MARKS: dict[Standing, str] = {"done": "#", "failed": "!", "held": "!", "running": "=", "idle": "-"}


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def sections(counts: Counts, width: int) -> list[tuple[Standing, str]]:
    """Each standing that any job has gets a mark, so one failure in a million shows, and so does one left."""
    jobs = {standing: count for standing in MARKS if (count := getattr(counts, standing))}
    if not jobs:
        return [("idle", " " * width)]
    widths = {standing: max(count * width // counts.total, 1) for standing, count in jobs.items()}
    while (spare := width - sum(widths.values())) != 0:
        widths[max(widths, key=widths.__getitem__)] += 1 if spare > 0 else -1
    return [(standing, MARKS[standing] * marks) for standing, marks in widths.items()]


def details(counts: Counts) -> str:
    named = ((name, getattr(counts, name)) for name in ("running", "idle", "held", "failed"))
    return ", ".join(f"{count:,} {name}" for name, count in named if count)


def plain_line(counts: Counts, width: int = BAR_WIDTH) -> str:
    """Here, as wherever progress is a fraction, a job that failed is done too."""
    bar, done = "".join(marks for _, marks in sections(counts, width)), counts.done + counts.failed
    share = done * 100 // max(counts.total, 1)
    return f"[{bar}] {share:3}% {done:,}/{counts.total:,} done  {details(counts)}".rstrip()
