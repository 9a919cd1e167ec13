"""The scheduler's decisions: events go in, and changes and effects come out in batches.

The shell must commit a batch's changes before it performs the batch's effects, and before it tells
anybody of what it has read from the state.
"""

import heapq
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kuntur.core import (
    admission,
    checkpoints,
    credentials,
    deck,
    delivery,
    enforcement,
    gangs,
    gates,
    leases,
    materialization,
    restoration,
    runs,
    spool_access,
    stalls,
)
from kuntur.core.clock import Now
from kuntur.core.job import Job
from kuntur.core.matching import GangMatch
from kuntur.core.outbox import Refilled
from kuntur.core.pilots import demand
from kuntur.core.state import RUNS_SWEPT_PER_BATCH, Effect, Send, Settings, State, SwitchCourier, Timer
from kuntur.protocol.courier import Activity, CourierReport, LogWritten, Published, Redeem, Saved, Staged
from kuntur.protocol.link import Orders, VacateCode
from kuntur.protocol.records import Changes, Phase, Snapshot

# Filling a large pool in one go would keep renewals and commands waiting.
STARTS_PER_BATCH = 500


class CourierStarted(Struct, frozen=True):
    """Whatever an earlier courier was told may or may not have been done."""


Event = (
    leases.LinkOpened
    | leases.LinkMessage
    | leases.LinkClosed
    | leases.Stalled
    | CourierReport
    | CourierStarted
    | Refilled
)


class Batch(Struct, frozen=True):
    changes: Changes | None
    effects: list[Effect]
    retired: list[Job] = []


def start(settings: Settings, snapshot: Snapshot, now: Now) -> State:
    state = State(settings, snapshot, now)
    leases.recover(state, snapshot.runs)
    demand.anticipate(state)
    state.matchmaker.regroup()
    state.set_timer(now.steady + 1, Timer.SECOND)
    state.set_timer(now.steady + 60, Timer.MINUTE)
    return state


def reconfigure(state: State, settings: Settings) -> None:
    state.settings = settings
    state.matchmaker.reconfigure(settings.sharing, state.now)
    for span in state.queue.spans():
        state.queue.note_change(span)


def _on_courier_started(state: State, event: CourierStarted) -> None:
    state.effects.append(SwitchCourier())
    state.outbox.on_courier_restarted()
    stalls.on_activity(state, Activity([], {}))
    delivery.forget_finished_runs(state)
    for run in state.runs.values():
        if run.phase is Phase.PUBLISHING:
            delivery.order_publication(state, run, again=True)


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    leases.LinkOpened: leases.on_link_opened,
    leases.LinkMessage: leases.on_link_message,
    leases.LinkClosed: leases.on_link_closed,
    leases.Stalled: leases.on_stalled,
    CourierStarted: _on_courier_started,
    Redeem: delivery.on_redeem,
    Staged: delivery.on_staged,
    Saved: checkpoints.on_saved,
    Activity: stalls.on_activity,
    Published: delivery.on_published,
    LogWritten: lambda state, receipt: state.outbox.on_written(receipt, state.now),
    Refilled: lambda state, event: state.outbox.on_refilled(event),
}


def handle(state: State, event: Event, now: Now) -> None:
    """A late or repeated event is normal input."""
    state.now = now
    _HANDLERS[type(event)](state, event)


def _every_second(state: State, key: str) -> None:
    state.outbox.retry(state.now)
    leases.announce_some(state)
    for run, reason in state.matchmaker.every_second(state.machines.values(), state.now):
        runs.stop(state, run, reason, VacateCode.PREEMPTED)
    for machine in state.health.due_back(state.now):
        state.matchmaker.stir(machine)
    enforcement.begin_round(state)
    stalls.release(state)
    state.mailroom.send_digests(state.settings.mail, state.now)
    checkpoints.prune_departed(state)
    if state.has_abandoned_transfers:
        delivery.forget_finished_runs(state)
    if state.queue.has_freed_spool:
        spool_access.tidy(state)
    state.set_timer(state.now.steady + 1, Timer.SECOND)


def _every_minute(state: State, key: str) -> None:
    state.outbox.prune(state.now)
    admission.expire_reservations(state)
    delivery.drop_stale_results(state)
    delivery.forget_finished_runs(state)
    state.health.prune(state.machines.values(), state.queue.clusters)
    credentials.expire(state)
    spool_access.tidy(state)
    state.matchmaker.forget_passing_refusals(state.machines.values())
    _match_again(state, key)
    state.set_timer(state.now.steady + 60, Timer.MINUTE)


def _match_again(state: State, key: str) -> None:
    for machine in state.machines.values():
        state.matchmaker.stir(machine)


_TIMERS: dict[str, Callable[[State, str], None]] = {
    Timer.MACHINE.value: leases.on_machine_timer,
    Timer.MATCH.value: _match_again,
    Timer.DEFERRED_JOBS.value: gates.on_deferral_timer,
    Timer.DEFERRED_RUN.value: runs.on_deferral_timer,
    Timer.GANG.value: gangs.on_timer,
    Timer.SECOND.value: _every_second,
    Timer.MINUTE.value: _every_minute,
}


def next_timer(state: State) -> float:
    """When `drain` must next be called, if no event comes first."""
    has_work = state.matchmaker.unsorted or state.has_new_jobs or state.restless_gangs or state.ungreeted
    if has_work or enforcement.has_work(state):
        return state.now.steady
    return min(state.timers[0][0], state.outbox.rests_until)


def _start_runs(state: State) -> None:
    for count, match in enumerate(state.matchmaker.matches(state.machines.values(), state.now), 1):
        if isinstance(match, GangMatch):
            gates.start_or_delay_gang(state, match)
        else:
            gates.start_or_delay(state, match)
        if count >= STARTS_PER_BATCH:
            state.set_timer(state.now.steady, Timer.MATCH)
            return
    deck.top_up(state)


def drain(state: State, now: Now) -> Batch:
    """Fires the timers that are due, starts what can start, and hands over all that has piled up."""
    state.now = now
    leases.greet_some(state)
    while state.timers[0][0] <= now.steady:
        _, timer, key = heapq.heappop(state.timers)
        _TIMERS[timer](state, key)
    materialization.top_up(state)
    enforcement.run_slice(state)
    gangs.advance_all(state)
    state.health.judge(state.machines.values(), now)
    state.matchmaker.sort_some()
    if restoration.may_start_runs(state):
        _start_runs(state)
    state.has_new_jobs = materialization.top_up(state)

    state.sweep_left = RUNS_SWEPT_PER_BATCH
    effects, state.effects = state.effects, []
    orders, state.orders = state.orders, {}
    for number, items in orders.items():
        if link := state.links.get(number):
            link.sent += 1
            effects.append(Send(number, Orders(link.sent, items)))
    effects += state.outbox.orders(state.settings.mail.postage, now)
    changes = state.journal.take()
    if changes == Changes():
        return Batch(None, effects)
    changes.counters = replace(state.counters)
    retired, state.queue.retired = state.queue.retired, []
    return Batch(changes, effects, retired)
