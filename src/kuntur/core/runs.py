"""The life of a run, from its start to its job's completion or return to the queue.

    STARTING -> EXECUTING -> DELIVERING -> PUBLISHING -> (completed)
                                ^   |         |
                                |   v         v
                                PARKED  (the job is held, and its results wait on the worker)

A run that transfers no files completes as soon as it exits. A job has at most one run, and gets no
other until that one has been dropped.
"""

import hmac
import signal

from msgspec.structs import replace

from kuntur.core import spool, values
from kuntur.core.job import Job
from kuntur.core.machine import Machine
from kuntur.core.matching import Match
from kuntur.core.state import State
from kuntur.protocol import joblog
from kuntur.protocol.courier import Discard
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import (
    TEXT_LENGTH_MAX,
    AccountKind,
    Cause,
    Deliver,
    Ended,
    Execution,
    Forget,
    Hold,
    Start,
    Stop,
)
from kuntur.protocol.records import Phase, Run

LEASE_SECONDS_DEFAULT = 2400
LEASE_SECONDS_LEAST = 20

EVICTION_REASONS = {
    Cause.LEASE_EXPIRED: "The worker ended the job when its lease ran out, having lost touch with the pool",
    Cause.WORKER_LEAVING: "The worker was shut down",
    Cause.KEEPER_LOST: "The worker's keeper process died or stopped answering",
}


def begin(state: State, match: Match) -> None:
    span, machine = match.span, match.machine
    wall = state.now.wall
    job = state.queue.job(span)
    account = _account_for(state, job, machine)
    state.counters.run += 1
    run = job.run = Run(
        id=state.counters.run,
        cluster=span.cluster,
        proc=span.start,
        owner=job.cluster.owner,
        host=machine.host,
        slot=machine.free_slot(),
        allocation=match.allocation,
        lease=max(values.whole(job, "jobleaseduration") or LEASE_SECONDS_DEFAULT, LEASE_SECONDS_LEAST),
        transfers=_needs_transfer(job, machine, account),
        began=wall,
        account=account,
        claim=match.claim,
    )
    attach(state, run, machine)
    state.save(run)
    state.queue.set_status(span, Status.RUNNING, wall)
    span.runs += 1
    span.first_start = span.first_start or int(wall)
    span.last_start, span.current_start = span.current_start, int(wall)
    span.allocation = run.allocation
    order_start(state, job, run)


def attach(state: State, run: Run, machine: Machine) -> None:
    state.runs[run.id] = run
    machine.occupy(run)
    if run.may_be_alive:
        state.matchmaker.on_started(run, state.now)
    if state.queue.job_of(run):
        state.queue.current_runs[run.cluster, run.proc] = run


def _account_for(state: State, job: Job, machine: Machine) -> AccountKind:
    """A name means the same person on two machines only if they say that they share a UID domain."""
    if not state.settings.multi_user:
        return AccountKind.WORKER
    shares_accounts = values.string(machine.scope, "uiddomain").lower() == state.settings.uid_domain.lower()
    return AccountKind.OWNER if values.boolean(job, "runasowner", shares_accounts) else AccountKind.SLOT


def _needs_transfer(job: Job, machine: Machine, account: AccountKind) -> bool:
    choice = (
        "YES" if spool.is_spooled(job) else values.string(job, "shouldtransferfiles", "IF_NEEDED").upper()
    )
    if choice != "IF_NEEDED":
        return choice != "NO"
    here = values.string(job, "filesystemdomain").lower()
    return account is AccountKind.SLOT or here != values.string(machine.scope, "filesystemdomain").lower()


def ticket_for(state: State, run: int) -> str:
    return f"{run}.{hmac.digest(state.settings.secret, str(run).encode(), 'sha256').hex()}"


def order_start(state: State, job: Job, run: Run) -> None:
    machine = state.machines[run.host.life]
    ticket = ticket_for(state, run.id) if run.transfers else None
    start = Start(
        run.id,
        run.owner,
        run.slot,
        run.allocation,
        job.ad() | run.claim.attributes,
        ticket,
        run.lease,
        machine.stamp,
        run.account,
        assigned=run.claim.assigned,
    )
    state.order(machine.link, start)


def stop(state: State, run: Run, reason: str, *, gently: bool = True) -> None:
    run.stop_reason = run.stop_reason or reason
    run.stop_gently = run.stop_gently and gently
    state.save(run)
    state.order(state.machines[run.host.life].link, Stop(run.id, run.stop_gently))


def log_after_eviction(state: State, job: Job, event: joblog.AnyEvent) -> None:
    """Readers take "held" to mean that the program has stopped, so the entry waits until it has."""
    if job.run and job.run.may_be_alive and job.run.stop_reason is not None:
        job.run.owed.append(event)
        state.save(job.run)
    else:
        state.log(job, event)


def on_running(state: State, run: Run, execution: Execution) -> None:
    if not run.may_be_alive:
        return
    job = state.queue.job_of(run)
    grew = execution.usage.memory_mib > run.usage.memory_mib
    _note_execution(state, job, run, execution)
    if job and grew:
        resident = run.usage.resident_kib
        state.log(job, joblog.ImageSizeUpdated(resident, run.usage.memory_mib, resident))


def _note_execution(state: State, job: Job | None, run: Run, execution: Execution) -> None:
    first_word = run.phase is Phase.STARTING
    run.phase, run.usage = Phase.EXECUTING, execution.usage
    state.save(run)
    if first_word:
        run.executed = max(run.began, state.now.wall - execution.age)
    if job is None:
        return
    job.span.usage = run.usage
    state.queue.touch(job.span)
    if first_word and run.executed is not None:
        job.span.starts += 1
        job.span.executing_since = int(run.executed)
        if run.input_began:
            state.log(job, joblog.FileTransfer(output=False, finished=True))
        size = run.allocation
        provisioned = {"Cpus": size.cpus, "Disk": size.disk, "Memory": size.memory}
        state.log(job, joblog.JobExecuting(run.host.address, run.slot_name, execution.scratch, provisioned))


def on_ended(state: State, run: Run, report: Ended) -> None:
    if not run.may_be_alive:
        return
    job = state.queue.job_of(run)
    if report.execution:
        _note_execution(state, job, run, report.execution)
    _settle(state, job, run, max(run.executed or run.began, state.now.wall - report.age))
    if job is None or job.span.status is not Status.RUNNING:
        evict(state, job, run, run.stop_reason or "")
    elif report.cause is Cause.EXITED and report.exit:
        run.exit = job.span.exit = report.exit
        if run.transfers:
            deliver(state, job, run)
        else:
            complete(state, job, run)
    elif report.cause is Cause.COULD_NOT_START and report.hold:
        problem = report.hold
        state.log(job, joblog.RemoteError(run.slot_name, problem.reason, problem.code, problem.subcode))
        evict(state, job, run, "", replace(problem, reason=f"Error from {run.slot_name}: {problem.reason}"))
    else:
        evict(state, job, run, EVICTION_REASONS.get(report.cause) or run.stop_reason or "")


def _settle(state: State, job: Job | None, run: Run, ended: float) -> None:
    """Frees the resources of a run whose processes are gone, and charges them to its job."""
    machine = state.machines[run.host.life]
    machine.vacate(run)
    state.matchmaker.on_freed(run, machine, state.now)
    run.phase, run.ended = Phase.DELIVERING, ended
    if job:
        span, seconds = job.span, round(ended - run.began, 3)
        span.last_host = run.slot_name
        span.last_wall_seconds = seconds
        span.wall_seconds += seconds
        span.slot_seconds += seconds * run.allocation.cpus
        span.bytes_received = min(span.bytes_received + run.usage.bytes_received, 1 << 62)
        span.total_cpu = joblog.CpuTime(
            span.total_cpu.user + run.usage.user_seconds, span.total_cpu.system + run.usage.system_seconds
        )
        state.queue.touch(span)


def lose(state: State, run: Run, reason: str) -> None:
    """Gives up on a run whose processes are certainly gone and whose results will never come."""
    if run.phase is Phase.PUBLISHING:
        return  # The results are here already.
    job = state.queue.job_of(run)
    if run.may_be_alive:
        _settle(state, job, run, max(run.executed or run.began, state.now.wall))
    if run.phase is Phase.PARKED:
        drop(state, run)
        return
    if job and run.disconnected:
        state.log(job, joblog.ReconnectFailed(reason, run.slot_name))
    evict(state, job, run, reason)


def evict(state: State, job: Job | None, run: Run, reason: str, problem: Hold | None = None) -> None:
    drop(state, run)
    if job is None:
        return
    job.run = None
    span = job.span
    state.log(job, joblog.JobEvicted(_report(job, run), problem.reason if problem else reason))
    for event in run.owed:
        state.log(job, event)
    if span.status is Status.REMOVED:
        state.queue.retire(span)
    elif problem:
        hold(state, job, problem)
    elif span.status is not Status.HELD:
        if span.status is Status.RUNNING:
            state.queue.set_status(span, Status.IDLE, state.now.wall)
        state.matchmaker.enqueue(span)


def hold(state: State, job: Job, problem: Hold) -> None:
    state.queue.set_status(job.span, Status.HELD, state.now.wall)
    # A reason that we have added to must still be one that the store will load.
    job.span.hold = problem = replace(problem, reason=problem.reason[:TEXT_LENGTH_MAX])
    job.span.holds += 1
    log_after_eviction(state, job, joblog.JobHeld(problem.reason, problem.code, problem.subcode))


def deliver(state: State, job: Job, run: Run) -> None:
    run.phase, run.parked = Phase.DELIVERING, None
    run.delivery += 1
    state.save(run)
    state.log(job, joblog.FileTransfer(output=True, finished=False))
    state.order(state.machines[run.host.life].link, Deliver(run.id, run.delivery))


def park(state: State, run: Run) -> None:
    run.phase, run.parked = Phase.PARKED, state.now.wall
    state.save(run)


def complete(state: State, job: Job, run: Run) -> None:
    assert run.exit is not None and run.ended is not None
    span = job.span
    span.completions += 1
    span.committed_seconds += span.last_wall_seconds or 0.0
    state.queue.set_status(span, Status.COMPLETED, state.now.wall)
    event = joblog.JobTerminated(
        run.exit, _report(job, run), span.total_cpu, span.bytes_sent, span.bytes_received, int(run.ended)
    )
    state.log(job, event)
    drop(state, run)
    if not spool.is_spooled(job):
        state.queue.retire(span)


def drop(state: State, run: Run) -> None:
    assert not run.may_be_alive
    machine = state.machines[run.host.life]
    del state.runs[run.id]
    machine.forget(run)
    state.queue.current_runs.pop((run.cluster, run.proc), None)
    state.journal.changes.runs[run.id] = None
    state.order(machine.link, Forget(run.id))
    # No sooner: a run's deliveries share their temporaries, and a slow Discard would delete the next one's.
    if run.manifest and run.phase is not Phase.PUBLISHING:
        state.effects.append(Discard(run.owner, run.manifest.renames))


def outcome(exit: joblog.Exit) -> str:
    if not exit.by_signal:
        return f"exited with code {exit.code}"
    names = {number.value: f" ({number.name})" for number in signal.Signals}
    return f"was killed by signal {exit.code}{names.get(exit.code, '')}"


def _report(job: Job, run: Run) -> joblog.RunReport:
    assert run.ended is not None
    usage, size = run.usage, run.allocation
    executing = None if run.executed is None else run.ended - run.executed
    cpus = (usage.user_seconds + usage.system_seconds) / executing if executing else None
    rows = [
        joblog.Resource("Cpus", cpus, values.whole(job, "requestcpus"), size.cpus),
        joblog.Resource("Disk", values.whole(job, "diskusage"), values.whole(job, "requestdisk"), size.disk),
        joblog.Resource("Memory", usage.memory_mib, values.whole(job, "requestmemory"), size.memory),
    ]
    return joblog.RunReport(
        usage.cpu,
        run.manifest.size if run.manifest and run.phase is Phase.PUBLISHING else 0,
        usage.bytes_received,
        rows,
        None if executing is None else int(executing),
        int(run.ended - run.began),
    )
