"""`kuntur run` for a DAG: submit it, show its nodes' progress, and report those that failed."""

import time
from collections.abc import Iterator
from contextlib import suppress

from kuntur.classad.engine import quote
from kuntur.cli import run_summary
from kuntur.cli.dag_failures import failure_lines
from kuntur.cli.dag_views import DAG_MARK
from kuntur.cli.main import EXIT_INTERRUPTED
from kuntur.cli.pool.personal import ensure_pool
from kuntur.cli.records import job_records
from kuntur.cli.run_display import Display, open_display
from kuntur.cli.terminal import advise, count_of, printable, write
from kuntur.client.connection import NoPool
from kuntur.client.pool import Pool, connect
from kuntur.dag import launch
from kuntur.dag.options import DagOptions
from kuntur.protocol.api import JobId, JobQuery, Selection
from kuntur.protocol.dags import Picture
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update
from kuntur.protocol.views import Counts

LOOK_SECONDS = 0.5
# How long a DAG must be stuck before that is believed. After a restart, machines need time to return.
STUCK_SECONDS = 3
STUCK_SECONDS_WITHOUT_MACHINES = 20
_SCRIPT_COUNTS = ("DAG_NodesPrerun", "DAG_NodesPostrun", "DAG_NodesHoldrun")


def run_dag(file: str, reconnect_seconds: float) -> int:
    options, prepared = DagOptions([file], updates=True), list[launch.Prepared]()

    def before_queueing(found: launch.Prepared) -> None:
        prepared.append(found)
        ensure_pool()

    pool = connect()
    cluster = launch.submit_dag(
        options, pool, lambda text: advise(f"WARNING: {text}"), before_queueing
    ).cluster
    started, (_, total, resumption) = time.monotonic(), prepared[0]
    try:
        write([f"Submitted a DAG of {count_of(total, 'node')} as job {cluster}.0.\n"])
        if resumption:
            advise(f"{resumption}. To run every node again: kuntur submit_dag -force {printable(file)}")
        with open_display(total) as display:
            last, obstacles = _watch(pool, cluster, display, reconnect_seconds)
    except KeyboardInterrupt:
        advise(
            f"\nThe DAG is still queued.\n  Watch it:  kuntur q {cluster}\n  Remove it: kuntur rm {cluster}"
        )
        return EXIT_INTERRUPTED
    lines = _summary(pool, options, last, obstacles, time.monotonic() - started)
    write(printable(line) + "\n" for line in lines)
    return 0 if last.has_succeeded else 1


def _watch(pool: Pool, cluster: int, display: Display, patience: float) -> tuple[Update, list[int]]:
    """Returns when the DAG has ended or will not move without help, with the clusters that are in its way."""
    with pool.follow(Selection([JobId(cluster)]), patience=patience) as feed:
        last, shown, look_at, suspects = (
            feed.present()[-1],
            None,
            time.monotonic() + STUCK_SECONDS,
            list[int](),
        )
        while True:
            # The feed says when the scheduler has been away for too long.
            with suppress(NoPool):
                if (picture := pool.dag_picture(cluster)) and picture.boxes != shown:
                    display.update(_counts(picture))
                    shown, look_at, suspects = picture.boxes, time.monotonic() + STUCK_SECONDS, []
                if last.has_ended or last.status is Status.HELD:
                    return last, []
                if time.monotonic() > look_at:
                    if (obstacles := _obstacles(pool, cluster)) and obstacles == suspects:
                        return last, obstacles
                    is_deserted = obstacles and not pool.machines()
                    wait = STUCK_SECONDS_WITHOUT_MACHINES if is_deserted else STUCK_SECONDS
                    suspects, look_at = obstacles, time.monotonic() + wait
            last = [last, *feed.take(LOOK_SECONDS)][-1]


def _counts(picture: Picture) -> Counts:
    return Counts(
        done=picture.count("done"),
        failed=picture.count("failed"),
        running=picture.count("pre", "running", "post"),
        held=picture.count("held"),
        idle=picture.count("waiting", "ready", "idle", "futile"),
    )


def _obstacles(pool: Pool, cluster: int) -> list[int]:
    """The clusters of the DAG and its sub-DAGs, if all of them are held or match no machine."""
    family = Selection(
        constraint=f"JobBatchId =?= {quote(f'{cluster}.0')} && JobStatus != 3 && JobStatus != 4"
    )
    clusters = set()
    for job in job_records(pool.jobs(JobQuery(family, [DAG_MARK, "JobStatus", *_SCRIPT_COUNTS]))):
        if not job.text(DAG_MARK) or job.integer("JobStatus") == Status.HELD:
            clusters.add(job.rows.cluster)
        elif any(map(job.integer, _SCRIPT_COUNTS)) or not job.text(_SCRIPT_COUNTS[0]):
            return []
    progress = pool.progress(sorted(clusters))
    can_move = (
        progress.due_for_release
        or progress.queued.get(Status.RUNNING)
        or progress.queued.get(Status.SUSPENDED)
    )
    return [] if can_move or progress.unmatched < progress.queued.get(Status.IDLE, 0) else sorted(clusters)


def _summary(
    pool: Pool, options: DagOptions, last: Update, obstacles: list[int], seconds: float
) -> Iterator[str]:
    picture, elapsed = pool.dag_picture(last.cluster), run_summary.elapsed(seconds)
    if picture:
        done, total = picture.count("done"), picture.count()
        if done == total and last.has_succeeded:
            yield f"{'The node' if total == 1 else f'All {total:,} nodes'} succeeded in {elapsed}."
            return
        fates = {"failed": picture.count("failed"), "not run": picture.count("futile")}
        fates["unfinished"] = total - done - sum(fates.values())
        shares = ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
        yield f"{done:,} of {count_of(total, 'node')} succeeded in {elapsed}{'; ' * bool(shares)}{shares}."
        for failure in picture.failures:
            yield from ("", *failure_lines(pool, failure))
        if more := picture.count("failed") - len(picture.failures):
            yield from ("", f"{options.out_file} has the other {more:,}.")
    yield ""
    if obstacles:
        ids = " ".join(map(str, obstacles[: run_summary.JOBS_NAMED_MAX]))
        troubles, reason = run_summary.gather(pool, obstacles), pool.progress(obstacles).unmatched_reason
        yield from run_summary.sections(troubles, ids, reason)
        yield f"The DAG stays in the queue, and goes on when they do. To give it up: kuntur rm {last.cluster}"
    elif last.status is Status.HELD:
        yield f"The DAG is held: {last.reason}"
        yield f"To go on: kuntur release {last.cluster}"
    elif last.status is Status.REMOVED:
        yield f"The DAG was removed: {last.reason}"
    else:
        verdict = "counts as a success" if last.has_succeeded else f"exited with code {last.exit_code}"
        yield f"The DAG {verdict}. {options.out_file} tells the whole story."
    if picture and picture.rescue and last.has_ended:
        yield f"{picture.rescue} lists the nodes that are done. The same command now runs only the others."
