"""One run's processes, from their start until the last is gone."""

import math
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone, Launch, Terminate
from kuntur.protocol.link import Hold, HoldCode, Usage
from kuntur.protocol.signals import Signal
from kuntur.system import children
from kuntur.system.native import boot_time
from kuntur.worker.keeper.windows import processes
from kuntur.worker.keeper.windows.job_objects import KILLED, JobObject
from kuntur.worker.keeper.windows.spawn import NotStarted, spawn

_ENDED_BY_CONSOLE = 0xC000013A
# Windows has ended the process, or would not let it begin, because the session is closing.
_ENDED_BY_SHUTDOWN = (0x40010004, 0xC000026B)
_PIDS_ASKED_MAX = 1000


def _discard(process: "subprocess.Popen[bytes]") -> None:
    """For one that has never run. Windows refuses to kill one that is dying already."""
    with suppress(OSError):
        process.kill()


class Tree:
    """A thread creates the first process and waits for it. Only the keeper's loop lets it run.

    `began` is when the loop did, and `ended` when it found that nothing of the run was to go on.
    """

    def __init__(self, order: Launch, tag: int, wake: Callable[[], None]) -> None:
        self.run = order.run
        self.deadline = order.deadline
        self.grace_ends = math.inf
        self.began: float | None = None
        self.ended: float | None = None
        self.is_killed = False
        self.standstill: processes.Standstill | None = None
        self._limit_kib = order.memory_limit_mib << 10
        self._tag = tag
        self._wake = wake
        self._lock = threading.Lock()
        self._job: JobObject | None = None
        self._first: subprocess.Popen[bytes] | None = None
        self._asker: subprocess.Popen[bytes] | None = None
        self._failure: NotStarted | None = None
        self._signal = self._peak_kib = 0
        self._had_others = False
        try:
            threading.Thread(target=self._attend, args=[order], daemon=True).start()
        except RuntimeError as error:
            self._fail(error)

    def _attend(self, order: Launch) -> None:
        try:
            first = spawn(order.program)
        except NotStarted as failure:
            self._failure = failure
        else:
            with self._lock:
                self._first = first
                if self.is_killed:
                    _discard(first)
            self._wake()
            first.wait()
        self._wake()

    def _fail(self, error: Exception) -> None:
        hold = Hold(f"Failed to start a process: {error}", HoldCode.CANNOT_START)
        self._failure = NotStarted(hold, machine_at_fault=True)

    def begin(self, now: float) -> bool:
        """Lets the first process run, if it is ready and may. Returns whether it did just now."""
        if self.began is not None or self._first is None or self.is_killed or self._failure:
            return False
        try:
            self._job = JobObject.create(self._tag)
            self._job.admit(self._first.pid)
            # From here on the worker can kill it, so the clock is read only now.
            if boot_time() >= self.deadline:
                self.kill()
                return False
            processes.let_go(self._first.pid)
        except OSError as error:
            self._fail(error)
            _discard(self._first)
            return False
        self.began = now
        return True

    def ask_to_stop(self, order: Terminate, now: float) -> None:
        if order.grace <= 0 or self._job is None or self._first is None or self.ended is not None:
            self.kill()
            return
        self.release()
        self._signal, self.grace_ends = order.signal, now + order.grace
        # They all hear the request, and any may die of it in the middle of a write.
        self._had_others = self._count() > 1
        pids = [self._first.pid, *self._job.pids()[:_PIDS_ASKED_MAX]]
        try:
            self._asker = children.start(f"{__package__}.asking", [], *map(str, pids))
        except OSError:
            self.kill()

    def kill(self) -> None:
        if self.ended is None:
            with self._lock:
                self.is_killed = True
                if self._first and self._job is None:
                    _discard(self._first)
        if self._job:
            self._job.kill()
        self.release()

    def pause(self, reason: str) -> None:
        if self._job and self.ended is None and not self.is_killed:
            self.standstill = self.standstill or processes.Standstill(self._job)
            self.standstill.reasons[reason] = False

    def release(self) -> None:
        if self.standstill:
            self.standstill.release()
            self.standstill = None

    def _count(self) -> int:
        assert self._job
        with self._job.members() as handles:
            return sum(not processes.is_console_host(handle) for handle in handles)

    def sample(self) -> None:
        if self._job and self.ended is None and not self.is_killed:
            with self._job.members() as handles:
                own = (handle for handle in handles if not processes.is_console_host(handle))
                self._peak_kib = max(self._peak_kib, sum(map(processes.own_kib, own)))
            if self._is_over_memory:
                self.kill()

    @property
    def _is_over_memory(self) -> bool:
        return 0 < self._limit_kib < self._peak_kib

    def usage(self) -> Usage:
        return Usage(*(self._job.cpu_seconds() if self._job else (0.0, 0.0)), self._peak_kib)

    def is_gone(self, now: float) -> bool:
        """Once the first process has ended the others are killed, unless they have time to stop."""
        if self._first is None or self._job is None:
            self.ended = now if self._failure or self.is_killed else None
            return self.ended is not None
        # The asker may die of its own request.
        if self._asker and (status := self._asker.poll()) is not None:
            self._asker = None
            if status not in (0, _ENDED_BY_CONSOLE) and self._first.returncode is None:
                self.kill()  # It has heard nothing, so there is nothing to wait for.
        if self.ended is None and self._first.returncode is not None:
            others = self._count()
            self._had_others |= others > 0
            if not (others and self._signal and not self.is_killed):
                # Not `now`: the worker may have killed it since, and takes an earlier end for the job's own.
                self.ended = boot_time()
                self.kill()
        return self.ended is not None and not self._job.pids()

    def finish(self, now: float) -> Gone:
        usage, exit = self.usage(), self._exit()
        if self._job:
            self._job.close()
        is_shutting_down = exit is not None and exit.code in _ENDED_BY_SHUTDOWN
        return Gone(
            self.run,
            self.ended or now,
            usage,
            self.is_killed or bool(self._signal) or is_shutting_down,
            exit,
            self._failure.hold if self._failure else None,
            left_others=self._had_others,
            over_memory=self._is_over_memory,
            machine_at_fault=bool(self._failure and self._failure.machine_at_fault),
        )

    def _exit(self) -> Exit | None:
        if self._first is None or self.began is None:
            return None
        code = self._first.returncode
        # A batch file may see its child die before its own turn comes, and exit with any code.
        if self.is_killed or code == KILLED:
            return Exit(Signal.SIGKILL.value, by_signal=True)
        return (
            Exit(self._signal, by_signal=True) if self._signal and code == _ENDED_BY_CONSOLE else Exit(code)
        )
