"""Applies the periodic policies: at once to a job that changes, and every second where time matters."""

from kuntur.core import actions, policy
from kuntur.core.policy import Deed, Verdict
from kuntur.core.state import Jobs, State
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
    return status is Status.COMPLETED or has_system_rules or not policy.PERIODIC_KEYS.isdisjoint(keys)


def run_slice(state: State) -> None:
    watch, looked_at = state.watch, 0
    while looked_at < JOBS_PER_SLICE and has_work(state):
        is_timed = not watch.changed
        line = watch.timed if is_timed else watch.changed
        jobs = next(iter(line))
        cost = _take_turn(state, jobs, *line.pop(jobs), is_timed=is_timed)
        looked_at += cost
        if is_timed:
            watch.jobs_left -= cost
            watch.turns_left -= watch.timed.get(jobs, (None, jobs[1]))[1] == jobs[1]


def _take_turn(state: State, jobs: Jobs, status: Status, start: int, *, is_timed: bool) -> int:
    """Judges one stretch, and puts the rest at the back of the line. Returns how many jobs it looked at."""
    (cluster, first, stop), queue, rules = jobs, state.queue, state.settings.policy
    line = state.watch.timed if is_timed else state.watch.changed
    span = next(queue.within(cluster, start, stop), None)
    if span is None:
        if is_timed and start > first:
            line[jobs] = (status, first)
        return 1
    begin, end, cost = max(start, span.start), min(stop, span.stop), 1
    is_current = span.status is status and not span.latent
    if is_current:
        job = queue.job(span)
        verdict, end = job.stretch(begin, end, lambda job: policy.periodic(job, rules, state.now.wall))
        cost = end - begin if job.varied else 1
        if verdict:
            _carry_out(state, queue.isolate(cluster, begin, end), verdict)
            is_current = False
        elif not is_timed and policy.depends_on_time(job, rules):
            state.watch.timed[cluster, begin, end] = (status, begin)
    if not is_current and start == first:
        # Jobs leave a span from its front, so this keeps a round from walking over those that have.
        jobs = (cluster, end, stop)
    if end < stop or (is_timed and jobs[1] < stop):
        line[jobs] = (status, end if end < stop else jobs[1])
    return cost


def _carry_out(state: State, span: Span, verdict: Verdict) -> None:
    job = state.queue.job(span)
    if verdict.deed is Deed.HOLD and actions.can_hold(job):
        actions.hold(state, job, verdict.why)
    elif verdict.deed is Deed.RELEASE:
        actions.release(state, job, verdict.why.reason)
    elif verdict.deed in (Deed.REMOVE, Deed.LET_GO):
        actions.remove(state, job, verdict.why.reason)
    elif verdict.deed is Deed.VACATE:
        actions.vacate(state, job, verdict.why)
