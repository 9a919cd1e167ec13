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
    """Grows with the time that a machine will take to have room: what is missing, over what may stay.

    The last jobs on a machine are the slowest to wait for, so a larger machine is nearer.
    """
    free, capacity = machine.free.amounts(), machine.capacity.amounts()
    if need.wants:
        free["gpus"] = need.amount("gpus") - machine.free.unmet_wants(need)
    gaps = []
    for key, amount in need.amounts().items():
        whole = capacity.get(key, 0)
        half_a_job = whole / (2 * max(1, machine.capacity.cpus))
        gaps.append((amount - free.get(key, 0)) / (max(0, whole - amount) + half_a_job or 1))
    return max(0.0, *gaps)


class Reservations:
    """A machine has one at most. Reserved CPUs count towards their submitter's share.

    `for_gang` is what is saved up for one parallel job. Those who hold one kind ignore the other, so that
    neither can wait for the other.
    """

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self.on: dict[Machine, Reservation] = {}
        self.for_gang: dict[Machine, Resources] = {}
        self.of: dict[Group, list[Reservation]] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Reservation]:
        return iter(list(self.on.values()))

    def room(self, machine: Machine, *, spares_gang: bool = True) -> Resources:
        """What the machine has for jobs that hold no reservation on it."""
        free = machine.free
        if spares_gang and (saved := self.for_gang.get(machine)):
            free -= saved
        return free - held.need if (held := self.on.get(machine)) else free

    def add(self, reservation: Reservation) -> None:
        group = reservation.group
        self.on[reservation.machine] = reservation
        self.of.setdefault(group, []).append(reservation)
        if not reservation.preempts:
            self._counts[group.submitter] += 1
        self._accounts[group.submitter].change(promised=reservation.need.cpus)

    def remove(self, reservation: Reservation) -> None:
        group = reservation.group
        del self.on[reservation.machine]
        self.of[group].remove(reservation)
        if not self.of[group]:
            del self.of[group]
        if not reservation.preempts:
            self._counts[group.submitter] -= 1
            if not self._counts[group.submitter]:
                del self._counts[group.submitter]
        self._accounts[group.submitter].change(promised=-reservation.need.cpus)

    @property
    def count(self) -> int:
        """Those that follow a preemption do not count, since they last only while its victims stop."""
        return self._counts.total()

    def count_of(self, submitter: str) -> int:
        return self._counts.get(submitter, 0)

    @property
    def has_hoarder(self) -> bool:
        """Nobody may keep several while somebody else can have none."""
        return self.count > len(self._counts)

    def hoarded(self) -> Reservation:
        """The least advanced of those of the submitter who has most."""
        ((richest, _),) = self._counts.most_common(1)
        theirs = (each for each in self if each.group.submitter == richest and not each.preempts)
        return max(theirs, key=lambda each: each.gap)
