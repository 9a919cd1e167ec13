"""The values by which the API names jobs and tells how they stand."""

from dataclasses import dataclass
from enum import IntEnum


class JobStatus(IntEnum):
    """The values of the attribute `JobStatus`."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


@dataclass(frozen=True, slots=True, order=True)
class JobId:
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """The `count` jobs that one call queued. They are one cluster unless their executable changes."""

    clusters: list[int]
    count: int

    @property
    def cluster(self) -> int:
        """The first cluster. Raises IndexError if no job was queued."""
        return self.clusters[0]

    def __hash__(self) -> int:
        return hash(tuple(self.clusters))


@dataclass(frozen=True, slots=True, kw_only=True)
class JobState:
    """How a job has stood since the Unix time `time`. `reason` is why it is held or removed."""

    id: JobId
    status: JobStatus
    time: int
    ended: bool
    succeeded: bool
    exit_code: int | None
    exit_signal: int | None
    reason: str
