"""Where nodes wait for their turn: to be submitted, or to run a script."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import count

from kuntur.core.dag.attempts import Attempt
from kuntur.language.dag.model import ScriptKind

_Place = tuple[int, int, Attempt]


class ReadyLine:
    """By priority, and then in order of arrival. A node whose category is full holds up nobody."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._arrivals = count(1)
        self._line: list[_Place] = []
        self._aside: defaultdict[str, list[_Place]] = defaultdict(list)
        self._taken: Counter[str] = Counter()

    def add(self, attempt: Attempt, *, in_front: bool = False) -> None:
        arrival = next(self._arrivals)
        heapq.heappush(self._line, (-attempt.node.priority, -arrival if in_front else arrival, attempt))

    def has_any(self) -> bool:
        while self._line and self._is_full(category := self._line[0][2].node.category):
            heapq.heappush(self._aside[category], heapq.heappop(self._line))
        return bool(self._line)

    def take(self) -> Attempt:
        """Only after `has_any`. The node has a place in its category until `free`."""
        attempt = heapq.heappop(self._line)[2]
        self.occupy(attempt)
        return attempt

    def occupy(self, attempt: Attempt) -> None:
        self._taken[attempt.node.category] += 1

    def free(self, attempt: Attempt) -> None:
        category = attempt.node.category
        self._taken[category] -= 1
        if aside := self._aside.get(category):
            heapq.heappush(self._line, heapq.heappop(aside))

    def clear(self) -> None:
        self._line.clear()
        self._aside.clear()

    def _is_full(self, category: str) -> bool:
        return category in self._limits and self._taken[category] >= self._limits[category]


class ScriptLines:
    """A limit of 0 is no limit. Each run of a script has a number."""

    def __init__(self, limits: Mapping[ScriptKind, int]) -> None:
        self.running: dict[int, tuple[Attempt, ScriptKind]] = {}
        self._limits = limits
        self._numbers = count(1)
        self._lines: dict[ScriptKind, list[_Place]] = {kind: [] for kind in limits}
        self._busy: Counter[ScriptKind] = Counter()

    def add(self, attempt: Attempt, kind: ScriptKind) -> None:
        heapq.heappush(self._lines[kind], (-attempt.node.priority, next(self._numbers), attempt))

    def start(self, *kinds: ScriptKind) -> Iterator[tuple[int, Attempt, ScriptKind]]:
        for kind in kinds:
            while self._lines[kind] and not 0 < self._limits[kind] <= self._busy[kind]:
                _, number, attempt = heapq.heappop(self._lines[kind])
                self.running[number] = (attempt, kind)
                self._busy[kind] += 1
                yield number, attempt, kind

    def end(self, number: int) -> tuple[Attempt, ScriptKind]:
        attempt, kind = self.running.pop(number)
        self._busy[kind] -= 1
        return attempt, kind

    def clear(self) -> None:
        self.running.clear()
        self._busy.clear()
        for line in self._lines.values():
            line.clear()
