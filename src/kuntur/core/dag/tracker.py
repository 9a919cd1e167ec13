"""Follows the jobs of the nodes that are in the queue."""

from collections import Counter
from collections.abc import Callable

from kuntur.core.dag.attempts import REMOVED, Attempt, Fare, fare_of, value_of
from kuntur.core.dag.effects import Outlet, RemoveJobs
from kuntur.language.dag.rules import Rules
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update

_EVENTS = {Fare.IDLE: "JOB_EVICTED", Fare.RUNNING: "EXECUTE", Fare.HELD: "JOB_HELD"}


class Tracker:
    """`queued` has the nodes by their clusters. `on_hold` is called for each job that is held."""

    def __init__(self, rules: Rules, out: Outlet, on_hold: Callable[[Attempt], None]) -> None:
        self.queued: dict[int, Attempt] = {}
        self.jobs: Counter[Fare] = Counter()
        self.succeeded = 0
        self._rules = rules
        self._out = out
        self._on_hold = on_hold

    @property
    def room(self) -> float:
        """For idle jobs. As in HTCondor, held ones count too."""
        return (self._rules.idle_max or float("inf")) - self.jobs[Fare.IDLE] - self.jobs[Fare.HELD]

    def add(self, attempt: Attempt, cluster: int, jobs: int) -> None:
        attempt.cluster, attempt.fares, attempt.jobs_left = cluster, bytearray(jobs), jobs
        self.queued[cluster] = attempt
        self.jobs[Fare.IDLE] += jobs

    def take_in(self, update: Update) -> Attempt | None:
        """Returns the node, if this is the end of its last job."""
        if (attempt := self.queued.get(update.cluster)) is None:
            return None
        fare = fare_of(update)
        for proc, before in attempt.take_in(update):
            self.jobs[before] -= 1
            self.jobs[fare] += 1
            if before is Fare.HELD and update.status is not Status.REMOVED:
                self._out.tell(attempt, "JOB_RELEASED", proc)
            if fare is Fare.ENDED:
                self._on_job_end(attempt, proc, before, update)
            elif update.status is not Status.REMOVED and (before, fare) != (Fare.HELD, Fare.IDLE):
                self._out.tell(attempt, _EVENTS[fare], proc)
            if fare is Fare.HELD:
                self._on_job_held(attempt, proc, update)
        if attempt.jobs_left:
            return None
        self._out.say(f"Node {attempt.node.name} job completed")
        value = attempt.value if attempt.has_failed else 0
        self._out.tell(attempt, "JOB_FAILURE" if value else "JOB_SUCCESS", value=value)
        return self.queued.pop(update.cluster)

    def _on_job_end(self, attempt: Attempt, proc: int, before: Fare, update: Update) -> None:
        node, value, job = attempt.node, value_of(update), f"({attempt.cluster}.{proc}.0)"
        if value != REMOVED and before is not Fare.RUNNING:
            self._out.tell(attempt, "EXECUTE", proc)
        self._out.tell(attempt, "JOB_ABORTED" if value == REMOVED else "JOB_TERMINATED", proc)
        if not value:
            self.succeeded += 1
            self._out.say(f"Node {node.name} job proc {job} completed successfully.")
            return
        fate = f"failed with signal {-value}" if value < 0 else f"failed with status {value}"
        fate = f"was removed: {update.reason.rstrip('.')}" if value == REMOVED else fate
        self._out.say(f"Node {node.name} job proc {job} {fate}.")
        attempt.note_failure(proc, value, f"Job proc {job} {fate}")
        tolerated, fails_fast = attempt.tolerance(self._rules)
        if len(attempt.values) > tolerated and not attempt.has_failed:
            attempt.has_failed = True
            if fails_fast and attempt.jobs_left:
                reason = f"job {attempt.cluster}.{proc} of DAG node {node.name} failed"
                self._out.effects.append(RemoveJobs([(attempt.cluster, None)], reason))

    def _on_job_held(self, attempt: Attempt, proc: int, update: Update) -> None:
        self._out.say(f"  Hold reason: {update.reason}")
        if 0 < self._rules.job_holds_max <= update.holds:
            reason = f"it was held {update.holds} times, the limit of DAGMAN_MAX_JOB_HOLDS"
            self._out.effects.append(RemoveJobs([(attempt.cluster, proc)], reason))
        else:
            self._on_hold(attempt)
