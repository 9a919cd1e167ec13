"""What the end of one node's run means for its gang."""

from msgspec.structs import replace

from kuntur.core import checkpoints, gangs, nodes, policy, runs, wording
from kuntur.core.job import Job
from kuntur.core.queue import succeeded
from kuntur.core.state import State
from kuntur.protocol.joblog import Exit
from kuntur.protocol.link import Cause, Ended, Hold, VacateCode
from kuntur.protocol.records import Run


def on_exit(state: State, job: Job, run: Run, exit: Exit) -> None:
    gang, run.exit = nodes.changing(state, run.cluster), exit
    if run.node == 0:
        gang.exit, gang.exited = exit, run.ended
        for other in gangs.members_of(state, run.cluster):
            nodes.begin_grace(state, other)
    if (
        not gang.setback
        and not run.was_stopped
        and not succeeded(job, exit)
        and checkpoints.is_suspect(job, run)
    ):
        checkpoints.drop_newest(state, job, run)
        reason = f"{wording.outcome(exit)} soon after it resumed, so it tries the checkpoint before"
        gang.setback = Hold(f"Node {run.node} {reason}", VacateCode.REQUEUED)
    if run.transfers and not gang.setback:
        runs.deliver(state, job, run)
    else:
        nodes.end_as_it_exited(state, job, run, nodes.NOT_KEPT * run.transfers)
        runs.drop(state, run)


def on_stopped(state: State, job: Job, run: Run, report: Ended) -> None:
    """We asked for it."""
    is_spare = nodes.is_spare(state, run)
    run.was_stopped = True
    if is_spare and report.exit:
        on_exit(state, job, run, report.exit)
        return
    gang, run.exit = nodes.changing(state, run.cluster), report.exit
    if not is_spare:
        reason = f"Node {run.node} {nodes.why_stopped(run)}"
        gang.setback = gang.setback or Hold(reason[:2000], run.stop_code)
    addition = nodes.NOT_KEPT * (is_spare and run.transfers)
    nodes.note_end(state, job, run, nodes.why_stopped(run), addition, failed=False)
    runs.drop(state, run)


def on_lost(state: State, job: Job, run: Run, cause: Hold) -> None:
    nodes.note_loss(state, job, run, cause)
    runs.drop(state, run)


def on_doomed(state: State, run: Run, why: Hold) -> None:
    """It has been killed, and cannot die yet. The others must not keep their slots to wait for it."""
    gang = nodes.leader(state, run.cluster).gang
    if gang and not gang.setback and not nodes.is_spare(state, run):
        nodes.changing(state, run.cluster).setback = why


def on_problem(state: State, job: Job, run: Run, cause: Cause, problem: Hold) -> None:
    gang = nodes.changing(state, run.cluster)
    verb = "was killed" if cause is Cause.OVER_LIMIT else "could not start"
    nodes.note_end(state, job, run, f"{verb}: {problem.reason}", failed=True)
    runs.drop(state, run)
    if gang.setback or nodes.is_spare(state, run):
        return
    gang.setback = replace(
        problem, reason=f"Node {run.node} on {run.host.name} {verb}: {problem.reason}"[:4000]
    )
    if cause is Cause.OVER_LIMIT and (edits := policy.grown_requests(job, state.now.wall, problem)):
        state.queue.edit(job.span, edits)
    elif cause is Cause.BAD_CHECKPOINT and checkpoints.is_damaged(problem):
        checkpoints.drop_newest(state, job, run)
        gang.problem = None if checkpoints.of(job.span, run.node) else gang.setback
    else:
        gang.problem = gang.setback


def on_delivered(state: State, job: Job, run: Run, missing: Hold | None) -> None:
    """Often only node 0 writes the results that the submit file lists, so only its lack holds the job."""
    assert run.exit is not None
    if missing and run.node == 0:
        reason = f"Node 0 {wording.outcome(run.exit)} {missing.reason}"[:4000]
        nodes.changing(state, run.cluster).problem = replace(missing, reason=reason)
    nodes.end_as_it_exited(state, job, run, f", {missing.reason}" if missing else "")
    runs.drop(state, run)


def on_undeliverable(state: State, run: Run, problem: Hold) -> None:
    """The job is held once its other nodes have ended."""
    runs.park(state, run)
    gang = nodes.changing(state, run.cluster)
    gang.undeliverable = gang.undeliverable or replace(problem, reason=problem.reason[:4000])
