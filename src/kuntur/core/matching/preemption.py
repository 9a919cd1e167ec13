"""Takes room from running jobs for idle ones that have a better right to it, and reserves it for them.

Each ground is one that cannot hold in reverse after the exchange, so two jobs never take turns evicting
each other.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from kuntur.classad.engine import Expr, Scope, TextScope, evaluate, is_true, parse
from kuntur.core import values
from kuntur.core.clock import Now
from kuntur.core.job import Job, Scalar
from kuntur.core.machine import Machine, Offer
from kuntur.core.matching.accounts import Account
from kuntur.core.matching.groups import HEAD_LINE, Group
from kuntur.core.matching.market import Market
from kuntur.core.matching.quotas import parting
from kuntur.core.matching.reservations import Reservation
from kuntur.protocol.records import Run
from kuntur.protocol.resources import Resources

T = TypeVar("T")

# Each second looks at this many pairs of a group and a machine, and the next goes on from there.
GROUPS_AT_ONCE = 5
MACHINES_AT_ONCE = 20
GROUPS_PER_SUBMITTER = 3
# How much better an exchange must make the shares.
MARGIN = 1.2


class Plan(NamedTuple):
    machine: Machine
    need: Resources
    victims: list[tuple[Run, str]]
    seconds_lost: float


class _Layered:
    def __init__(self, top: dict[str, Scalar], below: Sequence[Scope]) -> None:
        self._top = top
        self._below = below

    def lookup(self, key: str) -> Expr | Scalar | None:
        if key in self._top:
            return self._top[key]
        return next((found for scope in self._below if (found := scope.lookup(key)) is not None), None)


def submitter_of(run: Run) -> str:
    return run.claim.submitter or run.owner


class Preemption:
    def __init__(self, market: Market) -> None:
        self._market = market
        self._leaving: set[int] = set()
        self._seconds = 0

    def on_freed(self, run: Run) -> None:
        if run.id in self._leaving:
            self._leaving.remove(run.id)
            self._market.accounts[submitter_of(run)].change(leaving=-run.allocation.cpus)

    def victims(self, machines: list[Machine], now: Now) -> Iterator[tuple[Run, str]]:
        market = self._market
        busy = [each for each in machines if each.slots and each.is_willing and not each.serves_head]
        accounts = market.accounts.in_order(market.backlog.lines.keys() - {HEAD_LINE}, now.wall)
        lines = (market.backlog.line(account.name) for account in accounts)
        groups = [group for line in lines for group in islice(self._candidates(line), GROUPS_PER_SUBMITTER)]
        self._seconds += 1
        sweep, step = divmod(self._seconds, 1 + (len(busy) - 1) // MACHINES_AT_ONCE or 1)
        some = _window(busy, step, MACHINES_AT_ONCE)
        for group in _window(groups, sweep, GROUPS_AT_ONCE):
            plans = [plan for machine in some if (plan := self._plan(group, machine, now.wall))]
            for hope in sorted(plans, key=lambda plan: plan.seconds_lost):
                # Each exchange changes the shares on which the next one rests.
                if self._is_wanting(group) and (plan := self._plan(group, hope.machine, now.wall)):
                    self._carry_out(group, plan, now)
                    yield from plan.victims

    def _candidates(self, line: Iterator[Group]) -> Iterator[Group]:
        return (group for group in islice(line, 100) if not group.is_parked and self._is_wanting(group))

    def _is_wanting(self, group: Group) -> bool:
        provided = sum(each.preempts for each in self._market.reservations.of.get(group, ()))
        return self._market.backlog.count(group, provided + 1) > provided

    def _carry_out(self, group: Group, plan: Plan, now: Now) -> None:
        market = self._market
        if earlier := market.reservations.on.get(plan.machine):
            market.release(earlier)
        market.reservations.add(Reservation(plan.machine, group, plan.need, now.steady, preempts=True))
        market.release_beyond(group, market.backlog.count(group, len(market.reservations.of[group])))
        for run, _ in plan.victims:
            self._leaving.add(run.id)
            market.accounts[submitter_of(run)].change(leaving=run.allocation.cpus)

    def _plan(self, group: Group, machine: Machine, wall: float) -> Plan | None:
        market = self._market
        if not machine.is_choosy and not market.rules.preemption_requirements:
            return None
        held = market.reservations.on.get(machine)
        emptied = Offer(machine, machine.capacity)
        if (held and held.preempts) or not (need := market.judge.fit(group, emptied, wall)):
            return None
        active = [run for run in machine.runs.values() if run.holds_resources]
        room = sum((run.allocation for run in active if run.stop_reason is not None), machine.free)
        weights, is_extra = group.weights(emptied, wall), not self._would_replace(group, held)
        if room.covers(need) or market.gates.closed_to(group, need.cpus, weights, beyond_reserved=is_extra):
            return None
        if weights and not self._has_units_for_another(group, weights):
            return None
        rank = group.ranked_by(emptied, wall) if machine.is_choosy else 0.0
        victims: list[tuple[Run, str]] = []
        lost: dict[Account, int] = {}
        for run in sorted((run for run in active if run.stop_reason is None), key=self._expendability):
            if not room.covers(need) and _helps(run.allocation, room, need):
                victim = market.accounts[submitter_of(run)]
                cpus = (need.cpus, is_extra, lost.get(victim, 0))
                if reason := self._ground(group, rank, run, machine, cpus, wall):
                    victims.append((run, reason))
                    lost[victim] = lost.get(victim, 0) + run.allocation.cpus
                    room += run.allocation
        if not room.covers(need):
            return None
        for each in reversed(victims[:]):
            if (room - each[0].allocation).covers(need):
                victims.remove(each)
                room -= each[0].allocation
        return Plan(machine, need, victims, sum((wall - r.began) * r.allocation.cpus for r, _ in victims))

    def _would_replace(self, group: Group, held: Reservation | None) -> bool:
        """Whether the job's CPUs already count towards its submitter's share."""
        own = self._market.reservations.of.get(group, [])
        return bool(own) and (held in own or self._market.backlog.count(group, len(own) + 1) <= len(own))

    def _has_units_for_another(self, group: Group, weights: dict[str, float]) -> bool:
        jobs = 1 + sum(each.preempts for each in self._market.reservations.of.get(group, ()))
        return self._market.limits.short_of(group, {name: jobs * w for name, w in weights.items()}) is None

    def _expendability(self, run: Run) -> tuple[float, float, float]:
        return run.claim.rank, -self._market.accounts[submitter_of(run)].turn, -run.began

    def _ground(
        self, group: Group, rank: float, run: Run, machine: Machine, cpus: tuple[int, bool, int], wall: float
    ) -> str | None:
        market = self._market
        claimant, victim = market.accounts[group.submitter], market.accounts[submitter_of(run)]
        if machine.is_choosy and rank != run.claim.rank:
            reason = "Preempted for a job that the machine's RANK prefers" if rank > run.claim.rank else None
            is_by_rank = True
        else:
            wanted, is_extra, lost = cpus
            reason = _by_share(claimant, wanted, 0 if is_extra else wanted, victim, lost, run.allocation.cpus)
            is_by_rank = False
        if reason is None or (job := market.backlog.queue.job_of(run)) is None:
            return None
        below = (TextScope(machine.attributes_of(run, wall)), Offer(machine, run.allocation))
        slot = _Layered(_standing("remote", victim) | _standing("submitter", claimant), below)
        if wall - run.began < _retirement(slot, job, wall):
            return None
        rule = market.rules.preemption_requirements
        return (
            reason
            if is_by_rank or (rule and is_true(evaluate(parse(rule), slot, group.ad, now=wall)))
            else None
        )


def _by_share(
    claimant: Account, wanted: int, counted: int, victim: Account, lost: int, taken: int
) -> str | None:
    """The claimant is to gain `wanted` CPUs, of which `counted` are in its load already."""
    if sides := parting(claimant.quota, victim.quota):
        ours, theirs = sides
        is_due = ours.load - counted + wanted <= ours.most and theirs.load - lost > theirs.most
        return f"Preempted for a job of group {ours.rule.name}, which is under its quota" if is_due else None
    gain = (claimant.load - counted + wanted / 2) * claimant.priority
    loss = (victim.load - lost - taken / 2) * victim.priority
    is_due = claimant.priority < victim.priority and gain * MARGIN < loss
    return f"Preempted for a job of {claimant.name}, who has a better priority" if is_due else None


def _standing(side: str, account: Account) -> dict[str, Scalar]:
    """The attributes that HTCondor offers to PREEMPTION_REQUIREMENTS."""
    members = account.quota
    attributes: dict[str, Scalar] = {
        f"{side}userprio": account.priority,
        f"{side}userresourcesinuse": account.load,
        f"{side}negotiatinggroup": members.rule.name,
    }
    if len(members.path) > 1:
        attributes |= {
            f"{side}group": members.rule.name,
            f"{side}groupquota": members.path[-2].cpus,
            f"{side}groupresourcesinuse": members.path[-2].load,
        }
    return attributes


def _retirement(slot: Scope, job: Job, wall: float) -> int:
    granted = values.whole(slot, "maxjobretirementtime", job, wall) or 0
    asked = values.whole(job, "maxjobretirementtime", slot, wall)
    return granted if asked is None else min(granted, asked)


def _helps(freed: Resources, room: Resources, need: Resources) -> bool:
    if need.wants and (room + freed).unmet_wants(need) < room.unmet_wants(need):
        return True
    return any(room.amount(key) < amount and freed.amount(key) for key, amount in need.amounts().items())


def _window(items: list[T], number: int, size: int) -> list[T]:
    start = number % (1 + (len(items) - 1) // size or 1) * size
    return items[start : start + size]
