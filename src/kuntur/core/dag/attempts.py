"""One try of a node, and how its jobs are faring."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from kuntur.core.values import readable
from kuntur.language.dag.model import Node, Tolerance
from kuntur.language.dag.rules import Rules
from kuntur.protocol.dag_journal import Saved, Stage
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update

# HTCondor's values of $RETURN for jobs that have no exit code.
NOT_SUBMITTED, REMOVED, SKIPPED = -1001, -1002, -1004


class Fare(IntEnum):
    IDLE = 0
    RUNNING = 1
    HELD = 2
    ENDED = 3


def fare_of(update: Update) -> Fare:
    if update.has_ended:
        return Fare.ENDED
    return {Status.IDLE: Fare.IDLE, Status.HELD: Fare.HELD}.get(update.status, Fare.RUNNING)


def value_of(update: Update) -> int:
    """For jobs that have ended. A parallel job that lost a node has failed, whatever node 0 returned."""
    if update.status is Status.REMOVED:
        return REMOVED
    if update.signal:
        return -update.signal
    return update.exit_code or int(not update.has_succeeded)


@dataclass(slots=True, eq=False)
class Attempt:
    """`value` is that of the first job that failed, `failed_proc`. `values` has those of all that did."""

    node: Node
    retry: int = 0
    pre_return: int = -1
    submit_failures: int = 0
    may_retry: bool = True
    cluster: int = 0
    fares: bytearray = field(default_factory=bytearray)
    jobs_left: int = 0
    values: dict[int, int] = field(default_factory=dict)
    holds: dict[int, int] = field(default_factory=dict)
    value: int = 0
    failed_proc: int = 0
    has_failed: bool = False
    detail: str = ""

    @property
    def last_job(self) -> tuple[int, int] | None:
        return (self.cluster, len(self.fares) - 1) if self.cluster else None

    def saved(self, stage: Stage) -> Saved:
        detail = readable(self.detail)  # It may have a path that is not UTF-8, which JSON cannot hold.
        fields = (self.retry, self.cluster, len(self.fares), self.pre_return, detail, self.failed_proc)
        return Saved(self.node.name, stage, *fields)

    def take_in(self, update: Update) -> Iterator[tuple[int, Fare]]:
        """Each job for which the update is news, with how it fared before."""
        fare = fare_of(update)
        for proc in range(update.start, min(update.stop, len(self.fares))):
            # A release between two holds may have been too brief to be told of.
            is_held_anew = fare is Fare.HELD and update.holds > self.holds.get(proc, 0)
            if (before := self.fares[proc]) != Fare.ENDED and (before != fare or is_held_anew):
                if is_held_anew:
                    self.holds[proc] = update.holds
                self.fares[proc] = fare
                self.jobs_left -= fare is Fare.ENDED
                yield proc, Fare(before)

    def note_failure(self, proc: int, value: int, detail: str) -> None:
        if not self.values:
            self.value, self.failed_proc, self.detail = value, proc, detail
        self.values[proc] = value

    def tolerance(self, rules: Rules) -> tuple[int, bool]:
        """How many jobs may fail, and whether one more ends the others. All of them never may."""
        own = self.node.tolerance or Tolerance(rules.failures_tolerated)
        failures = own.failures * len(self.fares) // 100 if own.is_percentage else own.failures
        return min(
            failures, len(self.fares) - 1
        ), rules.fails_fast if own.fails_fast is None else own.fails_fast
