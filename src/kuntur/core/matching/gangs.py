"""Finds room for parallel jobs: for all of a job's nodes at once, or for none.

A gang holds nothing while it waits but, if it is the one, a reservation, so two can never deadlock. It gets
that at the moment when a job with less right would take room that it could use.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kuntur.classad.engine import Scope, evaluate_attribute
from kuntur.core import values
from kuntur.core.machine import NOTHING, Machine, Offer
from kuntur.core.matching import claims, packing
from kuntur.core.matching.backlog import templates_of
from kuntur.core.matching.claims import Match
from kuntur.core.matching.groups import Group, as_rank
from kuntur.core.matching.market import Market
from kuntur.core.matching.packing import Room, Seat, Wish
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Run, Span
from kuntur.protocol.resources import Resources

NODES_MAX = 4096
TIME_LIMITS = {"allowedjobduration", "allowedexecuteduration"}
# While a gang waits for a job that has no time limit, jobs this short may use what is saved up for it.
BLIND_BACKFILL_SECONDS = 600


class GangMatch(NamedTuple):
    """Each of `nodes` must be started before the next one is asked for."""

    cluster: int
    places: list[tuple[Span, Machine]]
    nodes: Iterator[Match]


def node_count(job: Scope) -> int:
    return max(1, values.whole(job, "minhosts") or 1)


def time_limit(job: Scope) -> float:
    return min(
        (limit for key in TIME_LIMITS if (limit := values.whole(job, key)) is not None), default=math.inf
    )


class Party:
    """A parallel job that waits."""

    def __init__(self, market: Market, cluster: int) -> None:
        backlog = market.backlog
        self.cluster = cluster
        self.spans = backlog.queue.procs_of(cluster)
        self._edition = self.spans[0].edition
        self.kinds: list[tuple[Group, int]] = []
        known: dict[object, Group] = {}
        for job in map(backlog.queue.job, self.spans):
            (signature,) = backlog.partition(job, range(job.proc, job.proc + 1))
            group = known.get(signature) or known.setdefault(signature, backlog.group_of(signature, job))
            self.kinds.append((group, node_count(job)))
        self.group = self.kinds[0][0]
        self.group.place = (-self.group.priority, cluster, 0, 0)
        self.size = sum(count for _, count in self.kinds)
        self.least_cpus = sum(group.least.cpus * count for group, count in self.kinds)
        leader = backlog.queue.job(self.spans[0])
        self.keeps_together = values.boolean(leader, "wantparallelschedulinggroups", False)
        self._fits: dict[tuple[Group, Machine], tuple[float, Resources] | None] = {}

    @property
    def is_waiting(self) -> bool:
        return self.spans[0].status is Status.IDLE and self.spans[0].edition == self._edition

    def forget(self) -> None:
        self._fits.clear()

    def _fit(self, group: Group, machine: Machine, wall: float) -> tuple[float, Resources] | None:
        if (group, machine) not in self._fits:
            offer = Offer(machine, machine.capacity)
            is_fit, rank = group.could_fit(offer, wall), evaluate_attribute("rank", group.ad, offer, now=wall)
            self._fits[group, machine] = (as_rank(rank), group.request(offer, wall)) if is_fit else None
        return self._fits[group, machine]

    def seats(self, machines: list[Machine], rooms: list[Room], wall: float) -> list[Seat]:
        """The fullest seating. Its `Rank` comes first, and then the order of `machines`."""
        best: list[Seat] = []
        for some in self._neighbourhoods(machines):
            needs: dict[Group, dict[Machine, Resources]] = {}
            for group in dict.fromkeys(group for group, _ in self.kinds):
                fits = [(machine, fit) for machine in some if (fit := self._fit(group, machine, wall))]
                needs[group] = {
                    machine: fit[1] for machine, fit in sorted(fits, key=lambda pair: -pair[1][0])
                }
            wishes = [Wish(proc, count, needs[group]) for proc, (group, count) in enumerate(self.kinds)]
            if len(best := max(best, packing.pack(wishes, rooms), key=len)) == self.size:
                break
        return best

    def _neighbourhoods(self, machines: list[Machine]) -> list[list[Machine]]:
        if not self.keeps_together:
            return [machines]
        named: dict[str, list[Machine]] = {}
        for machine in machines:
            if name := values.string(machine.scope, "parallelschedulinggroup"):
                named.setdefault(name, []).append(machine)
        return list(named.values())

    def charges(self, seats: list[Seat], wall: float) -> tuple[int, dict[str, float]]:
        """Each node counts against limits and quotas."""
        weights: Counter[str] = Counter()
        for seat in seats:
            weights.update(self.kinds[seat.proc][0].weights(Offer(seat.machine, seat.need), wall))
        return sum(seat.need.cpus for seat in seats), dict(weights)


class Gangs:
    def __init__(self, market: Market) -> None:
        self._market = market
        self.parties: dict[int, Party] = {}
        self.holder: Party | None = None
        self._unseen: list[Party] = []
        self._machines: Collection[Machine] = ()
        self._wall = 0.0
        self._horizon: float | None = None

    def forget(self) -> None:
        for party in self.parties.values():
            party.forget()

    def refresh(self) -> None:
        """Takes in the gangs that have become idle or been edited, and lets go of those that have left."""
        backlog, held = self._market.backlog, self.holder
        while backlog.new_gangs:
            cluster = backlog.new_gangs.pop()
            if cluster in backlog.queue.clusters and cluster not in backlog.queue.gang_runs:
                self.parties[cluster] = Party(self._market, cluster)
        self.parties = {cluster: party for cluster, party in self.parties.items() if party.is_waiting}
        if held and (successor := self.parties.get(held.cluster)) is not held:
            self._reserve(successor, self._market.reservations.for_gang if successor else {})

    def begin_round(self, machines: Collection[Machine], wall: float) -> Iterator[GangMatch]:
        self._machines, self._wall, self._horizon = machines, wall, None
        self.refresh()
        accounts = self._market.accounts
        others = (party for party in self.parties.values() if party is not self.holder)
        self._unseen = sorted(
            others, key=lambda party: (accounts[party.group.submitter].standing(), party.group.place)
        )[::-1]
        if self.holder:
            yield from self._take_turn(self.holder)

    def is_ahead_of(self, group: Group) -> bool:
        return bool(self._unseen) and self._market.gates.precedes(self._unseen[-1].group, group)

    def next_turn(self) -> Iterator[GangMatch]:
        return self._take_turn(self._unseen.pop())

    def end_round(self) -> Iterator[GangMatch]:
        """The others get what is left. One that would overtake another first lets that one reserve."""
        passed: list[Party] = []
        while self._unseen:
            party = self._unseen.pop()
            while (seats := self._room_now(party)) and passed and not self.holder:
                self._save_up(passed.pop(0))
            if seats:
                yield self._match(party, seats)
            else:
                passed.append(party)

    def _take_turn(self, party: Party) -> Iterator[GangMatch]:
        if seats := self._room_now(party):
            if party is self.holder:
                self._reserve(None, {})
            yield self._match(party, seats)
        elif self.holder in (None, party):
            self._save_up(party)

    def _willing(self) -> list[Machine]:
        return [machine for machine in self._machines if machine.is_willing and not machine.serves_head]

    def _room_now(self, party: Party) -> list[Seat]:
        """Nothing unless every node can start. The emptiest machines go first, so that few are needed."""
        room: Room = (
            (lambda machine: machine.free) if party is self.holder else self._market.reservations.room
        )
        rooms = {
            machine: room(machine)
            for machine in self._machines
            if machine.is_open and not machine.serves_head
        }
        if sum(max(0, free.cpus) for free in rooms.values()) < party.least_cpus:
            return []
        machines = sorted(rooms, key=lambda machine: -rooms[machine].cpus)
        while len(seats := party.seats(machines, [rooms.__getitem__], self._wall)) == party.size:
            # START may refuse just now what it would take at another time.
            offers = {
                (party.kinds[seat.proc][0], seat.machine): Offer(seat.machine, rooms[seat.machine])
                for seat in seats
            }
            refusing = {
                machine for (group, machine), offer in offers.items() if not group.fit(offer, self._wall)
            }
            if not refusing:
                return seats if self._is_allowed(party, seats) else []
            machines = [machine for machine in machines if machine not in refusing]
        return []

    def _is_allowed(self, party: Party, seats: list[Seat]) -> bool:
        return self._market.gates.closed_to(party.group, *party.charges(seats, self._wall)) is None

    def _save_up(self, party: Party) -> None:
        """Reserves all the room that is free now, and the rest where it should come free soonest."""
        held = self._market.reservations.for_gang
        machines = sorted(self._willing(), key=lambda machine: (machine not in held, -machine.free.cpus))
        rooms: list[Room] = [lambda machine: machine.free, lambda machine: machine.capacity]
        if len(seats := party.seats(machines, rooms, self._wall)) < party.size:
            seats = party.seats(machines, rooms[1:], self._wall)
        if len(seats) == party.size and self._is_allowed(party, seats):
            self._reserve(party, packing.totals(seats))
        elif party is self.holder:
            self._reserve(None, {})

    def _reserve(self, party: Party | None, amounts: dict[Machine, Resources]) -> None:
        market = self._market
        for machine, earlier in market.reservations.for_gang.items():
            saved = amounts.get(machine, NOTHING)
            if not saved.covers(earlier.counts) or saved.wants != earlier.wants:
                market.stirred[machine] = None
        self.holder, market.reservations.for_gang, self._horizon = party, amounts, None

    def _match(self, party: Party, seats: list[Seat]) -> GangMatch:
        del self.parties[party.cluster]
        self._market.gates.on_passed(party.group, party.charges(seats, self._wall)[1])
        places = dict.fromkeys((seat.proc, seat.machine) for seat in seats)
        return GangMatch(
            party.cluster,
            [(party.spans[proc], machine) for proc, machine in places],
            self._nodes(party, seats),
        )

    def _nodes(self, party: Party, seats: list[Seat]) -> Iterator[Match]:
        for (proc, machine, need), left in zip(seats, packing.still_to_come(seats), strict=True):
            group, span = party.kinds[proc][0], party.spans[proc]
            job, offer = self._market.backlog.queue.job(span), Offer(machine, machine.free)
            # Rounding one node's request up must leave room for the others.
            allocation = machine.allot(need, offer.size - left.counts, left.wants)
            templates, weights = templates_of(job, range(proc, proc + 1)), group.weights(offer, self._wall)
            yield Match(
                span,
                machine,
                allocation,
                *claims.stake(group, offer, allocation, weights, job, templates, self._wall),
            )

    def backfill(self, group: Group) -> Iterator[tuple[Offer, Resources]]:
        """The reserved room, for jobs whose time limit ends before the gang could start anyway."""
        reservations = self._market.reservations
        if (limit := time_limit(group.ad)) == math.inf or self._wall + limit > self.horizon():
            return
        for machine in reservations.for_gang:
            offer = Offer(machine, reservations.room(machine, spares_gang=False))
            if machine.is_open and (request := self._market.judge.fit(group, offer, self._wall)):
                yield offer, request

    def horizon(self) -> float:
        if self._horizon is None:
            latest = max(
                (self._free_by(*pair) for pair in self._market.reservations.for_gang.items()), default=0
            )
            self._horizon = self._wall + BLIND_BACKFILL_SECONDS if latest == math.inf else latest
        return self._horizon

    def _free_by(self, machine: Machine, need: Resources) -> float:
        free, moment = machine.free, self._wall
        busy = [(self._deadline(run), run.id, run) for run in machine.runs.values() if run.holds_resources]
        for deadline, _, run in sorted(busy):
            if not free.covers(need):
                free, moment = free + run.allocation, deadline
        return moment

    def _deadline(self, run: Run) -> float:
        job = self._market.backlog.queue.job_of(run)
        return self._wall if job is None or run.stop_reason is not None else run.began + time_limit(job)
