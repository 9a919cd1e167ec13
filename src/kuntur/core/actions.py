"""What people and policies do to jobs."""

from collections.abc import Callable
from typing import NamedTuple

from kuntur.core import checkpoints, editing, gangs, runs, values
from kuntur.core.dependents import dependents
from kuntur.core.job import Job
from kuntur.core.policy import REASON_LENGTH_MAX
from kuntur.core.selection import Ranges
from kuntur.core.state import Caller, State
from kuntur.protocol import joblog
from kuntur.protocol.api import Act, Acted, Action
from kuntur.protocol.jobs import ON_A_MACHINE, Status
from kuntur.protocol.link import Fate, Hold, HoldCode, VacateCode
from kuntur.protocol.records import Phase, Run


def can_hold(state: State, job: Job) -> bool:
    if job.span.status not in (Status.IDLE, *ON_A_MACHINE):
        return False
    if job.cluster.is_gang:
        return gangs.can_hold(state, job.cluster.id)
    return job.run is None or job.run.phase is not Phase.PUBLISHING


def hold(state: State, job: Job, why: Hold) -> None:
    if job.cluster.is_gang:
        gangs.hold(state, job.cluster.id, why)
        return
    if job.run and job.run.may_be_alive:
        runs.stop(state, job.run, why.reason, why.code, fate=Fate.HELD)
    elif job.run:
        runs.park(state, job.run)
    runs.hold(state, job, why)


def release(state: State, job: Job, reason: str) -> None:
    if job.cluster.is_gang:
        gangs.release(state, job.cluster.id, reason)
        return
    run = job.run
    job.span.release_reason = reason
    runs.log_after_eviction(state, job, joblog.JobReleased(reason))
    if run and run.phase is Phase.PARKED:
        state.queue.set_status(job.span, Status.RUNNING, state.now.wall)
        runs.deliver(state, job, run)
    else:
        runs.requeue(state, job.span)


def remove(state: State, job: Job, reason: str) -> None:
    _remove(state, job, reason)
    for node in dependents(state.queue, job):
        _remove(state, node, f"removed along with its DAG, job {job.cluster.id}.0")


def _remove(state: State, job: Job, reason: str) -> None:
    run, gently = job.run, values.boolean(job, "wantgracefulremoval", True)
    if job.cluster.is_gang:
        gangs.remove(state, job.cluster.id, reason, gently=gently)
        return
    if job.span.status is Status.COMPLETED:
        state.queue.retire(job.span)  # It was only waiting to be looked at or collected.
        return
    state.queue.set_status(job.span, Status.REMOVED, state.now.wall)
    job.span.remove_reason = reason
    if run and run.may_be_alive:
        runs.stop(state, run, reason, VacateCode.REMOVED, gently=gently, fate=Fate.REMOVED)
    elif run and run.phase is not Phase.PUBLISHING:
        runs.drop(state, run)
    runs.log_after_eviction(state, job, joblog.JobAborted(reason))
    if not (run and run.may_be_alive):
        runs.retire_removed(state, [job.span])


def vacate(state: State, job: Job, why: Hold, *, gently: bool = True) -> None:
    if job.cluster.is_gang:
        gangs.stop(state, job.cluster.id, why, gently=gently)
    elif job.run:
        runs.stop(state, job.run, why.reason, why.code, gently=gently)


def leave_behind(state: State, job: Job) -> None:
    if job.cluster.is_gang:
        gangs.leave_behind(state, job.cluster.id)
    elif job.run:
        runs.leave_behind(state, job, job.run)
    else:
        state.queue.retire(job.span)


def live_runs(state: State, job: Job) -> list[Run]:
    everyone = gangs.members_of(state, job.cluster.id) if job.cluster.is_gang else [job.run]
    return [run for run in everyone if run and run.may_be_alive]


def _force_remove(state: State, job: Job, request: Act, reason: str) -> None:
    for run in live_runs(state, job):
        runs.stop(state, run, reason, VacateCode.REMOVED, gently=False, fate=Fate.REMOVED)
    leave_behind(state, job)


def _vacate(state: State, job: Job, request: Act, reason: str) -> None:
    vacate(state, job, Hold(reason, VacateCode.USER_REQUEST), gently=request.action == "vacate")


def _suspend_or_continue(state: State, job: Job, request: Act, reason: str) -> None:
    for run in live_runs(state, job):
        run.suspension_ordered = request.action == "suspend"
        state.save(run)
        runs.order_suspension(state, run)


def _checkpoint(state: State, job: Job, request: Act, reason: str) -> None:
    for run in live_runs(state, job):
        checkpoints.request(state, run)


def _is_alive(state: State, job: Job) -> bool:
    return job.span.status in ON_A_MACHINE and bool(live_runs(state, job))


def _is_suspended(state: State, job: Job) -> bool:
    return _is_alive(state, job) and any(run.suspension_ordered for run in live_runs(state, job))


def _can_checkpoint(state: State, job: Job) -> bool:
    return _is_alive(state, job) and all(checkpoints.can_be_taken(job, run) for run in live_runs(state, job))


_Test = Callable[[State, Job], bool]


def _has(*statuses: Status) -> _Test:
    return lambda state, job: job.span.status in statuses


class _Action(NamedTuple):
    command: str
    applies_to: _Test
    apply: Callable[[State, Job, Act, str], None]
    is_done: _Test = _has()


_ACTIONS: dict[Action, _Action] = {
    "hold": _Action(
        "condor_hold",
        can_hold,
        lambda state, job, request, why: hold(state, job, Hold(why, HoldCode.USER_REQUEST, request.subcode)),
        _has(Status.HELD),
    ),
    "release": _Action(
        "condor_release", _has(Status.HELD), lambda state, job, _, why: release(state, job, why)
    ),
    "remove": _Action(
        "condor_rm",
        _has(*Status),
        lambda state, job, _, why: remove(state, job, why),
        _has(Status.REMOVED),
    ),
    "force_remove": _Action("condor_rm", _has(Status.REMOVED), _force_remove),
    "vacate": _Action("condor_vacate_job", _is_alive, _vacate),
    "vacate_fast": _Action("condor_vacate_job", _is_alive, _vacate),
    "suspend": _Action("condor_suspend", _is_alive, _suspend_or_continue, _is_suspended),
    "continue": _Action(
        "condor_continue",
        _is_suspended,
        _suspend_or_continue,
        lambda state, job: _is_alive(state, job) and not _is_suspended(state, job),
    ),
    "checkpoint": _Action("kuntur checkpoint", _can_checkpoint, _checkpoint),
    "edit": _Action("condor_qedit", _has(*Status), lambda state, job, act, _: editing.edit(state, job, act)),
}
# The others concern only the jobs that are in sight.
_REACH_LATENT_JOBS = ("remove", "edit")


def act(state: State, caller: Caller, request: Act, job: Job, ranges: Ranges, tally: Acted) -> None:
    """Applies the request to some of a span's jobs, and counts them in `tally`."""
    action = _ACTIONS[request.action]
    count = sum(stop - start for start, stop in ranges)
    if job.span.latent and request.action not in _REACH_LATENT_JOBS:
        return
    if job.cluster.owner != caller.user and not caller.is_admin:
        if request.selection.ids or request.selection.owners:
            tally.denied += count
    elif action.is_done(state, job):
        tally.already_done += count
    elif not action.applies_to(state, job):
        tally.wrong_status += count
    else:
        reason = f"{(request.reason or f'via {action.command}')[:REASON_LENGTH_MAX]} (by user {caller.user})"
        for start, stop in ranges:
            span = state.queue.isolate(job.cluster.id, start, stop)
            action.apply(state, state.queue.job(span), request, reason)
        tally.done += count
