"""The progress that `kuntur run` shows on stderr: a live bar on a terminal, a few lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from kuntur.cli.progress import BAR_WIDTH, can_redraw, details, plain_line
from kuntur.cli.terminal import advise
from kuntur.protocol.views import Counts

PLAIN_STEPS = 5
PLAIN_QUIET_SECONDS_MAX = 300


class Display(Protocol):
    def update(self, counts: Counts) -> None: ...

    def say(self, text: str) -> None: ...


@contextmanager
def open_display(total: int) -> Iterator[Display]:
    if not can_redraw(sys.stderr):
        yield PlainDisplay(total)
        return
    display = _LiveDisplay(total)
    with display.progress:
        yield display


class PlainDisplay:
    """Prints a line for each fifth of the jobs, and now and then to show that it is still there."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._step = -1
        self._printed_at = 0.0

    def update(self, counts: Counts) -> None:
        step = (counts.done + counts.failed + counts.held) * PLAIN_STEPS // self._total
        if step == self._step and time.monotonic() - self._printed_at < PLAIN_QUIET_SECONDS_MAX:
            return
        self._step, self._printed_at = step, time.monotonic()
        advise(plain_line(counts))

    def say(self, text: str) -> None:
        advise(text)


class _LiveDisplay:
    def __init__(self, total: int) -> None:
        # rich takes a tenth of a second to import, which a script need not pay.
        from rich import progress
        from rich.console import Console

        self.progress = progress.Progress(
            progress.SpinnerColumn(finished_text=" "),
            progress.BarColumn(BAR_WIDTH),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self.progress.add_task("", total=total)

    def update(self, counts: Counts) -> None:
        self.progress.update(self._task, completed=counts.done + counts.failed, description=details(counts))

    def say(self, text: str) -> None:
        self.progress.console.print(text, markup=False, highlight=False)
