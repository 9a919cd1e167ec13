"""What a worker and its scheduler say to each other.

Any message may be lost: each renewal lists the runs that the worker has, and the scheduler answers
with the runs that it wants and repeats the orders that are still open.
"""

from enum import Enum
from typing import Annotated

from msgspec import Meta, Struct

from kuntur.protocol.joblog import CpuTime, Exit
from kuntur.protocol.jobs import Ad

HEARTBEAT_SECONDS = 2.0
# After this long without a word, either side gives the connection up.
SILENCE_SECONDS = 10.0
REPORTS_PER_MESSAGE = 100
REPORT_BYTES_MAX = 4 << 20
# Says why a worker is turned away for good. A WebSocket client never sees the body of a refusal.
REJECTION_HEADER = "Kuntur-Rejection"
# Says why a worker could not keep users' jobs apart, if it could not.
NO_ACCOUNTS_HEADER = "Kuntur-No-Accounts"

Count = Annotated[int, Meta(ge=0, le=1 << 53)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Label = Annotated[str, Meta(pattern=r"\A[\w.@+-]{1,128}\Z")]
TEXT_LENGTH_MAX = 8192
Text = Annotated[str, Meta(max_length=TEXT_LENGTH_MAX)]


class Resources(Struct, frozen=True, array_like=True):
    """Memory in MiB and disk in KiB, as in ClassAds."""

    cpus: Count
    memory: Count
    disk: Count

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus + other.cpus, self.memory + other.memory, self.disk + other.disk)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.cpus - other.cpus, self.memory - other.memory, self.disk - other.disk)

    def covers(self, other: "Resources") -> bool:
        return self.cpus >= other.cpus and self.memory >= other.memory and self.disk >= other.disk


class Usage(Struct, frozen=True, array_like=True):
    """What a run has used so far. The sizes are peaks."""

    user_seconds: Seconds = 0.0
    system_seconds: Seconds = 0.0
    resident_kib: Count = 0
    disk_kib: Count = 0
    bytes_received: Count = 0

    @property
    def cpu(self) -> CpuTime:
        return CpuTime(self.user_seconds, self.system_seconds)

    @property
    def memory_mib(self) -> int:
        return (self.resident_kib + 1023) // 1024


class Hold(Struct, frozen=True, array_like=True):
    """Why a job cannot go on until a person acts, with HTCondor's codes."""

    reason: Text
    code: Annotated[int, Meta(ge=0, le=9999)]
    subcode: Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)] = 0


class HoldCode:
    USER_REQUEST = 1
    CANNOT_START = 6
    CANNOT_OPEN_OUTPUT = 7
    CANNOT_OPEN_INPUT = 8
    OUTPUT_TRANSFER = 12
    INPUT_TRANSFER = 13
    WORKING_DIRECTORY = 14
    SUBMITTED_ON_HOLD = 15
    SPOOLING_INPUT = 16


class Report(Struct, frozen=True, tag=True, array_like=True):
    """From a worker, which the scheduler does not trust beyond that worker's own runs."""


class Renew(Report, frozen=True):
    """`stamp` is the worker's clock as it sends this. Only the worker ever reads it as a time."""

    stamp: float
    runs: list[int]
    load: Seconds = 0.0
    leaving: bool = False


class Predecessor(Struct, frozen=True, array_like=True):
    """An earlier life of this worker on this very machine, all of whose processes are gone."""

    life: Label
    rebooted: bool


class Hello(Report, frozen=True):
    """Opens a link. A `life` lasts as long as one worker process, and `attempt` counts its links."""

    life: Label
    attempt: Count
    name: Label
    capacity: Resources
    ad: Annotated[Ad, Meta(max_length=1000)]
    predecessors: list[Predecessor]
    renew: Renew


class Execution(Struct, frozen=True, array_like=True):
    """A program that was started `age` seconds before the report. No date crosses the link."""

    scratch: Text
    age: Seconds
    usage: Usage


class Running(Report, frozen=True):
    run: int
    execution: Execution


class Cause(Enum):
    """Why a run ended."""

    EXITED = "exited"
    STOPPED = "stopped"
    COULD_NOT_START = "could not start"
    LEASE_EXPIRED = "lease expired"
    WORKER_LEAVING = "worker leaving"
    KEEPER_LOST = "keeper lost"


class Ended(Report, frozen=True):
    """The run's whole process tree has been gone for `age` seconds.

    `exit` comes with EXITED and `hold` with COULD_NOT_START.
    """

    run: int
    cause: Cause
    age: Seconds = 0.0
    execution: Execution | None = None
    exit: Exit | None = None
    hold: Hold | None = None


class DeliveryFailed(Report, frozen=True):
    """Trying again is pointless until a person acts."""

    run: int
    delivery: int
    hold: Hold


AnyReport = Hello | Renew | Running | Ended | DeliveryFailed


class Reports(Struct, frozen=True, tag=True, array_like=True):
    """`serial` grows along a link, so that what comes late or twice can be dropped."""

    serial: int
    items: Annotated[list[AnyReport], Meta(max_length=REPORTS_PER_MESSAGE)]


class Order(Struct, frozen=True, tag=True, array_like=True):
    """From the scheduler, sent only after what it rests on has been committed."""


class Renewed(Order, frozen=True):
    """Extends the leases of the `wanted` runs from `stamp`. The worker ends and forgets all others."""

    stamp: float
    wanted: list[int]
    name: str


class NotYet(Order, frozen=True):
    """Answers a Hello while another worker with the same identity may be alive."""

    reason: str


class AccountKind(Enum):
    """Whose account a run gets: the worker's in a single-user pool, else its owner's or one of its own."""

    WORKER = "worker"
    OWNER = "owner"
    SLOT = "slot"


class Start(Order, frozen=True):
    """The lease counts from `stamp`, that of the last renewal received.

    With a `ticket`, files are transferred. Without one, the job works in its own directory.
    """

    run: int
    owner: str
    slot: int
    allocation: Resources
    ad: Ad
    ticket: str | None
    lease: float
    stamp: float
    account: AccountKind = AccountKind.WORKER


class Stop(Order, frozen=True):
    """With `gently`, the job gets its kill signal and its vacate time first."""

    run: int
    gently: bool


class Deliver(Order, frozen=True):
    """The exit is committed: send the outputs. `delivery` grows when a person releases a failed one."""

    run: int
    delivery: int


class Forget(Order, frozen=True):
    run: int


AnyOrder = Renewed | NotYet | Start | Stop | Deliver | Forget


class Orders(Struct, frozen=True, tag=True, array_like=True):
    serial: int
    items: list[AnyOrder]
