"""Follows jobs without polling, across restarts of the scheduler, and tells each change once."""

import math
import socket
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from types import TracebackType

from msgspec.structs import replace

from kuntur.client.connection import Connection, NoPool
from kuntur.errors import KunturError
from kuntur.protocol.updates import Follow, Update, Updates

RECONNECT_PAUSE_SECONDS = 0.1
# Beyond this the reader waits for the taker, and the scheduler keeps the rest.
WAITING_MAX = 50_000

_Standing = tuple[int, int, int]
_ENDED: _Standing = (-1, 0, 0)
_GONE: _Standing = (-2, 0, 0)


class Told:
    """What was last told of each job, as runs of procs, so that a million like jobs are one entry."""

    def __init__(self) -> None:
        self._runs: defaultdict[int, list[tuple[int, _Standing | None]]] = defaultdict(lambda: [(0, None)])
        self._left_lately: set[int] = set()
        self._left_earlier: set[int] = set()

    def news_in(self, update: Update) -> Iterator[Update]:
        """The parts of the update that differ from the last word on their jobs. An end is the last word."""
        standing = _ENDED if update.has_ended else (update.status, update.runs, update.holds)
        if standing == _ENDED and update.has_left:
            standing = _GONE
            self._left_lately.add(update.cluster)
        runs = self._runs[update.cluster]
        first, last = _cut(runs, update.start), _cut(runs, update.stop)
        for index in range(first, last):
            start, known = runs[index]
            if known not in (standing, _ENDED, _GONE):
                runs[index] = (start, standing)
                yield replace(update, start=start, stop=runs[index + 1][0])
            elif standing == _GONE:
                runs[index] = (start, _GONE)
        for index in range(last, max(first, 1) - 1, -1):
            if runs[index][1] == runs[index - 1][1]:
                del runs[index]

    def pass_mark(self) -> None:
        """Forgets the jobs that left before the previous mark, since this one is sure to cover them."""
        for cluster in self._left_earlier - self._left_lately:
            if all(known in (None, _GONE) for _, known in self._runs[cluster]):
                del self._runs[cluster]
        self._left_earlier, self._left_lately = self._left_lately, set()


def _cut(runs: list[tuple[int, _Standing | None]], proc: int) -> int:
    """The index of a run that begins at `proc`."""
    index = bisect_right(runs, proc, key=itemgetter(0))
    if runs[index - 1][0] == proc:
        return index - 1
    runs.insert(index, (proc, runs[index - 1][1]))
    return index


class Feed:
    """How some jobs stand, and then each change, up to and with each job's end.

    A thread reads ahead. It calls `wake` whenever `take` has something to give. It waits `patience` seconds
    for a scheduler that has gone away, and `is_connected` says whether it has one now.
    """

    def __init__(
        self, connection: Connection, wanted: Follow, patience: float, wake: Callable[[], None] = lambda: None
    ) -> None:
        self.is_connected = False
        self._connection = connection
        self._wanted = wanted
        self._patience = patience
        self._wake = wake
        self._told = Told()
        self._changed = threading.Condition()
        self._waiting: list[Update] = []
        self._failure: KunturError | None = None
        self._is_current = False
        self._is_closed = False
        self._socket: socket.socket | None = None
        threading.Thread(target=self._read, name="kuntur-feed", daemon=True).start()

    def present(self) -> list[Update]:
        """Call it first. It waits until the present state has been told in full, and returns that."""
        found: list[Update] = []
        with self._changed:
            while not self._is_current and not self._is_closed:
                self._changed.wait_for(lambda: self._has_something() or self._is_current)
                found += self._hand_over()
            return found + self._hand_over()

    def take(self, timeout: float | None = None) -> list[Update]:
        """What has come, in order. Empty if the time is up or the feed is closed."""
        with self._changed:
            self._changed.wait_for(self._has_something, timeout)
            return self._hand_over()

    def close(self) -> None:
        """Any thread may call it."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._hang_up()

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _has_something(self) -> bool:
        return bool(self._waiting or self._failure or self._is_closed)

    def _hand_over(self) -> list[Update]:
        if self._failure and not self._waiting:
            raise self._failure
        taken, self._waiting = self._waiting, []
        self._changed.notify_all()
        return taken

    def _hang_up(self) -> None:
        if self._socket:
            with self._socket, suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket = None

    def _keep(self, descriptor: int) -> None:
        with self._changed:
            self._socket = socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM)
            if self._is_closed:
                self._hang_up()

    def _read(self) -> None:
        give_up_at = None
        while not self._is_closed:
            try:
                for line in self._connection.stream("/v1/updates", self._wanted, Updates, opened=self._keep):
                    self._accept(line)
            except KunturError as error:
                if self.is_connected:
                    give_up_at = time.monotonic() + self._patience
                is_over = not isinstance(error, NoPool) or time.monotonic() > (give_up_at or math.inf)
                if is_over and not self._is_closed:
                    self._fail(error)
                    return
                # If the first try reached a scheduler as it died, the second waits for its successor.
                give_up_at = give_up_at or time.monotonic()
                time.sleep(RECONNECT_PAUSE_SECONDS)
            finally:
                with self._changed:
                    self.is_connected = False
                    self._hang_up()

    def _accept(self, line: Updates) -> None:
        news = [part for update in line.updates for part in self._told.news_in(update)]
        # Jobs that are named by id are told again after each reconnection, whatever the mark.
        if line.mark is not None and not self._wanted.selection.ids:
            self._told.pass_mark()
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < WAITING_MAX or self._is_closed)
            self.is_connected = True
            self._waiting += news
            self._is_current |= line.is_current
            if line.mark is not None:
                self._wanted = replace(self._wanted, mark=line.mark)
            self._changed.notify_all()
        if news:
            self._wake()

    def _fail(self, error: KunturError) -> None:
        with self._changed:
            self._failure = error
            self._changed.notify_all()
        self._wake()
