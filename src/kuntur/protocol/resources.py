"""What machines offer and jobs ask for, and what a run is charged to."""

from typing import Annotated

from msgspec import Meta, Struct

from kuntur.protocol.jobs import Ad

# The identity of the worker that runs local and scheduler universe jobs, beside the scheduler.
HEAD_WORKER = "head"
STANDARD_RESOURCES = ("cpus", "memory", "disk")
CUSTOM_RESOURCES_MAX = 64

Amount = Annotated[int, Meta(ge=0, le=1 << 53)]
Counts = tuple[tuple[Annotated[str, Meta(pattern=r"^[a-z_][a-z0-9_]{0,79}\Z")], Amount], ...]


class Resources(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Memory in MiB and disk in KiB, as in ClassAds. `custom` is sorted, and has lower-case names."""

    cpus: Amount
    memory: Amount
    disk: Amount
    custom: Annotated[Counts, Meta(max_length=CUSTOM_RESOURCES_MAX)] = ()

    def __add__(self, other: "Resources") -> "Resources":
        custom = self._counts_with(other, 1) if other.custom else self.custom
        return Resources(self.cpus + other.cpus, self.memory + other.memory, self.disk + other.disk, custom)

    def __sub__(self, other: "Resources") -> "Resources":
        custom = self._counts_with(other, -1) if other.custom else self.custom
        return Resources(self.cpus - other.cpus, self.memory - other.memory, self.disk - other.disk, custom)

    def _counts_with(self, other: "Resources", sign: int) -> Counts:
        counts = dict(self.custom)
        for name, count in other.custom:
            counts[name] = counts.get(name, 0) + sign * count
        return tuple(sorted(counts.items()))

    def covers(self, other: "Resources") -> bool:
        if self.cpus < other.cpus or self.memory < other.memory or self.disk < other.disk:
            return False
        return not other.custom or all(self.amount(name) >= count for name, count in other.custom)

    def amount(self, name: str) -> int:
        return self.amounts().get(name, 0)

    def amounts(self) -> dict[str, int]:
        return {"cpus": self.cpus, "memory": self.memory, "disk": self.disk, **dict(self.custom)}


class Claim(Struct, frozen=True, omit_defaults=True):
    """What matching decided about a run, beyond its size. It is stored with the run.

    `assigned` has the ids of named resources, with commas between, by resource. `attributes` override the
    job's own while it runs: those in which `$$()` was substituted, and the MATCH_ ones. `submitter` is
    charged for the run, if not its owner. `limits` has the weight on each concurrency limit, and `rank` is
    the machine's RANK of the job.
    """

    assigned: dict[str, str] = {}
    attributes: Ad = {}
    submitter: str = ""
    limits: dict[str, float] = {}
    rank: float = 0.0


class Share(Struct, omit_defaults=True):
    """What the store keeps of one submitter's use of the pool. Times are Unix times.

    `usage` is the real priority as of `updated`: the CPUs in use, averaged with decay. `factor` and
    `ceiling` are an admin's settings.
    """

    usage: float = 0.0
    updated: float = 0.0
    cpu_seconds: float = 0.0
    first_used: int = 0
    last_used: int = 0
    factor: float | None = None
    ceiling: int | None = None
