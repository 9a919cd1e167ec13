"""What keeps jobs from machines that have room: limits, quotas and ceilings.

A group that a gate has stopped is parked, and costs nothing more until something behind that gate changes.
"""

from kuntur.core.matching.accounts import Account, Accounts
from kuntur.core.matching.backlog import Backlog
from kuntur.core.matching.groups import Group, Weights
from kuntur.core.matching.limits import Limits
from kuntur.core.matching.quotas import Quota
from kuntur.core.matching.reservations import Reservations

# A limit's name, a group at its quota, or a submitter at their ceiling.
Gate = str | Quota | Account

# How long units stay unused for a job that is first in line and finds no machine.
PATIENCE_SECONDS = 10


class Gates:
    def __init__(
        self, backlog: Backlog, accounts: Accounts, limits: Limits, reservations: Reservations
    ) -> None:
        self._backlog = backlog
        self._accounts = accounts
        self._limits = limits
        self._reservations = reservations
        self._parked: dict[Gate, dict[str, dict[Group, None]]] = {}
        # Those behind the first group at a cap wait too, or small jobs would use up all that comes free.
        self._first: dict[Gate, Group] = {}

    def closed_to(
        self, group: Group, cpus: int, weights: Weights, *, beyond_reserved: bool = False
    ) -> Gate | None:
        """What keeps one more of the group's jobs from starting. That may be one with a reservation."""
        if weights and (name := self._limits.short_of(group, weights)) is not None:
            return name
        for cap, most in self._accounts[group.submitter].caps():
            held = None if beyond_reserved else self._reservations.of.get(group)
            if cap.in_use + cap.promised - (held[0].need.cpus if held else 0) + cpus > most:
                return cap
            if not held and (first := self._first.get(cap)) and self.precedes(first, group):
                return cap
        return None

    def precedes(self, one: Group, other: Group) -> bool:
        if one.submitter == other.submitter:
            return one.place < other.place
        first, second = self._accounts[one.submitter], self._accounts[other.submitter]
        return (
            first.turn < second.turn if first.quota is second.quota else first.standing() < second.standing()
        )

    def has_line_at(self, gate: Gate, group: Group) -> bool:
        """Whether the group has no place to win there, so that it may be parked without finding a machine."""
        if isinstance(gate, str):
            return self._limits.is_represented(gate, group)
        if gate.in_use >= dict(self._accounts[group.submitter].caps())[gate]:
            return True
        first = self._first.get(gate)
        return first is not None and not self.precedes(group, first)

    def wait(self, gate: Gate, group: Group, cpus: int, weights: Weights) -> None:
        """Gives a place in line to a group that could start but for the gate."""
        self.park(gate, group)
        if self.has_line_at(gate, group) or self._limits.exceeded_by(weights) is not None:
            return
        fits_caps = all(cpus <= most for _, most in self._accounts[group.submitter].caps())
        if fits_caps and self._backlog.count(group, 1):
            if isinstance(gate, str):
                # The job whose place it takes may have asked for more.
                if group.submitter in self._limits.lines.get(gate, ()):
                    self.wake(gate)
                    self.park(gate, group)
                self._limits.join(gate, group, weights[gate])
            else:
                self._first[gate] = group

    def park(self, gate: Gate, group: Group) -> None:
        self._parked.setdefault(gate, {}).setdefault(group.submitter, {})[group] = None
        group.is_parked = group.is_uniform

    def on_passed(self, group: Group, weights: Weights) -> None:
        """One of the group's jobs is about to start, and its submitter goes to the back of the lines."""
        for name in weights:
            if self._limits.leave(name, group):
                self.wake(name)

    def wake(self, gate: Gate) -> None:
        self._first.pop(gate, None)
        if (parked := self._parked.pop(gate, None)) is None:
            return
        hopeless = self._limits.hopeless(gate) if isinstance(gate, str) else ()
        for submitter, groups in parked.items():
            if submitter in hopeless:
                self._parked.setdefault(gate, {})[submitter] = groups
                continue
            for group in groups:
                group.is_parked = False
                if group.waiting:
                    self._backlog.fresh[group] = None

    def wake_caps(self, account: Account) -> None:
        if self._parked:
            for cap, _ in account.caps():
                self.wake(cap)

    def wake_all(self) -> None:
        for gate in list(self._parked):
            self.wake(gate)

    def every_second(self, steady: float) -> None:
        """Takes out of the lines those whose jobs have gone, and those who do not use their turn."""
        for gate, group in list(self._first.items()):
            if not self._backlog.count(group, 1):
                self.wake(gate)
        for name, line in list(self._limits.lines.items()):
            for waiter in list(line.values()):
                group = waiter.group
                if group in self._reservations.of or not self._limits.allows(name, group, waiter.weight):
                    waiter.served_since = None
                elif waiter.served_since is None:
                    waiter.served_since = steady
                is_late = waiter.served_since is not None and steady - waiter.served_since >= PATIENCE_SECONDS
                is_hopeless = self._limits.exceeded_by({name: waiter.weight}) is not None
                if is_late or is_hopeless or not self._backlog.count(group, 1):
                    self._limits.leave(name, group)
                    self.wake(name)
