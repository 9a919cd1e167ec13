"""What `keeper.trees` is on Linux: it follows the keeper's orders for all runs."""

import math
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import BOOL, UINT

from kuntur.protocol.keeper import KeeperReport, Launch, Launched, Measured, Pause, Paused, Resume, Terminate
from kuntur.system.native import boot_time
from kuntur.system.windows import api
from kuntur.worker.keeper.tags import tag_for
from kuntur.worker.keeper.windows.tree import Tree

CHECK_SECONDS = 0.1
SAMPLE_SECONDS = 0.25
# Processes that take longer than this to die, or to stand still, are no longer looked at so often.
HASTE_SECONDS = 1.0

_NO_ERROR_WINDOWS = 0x8003

_set_error_mode = api.unchecked("kernel32.SetErrorMode", UINT, UINT)
_ignore_ctrl_c = api.unchecked("kernel32.SetConsoleCtrlHandler", BOOL, api.POINTER, BOOL)


class Trees:
    def __init__(
        self, worker_key: int, wake: Callable[[], None], report: Callable[[KeeperReport], None]
    ) -> None:
        self._worker_key = worker_key
        self._wake = wake
        self._report = report
        self._by_run: dict[int, Tree] = {}
        self._next_sample = self._hurry_until = 0.0

    def __len__(self) -> int:
        return len(self._by_run)

    def patience(self) -> float:
        now = boot_time()
        for tree in self._by_run.values():
            is_pausing = tree.standstill and not tree.standstill.is_settled and now < self._hurry_until
            if is_pausing or (tree.ended is not None and now < tree.ended + HASTE_SECONDS):
                return 0.0
        return CHECK_SECONDS if self._by_run else math.inf

    def launch(self, order: Launch) -> None:
        self._by_run[order.run] = Tree(order, tag_for(self._worker_key, order.run), self._wake)

    def extend(self, deadlines: dict[int, float]) -> None:
        for run, deadline in deadlines.items():
            if tree := self._by_run.get(run):
                tree.deadline = max(tree.deadline, deadline)

    def terminate(self, order: Terminate) -> None:
        if tree := self._by_run.get(order.run):
            tree.ask_to_stop(order, boot_time())

    def pause(self, order: Pause) -> None:
        if tree := self._by_run.get(order.run):
            tree.pause(order.reason)
            self._hurry_until = boot_time() + HASTE_SECONDS

    def resume(self, order: Resume) -> None:
        if (tree := self._by_run.get(order.run)) and tree.standstill:
            tree.standstill.reasons.pop(order.reason, None)
            if not tree.standstill.reasons:
                tree.release()

    def kill_all(self) -> None:
        for tree in self._by_run.values():
            tree.kill()

    def advance(self) -> None:
        now = boot_time()
        for tree in list(self._by_run.values()):
            if tree.begin(now):
                self._report(Launched(tree.run, now))
            if tree.standstill and not tree.standstill.is_settled:
                for reason in tree.standstill.tighten():
                    self._report(Paused(tree.run, reason))
            if tree.is_gone(now):
                del self._by_run[tree.run]
                self._report(tree.finish(now))

    def enforce_limits(self) -> None:
        now = boot_time()
        for tree in self._by_run.values():
            if now >= min(tree.deadline, tree.grace_ends) and not tree.is_killed:
                tree.kill()
        if now >= self._next_sample:
            self._next_sample = now + SAMPLE_SECONDS
            for tree in self._by_run.values():
                tree.sample()

    def measure(self) -> Measured:
        return Measured({run: tree.usage() for run, tree in self._by_run.items() if tree.began is not None})


@contextmanager
def keeping(
    worker: socket.socket, worker_key: int, wake_up: socket.socket, report: Callable[[KeeperReport], None]
) -> Iterator[Trees]:
    def wake() -> None:
        with suppress(BlockingIOError):
            wake_up.send(b".")

    # Jobs inherit both. A missing DLL must end a job, and not wait for somebody to close a window.
    _set_error_mode(_NO_ERROR_WINDOWS)
    _ignore_ctrl_c(None, False)
    yield Trees(worker_key, wake, report)
