"""All that matching knows, which its parts share."""

from kuntur.core.clock import Now
from kuntur.core.machine import Machine
from kuntur.core.matching.accounts import Accounts
from kuntur.core.matching.backlog import Backlog
from kuntur.core.matching.gates import Gates
from kuntur.core.matching.groups import Group
from kuntur.core.matching.limits import Limits
from kuntur.core.matching.reservations import Reservation, Reservations
from kuntur.core.matching.vacancies import Judge
from kuntur.core.queue import Journal, Queue
from kuntur.core.sharing import SharingRules
from kuntur.protocol.records import Snapshot


class Market:
    """`stirred` machines may take jobs that they would not before. The others need see only fresh groups."""

    def __init__(
        self, queue: Queue, journal: Journal, snapshot: Snapshot, rules: SharingRules, now: Now
    ) -> None:
        self.rules = rules
        self.backlog = Backlog(queue)
        self.accounts = Accounts(journal, snapshot.shares, rules, now.wall)
        self.limits = Limits(rules)
        self.reservations = Reservations(self.accounts)
        self.gates = Gates(self.backlog, self.accounts, self.limits, self.reservations)
        self.judge = Judge(rules)
        self.stirred: dict[Machine, None] = {}

    def release(self, reservation: Reservation) -> None:
        self.reservations.remove(reservation)
        self.stirred[reservation.machine] = None
        self.gates.wake_caps(self.accounts[reservation.group.submitter])

    def release_beyond(self, group: Group, jobs: int) -> None:
        """Keeps the reservations that are nearest to being met."""
        held = self.reservations.of.get(group, [])
        if len(held) > jobs:
            for reservation in sorted(held, key=lambda each: (not each.preempts, each.gap))[jobs:]:
                self.release(reservation)
