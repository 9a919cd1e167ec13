"""The life of a run, from its start to its job's completion or return to the queue.

    STARTING -> EXECUTING -> DELIVERING -> PUBLISHING -> (completed)
                                ^   |         |
                                |   v         v
                                PARKED  (the job is held, and its results wait on the worker)

A run that transfers no files completes as soon as it exits. A job has at most one run, or one for each
node if it is a gang, and gets no other until they have been dropped.
"""

from msgspec.structs import replace

from kuntur.core import checkpoints, executions, files, nodes, policy, program, reports, tickets, values
from kuntur.core.job import Job
from kuntur.core.machine import Machine
from kuntur.core.matching import Match
from kuntur.core.state import State, Timer
from kuntur.protocol import joblog
from kuntur.protocol.courier import Discard
from kuntur.protocol.jobs import DEFAULT_REQUESTS, Status
from kuntur.protocol.link import (
    TEXT_LENGTH_MAX,
    AccountKind,
    Deliver,
    Fate,
    Forget,
    Hold,
    HoldCode,
    Recall,
    Start,
    Stop,
    Suspend,
    VacateCode,
)
from kuntur.protocol.records import Phase, Run, Setback, Span

LEASE_SECONDS_DEFAULT = 2400
LEASE_SECONDS_LEAST = 20
# A DAG loses nothing by starting again, and should not stand still for long when its head node has died.
LEASE_SECONDS_DAG = 60
SETBACKS_KEPT = 10
SETBACK_REASON_MAX = 500
# The early ends that may say something about the machine.
_MISHAPS = (VacateCode.LOST, VacateCode.WORKER_ERROR, VacateCode.NOT_STARTED, HoldCode.CANNOT_START)


def begin(state: State, job: Job, match: Match, not_before: float) -> None:
    run = create(state, job, match, not_before)
    count_start(state, match.span)
    order_start(state, state.queue.job(match.span), run)


def lease_of(state: State, job: Job) -> int:
    return max(values.whole(job, "jobleaseduration") or _default_lease(state, job), LEASE_SECONDS_LEAST)


def create(
    state: State, job: Job, match: Match, not_before: float, node: int | None = None, after: Run | None = None
) -> Run:
    span, machine = match.span, match.machine
    wall = state.now.wall
    state.counters.run += 1
    run = Run(
        id=state.counters.run,
        cluster=span.cluster,
        proc=span.start,
        owner=job.cluster.owner,
        host=machine.host,
        slot=after.slot if after else machine.free_slot(),
        allocation=match.allocation,
        lease=after.lease if after else lease_of(state, job),
        transfers=needs_transfer(state, job, machine),
        began=wall,
        account=_account_for(state, job, machine),
        claim=match.claim,
        not_before=not_before,
        node=node,
        after=after.id if after else 0,
    )
    run.resumed = run.transfers and bool(checkpoints.of(span, node))
    attach(state, run, machine)
    if after is None:
        state.matchmaker.on_started(run, state.now)
    state.save(run)
    span.allocation = run.allocation
    if not_before > wall:
        state.set_timer(state.now.steady + not_before - wall + 0.001, Timer.DEFERRED_RUN, str(run.id))
    return run


def _default_lease(state: State, job: Job) -> int:
    may_move = state.settings.has_standbys and values.whole(job, "jobuniverse") == program.SCHEDULER_UNIVERSE
    return LEASE_SECONDS_DAG if may_move else LEASE_SECONDS_DEFAULT


def count_start(state: State, span: Span) -> None:
    span.runs += 1
    mark_running(state, span, int(state.now.wall))


def mark_running(state: State, span: Span, wall: int) -> None:
    state.meters.queue_wait.observe(wall - span.entered)
    state.queue.set_status(span, Status.RUNNING, wall)
    _date_start(span, wall)


def _as_running(job: Job, wall: int) -> Job:
    """A job on deck, as its program is to see it."""
    span = replace(job.span, status=Status.RUNNING, last_status=int(Status.IDLE), entered=wall)
    _date_start(span, wall)
    return Job(job.cluster, span, job.run)


def _date_start(span: Span, wall: int) -> None:
    span.first_start = span.first_start or wall
    span.last_start, span.current_start = span.current_start, wall


def on_deferral_timer(state: State, key: str) -> None:
    run = state.runs.get(int(key))
    if run and run.phase is Phase.STARTING and run.stop_reason is None and (job := state.queue.job_of(run)):
        order_start(state, job, run)


def attach(state: State, run: Run, machine: Machine) -> None:
    """The caller tells the matchmaker."""
    state.runs[run.id] = run
    state.head_runs += machine.serves_head
    machine.occupy(run)
    if run.node is not None:
        state.queue.gang_runs.setdefault(run.cluster, {})[run.id] = run
        state.restless_gangs[run.cluster] = None
    elif span := state.queue.span_of(run):
        state.queue.current_runs[run.cluster, run.proc] = run
        if run.phase is Phase.EXECUTING:
            span.usage = run.usage  # The stored span may be older than the stored run.


def _account_for(state: State, job: Job, machine: Machine) -> AccountKind:
    """A name means the same person on two machines only if they say that they share a UID domain."""
    if not state.settings.multi_user:
        return AccountKind.WORKER
    if machine.serves_head:
        return AccountKind.OWNER
    shares_accounts = values.string(machine.scope, "uiddomain").lower() == state.settings.uid_domain.lower()
    return AccountKind.OWNER if values.boolean(job, "runasowner", shares_accounts) else AccountKind.SLOT


def needs_transfer(state: State, job: Job, machine: Machine) -> bool:
    if machine.serves_head and not job.is_spooled:
        return False
    choice = "YES" if job.is_spooled else values.string(job, "shouldtransferfiles", "IF_NEEDED").upper()
    if choice != "IF_NEEDED":
        return choice != "NO"
    here = values.string(job, "filesystemdomain").lower()
    there = values.string(machine.scope, "filesystemdomain").lower()
    is_apart = here != there or _account_for(state, job, machine) is AccountKind.SLOT
    return is_apart or files.names_urls(job)


def order_start(state: State, job: Job, run: Run) -> None:
    if state.now.wall < run.not_before or state.counters.wait:
        return
    machine = state.machines[run.host.life]
    ticket = tickets.ticket_for(state, run.id) if run.transfers else None
    if not run.after:
        note_input_began(state, job, run)
    start = Start(
        run.id,
        run.owner,
        run.slot,
        run.allocation,
        (_as_running(job, int(run.began)) if run.after else job).ad(),
        ticket,
        run.lease,
        machine.stamp,
        run.account,
        run.resumed,
        run.allocation.memory if _is_limit(state, job, machine, "RequestMemory") else 0,
        run.allocation.disk if _is_limit(state, job, machine, "RequestDisk") else 0,
        run.claim.assigned,
        tickets.ticket_for(state, run.id, tickets.CHIRP),
        waits=run.node is not None,
        environment={} if run.node is None else nodes.environment(state, run),
        after=run.after,
    )
    state.order(machine.link, start)


def note_input_began(state: State, job: Job, run: Run) -> None:
    """Not left until the worker shows its ticket, so that the grant need not wait for another commit."""
    if run.transfers and not run.input_began and run.node is None:
        run.input_began = True
        state.save(run)
        state.log(job, joblog.FileTransfer(output=False, finished=False, address=run.host.address))


def _is_limit(state: State, job: Job, machine: Machine, request: str) -> bool:
    """A default is nobody's estimate, and files that never stated a request must run as they always have."""
    key = request.lower()
    is_stated = job.text(key) != DEFAULT_REQUESTS[request] or f"{key}isstated" in job.cluster.keys
    return (is_stated or state.settings.policy.enforce_default_requests) and not machine.serves_head


def stop(
    state: State, run: Run, reason: str, code: int, *, gently: bool = True, fate: Fate = Fate.VACATED
) -> None:
    if run.stop_reason is None:
        run.stop_reason, run.stop_code = reason, code
    run.stop_gently = run.stop_gently and gently
    run.fate = run.fate if fate is Fate.VACATED else fate
    state.save(run)
    order_stop(state, run)


def order_stop(state: State, run: Run) -> None:
    state.order(state.machines[run.host.life].link, Stop(run.id, run.stop_gently, run.fate))


def recall(state: State, run: Run) -> None:
    """Unlike `stop`, this leaves a run alone if it has begun."""
    if run.after:
        state.order(state.machines[run.host.life].link, Recall(run.id))


def order_suspension(state: State, run: Run) -> None:
    state.order(state.machines[run.host.life].link, Suspend(run.id, run.suspension_ordered))


def log_after_eviction(state: State, job: Job, event: joblog.AnyEvent) -> None:
    """Readers take "held" to mean that the program has stopped, so the entry waits until it has."""
    if job.run and job.run.may_be_alive and job.run.stop_reason is not None:
        job.run.owed.append(event)
        state.save(job.run)
    else:
        state.log(job, event)


def lend(state: State, run: Run) -> None:
    """Frees the resources of a run that will never begin, though one of its processes cannot die yet."""
    _free(state, run)
    run.lent = True
    state.save(run)


def _free(state: State, run: Run) -> None:
    if run.holds_resources:
        machine = state.machines[run.host.life]
        machine.vacate(run)
        state.matchmaker.on_freed(run, machine, state.now)


def leave_behind(state: State, job: Job, run: Run) -> None:
    """A removed job leaves the queue now. Its run keeps its resources until it is known to be gone."""
    for event in run.owed:
        state.log(job, event)
    run.owed = []
    state.save(run)
    state.queue.retire(job.span)


def retire_removed(state: State, spans: list[Span]) -> None:
    """Takes one span, or a gang's procs, for which the first speaks."""
    if not policy.stays_when_removed(state.queue.job(spans[0]), state.now.wall):
        for span in spans:
            state.queue.retire(span)


def settle(state: State, job: Job | None, run: Run, ended: float) -> None:
    """Frees the resources of a run whose processes are gone, and charges them to its job."""
    executions.note_suspension(state, job, run, False)
    _free(state, run)
    tickets.end_chirping(state, run)
    run.phase, run.ended = Phase.DELIVERING, ended
    if job:
        span, seconds = job.span, round(ended - run.began, 3)
        if run.node is None:
            span.last_host = run.slot_name
            span.last_wall_seconds = seconds
            span.wall_seconds += seconds
        span.slot_seconds += seconds * run.allocation.cpus
        span.bytes_received = min(span.bytes_received + run.usage.bytes_received, 1 << 62)
        span.total_cpu = joblog.CpuTime(
            span.total_cpu.user + run.usage.user_seconds, span.total_cpu.system + run.usage.system_seconds
        )
        state.queue.touch(span)
    else:
        state.meters.lost_core_seconds += (ended - run.began) * run.allocation.cpus


def lose(state: State, run: Run, reason: str) -> None:
    """Gives up on a run whose processes are certainly gone and whose results will never come."""
    if run.phase is Phase.PUBLISHING:
        return  # The results are here already.
    job = state.queue.job_of(run)
    if run.after:
        run.began = state.now.wall  # It may have run, but is not charged for its time on deck.
    if run.may_be_alive:
        settle(state, job, run, max(run.executed or run.began, state.now.wall))
    if job and run.disconnected and run.phase is not Phase.PARKED:
        state.log(job, joblog.ReconnectFailed(reason, run.slot_name))
    if job and run.node is not None:
        nodes.note_loss(state, job, run, Hold(reason, VacateCode.LOST))
        drop(state, run)
    elif run.phase is Phase.PARKED:
        if job:
            state.meters.count_work(job, 0.0)
        drop(state, run)
    else:
        evict(state, job, run, Hold(reason, VacateCode.LOST))


def evict(state: State, job: Job | None, run: Run, cause: Hold, exit: joblog.Exit | None = None) -> None:
    """The job goes back in line, unless it has been held or removed. With `exit`, it ended by itself."""
    end_early(state, job, run, cause, exit)
    if job and job.span.status is Status.REMOVED:
        retire_removed(state, [job.span])
    elif job and job.span.status is not Status.HELD:
        requeue(state, job.span)


def end_early(state: State, job: Job | None, run: Run, cause: Hold, exit: joblog.Exit | None = None) -> None:
    """Drops a run that does not complete its job. What becomes of the job is left to the caller."""
    drop(state, run)
    if cause.code in _MISHAPS:
        state.chronicle.note_failure(run, cause.reason, state.now)
    if job is None:
        return
    job.run = None
    span = job.span
    state.log(job, joblog.JobEvicted(reports.of_run(job, run), cause.reason, exit))
    for event in run.owed:
        state.log(job, event)
    note_setback(state, span, run.slot_name, run.id, run.began, cause)


def note_setback(state: State, span: Span, slot: str, first_run: int, began: float, cause: Hold) -> None:
    seconds = span.last_wall_seconds or 0.0
    is_saved = span.checkpoints and span.checkpoints[0].run >= first_run
    kept = max(0.0, min(span.checkpoints[0].time + 1 - began, seconds)) if is_saved else 0.0
    brief = replace(cause, reason=cause.reason[:SETBACK_REASON_MAX])
    setback = Setback(slot, int(began), seconds, kept, brief)
    span.setbacks = (setback, *span.setbacks)[:SETBACKS_KEPT]
    span.vacates += 1
    keep_work(state, span, kept)
    state.queue.touch(span)


def keep_work(state: State, span: Span, seconds: float) -> None:
    """This much of the job's latest run counts towards its result."""
    span.committed_seconds += seconds
    state.meters.count_work(state.queue.job(span), seconds)


def requeue(state: State, span: Span) -> None:
    if span.status is not Status.IDLE:
        state.queue.set_status(span, Status.IDLE, state.now.wall)
    state.matchmaker.enqueue(span)


def hold(state: State, job: Job, problem: Hold) -> None:
    log_after_eviction(state, job, mark_held(state, job.span, problem))


def mark_held(state: State, span: Span, problem: Hold) -> joblog.JobHeld:
    state.queue.set_status(span, Status.HELD, state.now.wall)
    # A reason that we have added to must still be one that the store will load.
    span.hold = problem = replace(problem, reason=problem.reason[:TEXT_LENGTH_MAX])
    span.holds += 1
    span.hold_codes = span.hold_codes | {problem.code: span.hold_codes.get(problem.code, 0) + 1}
    return joblog.JobHeld(problem.reason, problem.code, problem.subcode)


def deliver(state: State, job: Job, run: Run) -> None:
    run.phase, run.parked = Phase.DELIVERING, None
    run.delivery += 1
    state.save(run)
    if run.node is None:
        state.log(job, joblog.FileTransfer(output=True, finished=False))
    state.order(state.machines[run.host.life].link, Deliver(run.id, run.delivery))


def park(state: State, run: Run) -> None:
    run.phase, run.parked = Phase.PARKED, state.now.wall
    state.save(run)


def drop(state: State, run: Run) -> None:
    assert not run.may_be_alive
    machine = state.machines[run.host.life]
    del state.runs[run.id]
    state.head_runs -= machine.serves_head
    machine.forget(run)
    state.queue.current_runs.pop((run.cluster, run.proc), None)
    if run.node is not None:
        del state.queue.gang_runs[run.cluster][run.id]
        if not state.queue.gang_runs[run.cluster]:
            del state.queue.gang_runs[run.cluster]
        state.restless_gangs[run.cluster] = None
    state.journal.changes.runs[run.id] = None
    state.order(machine.link, Forget(run.id))
    state.has_abandoned_transfers |= run.transfers and run.phase is not Phase.PUBLISHING
    # No sooner: a run's deliveries share their temporaries, and a slow Discard would delete the next one's.
    if run.manifest and run.phase is not Phase.PUBLISHING:
        state.effects.append(Discard(run.owner, run.manifest.renames, run.manifest.in_s3))
