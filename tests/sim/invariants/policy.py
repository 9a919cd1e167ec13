"""Limits hold on the machines themselves, and a job's policy does what it says."""

from kuntur.protocol import joblog
from tests.sim.invariants.excuses import where

PAIRS = ((joblog.JobHeld, joblog.JobReleased), (joblog.JobSuspended, joblog.JobUnsuspended))


def _alive(world):
    return [process for host in world.hosts for process in host.processes]


def limit_holds(world, process):
    if process.job.submission.is_limited:
        users = [other for other in _alive(world) if other.job.submission.is_limited]
        if len(users) > world.plan.limit:
            yield f"the limit is {world.plan.limit}, and these run: {', '.join(map(where, users))}"


def throttle_holds(world, process):
    submission = process.job.submission
    if submission.is_throttled and not any("force_remove" in job.asked for job in submission.jobs):
        for other in _alive(world):
            if other.job.submission is submission and other is not process:
                yield f"{where(process)} began beside {where(other)}, with max_materialize = 1"


def completions_are_counted(world, job, event):
    if isinstance(event, joblog.JobTerminated):
        due = job.submission.completions(job)
        evictions = [each.reason for each in job.log if isinstance(each, joblog.JobEvicted)]
        retries = sum("OnExitRemove" in reason for reason in evictions)
        leader = (job.submission if job.submission.is_gang else job).parts[0]
        finished = sum(process.has_finished for process in leader.processes)
        # A job that is held as it exits has completed once.
        if finished < due or not due - job.submission.is_held_once <= retries + 1 <= due:
            yield f"{job.name} had to complete {due} times, finished {finished}, and was retried {retries}"


def states_alternate(world, job, event):
    for pair in PAIRS:
        if isinstance(event, pair):
            earlier = sum(isinstance(each, pair) for each in job.log)
            if not isinstance(event, pair[earlier % 2]):
                yield f"{job.name} has {type(event).__name__} out of turn"


def nothing_stays_taken(world):
    state = world.scheduler.state
    market = state.matchmaker.market
    taken = {
        "reservations": market.reservations.on or market.reservations.for_gang,
        "limits": market.limits.in_use or market.limits.lines,
        "gangs": state.queue.gang_runs,
        "stalled jobs": state.stalled,
        "machines": [each.host.name for each in state.machines.values() if each.runs or each.slots],
    }
    yield from (f"the scheduler still has {what}: {left}" for what, left in taken.items() if left)
