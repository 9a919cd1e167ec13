"""Decides when one run's files are copied into a snapshot.

A live snapshot goes through every step: look, pause, look again, copy, resume. Before an eviction's signal
the job is only paused and looked at. After an exit there is nothing to pause. Each step has a time limit,
since a link in the sandbox may lead to a file system that never answers.
"""

import math
from enum import Enum

from kuntur.core.program import CheckpointTerms
from kuntur.core.worker.dumps import QUIET_SECONDS, Dumps, Kind, Obstacle, cut_short, is_quiet
from kuntur.core.worker.effects import Abandon, CopyFiles, Emit, LookAtFiles
from kuntur.core.worker.uploads import Uploads
from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone, Pause, Resume
from kuntur.protocol.porter import Sight

REASON = "checkpoint"
EARLY_SECONDS_MAX = 10.0
WARN_AFTER_SECONDS_MAX = 60.0
# How long a checkpoint that a person has asked for waits for a quiet moment, and then before it warns.
REQUEST_SECONDS = 3.0
RETRY_SECONDS = 1.0
RETRY_AFTER_FAILURE_SECONDS = 10.0
# A job with very many files is looked at for no more than this share of the time.
LOOKING_SHARE = 0.1
PAUSE_SECONDS = 5.0
SIGNAL_DELAY_SECONDS_MAX = 5.0
CALL_SECONDS = 60.0
SLOWEST_BYTES_PER_SECOND = 2e6
SLOWEST_FILES_PER_SECOND = 100


class Goal(Enum):
    LIVE = "live"
    SIGNAL = "signal"
    EXIT = "exit"
    NONE = "none"


class Step(Enum):
    IDLE = "idle"
    LOOKING = "looking"
    PAUSING = "pausing"
    CHECKING = "checking"
    COPYING = "copying"


_OVERRUNS = {
    Step.LOOKING: "looking at the job's files does not finish",
    Step.PAUSING: "the job cannot be paused",
    Step.CHECKING: "looking at the job's files does not finish",
    Step.COPYING: "copying the job's files does not finish",
}


class Checkpoints:
    """Call `advance` after each event, and several times a second."""

    def __init__(
        self, run: int, terms: CheckpointTerms, restored: Sight | None, emit: Emit, now: float
    ) -> None:
        self._run = run
        self.terms = terms
        self._emit = emit
        self._dumps = Dumps(restored)
        self.uploads = Uploads(run, emit)
        self.goal = Goal.LIVE if terms.exit is None else Goal.NONE
        self._step = Step.IDLE
        self._step_ends = self._signal_by = math.inf
        # A porter's call may outlast its step. No second one is made meanwhile.
        self._is_calling = self._is_paused = self._is_dropped = False
        self._was_safe_at_signal = self._distrusts_exit = False
        self._request = self._answered = self._answering = 0
        self._cut_writes: list[bytes] = []
        self._copied: Sight | None = None
        self._obstacle: Obstacle | None = None
        self._shrunk: dict[bytes, int] = {}
        self._postponed = ""
        self._rest: tuple[float, float] | None = None
        self._has_tried_at_rest = False
        self._checked_at, self._check_seconds = now, PAUSE_SECONDS
        self._plan_next(now)

    @property
    def warning(self) -> str:
        return self.uploads.warning or self._postponed

    def _plan_next(self, since: float) -> None:
        self._obstacle, self._shrunk, self._postponed = None, {}, ""
        interval = self.terms.interval or math.inf
        self._due = since + interval
        self._try_at = self._due - min(interval / 2, EARLY_SECONDS_MAX)
        self._warn_at = self._due + min(interval, WARN_AFTER_SECONDS_MAX)
        if self._is_requested:
            self._hurry(since)

    def _hurry(self, now: float) -> None:
        self._try_at, self._due = now, min(self._due, now + REQUEST_SECONDS)
        self._warn_at = min(self._warn_at, self._due + REQUEST_SECONDS)

    @property
    def _is_requested(self) -> bool:
        return self._request > self._answered

    def on_request(self, request: int, now: float) -> None:
        if request > self._request:
            self._request = request
            self._hurry(now)

    def on_suspended(self, now: float) -> None:
        self._rest, self._has_tried_at_rest = (now, math.inf), False

    def on_continued(self, now: float) -> None:
        if self._rest:
            self._rest = self._rest[0], now
            self._warn_at += now - self._rest[0]

    def _rested(self, now: float) -> float:
        if self._rest is None or now > self._rest[1] + QUIET_SECONDS:
            return 0.0
        return min(now, self._rest[1]) - self._rest[0]

    def on_evicting(self, is_alive: bool, now: float) -> None:
        """The signal must wait for as long as the goal is SIGNAL."""
        if self.goal is Goal.LIVE and self.terms.on_eviction and is_alive:
            self.goal, self._signal_by = Goal.SIGNAL, now + SIGNAL_DELAY_SECONDS_MAX
        else:
            self.halt()

    def on_exit(self, report: Gone, now: float) -> None:
        """The job has exited within its grace, or for a checkpoint."""
        exit = report.exit
        if exit is None or self._is_dropped or not self.terms.has_sandbox:
            return
        died = exit.by_signal or exit.code > 128
        if self.terms.exit is None:
            is_whole = self._was_safe_at_signal or not (died or report.left_others)
            is_wanted = self.terms.on_eviction and is_whole
        else:
            is_wanted = self.asks_for_checkpoint(exit) or (self.terms.on_eviction and not died)
        if is_wanted:
            # A wrapper that dies of the signal leaves its program a moment in which to begin a new dump.
            self._distrusts_exit = exit.by_signal and report.left_others and self.terms.exit is None
            self._cut_writes = report.cut_writes
            self.goal, self._signal_by = Goal.EXIT, now + SIGNAL_DELAY_SECONDS_MAX

    def asks_for_checkpoint(self, exit: Exit | None) -> bool:
        wanted = self.terms.exit
        return bool(wanted and exit and (exit.code, exit.by_signal) == (wanted.code, wanted.by_signal))

    def halt(self) -> None:
        """Takes no more snapshots while the job lives. What is unsent is still sent."""
        if self._is_calling and not self.uploads.is_moving:
            self._emit(Abandon(self._run))
        # What follows, a signal or an exit, lifts the pause.
        self.goal, self._is_paused = Goal.NONE, False
        self._enter(Step.IDLE, math.inf)

    def drop(self) -> None:
        """Nobody wants this run's checkpoints any more."""
        self.halt()
        self._is_dropped, self.uploads.is_owed = True, False
        self.uploads.cut_short()

    def advance(self, is_online: bool, now: float) -> None:
        if now >= self._step_ends:
            self._overrun(now)
        if self.goal is Goal.SIGNAL:
            self._advance_to_signal(now)
        elif self._step is Step.IDLE and self.goal is Goal.EXIT:
            self._advance_after_exit(is_online, now)
        if self._step is Step.IDLE and self.goal in (Goal.LIVE, Goal.NONE) and is_online:
            self.uploads.send_if_due(now)
        if self.goal is Goal.LIVE:
            self._advance_live(now)

    def _advance_live(self, now: float) -> None:
        at_rest = self._rest is not None and self._rest[1] == math.inf and not self._is_requested
        if self._obstacle and now >= self._warn_at and not at_rest:
            self._postponed = f"Checkpoints are postponed, because {self._obstacle.text}"
        if self._step is not Step.IDLE or self._is_calling or self.uploads.is_moving or now < self._try_at:
            return
        if at_rest and (self._has_tried_at_rest or now < self._due):
            return
        self._has_tried_at_rest = at_rest
        waits_for_gap = self._wants_gap(now) and not at_rest
        self._look(Step.LOOKING, CALL_SECONDS, now, RETRY_SECONDS if waits_for_gap else 0.0)

    def _wants_gap(self, now: float) -> bool:
        obstacle = self._obstacle
        return obstacle is not None and obstacle.kind in (Kind.WRITING, Kind.REWRITING) and now >= self._due

    def _advance_to_signal(self, now: float) -> None:
        if now >= self._signal_by:
            self._was_safe_at_signal = self._step is Step.COPYING
            self.halt()
        elif self._step is Step.IDLE and not self._is_calling:
            self._pause(now)

    def _advance_after_exit(self, is_online: bool, now: float) -> None:
        if self._is_calling:
            if now >= self._signal_by + CALL_SECONDS:
                self._postpone(Obstacle(Kind.FAILED, f"{_OVERRUNS[Step.LOOKING]}."), now)
        elif not self.uploads.is_moving:
            self._look(Step.CHECKING, CALL_SECONDS, now)
        elif not is_online:
            self.uploads.cut_short()

    def _enter(self, step: Step, ends: float) -> None:
        self._step, self._step_ends = step, ends

    def _look(self, step: Step, seconds: float, now: float, patience: float = 0.0) -> None:
        self._is_calling = True
        self._enter(step, now + seconds)
        self._emit(
            LookAtFiles(self._run, self.goal is not Goal.EXIT, patience, self._shrunk, self._is_paused)
        )

    def _pause(self, now: float, cost: float = 0.0) -> None:
        was_paused, self._is_paused = self._is_paused, True
        self._check_seconds = PAUSE_SECONDS + cost / LOOKING_SHARE
        self._enter(Step.PAUSING, now + PAUSE_SECONDS)
        if was_paused:
            self.on_paused(now)
        else:
            self._emit(Pause(self._run, REASON))

    def on_paused(self, now: float) -> None:
        if self._step is Step.PAUSING:
            self._look(Step.CHECKING, self._check_seconds, now)

    def on_looked(self, sight: Sight | str, now: float) -> None:
        """A text says why the porter could not look."""
        self._is_calling = False
        if self._step not in (Step.LOOKING, Step.CHECKING):
            return
        if isinstance(sight, str):
            self._postpone(Obstacle(Kind.FAILED, sight), now)
            return
        rested = self._rested(now)
        self._dumps.on_seen(sight)
        self._shrunk = self._dumps.shrunk(sight, rested)
        is_settled = self.goal is Goal.EXIT and not self._distrusts_exit
        danger = None if is_settled else self._dumps.danger(sight, rested)
        danger = cut_short(sight, self._cut_writes) or danger
        if self.goal is not Goal.SIGNAL:
            self._judge(sight, danger or self._dumps.lack(sight), now)
        elif self._step is Step.CHECKING:
            self._was_safe_at_signal = danger is None
            self.halt()
        else:
            self._pause(now, sight.cost)

    def _judge(self, sight: Sight, obstacle: Obstacle | None, now: float) -> None:
        is_forced = self._is_requested or self.uploads.has_failed
        if obstacle:
            self._postpone(obstacle, now, sight.cost)
        elif not is_forced and not self._dumps.has_news(sight, counting_streams=self.terms.appends):
            self._plan_next(now)
            self._finish()
        elif self.goal is Goal.LIVE and now < self._due and not is_quiet(sight, self._rested(now)):
            self._postpone(None, now, sight.cost)
        elif self._step is Step.LOOKING:
            self._pause(now, sight.cost)
        else:
            self._copy(sight, now)

    def _copy(self, sight: Sight, now: float) -> None:
        self._is_calling, self._copied, self._checked_at = True, sight, now
        self._answering = self._request
        size = sum(stamp.size for stamp in sight.files.values())
        seconds = size / SLOWEST_BYTES_PER_SECOND + len(sight.files) / SLOWEST_FILES_PER_SECOND
        self._enter(Step.COPYING, now + CALL_SECONDS + seconds)
        unchanged = self._dumps.unchanged(sight) if self.uploads.number else []
        self._emit(CopyFiles(self._run, self.uploads.number + 1, sight, unchanged))

    def on_copied(self, failure: str | None, now: float) -> None:
        self._is_calling = False
        if self._step is not Step.COPYING or self._copied is None:
            return
        if failure:
            self._postpone(Obstacle(Kind.FAILED, failure), now, now - self._checked_at)
            return
        self._dumps.on_saved(self._copied)
        self._answered = self._answering
        self._plan_next(self._checked_at)
        # Even a copy that takes longer than the interval must leave the job most of the time.
        self._try_at = max(self._try_at, now + 2 * (now - self._checked_at))
        self._finish()
        self.uploads.on_snapshot(now)

    def _overrun(self, now: float) -> None:
        text = f"{_OVERRUNS[self._step]}. Does the job, or a link in its sandbox, use a hung file system?"
        if self._is_calling and not self.uploads.is_moving:
            self._emit(Abandon(self._run))
        self._postpone(Obstacle(Kind.FAILED, text), now)

    def _postpone(self, obstacle: Obstacle | None, now: float, cost: float = 0.0) -> None:
        self._obstacle = obstacle
        if obstacle and obstacle.kind is Kind.FAILED:
            retry = now + RETRY_AFTER_FAILURE_SECONDS
        elif now < self._due:
            retry = min(now + RETRY_SECONDS, self._due)
        else:
            retry = now if self._wants_gap(now) else now + RETRY_SECONDS
        self._try_at = max(retry, now + cost / LOOKING_SHARE, math.nextafter(now, math.inf))
        if obstacle and self.goal is Goal.EXIT:
            self._postponed = f"The job's last exit saved no checkpoint, because {obstacle.text}"
        if self.goal is Goal.SIGNAL:
            self.halt()
        else:
            self._finish()

    def _finish(self) -> None:
        self._enter(Step.IDLE, math.inf)
        if self.goal is Goal.EXIT:
            self.goal = Goal.NONE
        elif self._is_paused and self.goal is Goal.LIVE:
            self._is_paused = False
            self._emit(Resume(self._run, REASON))
