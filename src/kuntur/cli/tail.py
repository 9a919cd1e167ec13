"""`kuntur tail`, which shows what a running job has written, wherever it runs."""

import sys
import time

from kuntur.classad.engine import TextScope
from kuntur.cli import selecting
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import advise
from kuntur.client import admin
from kuntur.client.pool import Pool
from kuntur.core import files
from kuntur.errors import KunturError
from kuntur.protocol.api import HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.jobs import SPOOLED, Status
from kuntur.protocol.peek import Piece, TailQuery, Window
from kuntur.system.peek import read_piece

BYTES_DEFAULT = 1024
POLL_SECONDS = 0.25
STREAMS = {"out": "standard output", "err": "standard error"}

SYNTAX = Syntax(
    "tail",
    "JOB [FILE...]",
    "Shows the end of a running job's standard output, or of FILEs in its working directory.",
    [
        Flag("f[ollow]", "", "Go on showing what the job writes, until it ends"),
        Flag("stde[rr]", "", "Show standard error instead"),
        Flag("no-s[tdout]", "", "Do not show standard output"),
        Flag("m[axbytes]", "N", f"Begin N bytes before the end (default: {BYTES_DEFAULT})"),
        Flag("au[to-retry]", "", "Wait for the job to start; -follow does so too"),
        selecting.POOL,
        selecting.NAME,
    ],
    ["kuntur tail -f 12.0", "kuntur tail -stderr 12.3", "kuntur tail 12.0 progress.txt"],
    unsupported="d[ebug] v[ersion]",
)


class _Follower:
    """Our place in one file of one run."""

    def __init__(self, pool: Pool, job: JobId, file: str, back: int) -> None:
        self._pool = pool
        self._job = job
        self._file = file
        self._offset = -back
        self._run: int | None = None
        self.name = STREAMS.get(file, file.removeprefix("./"))
        self.status: int | None = None
        self.error = ""

    @property
    def has_seen_a_run(self) -> bool:
        return self._run is not None

    def catch_up(self) -> None:
        while True:
            tail = admin.tail(self._pool, TailQuery(self._job, self._file, Window(self._offset)))
            self.status, self.error = tail.status, tail.piece.error
            if tail.run is None:
                return
            if self._run not in (None, tail.run):
                advise(f"Job {self._job} has started again.")
                self._run, self._offset = tail.run, 0
                continue
            self._run = tail.run
            if not self._show(tail.piece):
                return

    def _show(self, piece: Piece) -> bool:
        """Returns whether there is more."""
        if piece.error:
            return False
        sys.stdout.buffer.write(piece.data)
        sys.stdout.buffer.flush()
        self._offset = piece.offset + len(piece.data)
        return bool(piece.data) and self._offset < piece.total

    def show_the_rest(self) -> None:
        """The job's last words left with its sandbox. They are in the delivered file, if that is here."""
        query = HistoryQuery(Selection([self._job], constraint="JobStatus == 4"))
        ad = next((ad for rows in self._pool.history(query) for ad in rows.ads()), None)
        if ad and self._file in STREAMS and SPOOLED not in ad and self._pool.connection.home:
            path = files.path_of(TextScope(ad), self._file)
            while self._show(read_piece(path, Window(self._offset))):
                pass
        else:
            advise(f"Job {self._job} has ended. What it wrote last may not have been shown.")


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    word, *names = arguments.operands or [""]
    if not word or not isinstance(job := selecting.job_or_owner(word), JobId):
        raise SYNTAX.error("Say which job, as in 12.0.")
    wanted = [f"./{name}" for name in names] + ["err"] * arguments.has("stderr")
    if not wanted and arguments.has("no-stdout"):
        raise SYNTAX.error("With -no-stdout, give -stderr or a file.")
    pool = selecting.chosen_pool(arguments)
    if (rows := next(pool.jobs(JobQuery(Selection([job]), [], limit=1)), None)) is None:
        raise KunturError(f"Job {job} is not in the queue. If it has finished, read its output file.")
    job = JobId(job.cluster, rows.ranges[0][0])
    back = arguments.integer("maxbytes", least=1, most=1 << 60) or BYTES_DEFAULT
    followers = [_Follower(pool, job, file, back) for file in wanted or ["out"]]
    if arguments.has("follow"):
        _follow(followers)
        return 0
    for follower in followers:
        follower.catch_up()
        while arguments.has("auto-retry") and not follower.has_seen_a_run and _may_yet_run(follower):
            time.sleep(POLL_SECONDS)
            follower.catch_up()
        if not follower.has_seen_a_run:
            raise KunturError(f"Job {job} is not running. To wait for it, add -follow or -auto-retry.")
        if follower.error:
            raise KunturError(f"Cannot show {follower.name} of job {job}: {follower.error}.")
    return 0


def _may_yet_run(follower: _Follower) -> bool:
    return follower.status not in (None, Status.COMPLETED)


def _follow(followers: list[_Follower]) -> None:
    """Trouble is mentioned once it has lasted, since a job's end and a file not yet written look the same."""
    told: set[tuple[str, str]] = set()
    while True:
        for follower in followers:
            before = follower.error
            follower.catch_up()
            if follower.error and follower.error == before and (follower.name, before) not in told:
                told.add((follower.name, before))
                advise(f"Waiting for {follower.name}: {before}.")
        if not _may_yet_run(followers[-1]):
            break
        time.sleep(POLL_SECONDS)
    for follower in followers:
        follower.show_the_rest()
