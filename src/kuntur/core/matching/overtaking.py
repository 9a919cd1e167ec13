"""When reservations are made and given up.

One is made only at the moment that a job would overtake an earlier one on a machine that could hold that
one, so a pool whose jobs are all of a size has none.
"""

from collections.abc import Iterable

from kuntur.core.clock import Now
from kuntur.core.machine import Machine, Offer
from kuntur.core.matching.groups import Group
from kuntur.core.matching.market import Market
from kuntur.core.matching.reservations import Reservation, gap
from kuntur.protocol.resources import Resources

# A machine that is held up by a long job must not be a large job's only hope.
SECOND_CHANCE_SECONDS = 600
TRIES_MAX = 8


def reservations_max(market: Market, machines: int) -> int:
    chosen = market.rules.reservations
    return max(2, machines // 10) if chosen is None else chosen


def protect(
    market: Market, passed: Iterable[Group], overtaker: Group, machine: Machine, most: int, now: Now
) -> bool:
    """Reserves the machine for a group that found no room, if one has a better right than `overtaker`."""
    reservations = market.reservations
    if not most or machine in reservations.on:
        return False
    emptied, tries = Offer(machine, machine.capacity), market.judge.tries
    is_full = reservations.count >= most
    spare: dict[str, Reservation | None] = {}
    for group in passed:
        if market.judge.tries - tries >= TRIES_MAX:
            break
        if is_full and group not in reservations.of:
            if group.submitter not in spare:
                spare[group.submitter] = reservations.to_give_up_for(group.submitter)
            if spare[group.submitter] is None:
                continue
        if group.is_parked or not (need := market.judge.fit(group, emptied, now.wall)):
            continue
        if market.gates.precedes(group, overtaker) and (saved := _to_save(group, machine, need, now.wall)):
            replaced = spare.get(group.submitter)
            if _reserve(market, Reservation(machine, group, saved, now.steady), is_full, replaced, now):
                return True
    return False


def _to_save(group: Group, machine: Machine, need: Resources, wall: float) -> Resources | None:
    """Requirements may insist on more free room than the job asks for."""
    if not machine.free.covers(need):
        return need
    return None if group.fit(Offer(machine, machine.free), wall) else machine.capacity


def _reserve(
    market: Market, wanted: Reservation, is_full: bool, replaced: Reservation | None, now: Now
) -> bool:
    group, machine = wanted.group, wanted.machine
    held = market.reservations.of.get(group, [])
    has_waited = bool(held) and now.steady - min(each.made for each in held) > SECOND_CHANCE_SECONDS
    if not (jobs := market.backlog.count(group, len(held) + 1)):
        return False
    if held and (is_full or jobs + has_waited <= len(held)):
        replaced = market.reservations.farthest(group)
        if replaced is None or gap(machine, wanted.need) >= replaced.gap:
            return False
        wanted.made = replaced.made
    else:
        weights = group.weights(Offer(machine, machine.capacity), now.wall)
        if (
            gate := market.gates.closed_to(group, wanted.need.cpus, weights, beyond_reserved=True)
        ) is not None:
            if not held:
                market.gates.wait(gate, group, wanted.need.cpus, weights)
            return False
    if replaced:
        market.release(replaced)
    market.reservations.add(wanted)
    return True


def review(market: Market, now: Now) -> None:
    """Gives up the reservations that their jobs no longer need, or could not use."""
    for reservation in market.reservations:
        group, machine = reservation.group, reservation.machine
        emptied = Offer(machine, machine.capacity)
        if (
            not machine.is_willing
            or not group.fit(emptied, now.wall)
            or market.gates.closed_to(group, reservation.need.cpus, group.weights(emptied, now.wall))
            is not None
        ):
            market.release(reservation)
    for group in list(market.reservations.of):
        trim(market, group, now)


def trim(market: Market, group: Group, now: Now) -> None:
    if held := market.reservations.of.get(group):
        jobs = market.backlog.count(group, len(held))
        has_waited = now.steady - min(each.made for each in held) > SECOND_CHANCE_SECONDS
        market.release_beyond(group, jobs and jobs + has_waited)
