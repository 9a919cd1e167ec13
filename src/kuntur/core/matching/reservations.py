"""Room that is saved up on a machine for a job that smaller ones would otherwise overtake for ever."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from kuntur.core.machine import Machine
from kuntur.core.matching.accounts import Accounts
from kuntur.core.matching.groups import Group
from kuntur.protocol.resources import Resources


class Reservation(Struct, eq=False):
    """One job of `group` will get `need` of the machine. Others may use only what is free beyond that."""

    machine: Machine
    group: Group
    need: Resources
    made: float
    preempts: bool = False

    @property
    def gap(self) -> float:
        return gap(self.machine, self.need)


def gap(machine: Machine, need: Resources) -> float:
    """The fraction of its work that a machine must finish to have room."""
    free, taken = machine.free.amounts(), machine.taken.amounts()
    missing = ((amount - free.get(key, 0), taken.get(key, 0)) for key, amount in need.amounts().items())
    return max(max(0, short) / max(1, busy) for short, busy in missing)


class Reservations:
    """A machine has one at most. Reserved CPUs count towards their submitter's share."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self.on: dict[Machine, Reservation] = {}
        self.of: dict[Group, list[Reservation]] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Reservation]:
        return iter(list(self.on.values()))

    def room(self, machine: Machine) -> Resources:
        """What the machine has for jobs that hold no reservation on it."""
        if (held := self.on.get(machine)) is None:
            return machine.free
        return machine.free - held.need

    def add(self, reservation: Reservation) -> None:
        group = reservation.group
        self.on[reservation.machine] = reservation
        self.of.setdefault(group, []).append(reservation)
        self._counts[group.submitter] += not reservation.preempts
        self._accounts[group.submitter].change(promised=reservation.need.cpus)

    def remove(self, reservation: Reservation) -> None:
        group = reservation.group
        del self.on[reservation.machine]
        self.of[group].remove(reservation)
        if not self.of[group]:
            del self.of[group]
        self._counts[group.submitter] -= not reservation.preempts
        self._counts = +self._counts
        self._accounts[group.submitter].change(promised=-reservation.need.cpus)

    @property
    def count(self) -> int:
        """Those that follow a preemption do not count, since they last only while its victims stop."""
        return self._counts.total()

    def farthest(self, group: Group) -> Reservation | None:
        movable = (each for each in self.of.get(group, ()) if not each.preempts)
        return max(movable, key=lambda each: each.gap, default=None)

    def to_give_up_for(self, submitter: str) -> Reservation | None:
        """Nobody keeps several while somebody else can have none."""
        if self._counts[submitter] or not self._counts:
            return None
        richest, count = self._counts.most_common(1)[0]
        theirs = (each for each in self.on.values() if each.group.submitter == richest and not each.preempts)
        return max(theirs, key=lambda each: each.gap) if count > 1 else None
