"""What machines offer and jobs ask for, and what a run is charged to."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct

from kuntur.protocol.jobs import Ad

# The identity of the worker that runs local and scheduler universe jobs, beside the scheduler.
HEAD_WORKER = "head"
# In the ad of a worker that is still looking for its GPUs, or testing its container runtime.
SURVEYING = "KunturIsSurveying"
STANDARD_RESOURCES = ("cpus", "memory", "disk")
CUSTOM_RESOURCES_MAX = 64
GPUS_MAX = 128
GPU_ID_LENGTH_MAX = 100

Amount = Annotated[int, Meta(ge=0, le=1 << 53)]
Counts = tuple[tuple[Annotated[str, Meta(pattern=r"^[a-z_][a-z0-9_]{0,79}\Z")], Amount], ...]
# How many GPUs, and which would do, in order of preference.
Want = tuple[int, tuple[str, ...]]


class Resources(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Memory in MiB and disk in KiB, as in ClassAds. `custom` is sorted, and has lower-case names.

    GPUs are counted in `custom`. What a machine or a run has also lists their ids, sorted, in `devices`.
    A request has `wants` if not every one of the machine's would do.
    """

    cpus: Amount
    memory: Amount
    disk: Amount
    custom: Annotated[Counts, Meta(max_length=CUSTOM_RESOURCES_MAX)] = ()
    devices: tuple[str, ...] = ()
    wants: tuple[Want, ...] = ()

    def __add__(self, other: "Resources") -> "Resources":
        custom, devices, wants = self.custom, self.devices, self.wants
        if other.custom:
            custom, wants = self._counts_with(other.custom, 1), wants + other.wants
            devices = tuple(sorted({*devices, *other.devices}))
        return Resources(
            self.cpus + other.cpus, self.memory + other.memory, self.disk + other.disk, custom, devices, wants
        )

    def __sub__(self, other: "Resources") -> "Resources":
        """A want that nothing here could meet takes nothing away, so it keeps no other GPU idle."""
        custom, devices = self.custom, self.devices
        if other.custom:
            picked = [device for each in pick_devices(other.wants, devices) for device in each]
            unmet = sum(count for count, _ in other.wants) - len(picked)
            custom = self._counts_with((*other.custom, ("gpus", -unmet)) if unmet else other.custom, -1)
            devices = tuple(each for each in devices if each not in other.devices and each not in picked)
        return Resources(
            self.cpus - other.cpus, self.memory - other.memory, self.disk - other.disk, custom, devices
        )

    def _counts_with(self, others: Counts, sign: int) -> Counts:
        counts = dict(self.custom)
        for name, count in others:
            counts[name] = counts.get(name, 0) + sign * count
        return tuple(sorted(counts.items()))

    def covers(self, other: "Resources") -> bool:
        if self.cpus < other.cpus or self.memory < other.memory or self.disk < other.disk:
            return False
        return not other.custom or (
            all(self.amount(name) >= count for name, count in other.custom) and not self.unmet_wants(other)
        )

    def unmet_wants(self, other: "Resources") -> int:
        picked = pick_devices(other.wants, self.devices)
        return sum(count for count, _ in other.wants) - sum(map(len, picked))

    @property
    def counts(self) -> "Resources":
        """The amounts alone, which mean the same on any machine."""
        return Resources(self.cpus, self.memory, self.disk, self.custom)

    def amount(self, name: str) -> int:
        return self.amounts().get(name, 0)

    def amounts(self) -> dict[str, int]:
        return {"cpus": self.cpus, "memory": self.memory, "disk": self.disk, **dict(self.custom)}


def pick_devices(wants: Collection[Want], devices: Collection[str]) -> list[list[str]]:
    """Devices for each want, as many as can be found. One gives way to another that has less choice."""
    if not wants:
        return []
    choices = [[device for device in eligible if device in devices] for _, eligible in wants]
    holders: dict[str, int] = {}

    def serve(want: int, asked: set[int]) -> bool:
        asked.add(want)
        unheld = (device for device in choices[want] if device not in holders)
        yielded = (d for d in choices[want] if holders[d] not in asked and serve(holders[d], asked))
        if (device := next(unheld, None) or next(yielded, None)) is not None:
            holders[device] = want
        return device is not None

    for want, (count, _) in enumerate(wants):
        for _ in range(min(count, len(choices[want]))):
            serve(want, set())
    return [[device for device in each if holders.get(device) == want] for want, each in enumerate(choices)]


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
