"""`kuntur run`: submit, watch and report, in one command."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from kuntur.classad import engine
from kuntur.cli import run_summary
from kuntur.cli.backlog import log_backlog
from kuntur.cli.flags import Syntax
from kuntur.cli.main import EXIT_INTERRUPTED
from kuntur.cli.pool.personal import ensure_pool
from kuntur.cli.run_display import Display, open_display
from kuntur.cli.terminal import advise, count_of, write
from kuntur.client.connection import NoPool
from kuntur.client.pool import Pool, Submission, connect
from kuntur.client.submit import submit_file
from kuntur.errors import KunturError
from kuntur.language.dag.reader import looks_like_dag
from kuntur.language.lines import decode
from kuntur.protocol.api import Act, JobId, JobQuery, LogBacklog, LogQuery, Progress, Selection
from kuntur.protocol.jobs import ClusterSpec, Status
from kuntur.protocol.paths import to_posix
from kuntur.protocol.views import Counts
from kuntur.system import native

SYNTAX = Syntax(
    "run",
    "FILE [NAME=VALUE]...",
    "Submits FILE, a submit file or a DAG, starting a personal pool if there is none. Shows the progress,\n"
    "and reports what failed. Exits 0 only if every job succeeded. Ctrl-C leaves the jobs running.",
    examples=[
        "kuntur run sweep.sub",
        "kuntur run flow.dag",
        "kuntur run sweep.sub steps=5000    # sets the macro $(steps)",
    ],
)

POLL_SECONDS = 0.2
RECONNECT_SECONDS = 120
LOG_SECONDS = 5
DAG_SIGN_BYTES = 1 << 20
# How long jobs may match nothing before that is believed. After a restart, machines need time to return.
UNMATCHED_SECONDS = 1
UNMATCHED_SECONDS_WITHOUT_MACHINES = 20

T = TypeVar("T")


def main(argv: list[str]) -> int:
    operands = SYNTAX.parse(argv).operands
    files = [word for word in operands if not _is_assignment(word)]
    if len(files) != 1:
        raise SYNTAX.error("Give one submit file or DAG file.")

    def open_submission() -> Submission:
        return ensure_pool().submission()

    assignments = [word for word in operands if _is_assignment(word)]
    if _is_dag(files[0]):
        if assignments:
            raise SYNTAX.error(f"A DAG takes no {assignments[0]}. Give its nodes macros with VARS.")
        if not native.RUNS_SCHEDULERS:
            raise KunturError("A DAG runs from its files on the scheduler's machine. Submit it there.")
        from kuntur.cli.run_dag import run_dag  # Only DAGs need all that it loads.

        return run_dag(files[0], RECONNECT_SECONDS)
    specs = submit_file(files[0], open_submission, assignments=assignments, warn=_warn)
    if not specs:
        print(f"{files[0]} queues no jobs.")
        return 0
    clusters, total = [spec.cluster for spec in specs], sum(spec.count for spec in specs)
    ids = " ".join(map(str, clusters))
    started = time.monotonic()
    try:
        print(f"Submitted {count_of(total, 'job')} to cluster{'s' * (len(clusters) > 1)} {ids}.", flush=True)
        pool = connect()
        with open_display(total) as display:
            watch = _Watch(pool, clusters, total, display)
            progress = watch.until_settled()
            seconds = time.monotonic() - started
            troubles = watch.patiently(lambda: run_summary.gather(pool, clusters))
        _await_logs(pool, specs)
        if not native.RUNS_SCHEDULERS:
            _collect(pool, clusters)
    except KeyboardInterrupt:
        advise(f"\nThe jobs are still queued.\n  Watch them:  kuntur q {ids}\n  Remove them: kuntur rm {ids}")
        return EXIT_INTERRUPTED
    write(run_summary.summary(troubles, ids, total, seconds, progress.unmatched_reason))
    return 1 if troubles else 0


def _is_dag(path: str) -> bool:
    """Only a plain file can be read twice."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return looks_like_dag(decode(file.read(DAG_SIGN_BYTES), path), path)


def _is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and "/" not in name


def _warn(text: str) -> None:
    advise(f"WARNING: {text}")


class _Watch:
    def __init__(self, pool: Pool, clusters: list[int], total: int, display: Display) -> None:
        self._pool = pool
        self._clusters = clusters
        self._total = total
        self._display = display

    def until_settled(self) -> Progress:
        """Returns when no job will move without someone's help."""
        failed, give_up_at = 0, None
        while True:
            progress = self.patiently(lambda: self._pool.progress(self._clusters, POLL_SECONDS))
            # The pool stops counting a cluster's failures when its last job leaves.
            failed = max(failed, progress.failed)
            counts = _counts(progress.queued, self._total, failed)
            self._display.update(counts)
            if not counts.idle and not counts.running:
                if not progress.due_for_release:
                    return progress
                time.sleep(POLL_SECONDS)
                continue
            if counts.running or progress.unmatched < counts.idle:
                give_up_at = None
            elif give_up_at is None:
                has_machines = self.patiently(self._pool.machines)
                patience = UNMATCHED_SECONDS if has_machines else UNMATCHED_SECONDS_WITHOUT_MACHINES
                give_up_at = time.monotonic() + patience
            elif time.monotonic() >= give_up_at:
                return progress
            if not counts.idle and not progress.queued.get(Status.RUNNING):
                time.sleep(POLL_SECONDS / 10)  # With only transfers left, the pool answers at once.

    def patiently(self, ask: Callable[[], T]) -> T:
        """Asks again while the scheduler is away."""
        with suppress(NoPool):
            return ask()
        self._display.say("The scheduler does not answer. Waiting for it to come back.")
        deadline = time.monotonic() + RECONNECT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            with suppress(NoPool):
                return ask()
        raise KunturError(
            f"The scheduler has not answered for {RECONNECT_SECONDS} seconds. It keeps the jobs: "
            "start it with `kuntur up`, and follow them with `kuntur q`."
        )


def _counts(queued: Mapping[Status, int], total: int, failed: int) -> Counts:
    running = sum(queued.get(s, 0) for s in (Status.RUNNING, Status.TRANSFERRING_OUTPUT, Status.SUSPENDED))
    idle, held = queued.get(Status.IDLE, 0), queued.get(Status.HELD, 0)
    return Counts(max(total - failed - running - idle - held, 0), failed, running, held, idle)


def _collect(pool: Pool, clusters: list[int]) -> None:
    """Brings back what spooled jobs have left, and then lets those that have completed leave the queue."""
    from kuntur.client.spool import fetch_outputs

    found = list(pool.jobs(JobQuery(Selection([JobId(cluster) for cluster in clusters]))))
    fetch_outputs(pool.connection, found)
    completed = (rows for rows in found if rows.shared["JobStatus"] == str(Status.COMPLETED))
    if ids := [JobId(rows.cluster, proc) for rows in completed for proc in rows.procs()]:
        pool.act(Act("remove", Selection(ids)))


def _await_logs(pool: Pool, specs: list[ClusterSpec]) -> None:
    """Whatever runs next may read the job log, but a log that is stuck must not keep it from running."""

    def ask(path: str, spooled: int) -> LogBacklog:
        if spooled:
            return pool.log_backlog(LogQuery(engine.quote(to_posix(path)), spooled))
        return log_backlog(path, LOG_SECONDS)

    deadline = time.monotonic() + LOG_SECONDS
    logged = (spec for spec in specs if "UserLog" in spec.ad)
    for text, spooled in {
        (spec.ad["UserLog"], 0 if native.RUNS_SCHEDULERS else spec.cluster) for spec in logged
    }:
        if not isinstance(path := engine.evaluate(engine.parse(text)), str):
            continue
        while (backlog := ask(path, spooled)).entries:
            if backlog.error or time.monotonic() >= deadline:
                _warn(f"The job log {path} is not complete yet. {backlog.error}".rstrip())
                break
            time.sleep(POLL_SECONDS / 20)
