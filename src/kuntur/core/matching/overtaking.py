"""When reservations are made and given up.

One is made only at the moment that a job would overtake an earlier one on a machine that could hold that
one, so a pool whose jobs are all of a size has none.
"""

from collections.abc import Iterable

from kuntur.core.clock import Now
from kuntur.core.machine import Machine, Offer
from kuntur.core.matching.gates import Gate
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
    if not most or machine in reservations.on or machine in reservations.for_gang:
        return False
    return _move_here(market, overtaker, machine, most, now) or _reserve_here(
        market, passed, overtaker, machine, most, now
    )


def _move_here(market: Market, overtaker: Group, machine: Machine, most: int, now: Now) -> bool:
    """A job that has a reservation has had its turn, and may exchange it for one that is nearer."""
    reservations, free, tries = market.reservations, machine.free, market.judge.tries
    has_spare = reservations.count < most
    for held in reservations.on.values():
        group = held.group
        is_overdue = has_spare and _is_overdue(held, now)
        if held.preempts or group is overtaker or (not held.need.wants and free.covers(held.need)):
            continue
        if is_overdue and len(reservations.of[group]) == 1:
            replaced = None
        elif _has_more(free, held) and gap(machine, held.need.counts) < held.gap:
            replaced = held
        else:
            continue
        need = market.judge.fit(group, Offer(machine, machine.capacity), now.wall)
        if (
            need
            and need.counts == held.need.counts
            and (not need.wants or not replaced or gap(machine, need) < held.gap)
            and not free.covers(need)
            and (replaced or _gate(market, group, machine, need, now) is None)
        ):
            if replaced:
                market.release(replaced)
            reservations.add(Reservation(machine, group, need, held.made))
            return True
        if market.judge.tries - tries >= TRIES_MAX:
            break
    return False


def _has_more(free: Resources, held: Reservation) -> bool:
    """A quick look, which spares most reservations the measuring of a gap."""
    whole, taken = held.machine.capacity, held.machine.taken
    if (cpus := whole.cpus - taken.cpus) < held.need.cpus:
        return free.cpus > cpus
    return (memory := whole.memory - taken.memory) >= held.need.memory or free.memory > memory


def _is_overdue(held: Reservation, now: Now) -> bool:
    return now.steady - held.made > SECOND_CHANCE_SECONDS


def _reserve_here(
    market: Market, passed: Iterable[Group], overtaker: Group, machine: Machine, most: int, now: Now
) -> bool:
    reservations = market.reservations
    emptied, tries = Offer(machine, machine.capacity), market.judge.tries
    is_full = reservations.count >= most
    if is_full and not reservations.has_hoarder:
        return False
    for group in passed:
        if market.judge.tries - tries >= TRIES_MAX:
            break
        if group.is_parked or (is_full and reservations.count_of(group.submitter)):
            continue
        held = len(reservations.of.get(group, ()))
        if not emptied.size.covers(group.least) or (held and market.backlog.count(group, held + 1) <= held):
            continue
        need = market.judge.fit(group, emptied, now.wall)
        if not need or not market.gates.precedes(group, overtaker) or not market.backlog.count(group, 1):
            continue
        if not (need := _to_save(group, machine, need, now.wall)):
            continue
        if (gate := _gate(market, group, machine, need, now)) is None:
            if is_full:
                market.release(reservations.hoarded())
            reservations.add(Reservation(machine, group, need, now.steady))
            return True
        if not held:
            market.gates.wait(gate, group, need.cpus, group.weights(emptied, now.wall))
    return False


def _gate(market: Market, group: Group, machine: Machine, need: Resources, now: Now) -> Gate | None:
    """What stands in the way of one more reservation."""
    weights = group.weights(Offer(machine, machine.capacity), now.wall)
    return market.gates.closed_to(group, need.cpus, weights, beyond_reserved=True)


def _to_save(group: Group, machine: Machine, need: Resources, wall: float) -> Resources | None:
    """Requirements may insist on more free room than the job asks for."""
    if not machine.free.covers(need):
        return need
    return None if group.fit(Offer(machine, machine.free), wall) else machine.capacity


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
        has_waited = any(_is_overdue(each, now) for each in held)
        market.release_beyond(group, jobs and jobs + has_waited)
