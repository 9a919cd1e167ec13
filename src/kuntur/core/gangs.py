"""Parallel jobs: all the procs of one cluster, whose nodes start together and end together.

Events only note what happened to a node. `advance` then compares the gang with what it should be.
"""

from msgspec.structs import replace

from kuntur.classad.engine import TextScope, quote
from kuntur.core import checkpoints, files, nodes, policy, reports, runs, values
from kuntur.core.job import Job
from kuntur.core.matching import GangMatch
from kuntur.core.policy import Deed
from kuntur.core.state import State
from kuntur.protocol import joblog
from kuntur.protocol.jobs import NODE_MARK, Ad, Status
from kuntur.protocol.link import Fate, Go, Hold, VacateCode
from kuntur.protocol.records import Gang, Phase, Run, Span


def begin(state: State, match: GangMatch, not_before: float) -> None:
    spans = state.queue.procs_of(match.cluster)
    gang = spans[0].gang = Gang(state.counters.run + 1, state.now.wall)
    checkpoints.align(state, spans)
    streams: dict[bytes, int] = {}
    created = []
    for node, each in enumerate(match.nodes):
        job = state.queue.job(each.span)
        attributes = _own_attributes(job, each.claim.attributes, node, streams)
        created.append(
            runs.create(
                state, job, each._replace(claim=replace(each.claim, attributes=attributes)), not_before, node
            )
        )
        gang.slots.append(created[-1].slot_name)
        if each.hold and not gang.problem:
            gang.problem = gang.setback = each.hold
    for span in spans:
        span.usage = span.exit = None
        runs.count_start(state, span)
    for run in created if gang.setback is None else ():
        job_of_node = state.queue.job_of(run)
        assert job_of_node is not None
        runs.order_start(state, job_of_node, run)


def _own_attributes(job: Job, claimed: Ad, node: int, streams: dict[bytes, int]) -> Ad:
    """`streams` has the first node to write to each file."""
    ad = job.ad() | claimed
    own = claimed | {
        name: text.replace(NODE_MARK, str(node))
        for name, text in ad.items()
        if NODE_MARK in text and name.lower() != "userlog"
    }
    scope = TextScope(ad | own)
    for key in ("out", "err"):
        # Otherwise the last node to end would replace all the others' output with its own.
        if (path := files.path_of(scope, key)) != files.NULL and streams.setdefault(path, node) != node:
            own[job.spelling(key)] = quote(f"{values.string(scope, key)}.{node}")
    return own | {"Node": str(node)}


def on_ready(state: State, run: Run) -> None:
    if run.node is None or run.phase is not Phase.STARTING or state.queue.job_of(run) is None:
        return
    gang = nodes.leader(state, run.cluster).gang
    if gang and gang.is_released and run.stop_reason is None:
        state.order(state.machines[run.host.life].link, Go(run.id))
    elif not run.is_ready:
        run.is_ready = True
        state.restless_gangs[run.cluster] = None


def on_timer(state: State, key: str) -> None:
    """A node's grace is over."""
    if (run := state.runs.get(int(key))) and run.may_be_alive and run.stop_reason is None:
        runs.stop(state, run, nodes.FINISHED, VacateCode.SCHEDULER, fate=Fate.FINISHED)


def advance_all(state: State) -> None:
    while state.restless_gangs:
        cluster = next(iter(state.restless_gangs))
        if cluster in state.queue.clusters:
            _advance(state, cluster)
        del state.restless_gangs[cluster]


def _advance(state: State, cluster: int) -> None:
    leader = nodes.leader(state, cluster)
    if (gang := leader.gang) is None or gang.ended is not None:
        return
    if gang.setback:
        _wind_up(state, gang.setback, members_of(state, cluster))
    elif not gang.is_released:
        _release_if_ready(state, cluster, members_of(state, cluster))
    members = members_of(state, cluster)
    # One node that stands still holds up all the others.
    _set_suspended(state, leader, any(run.suspended is not None for run in members))
    if leader.status is Status.REMOVED and not any(run.may_be_alive for run in members):
        _end_without_waiting(state, members)  # Renames may hang for ever.
        _conclude(state, cluster, gang)
    elif not members:
        _conclude(state, cluster, gang)
    elif leader.status is Status.RUNNING and all(run.phase is Phase.PARKED for run in members):
        assert gang.undeliverable is not None
        _mark_held(state, cluster, gang.undeliverable)


def _release_if_ready(state: State, cluster: int, members: list[Run]) -> None:
    if all(run.is_ready and run.stop_reason is None for run in members):
        nodes.changing(state, cluster).is_released = True
        for run in members:
            state.order(state.machines[run.host.life].link, Go(run.id))


def _wind_up(state: State, setback: Hold, members: list[Run]) -> None:
    for run in members:
        if run.may_be_alive:
            if run.stop_reason is None:
                runs.stop(state, run, setback.reason, setback.code)
        elif run.phase is not Phase.PUBLISHING and (job := state.queue.job_of(run)):
            nodes.end_as_it_exited(state, job, run, nodes.NOT_KEPT)
            runs.drop(state, run)


def _end_without_waiting(state: State, members: list[Run]) -> None:
    """For a job that is about to leave the queue. These runs outlive it."""
    for run in members:
        job = state.queue.job_of(run)
        assert job is not None
        if run.may_be_alive:
            nodes.note_end(state, job, run, "was removed, and not waited for", failed=False)
        else:
            nodes.end_as_it_exited(state, job, run)


def _set_suspended(state: State, leader: Span, is_suspended: bool) -> None:
    if leader.status is (Status.RUNNING if is_suspended else Status.SUSPENDED):
        for span in state.queue.procs_of(leader.cluster):
            span.suspensions += is_suspended
            span.suspended_seconds += 0 if is_suspended else max(state.now.wall - span.entered, 0)
            state.queue.set_status(span, Status.SUSPENDED if is_suspended else Status.RUNNING, state.now.wall)
        _log(state, leader.cluster, joblog.JobSuspended() if is_suspended else joblog.JobUnsuspended())


def _log(state: State, cluster: int, event: joblog.AnyEvent) -> None:
    for span in state.queue.procs_of(cluster):
        state.log(state.queue.job(span), event)


def _log_after_eviction(state: State, cluster: int, event: joblog.AnyEvent) -> None:
    gang = nodes.leader(state, cluster).gang
    if gang and gang.setback and gang.ended is None:
        nodes.changing(state, cluster).owed.append(event)
    else:
        _log(state, cluster, event)


def _mark_held(state: State, cluster: int, problem: Hold) -> None:
    _set_suspended(state, nodes.leader(state, cluster), False)
    events = [runs.mark_held(state, span, problem) for span in state.queue.procs_of(cluster)]
    _log_after_eviction(state, cluster, events[0])


def _conclude(state: State, cluster: int, gang: Gang) -> None:
    """Every node is gone, and its results are home or given up."""
    spans, wall = state.queue.procs_of(cluster), state.now.wall
    gang.ended = wall
    firsts = {end.proc: end for end in sorted(gang.ends, key=lambda end: -end.node)}
    for span in spans:
        span.last_host = gang.slots[firsts[span.start].node]
        span.last_wall_seconds = round(wall - gang.began, 3)
        span.wall_seconds += span.last_wall_seconds
        span.exit = None if gang.setback else gang.exit
        span.completions += not (gang.setback or gang.problem)
        state.queue.touch(span)
    job = state.queue.job(spans[0])
    verdict = None if gang.setback or gang.problem else policy.at_exit(job, state.settings.policy, wall)
    if cause := gang.problem or gang.setback or (verdict and verdict.why):
        _evict(state, spans, gang, cause)
        if spans[0].status is Status.REMOVED:
            runs.retire_removed(state, spans)
        elif verdict and verdict.deed is Deed.REMOVE:
            remove(state, cluster, cause.reason)
        elif spans[0].status is Status.HELD:
            pass
        elif gang.problem or (verdict and verdict.deed is Deed.HOLD):
            _mark_held(state, cluster, cause)
        else:
            for span in spans:
                runs.requeue(state, span)
    else:
        _complete(state, spans, gang)


def _evict(state: State, spans: list[Span], gang: Gang, cause: Hold) -> None:
    for span in spans:
        job = state.queue.job(span)
        state.log(job, joblog.JobEvicted(reports.of_gang(job, gang, state.now.wall), cause.reason, span.exit))
        runs.note_setback(state, span, span.last_host or "", gang.first_run, gang.began, cause)
    _pay_log(state, spans[0].cluster, gang)


def _pay_log(state: State, cluster: int, gang: Gang) -> None:
    owed, gang.owed = gang.owed, []
    for event in owed:
        _log(state, cluster, event)


def _complete(state: State, spans: list[Span], gang: Gang) -> None:
    assert gang.exit is not None
    wall = state.now.wall
    for span in spans:
        runs.keep_work(state, span, span.last_wall_seconds or 0.0)
        state.queue.set_status(span, Status.COMPLETED, wall)
        job = state.queue.job(span)
        report, sent, received = reports.of_gang(job, gang, wall), span.bytes_sent, span.bytes_received
        state.log(job, joblog.JobTerminated(gang.exit, report, span.total_cpu, sent, received, int(wall)))
    if not policy.stays_in_queue(state.queue.job(spans[0]), wall):
        _retire(state, spans)


def _is_on(leader: Span) -> bool:
    return leader.gang is not None and leader.gang.ended is None


def _retire(state: State, spans: list[Span]) -> None:
    for span in spans:
        state.queue.retire(span)


def members_of(state: State, cluster: int) -> list[Run]:
    return list(state.queue.gang_runs.get(cluster, {}).values())


def stop(state: State, cluster: int, why: Hold, *, gently: bool = True, fate: Fate = Fate.VACATED) -> None:
    gang = nodes.changing(state, cluster)
    gang.setback = gang.setback or why
    for run in members_of(state, cluster):
        if run.may_be_alive:
            runs.stop(state, run, why.reason, why.code, gently=gently, fate=fate)


def can_hold(state: State, cluster: int) -> bool:
    """Not when only renames are left to do."""
    members = members_of(state, cluster)
    gang = nodes.leader(state, cluster).gang
    if gang is None or gang.ended is not None or gang.setback or any(run.may_be_alive for run in members):
        return True
    return any(run.phase is not Phase.PUBLISHING for run in members)


def hold(state: State, cluster: int, why: Hold) -> None:
    members = members_of(state, cluster)
    if any(run.may_be_alive for run in members):
        stop(state, cluster, why, fate=Fate.HELD)
    for run in members:
        if run.phase is Phase.DELIVERING:
            runs.park(state, run)
    _mark_held(state, cluster, why)


def release(state: State, cluster: int, reason: str) -> None:
    spans, members = state.queue.procs_of(cluster), members_of(state, cluster)
    _log_after_eviction(state, cluster, joblog.JobReleased(reason))
    redelivers = bool(members) and spans[0].gang is not None and spans[0].gang.setback is None
    for span in spans:
        span.release_reason = reason
        if redelivers:
            state.queue.set_status(span, Status.RUNNING, state.now.wall)
        else:
            runs.requeue(state, span)
    if redelivers:
        nodes.changing(state, cluster).undeliverable = None
    for run in members if redelivers else ():
        if run.phase is Phase.PARKED and (job := state.queue.job_of(run)):
            runs.deliver(state, job, run)


def remove(state: State, cluster: int, reason: str, *, gently: bool = True) -> None:
    spans = state.queue.procs_of(cluster)
    if spans[0].status is Status.COMPLETED:
        _retire(state, spans)
        return
    _set_suspended(state, spans[0], False)
    is_on = _is_on(spans[0])
    for span in spans:
        state.queue.set_status(span, Status.REMOVED, state.now.wall)
        span.remove_reason = reason
    if is_on:
        stop(state, cluster, Hold(reason, VacateCode.REMOVED), gently=gently, fate=Fate.REMOVED)
    _log_after_eviction(state, cluster, joblog.JobAborted(reason))
    if not is_on:
        runs.retire_removed(state, spans)


def leave_behind(state: State, cluster: int) -> None:
    """A removed gang leaves the queue now. Its runs keep their resources until they are known to be gone."""
    if _is_on(nodes.leader(state, cluster)):
        gang = nodes.changing(state, cluster)
        assert gang.setback is not None
        _wind_up(state, gang.setback, members_of(state, cluster))
        _end_without_waiting(state, members_of(state, cluster))
        _pay_log(state, cluster, gang)
    _retire(state, state.queue.procs_of(cluster))
