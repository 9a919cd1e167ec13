"""Notices a machine that fails every job quickly, and sets it aside for a while.

Jobs fail quickly of their own accord too. So unless the worker itself takes the blame, it takes a streak
that would be very unlikely at the rate at which the same clusters fail on other machines.
"""

from collections import Counter
from collections.abc import Collection

from kuntur.core.clock import Now
from kuntur.core.machine import Machine

QUICK_SECONDS = 10.0
STREAK_LEAST = 5
CHANCE_MAX = 1e-5
ASIDE_SECONDS_FIRST = 30.0
ASIDE_SECONDS_MAX = 3600.0


class Record:
    """`streak` counts, by cluster, the quick failures since the machine's last job that got anywhere."""

    def __init__(self) -> None:
        self.streak: Counter[int] = Counter()
        self.good: Counter[int] = Counter()
        self.bad: Counter[int] = Counter()
        self.aside_seconds = 0.0
        self.aside_until = 0.0


class Health:
    def __init__(self) -> None:
        self._records: dict[Machine, Record] = {}
        self._suspects: dict[Machine, str] = {}

    def _record(self, machine: Machine) -> Record:
        return self._records.get(machine) or self._records.setdefault(machine, Record())

    def on_success(self, machine: Machine, cluster: int) -> None:
        record = self._record(machine)
        record.good[cluster] += 1
        if not machine.set_aside and (record.streak or record.aside_seconds):
            record.streak.clear()
            record.aside_seconds = 0.0

    def on_quick_failure(self, machine: Machine, cluster: int, outcome: str) -> None:
        record = self._record(machine)
        record.bad[cluster] += 1
        record.streak[cluster] += 1
        if record.streak.total() >= STREAK_LEAST and not machine.set_aside:
            self._suspects[machine] = outcome

    def on_fault(self, machine: Machine, reason: str, now: Now) -> None:
        self._set_aside(machine, f"it could not start a job: {reason}", now)

    def judge(self, machines: Collection[Machine], now: Now) -> None:
        suspects, self._suspects = self._suspects, {}
        for machine, outcome in suspects.items():
            streak = self._record(machine).streak
            others = [other for other in machines if other is not machine and not other.set_aside]
            chance = 1.0
            for cluster, failures in streak.items():
                chance *= self._failure_rate(others, cluster, now) ** failures
            if chance < CHANCE_MAX:
                reason = (
                    f"its last {streak.total()} jobs failed within seconds, while their like work on other "
                    f"machines. The last one {outcome}"
                )
                self._set_aside(machine, reason, now)

    def _failure_rate(self, machines: list[Machine], cluster: int, now: Now) -> float:
        good = bad = 0
        for machine in machines:
            record = self._record(machine)
            bad += record.bad[cluster]
            # A sweep may turn bad half-way, and then what went well before proves nothing.
            if not record.streak[cluster]:
                good += record.good[cluster] + sum(
                    run.cluster == cluster and now.wall > (run.executed or now.wall) + QUICK_SECONDS
                    for run in machine.runs.values()
                )
        return (bad + 1) / (bad + good + 2) if good else 1.0

    def _set_aside(self, machine: Machine, reason: str, now: Now) -> None:
        if not machine.set_aside:
            record = self._record(machine)
            record.aside_seconds = min(max(2 * record.aside_seconds, ASIDE_SECONDS_FIRST), ASIDE_SECONDS_MAX)
            record.aside_until = now.steady + record.aside_seconds
            machine.set_aside = reason

    def pardon(self, machine: Machine) -> None:
        self._records.pop(machine, None)
        machine.set_aside = ""

    def due_back(self, now: Now) -> list[Machine]:
        """They keep their streaks, so one more failure sets them aside again, for twice as long."""
        back = [
            each
            for each, record in self._records.items()
            if each.set_aside and record.aside_until <= now.steady
        ]
        for machine in back:
            machine.set_aside = ""
        return back

    def prune(self, machines: Collection[Machine], clusters: Collection[int]) -> None:
        self._records = {machine: self._records[machine] for machine in machines if machine in self._records}
        for record in self._records.values():
            for counts in (record.streak, record.good, record.bad):
                for cluster in [cluster for cluster in counts if cluster not in clusters]:
                    del counts[cluster]
