"""What the scheduler has counted since it started, for those who monitor it. None of it is stored."""

from bisect import bisect_left
from collections import Counter

from kuntur.core import values
from kuntur.core.job import Job
from kuntur.protocol.courier import Cargo

QUICK_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
START_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600, 3600)
WAIT_BOUNDS = (2, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)


class Histogram:
    """`counts` has an entry for each of the upper `bounds`, and a last one for what is beyond them."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        value = max(value, 0.0)  # The clock may have been set back.
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class Meters:
    """`moved` has the bytes of each cargo, by whether they were output."""

    def __init__(self) -> None:
        self.queue_wait = Histogram(WAIT_BOUNDS)
        self.start_latency = Histogram(START_BOUNDS)
        self.commit_latency = Histogram(QUICK_BOUNDS)
        self.loop_lag = Histogram(QUICK_BOUNDS)
        self.lease_expiries = 0
        self.kept_core_seconds = 0.0
        self.lost_core_seconds = 0.0
        self.moved: Counter[tuple[bool, Cargo]] = Counter()

    def count_work(self, job: Job, kept_seconds: float) -> None:
        """Splits the job's latest run into what counts towards its result, and what must be done again."""
        span = job.span
        nodes = (values.whole(job, "minhosts") or 1) if job.cluster.is_gang else 1
        cores = nodes * span.allocation.cpus if span.allocation else 0
        self.kept_core_seconds += cores * max(kept_seconds, 0.0)
        self.lost_core_seconds += cores * max((span.last_wall_seconds or 0.0) - kept_seconds, 0.0)
