"""Concurrency limits: pool-wide counts, with a line for each in which submitters wait their turn."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from kuntur.core.matching.groups import Group, Weights
from kuntur.core.sharing import SharingRules

# Sums of fractional weights are not exact.
_ROUNDING = 1e-9


class Waiter(Struct):
    """A submitter's place in a line. It has been able to have its units since `served_since`."""

    group: Group
    weight: float
    served_since: float | None = None


class Limits:
    """Units that somebody is waiting for go to nobody behind them, or light jobs would starve heavy ones."""

    def __init__(self, rules: SharingRules) -> None:
        self.rules = rules
        self.in_use: Weights = {}
        self.lines: dict[str, dict[str, Waiter]] = {}
        # One order for all lines, or two jobs that need two limits could each wait behind the other.
        self._tickets: dict[Group, int] = {}
        self._places: Counter[Group] = Counter()
        self._next_ticket = 0

    def size(self, name: str) -> float:
        family, dot, _ = name.partition(".")
        rules = self.rules
        sizes = (
            rules.limits.get(name),
            rules.family_limits.get(family) if dot else None,
            rules.default_limit,
        )
        return next((size for size in sizes if size is not None), math.inf)

    def charge(self, weights: Weights, sign: int) -> None:
        for name, weight in weights.items():
            self.in_use[name] = self.in_use.get(name, 0.0) + sign * weight
            if self.in_use[name] < _ROUNDING:
                del self.in_use[name]

    def exceeded_by(self, weights: Weights) -> str | None:
        """A limit that is too small for such a job even when none of it is in use."""
        return next((name for name, weight in weights.items() if weight > self.size(name) + _ROUNDING), None)

    def short_of(self, group: Group, weights: Weights) -> str | None:
        """A limit of which one of the group's jobs cannot have its share now."""
        return next((name for name, weight in weights.items() if not self.allows(name, group, weight)), None)

    def allows(self, name: str, group: Group, weight: float) -> bool:
        spare = self.size(name) - self.in_use.get(name, 0.0) - weight + _ROUNDING
        for waiter in self.ahead(name, group):
            if spare < 0:
                break
            spare -= waiter.weight
        return spare >= 0

    def ahead(self, name: str, group: Group) -> Iterator[Waiter]:
        ticket = self._ticket(name, group)
        return (
            waiter for waiter in self.lines.get(name, {}).values() if self._tickets[waiter.group] < ticket
        )

    def _ticket(self, name: str, group: Group) -> int:
        """A submitter's place goes to whichever of their jobs is first by priority and age."""
        ticket = self._tickets.get(group, self._next_ticket)
        waiter = self.lines.get(name, {}).get(group.submitter)
        return (
            min(ticket, self._tickets[waiter.group])
            if waiter and group.place <= waiter.group.place
            else ticket
        )

    def hopeless(self, name: str) -> set[str]:
        """The submitters who stand so far back in the line that nothing would be left for them."""
        line, spare = self.lines.get(name, {}), self.size(name) - self.in_use.get(name, 0.0)
        last = -1
        for waiter in sorted(line.values(), key=lambda waiter: self._tickets[waiter.group]):
            if spare < _ROUNDING:
                break
            last, spare = self._tickets[waiter.group], spare - waiter.weight
        return line.keys() - {group.submitter for group, ticket in self._tickets.items() if ticket <= last}

    def is_represented(self, name: str, group: Group) -> bool:
        waiter = self.lines.get(name, {}).get(group.submitter)
        return waiter is not None and waiter.group.place <= group.place

    def join(self, name: str, group: Group, weight: float) -> None:
        if not self.is_represented(name, group):
            self._tickets[group] = self._ticket(name, group)
            self._next_ticket += 1
            self._places[group] += 1
            self.leave(name, group)
            self.lines.setdefault(name, {})[group.submitter] = Waiter(group, weight)

    def leave(self, name: str, group: Group) -> bool:
        """Gives up the submitter's place, unless it is held for an earlier job."""
        line = self.lines.get(name, {})
        if (waiter := line.get(group.submitter)) is None or waiter.group.place < group.place:
            return False
        del line[group.submitter]
        if not line:
            del self.lines[name]
        self._places[waiter.group] -= 1
        if not self._places[waiter.group]:
            del self._places[waiter.group], self._tickets[waiter.group]
        return True
