"""Looks at the batches in one thread and shows them in another, so that a silent pool freezes nothing."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from queue import Empty, Queue
from typing import NamedTuple

from kuntur.cli.watch.displays import Display, Screen
from kuntur.cli.watch.frames import Layout, Picture, picture
from kuntur.cli.watch.sources import LogSource, PoolSource, Tracked
from kuntur.client.connection import NoPool
from kuntur.protocol.views import Counts
from kuntur.system import keyboard
from kuntur.units import period

GLANCE_SECONDS = 0.1
SILENCE_SECONDS = 3.0
# Looking takes at most this share of the time, so that a watcher of a vast queue does not slow the pool.
LOOKING_SHARE = 0.2


class Ending(NamedTuple):
    status: int
    message: str = ""


class Watcher:
    """`judge` says whether the batches are as they must be for the watch to end."""

    def __init__(
        self,
        pool: PoolSource | None,
        logs: LogSource,
        layout: Layout,
        judge: Callable[[Sequence[Tracked]], Ending | None],
        *,
        least_cluster: int = 0,
        counts_removed: bool = False,
    ) -> None:
        self._pool = pool
        self._logs = logs
        self._layout = layout
        self._judge = judge
        self._least_cluster = least_cluster
        self._counts_removed = counts_removed

    def look(self) -> tuple[Picture, Ending | None]:
        self._logs.look()
        if pool := self._pool:
            pool.look()
            pool.estimate()
            if self._counts_removed:
                pool.count_removed()
        tracked = self._logs.tracked | (pool.tracked if pool else {})
        batches = [each for number, each in tracked.items() if number >= self._least_cluster]
        return picture(batches, pool.latest if pool else None, self._layout), self._judge(batches)


class Session:
    """`is_quit` is given the keys that are pressed. Without it the keyboard is left alone."""

    def __init__(
        self, watcher: Watcher, display: Display, interval: float, is_quit: Callable[[str], bool] | None
    ) -> None:
        self._watcher = watcher
        self._display = display
        self._interval = interval
        self._is_quit = is_quit
        self._news: Queue[tuple[Picture, Ending | None] | Exception] = Queue(1)
        self._seen = Picture([], Counts(), [], 0)
        self._ending: Ending | None = None
        self._asked_at: float | None = None
        self._is_suspended = False

    def run(self, seen: Picture, ending: Ending | None) -> Ending:
        """Goes on from the first look. Raises KeyboardInterrupt for a signal, with the terminal put back."""
        self._seen, self._ending = seen, ending
        # Otherwise a signal must kill: a script would take condor_watch_q's 0 for a condition that was met.
        if self._is_quit or isinstance(self._display, Screen):
            self._catch_signals()
        if ending is None:
            threading.Thread(target=self._keep_looking, daemon=True).start()
        try:
            while True:
                with self._display.opened(), keyboard.listening() if self._is_quit else nullcontext():
                    if ending := self._show_until_suspended():
                        return ending
                keyboard.suspend()
                self._is_suspended = False
        finally:
            self._display.finish(self._seen)

    def _catch_signals(self) -> None:
        for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.default_int_handler)
        keyboard.on_suspension(lambda: setattr(self, "_is_suspended", True))

    def _show_until_suspended(self) -> Ending | None:
        while True:
            asked_at = self._asked_at
            waited = 0 if asked_at is None else time.monotonic() - asked_at
            silence = f"The scheduler has not answered for {period(waited)}." * (waited > SILENCE_SECONDS)
            self._display.show(self._seen, silence)
            if self._ending or self._is_suspended:
                return self._ending
            if self._is_quit and self._is_quit(keyboard.key_within(GLANCE_SECONDS)):
                return Ending(0)
            with suppress(Empty):
                news = self._news.get(timeout=0 if self._is_quit else GLANCE_SECONDS)
                if isinstance(news, Exception):
                    raise news
                self._seen, self._ending = news

    def _keep_looking(self) -> None:
        cost = 0.0
        while True:
            time.sleep(max(self._interval, min(cost / LOOKING_SHARE - cost, 10)))
            began = time.monotonic()
            self._asked_at = self._asked_at or began
            try:
                news = self._watcher.look()
            except NoPool:
                continue
            except Exception as error:
                self._news.put(error)
                return
            self._asked_at, cost = None, time.monotonic() - began
            self._news.put(news)
