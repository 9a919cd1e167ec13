"""The ways to show the batches: redrawn on a screen, printed anew, or as lines for what changed."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.text import Text

from kuntur.cli import progress
from kuntur.cli.terminal import advise
from kuntur.cli.watch.frames import Layout, Picture, frame

CHANGE_SECONDS = 5.0


def has_screen() -> bool:
    """An old console of Windows knows no escape sequences."""
    return progress.can_redraw(sys.stdout) and not Console().legacy_windows


class Display:
    """Prints each new picture in full, as condor_watch_q does when it may not redraw."""

    def __init__(self, layout: Layout, *, color: bool) -> None:
        self._layout = layout
        self._painter = (
            Console(force_terminal=True, color_system="standard", no_color=False) if color else None
        )
        self._shown: Picture | None = None
        self._silence = ""

    @contextmanager
    def opened(self) -> Iterator[None]:
        yield

    def show(self, seen: Picture, silence: str) -> None:
        """Called several times a second. `silence` says how long the pool has not answered, if it has not."""
        if silence and not self._silence:
            advise("The scheduler does not answer. Waiting for it to come back.")
        self._silence = silence
        if seen is not self._shown:
            self._shown = seen
            self._print_news(seen)

    def finish(self, seen: Picture) -> None:
        """Called once the display is closed."""

    def _print_news(self, seen: Picture) -> None:
        self._print([*self._whole(seen), Text("...")])

    def _whole(self, seen: Picture) -> list[Text]:
        return frame(seen, self._layout, shutil.get_terminal_size((120, 0)).columns, sys.maxsize)

    def _print(self, lines: list[Text]) -> None:
        print("\n".join(map(self._painted, lines)), flush=True)

    def _painted(self, line: Text) -> str:
        if self._painter is None:
            return line.plain
        with self._painter.capture() as capture:
            self._painter.print(line, end="", soft_wrap=True)
        return capture.get()


class Changes(Display):
    """For a file or a pipe: a line for each batch that has changed, every few seconds at most."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, color=False)
        self._told: dict[str, tuple[str, float]] = {}
        self._problems: list[str] = []

    def _print_news(self, seen: Picture) -> None:
        now, told, lines = time.monotonic(), {}, []
        for row in seen.rows:
            line, known = progress.plain_line(row.counts), self._told.get(row.label)
            if known and (known[0] == line or (now < known[1] + CHANGE_SECONDS and not row.has_left)):
                told[row.label] = known
                continue
            told[row.label] = line, now
            finish = f"; ends {row.finish()}" if row.finish_at else ""
            lines.append(f"{row.label}  {line}{finish}\n")
        if lines or not self._problems:
            lines += [f"{problem}\n" for problem in seen.problems if problem not in self._problems]
            self._problems = seen.problems
        self._told = told
        print(end="".join(lines), flush=True)


class Screen(Display):
    """Takes over the terminal, and leaves the last picture on it afterwards."""

    def __init__(self, layout: Layout, hint: str, *, color: bool) -> None:
        super().__init__(layout, color=color)
        self._hint = hint
        self._console = Console()
        self._drawn: object = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._drawn = None
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)
        try:
            yield
        finally:
            with suppress(OSError):  # The terminal may have hung up.
                self._console.show_cursor(True)
                self._console.set_alt_screen(False)

    def show(self, seen: Picture, silence: str) -> None:
        width, height = shutil.get_terminal_size()
        # A terminal may wrap a line that fills its last column.
        lines = frame(seen, self._layout, width - 1, height, [silence or self._hint])
        if (drawn := (lines, width, height)) != self._drawn:
            self._drawn = drawn
            print(end="\x1b[H" + "\x1b[K\n".join(map(self._painted, lines)) + "\x1b[J", flush=True)

    def finish(self, seen: Picture) -> None:
        width, height = shutil.get_terminal_size()
        self._print(frame(seen, self._layout, width - 1, max(height - 2, 1)))
