"""Which of a job's checkpoints count. One does from the commit that records it, and two are kept."""

import errno

from kuntur.core import spool, values
from kuntur.core.job import Job
from kuntur.core.state import State
from kuntur.protocol import joblog
from kuntur.protocol.courier import FilePlan, Grant, Input, PruneCheckpoints, Redeem, Saved
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import Hold, Kept, TakeCheckpoint
from kuntur.protocol.records import Checkpoint, Phase, Run

GENERATIONS = 2
# A resumed run that fails sooner than this may have been given a checkpoint that its program cannot read.
SUSPECT_SECONDS = 60.0
ANY_NUMBER = 1 << 62


def _folder(state: State, run: Run, made_by: int, number: int) -> bytes:
    return b"%s/%d-%d" % (
        spool.checkpoints_folder(state.settings.spool, run.cluster, run.proc),
        made_by,
        number,
    )


def grant(state: State, request: Redeem, job: Job, run: Run) -> Grant | None:
    newest = next((_folder(state, run, kept.run, kept.number) for kept in job.span.checkpoints), b"")
    if not request.output:
        plan = FilePlan(newest, [Input(newest, b"")], [], {}, keep_paths=False)
        return (
            Grant(request.call, run.id, run.owner, plan) if newest and run.phase is Phase.STARTING else None
        )
    if request.number <= run.saved:
        state.order(state.machines[run.host.life].link, Kept(run.id, run.saved))
        return None
    if not _may_save(job, run) or request.number >= ANY_NUMBER:
        return None
    plan = FilePlan(_folder(state, run, run.id, request.number), [], [b"./"], {}, keep_paths=False)
    return Grant(
        request.call, run.id, run.owner, plan, spool.folder(state.settings.spool, run.cluster), newest
    )


def _may_save(job: Job, run: Run) -> bool:
    return run.may_be_alive and not run.revoked and job.span.status is not Status.REMOVED


def on_saved(state: State, report: Saved) -> None:
    """One that is refused lies in the spool until the job's next checkpoint, or its cluster's end."""
    run = state.runs.get(report.run)
    if run is None or (job := state.queue.job_of(run)) is None or not _may_save(job, run):
        return
    if report.number > run.saved:
        span = job.span
        newest = Checkpoint(run.id, report.number, int(state.now.wall), report.size)
        span.checkpoints = (newest, *span.checkpoints)[:GENERATIONS]
        span.checkpoints_taken += 1
        state.queue.touch(span)
        run.saved, run.checkpoint_wanted = report.number, False
        state.save(run)
        _prune(state, job, (run.id, report.number))
    state.order(state.machines[run.host.life].link, Kept(run.id, run.saved))


def _prune(state: State, job: Job, newest: tuple[int, int]) -> None:
    span = job.span
    folder = spool.checkpoints_folder(state.settings.spool, span.cluster, span.start)
    keep = [(kept.run, kept.number) for kept in span.checkpoints]
    state.effects.append(PruneCheckpoints(job.cluster.owner, folder, keep, newest))


def prune_departed(state: State) -> None:
    while state.queue.departed:
        owner, span = state.queue.departed.pop()
        folder = spool.checkpoints_folder(state.settings.spool, span.cluster, span.start)
        state.effects.append(PruneCheckpoints(owner, folder, [], (state.counters.run, ANY_NUMBER)))


def can_be_taken(job: Job) -> bool:
    """A job that exits to checkpoint has said that its files are whole only then."""
    run = job.run
    if run is None or not run.transfers or not run.may_be_alive or run.stop_reason is not None:
        return False
    return not values.boolean(job, "wantftoncheckpoint", False)


def request(state: State, run: Run) -> None:
    run.checkpoint_requests += 1
    run.checkpoint_wanted = True
    state.save(run)
    state.order(state.machines[run.host.life].link, TakeCheckpoint(run.id, run.checkpoint_requests))


def note_warning(state: State, job: Job, run: Run, warning: str) -> None:
    if warning and not run.warning:
        state.log(job, joblog.RemoteError(run.slot_name, warning, 0, 0, is_warning=True))
    run.warning = warning


def is_suspect(job: Job, run: Run) -> bool:
    """Whether a run that has failed should be tried again from the generation before."""
    if not run.resumed or run.saved or len(job.span.checkpoints) < GENERATIONS:
        return False
    return (run.ended or 0) - (run.executed or run.began) < SUSPECT_SECONDS


def is_damaged(problem: Hold) -> bool:
    """As opposed to trouble at the worker's end, such as a full disk, which must cost no checkpoint."""
    return problem.subcode in (errno.ENOENT, errno.EIO)


def drop_newest(state: State, job: Job, run: Run) -> None:
    job.span.checkpoints = job.span.checkpoints[1:]
    state.queue.touch(job.span)
    _prune(state, job, (run.id, ANY_NUMBER))
