"""A worker as the scheduler knows it: one partitionable slot, from which runs carve their share."""

from collections.abc import Iterator

from kuntur.classad.engine import Expr, TextScope, quote, value_text
from kuntur.protocol.jobs import Ad
from kuntur.protocol.records import Host, Run
from kuntur.protocol.resources import Resources

NOTHING = Resources(0, 0, 0)
MEMORY_QUANTUM_MIB = 128
DISK_QUANTUM_KIB = 1024


class Machine:
    """One life of a worker. After a scheduler restart it is known only by its runs until it calls."""

    def __init__(self, host: Host, heard: float, since: int) -> None:
        self.host = host
        self.heard = heard
        self.since = since
        self.link: int | None = None
        self.attempt = -1
        self.stamp = 0.0
        self.absence = "the scheduler restarted"
        self.load = 0.0
        self.leaving = False
        self.draining = False
        self.set_aside = ""
        self.capacity = NOTHING
        self.taken = NOTHING
        self.runs: dict[int, Run] = {}
        self.slots: set[int] = set()
        self.ad: Ad = {}
        self.scope = TextScope(self.ad)

    def describe(self, ad: Ad, capacity: Resources) -> None:
        self.capacity = capacity
        own = {
            "MyType": '"Machine"',
            "TargetType": '"Job"',
            "Machine": quote(self.host.name),
            "Name": quote(f"slot1@{self.host.name}"),
            "MyAddress": quote(self.host.address),
            "SlotID": "1",
            "SlotWeight": "Cpus",
            "TotalCpus": value_text(float(capacity.cpus)),
            "TotalMemory": str(capacity.memory),
            "TotalDisk": str(capacity.disk),
            "TotalSlotCpus": str(capacity.cpus),
            "TotalSlotMemory": str(capacity.memory),
            "TotalSlotDisk": str(capacity.disk),
            "SlotType": '"Partitionable"',
            "PartitionableSlot": "true",
            "State": '"Unclaimed"',
            "Activity": '"Idle"',
        }
        taken = {name.lower() for name in own}
        self.ad = {name: text for name, text in ad.items() if name.lower() not in taken} | own
        self.scope = TextScope(self.ad)

    @property
    def free(self) -> Resources:
        return self.capacity - self.taken

    @property
    def is_open(self) -> bool:
        has_room = self.taken.cpus < self.capacity.cpus and not self.set_aside
        return has_room and self.link is not None and not self.leaving and not self.draining

    def free_slot(self) -> int:
        return next(slot for slot in range(1, len(self.slots) + 2) if slot not in self.slots)

    def allot(self, request: Resources) -> Resources:
        """Rounds a request up as HTCondor does, but never so far that it would stop fitting."""
        free = self.free
        return Resources(
            request.cpus,
            min(free.memory, request.memory + -request.memory % MEMORY_QUANTUM_MIB),
            min(free.disk, request.disk + -request.disk % DISK_QUANTUM_KIB),
        )

    def occupy(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.holds_resources:
            self.taken += run.allocation
            self.slots.add(run.slot)

    def vacate(self, run: Run) -> None:
        self.taken -= run.allocation
        self.slots.discard(run.slot)

    def forget(self, run: Run) -> None:
        del self.runs[run.id]

    def slot_ads(self, wall: float) -> Iterator[Ad]:
        common = self.ad | {"MyCurrentTime": str(int(wall)), "TotalLoadAvg": value_text(self.load)}
        active = sorted((run for run in self.runs.values() if run.holds_resources), key=lambda run: run.slot)
        closed = self.draining or self.leaving
        yield (
            common
            | _slot_attributes(self.free, self.since)
            | {
                "State": '"Drained"' if closed else '"Unclaimed"',
                "Activity": '"Retiring"' if closed and active else '"Idle"',
                "Draining": value_text(closed),
                "NumDynamicSlots": str(len(active)),
                "LoadAvg": "0.0",
            }
        )
        del common["PartitionableSlot"]
        for run in active:
            stopping = run.stop_reason is not None
            busy = run.usage.user_seconds + run.usage.system_seconds
            yield (
                common
                | _slot_attributes(run.allocation, int(run.began))
                | {
                    "Name": quote(run.slot_name),
                    "SlotType": '"Dynamic"',
                    "DynamicSlot": "true",
                    "State": '"Preempting"' if stopping else '"Claimed"',
                    "Activity": '"Vacating"' if stopping else '"Busy"',
                    "JobId": quote(f"{run.cluster}.{run.proc}"),
                    "RemoteOwner": quote(run.owner),
                    "RemoteUser": quote(run.owner),
                    "LoadAvg": value_text(round(busy / max(1.0, wall - run.began), 3)),
                }
            )


def _slot_attributes(size: Resources, since: int) -> Ad:
    return {
        "Cpus": str(size.cpus),
        "Memory": str(size.memory),
        "Disk": str(size.disk),
        "EnteredCurrentState": str(since),
        "EnteredCurrentActivity": str(since),
    }


class Offer:
    """A machine's ad, as a ClassAd scope, when it has `size` to give."""

    __slots__ = ("_scope", "size")

    def __init__(self, machine: Machine, size: Resources) -> None:
        self._scope = machine.scope
        self.size = size

    def lookup(self, key: str) -> Expr | bool | int | float | str | None:
        if key in Resources.__struct_fields__:
            amount: int = getattr(self.size, key)
            return amount
        return self._scope.lookup(key)
