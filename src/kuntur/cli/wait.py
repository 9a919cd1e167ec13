"""`kuntur wait`."""

import math
import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from kuntur.cli.backlog import log_backlog
from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.terminal import advise, printable, write
from kuntur.errors import KunturError
from kuntur.joblog.reader import LoggedEvent, LogReader
from kuntur.system import native

if TYPE_CHECKING:
    from kuntur.client.spooled_log import SpooledLog

SYNTAX = Syntax(
    "wait",
    "LOG [CLUSTER | CLUSTER.PROC]",
    "Waits until the jobs in a job event log have ended or been removed. It does not say how they ended.",
    flags=[
        Flag("w[ait]", "SECONDS", "Give up after this long, with status 1"),
        Flag("n[um]", "N", "Wait only until N jobs have ended"),
        Flag("s[tatus]", "", "Print a line when a job is submitted, starts or ends"),
        Flag("e[cho]", "", "Print the jobs' events"),
        Flag("l[og]", "LOG", "Another way to name the log"),
    ],
    examples=["kuntur wait sweep.log", "kuntur wait -wait 600 sweep.log 12.3"],
    unsupported="all[events] event-id d[ebug] v[ersion]",
)

# Polling, unlike inotify, also sees what another machine writes over NFS. The pause is a small share of
# the time that the log has been quiet, so a short job's end is seen at once and a long wait costs little.
PAUSE_SHARE = 0.001
# Many jobs cannot all end in the next moment, and looking often would take CPU time from them.
PAUSE_SECONDS_PER_JOB = 0.0005
PAUSE_SECONDS_MIN = 0.005
PAUSE_SECONDS_MAX = 0.1
ANSWER_SECONDS_MIN = 2

_SUBMITTED, _EXECUTING, _TERMINATED, _ABORTED = 0, 1, 5, 9
_STATUS_WORDS: Mapping[int, str] = {
    _SUBMITTED: "submitted",
    _EXECUTING: "executing on host",
    _TERMINATED: "completed",
    _ABORTED: "aborted",
}


class _Jobs:
    """What the log has said so far about the jobs that are waited for."""

    def __init__(self, wanted: tuple[int, ...], arguments: Arguments) -> None:
        self.wanted = wanted
        self.enough = arguments.integer("num", least=1)
        self.submitted = self.ended = 0
        self.log_has_events = False
        self._clusters: set[int] = set()
        self._unfinished: set[tuple[int, ...]] = set()
        self._echo, self._status = arguments.has("echo"), arguments.has("status")

    @property
    def left(self) -> int:
        return self.enough - self.ended if self.enough else len(self._unfinished)

    @property
    def are_done(self) -> bool:
        return self.left <= 0

    @property
    def are_all_known(self) -> bool:
        """A cluster's jobs are all submitted before any ends, but another cluster may be on its way."""
        return bool(self.enough or (self.wanted and self.ended))

    def catch_up(self, reader: LogReader) -> bool:
        """Reads to the end of the log, or until enough jobs have ended. Says whether there was news."""
        has_news = False
        while events := reader.read():
            has_news = self.log_has_events = True
            for event in events:
                job = event[1:4]
                self._clusters.add(event.cluster)
                if job[: len(self.wanted)] == self.wanted:
                    self._note(event, job)
                    if self.enough and self.are_done:
                        return True
            sys.stdout.flush()
        return has_news

    def follow(self, log: "SpooledLog") -> bool:
        """Whether the log has yet to mention some cluster. A removed cluster's last events are lost."""
        log.refresh({job[0] for job in self._unfinished})
        if log.gone:
            ended = {job for job in self._unfinished if job[0] in log.gone}
            self._unfinished -= ended
            self.ended += len(ended)
        return not log.queued <= self._clusters

    def _note(self, event: LoggedEvent, job: tuple[int, ...]) -> None:
        if event.code == _SUBMITTED:
            self.submitted += 1
            self._unfinished.add(job)
        elif event.code in (_TERMINATED, _ABORTED):
            self.ended += 1
            self._unfinished.discard(job)
        if self._echo:
            write([event.text, "...\n"])
        if self._status and event.code in _STATUS_WORDS:
            host = event.headline.partition(":")[2] if event.code == _EXECUTING else ""
            write([f"{'.'.join(map(str, job))} {_STATUS_WORDS[event.code]}{host}\n"])


class _Patience:
    """How long to go on waiting, and how often to look."""

    def __init__(self, path: str, seconds: float) -> None:
        self.last_news = time.monotonic()
        self._deadline = self.last_news + seconds
        self._path = path
        self._reported_error = ""

    def pause(self, jobs_left: int = 0) -> bool:
        """False, at once, if the time is up."""
        now = time.monotonic()
        if now >= self._deadline:
            return False
        pause = max(
            (now - self.last_news) * PAUSE_SHARE, jobs_left * PAUSE_SECONDS_PER_JOB, PAUSE_SECONDS_MIN
        )
        time.sleep(min(pause, PAUSE_SECONDS_MAX))
        return True

    def expects_entries(self) -> bool:
        backlog = log_backlog(self._path, max(self._deadline - time.monotonic(), ANSWER_SECONDS_MIN))
        if backlog.error not in ("", self._reported_error):
            advise(f"Waiting for the pool to write to this log: {printable(backlog.error)}")
            self._reported_error = backlog.error
        return backlog.entries > 0


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    operands = [*arguments.values("log"), *arguments.operands]
    if not 1 <= len(operands) <= 2:
        raise SYNTAX.error("Give a job log, and at most one job or cluster.")
    path, *job = operands
    if job and not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18}){0,2}", job[0]):
        raise SYNTAX.error(f"{job[0]!r} is not a job. Give a cluster (12) or a job (12.3).")
    jobs = _Jobs(tuple(map(int, job[0].split("."))) if job else (), arguments)
    seconds = arguments.number("wait")

    if _follow(path, jobs, math.inf if seconds is None else seconds):
        if not jobs.log_has_events:
            _refuse_other_files(path)
        # The misspelling is HTCondor's, and scripts may look for it.
        print(f"Specifed number of jobs ({jobs.enough}) done." if jobs.enough else "All jobs done.")
        if not jobs.submitted and not jobs.ended:
            advise(f"Note that {printable(path)} does not mention {f'job {job[0]}' if job else 'any job'}.")
        return 0
    if seconds == 0:
        advise("Some jobs have not ended. As in HTCondor, -wait 0 only reads the log, and succeeds.")
        return 0
    if jobs.submitted or not jobs.enough:
        print("Time expired.")
    else:
        advise(f"This log does not mention {'that job' if job else 'any jobs'}!")
    return 1


def _follow(path: str, jobs: _Jobs, seconds: float) -> bool:
    """Whether the jobs were done in time."""
    patience, spooled = _Patience(path, seconds), _spooled_log(path)
    while not os.path.exists(path) and patience.expects_entries():
        if not patience.pause():
            return False
    try:
        reader = LogReader(path)
    except OSError as error:
        raise KunturError(f"Couldn't open {path}: {error.strerror}.") from None
    with closing(reader):
        while True:
            if jobs.catch_up(reader):
                patience.last_news = time.monotonic()
            is_behind = spooled is not None and jobs.follow(spooled)
            if jobs.are_done and not is_behind and (jobs.are_all_known or not patience.expects_entries()):
                # The last entries may have landed between the reading and the pool's answer.
                if not jobs.are_all_known:
                    jobs.catch_up(reader)
                if jobs.are_done:
                    return True
            if not patience.pause(jobs.left):
                return False


def _spooled_log(path: str) -> "SpooledLog | None":
    """No pool can write to a file on a machine that cannot run one."""
    if native.RUNS_SCHEDULERS or "KUNTUR_POOL" not in os.environ:
        return None
    from kuntur.client.pool import connect
    from kuntur.client.spooled_log import SpooledLog

    return SpooledLog(connect(), path)


def _refuse_other_files(path: str) -> None:
    """A file with no event in it would pass for a log whose jobs are all done."""
    with open(path, "rb") as file:
        start = file.read(64).strip()
    if start and not start[:1].isdigit():
        raise KunturError(f"{path} is not a job event log. Give the file that the submit file's `log` names.")
