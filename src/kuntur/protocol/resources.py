"""What machines offer and jobs ask for, and what a run is charged to."""

from typing import Annotated

from msgspec import Meta, Struct

from kuntur.protocol.jobs import Ad

Amount = Annotated[int, Meta(ge=0, le=1 << 53)]


class Resources(Struct, frozen=True, array_like=True):
    """Memory in MiB and disk in KiB, as in ClassAds."""

    cpus: Amount
    memory: Amount
    disk: Amount

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus + other.cpus, self.memory + other.memory, self.disk + other.disk)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus - other.cpus, self.memory - other.memory, self.disk - other.disk)

    def covers(self, other: "Resources") -> bool:
        return self.cpus >= other.cpus and self.memory >= other.memory and self.disk >= other.disk


class Claim(Struct, frozen=True, omit_defaults=True):
    """What matching decided about a run, beyond its size. It is stored with the run.

    `assigned` has the ids of named resources, with commas between, by resource. `attributes` override the
    job's own while it runs: those in which `$$()` was substituted, and the MATCH_ ones.
    """

    assigned: dict[str, str] = {}
    attributes: Ad = {}


class Share(Struct, omit_defaults=True):
    """What the store keeps of one submitter's use of the pool."""

    usage: float = 0.0
