"""Hold, release and remove."""

from collections.abc import Callable

from kuntur.core import runs
from kuntur.core.job import Job
from kuntur.core.selection import Ranges
from kuntur.core.state import Caller, State
from kuntur.protocol import joblog
from kuntur.protocol.api import Act, Acted, Action
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.records import Phase

REASON_LENGTH_MAX = 4000


def _hold(state: State, job: Job, reason: str, subcode: int) -> None:
    if job.run and job.run.may_be_alive:
        runs.stop(state, job.run, reason)
    elif job.run:
        runs.park(state, job.run)
    runs.hold(state, job, Hold(reason, HoldCode.USER_REQUEST, subcode))


def _release(state: State, job: Job, reason: str, subcode: int) -> None:
    run = job.run
    job.span.release_reason = reason
    runs.log_after_eviction(state, job, joblog.JobReleased(reason))
    if run and run.phase is Phase.PARKED:
        state.queue.set_status(job.span, Status.RUNNING, state.now.wall)
        runs.deliver(state, job, run)
    else:
        state.queue.set_status(job.span, Status.IDLE, state.now.wall)
        state.matchmaker.enqueue(job.span)


def _remove(state: State, job: Job, reason: str, subcode: int) -> None:
    run = job.run
    if job.span.status is Status.COMPLETED:
        state.queue.retire(job.span)  # It was only waiting for its outputs to be collected.
        return
    state.queue.set_status(job.span, Status.REMOVED, state.now.wall)
    job.span.remove_reason = reason
    if run and run.may_be_alive:
        runs.stop(state, run, reason)
    elif run and run.phase is not Phase.PUBLISHING:
        runs.drop(state, run)
    runs.log_after_eviction(state, job, joblog.JobAborted(reason))
    if not (run and run.may_be_alive):
        state.queue.retire(job.span)


def _force_remove(state: State, job: Job, reason: str, subcode: int) -> None:
    """The job leaves the queue now. Its run keeps its resources until it is known to be gone."""
    assert job.run is not None
    for event in job.run.owed:
        state.log(job, event)
    job.run.owed = []
    runs.stop(state, job.run, reason, gently=False)
    state.queue.retire(job.span)


_Apply = Callable[[State, Job, str, int], None]
# For each action: HTCondor's command, the statuses that it applies to, the one that it leads to, and how.
_ACTIONS: dict[Action, tuple[str, tuple[Status, ...], Status | None, _Apply]] = {
    "hold": ("condor_hold", (Status.IDLE, Status.RUNNING), Status.HELD, _hold),
    "release": ("condor_release", (Status.HELD,), None, _release),
    "remove": (
        "condor_rm",
        (Status.IDLE, Status.RUNNING, Status.HELD, Status.COMPLETED),
        Status.REMOVED,
        _remove,
    ),
    "force_remove": ("condor_rm", (Status.REMOVED,), None, _force_remove),
}


def act(state: State, caller: Caller, request: Act, job: Job, ranges: Ranges, tally: Acted) -> None:
    """Applies the request to some of a span's jobs, and counts them in `tally`."""
    command, applies_to, result, apply = _ACTIONS[request.action]
    count = sum(stop - start for start, stop in ranges)
    finishing = job.run is not None and job.run.phase is Phase.PUBLISHING
    if job.cluster.owner != caller.user and not caller.is_admin:
        if request.selection.ids or request.selection.owners:
            tally.denied += count
    elif job.span.status is result:
        tally.already_done += count
    elif job.span.status not in applies_to or (finishing and request.action == "hold"):
        tally.wrong_status += count
    else:
        reason = f"{(request.reason or f'via {command}')[:REASON_LENGTH_MAX]} (by user {caller.user})"
        for start, stop in ranges:
            span = state.queue.isolate(job.cluster.id, start, stop)
            apply(state, state.queue.job(span), reason, request.subcode)
        tally.done += count
