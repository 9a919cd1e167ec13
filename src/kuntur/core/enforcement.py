"""Applies the periodic policies: at once to a job that changes, and every second where time matters."""

from itertools import islice
from typing import NamedTuple

from kuntur.core import actions, policy
from kuntur.core.job import Job
from kuntur.core.policy import Deed, Verdict
from kuntur.core.state import State
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Span

# About 10 ms of work.
JOBS_PER_SLICE = 250
# Beyond this many kinds of job whose policy reads the time, a round takes more than a second.
JOBS_PER_SECOND = 5000


def begin_round(state: State) -> None:
    state.watch.turns_left, state.watch.jobs_left = len(state.watch.timed), JOBS_PER_SECOND


def has_work(state: State) -> bool:
    _take_changes(state)
    watch = state.watch
    return bool(watch.changed or (watch.timed and watch.turns_left > 0 and watch.jobs_left > 0))


def _take_changes(state: State) -> None:
    queue, has_system_rules = state.queue, bool(state.settings.policy.system)
    for jobs, status in queue.changed.items():
        if (cluster := queue.clusters.get(jobs[0])) and _applies(cluster.keys, status, has_system_rules):
            state.watch.changed[jobs] = (status, jobs[1])
    queue.changed.clear()


def _applies(keys: set[str], status: Status, has_system_rules: bool) -> bool:
    return status in policy.FINAL or has_system_rules or not policy.PERIODIC_KEYS.isdisjoint(keys)


def run_slice(state: State) -> None:
    """Each turn judges one stretch of jobs, so a huge sweep cannot keep other jobs' policies waiting."""
    watch, looked_at = state.watch, 0
    while looked_at < JOBS_PER_SLICE and has_work(state):
        line = watch.changed or watch.timed
        jobs = next(iter(line))
        (cluster, first, stop), (status, start) = jobs, line.pop(jobs)
        turn = _take_turn(state, cluster, start, stop, status)
        looked_at += turn.cost
        if turn.job is None and start == first:
            first = turn.end  # Jobs leave a span from its front. No later round need walk over them.
        if turn.end < stop:
            line[cluster, first, stop] = (status, turn.end)
        if line is watch.timed:
            watch.jobs_left -= turn.cost
            watch.turns_left -= turn.end == stop
            if turn.end == stop and first < stop:
                line[cluster, first, stop] = (status, first)
        elif turn.job and policy.depends_on_time(turn.job, state.settings.policy):
            watch.timed.setdefault((cluster, first, stop), (status, first))


def due_for_release(state: State, clusters: list[int]) -> int:
    """How many held jobs policy will release within a day, as far as the first few show."""
    queue, rules, count = state.queue, state.settings.policy, 0
    for number in clusters:
        if (cluster := queue.clusters.get(number)) is None or not queue.cluster_totals[number][Status.HELD]:
            continue
        if "periodicrelease" in cluster.keys or "PeriodicRelease" in rules.system:
            held = (
                span for span in queue.within(number, 0, cluster.spec.count) if span.status is Status.HELD
            )
            for span in islice(held, JOBS_PER_SLICE):
                count += span.count * policy.will_be_released(queue.job(span), rules, state.now.wall)
    return count


class _Turn(NamedTuple):
    """`job` stands for the jobs before `end`, if they still have the status."""

    end: int
    cost: int = 1
    job: Job | None = None


def _take_turn(state: State, cluster: int, start: int, stop: int, status: Status) -> _Turn:
    queue, rules = state.queue, state.settings.policy
    if (span := next(queue.within(cluster, start, stop), None)) is None:
        return _Turn(stop)
    start, stop = max(start, span.start), min(stop, span.stop)
    if span.status is not status or span.latent:
        return _Turn(stop)
    job = queue.job(span)
    verdict, end = job.stretch(start, stop, lambda job: policy.periodic(job, rules, state.now.wall))
    cost = end - start if job.varied else 1
    if verdict:
        span = queue.isolate(cluster, start, end)
        _carry_out(state, span, verdict)
    has_left = verdict is not None and (span.status is not status or verdict.deed is Deed.LET_GO)
    return _Turn(end, cost, None if has_left else job)


def _carry_out(state: State, span: Span, verdict: Verdict) -> None:
    job = state.queue.job(span)
    if verdict.deed is Deed.HOLD and actions.can_hold(state, job):
        actions.hold(state, job, verdict.why)
    elif verdict.deed is Deed.RELEASE:
        actions.release(state, job, verdict.why.reason)
    elif verdict.deed is Deed.REMOVE:
        actions.remove(state, job, verdict.why.reason)
    elif verdict.deed is Deed.LET_GO:
        actions.leave_behind(state, job)
    elif verdict.deed is Deed.VACATE:
        actions.vacate(state, job, verdict.why)
