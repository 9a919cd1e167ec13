"""Queues very short jobs ahead on a worker, so that a slot need not stand empty for a commit after each.

A run on deck is committed and leased like any other, but holds nothing, and its job is still idle. It is
`after` one other run. The worker begins it in that run's slot only if that one exits with 0, and returns it
if that takes more than a moment. So a match is never older than that moment, whatever happens meanwhile.
"""

from kuntur.core import gates, runs
from kuntur.core.machine import Machine
from kuntur.core.matching import Match
from kuntur.core.state import State
from kuntur.protocol import link as wire
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Phase, Run

# A slot has at most this much work on deck, to judge by its last job.
WORK_SECONDS = 0.1
RUNS_MAX = 32


def top_up(state: State) -> None:
    """Call it only when all that can start has started, so that no other machine could have these jobs."""
    slots, state.brisk_slots = state.brisk_slots, {}
    for (machine, slot), (cluster, wanted) in slots.items():
        line = machine.on_deck.get(slot)
        last, missing = line[-1] if line else machine.slots.get(slot), wanted - len(line or ())
        if last is None or last.cluster != cluster or state.queue.traffic.is_stuck:
            continue
        for match in state.matchmaker.successors(last, machine, missing, state.now):
            if (last := _put_on_deck(state, match, last)) is None:
                break


def _put_on_deck(state: State, match: Match, last: Run) -> Run | None:
    job = state.queue.job(match.span)
    is_alike = match.claim == last.claim and runs.lease_of(state, job) == last.lease
    if match.hold or not is_alike or job.span.checkpoints:
        state.queue.revise(match.span)
        state.matchmaker.enqueue(match.span)
        return None
    job.run = run = runs.create(state, job, match, 0, after=last)
    match.span.runs += 1
    runs.order_start(state, job, run)
    return run


def on_slot_freed(state: State, run: Run, report: wire.Ended) -> None:
    """Does what the worker has done with the runs that stood behind this one."""
    machine = state.machines[run.host.life]
    line = list(machine.on_deck.get(run.slot, ()))
    is_passed_on = wire.passes_slot_on(report.cause, report.exit)
    _note_pace(state, machine, run, len(line), is_passed_on)
    if line and line[0].after == run.id:
        if is_passed_on:
            _promote(state, line[0], run.ended or state.now.wall)
        else:
            for unbegun in line:
                _withdraw(state, unbegun)


def _note_pace(state: State, machine: Machine, run: Run, waiting: int, has_succeeded: bool) -> None:
    """A line grows by one with each quick success, so a quick job among slow ones costs little."""
    waiting = state.brisk_slots.pop((machine, run.slot), (0, waiting))[1]
    # A slot waits for a job's inputs too.
    seconds = (run.ended or 0) - run.began if run.transfers else run.seconds_lived
    most = min(RUNS_MAX, int(WORK_SECONDS / max(seconds, 0.001)))
    cluster = state.queue.clusters.get(run.cluster)
    is_plain = cluster and not cluster.is_gang and gates.DEFERRAL_KEYS.isdisjoint(cluster.keys)
    if has_succeeded and most > 1 and is_plain and machine.has_deck:
        state.brisk_slots[machine, run.slot] = (run.cluster, min(waiting + 1, most))


def on_report(state: State, run: Run, report: wire.Running | wire.Ended) -> bool:
    """Takes a report of a run that we have on deck. Returns whether it is now an ordinary run."""
    if isinstance(report, wire.Ended) and report.execution is None and report.exit is None:
        _withdraw(state, run)
        return False
    if (earlier := state.runs.get(run.after)) and earlier.may_be_alive:
        return False  # The report of that one's end was lost. Both will come again.
    _promote(state, run, state.now.wall)
    return True


def _promote(state: State, run: Run, wall: float) -> None:
    machine = state.machines[run.host.life]
    machine.forget(run)
    run.after, run.began = 0, wall
    machine.occupy(run)
    state.matchmaker.on_started(run, state.now)
    state.save(run)
    if (job := state.queue.job_of(run)) is None:
        return
    runs.note_input_began(state, job, run)
    # A drain may have come too late, and then the result counts. A hold stands, even after its release.
    if job.span.status is Status.IDLE and run.fate is wire.Fate.VACATED:
        runs.mark_running(state, job.span, int(wall))


def _withdraw(state: State, run: Run) -> None:
    """The run has not begun and never will, so it leaves no trace."""
    run.phase = Phase.DELIVERING
    runs.drop(state, run)
    if (job := state.queue.job_of(run)) is None:
        return
    job.run, span = None, job.span
    for event in run.owed:
        state.log(job, event)
    span.runs -= 1
    if not span.runs:
        span.allocation = None
    state.queue.revise(span)
    if span.status is Status.REMOVED:
        runs.retire_removed(state, [span])
    elif span.status is Status.IDLE:
        state.matchmaker.enqueue(span)
