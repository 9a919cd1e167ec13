"""What goes into a job event log, before it becomes text. The outbox stores these."""

from typing import Annotated

from msgspec import Meta, Struct


class Event(Struct, frozen=True, tag=True, array_like=True):
    """Add fields only at the end and with defaults: a stored outbox must open in every later release."""


class CpuTime(Struct, frozen=True, array_like=True):
    user: float = 0.0
    system: float = 0.0


class Exit(Struct, frozen=True, array_like=True):
    """How a job's first process ended: `code` is the signal's number if `by_signal`."""

    code: Annotated[int, Meta(ge=0, lt=1 << 32)]
    by_signal: bool = False
    core_dumped: bool = False


class Resource(Struct, frozen=True, array_like=True):
    """A row of the resource table. `name` is `Cpus`, `Disk` (KiB), `Memory` (MiB) or a custom one."""

    name: str
    usage: float | None
    request: int | None
    allocated: int | None


class RunReport(Struct, frozen=True, array_like=True):
    """`executing_seconds` is None if the program never started."""

    cpu: CpuTime
    bytes_sent: int
    bytes_received: int
    resources: list[Resource]
    executing_seconds: int | None
    busy_seconds: int


class JobSubmitted(Event, frozen=True):
    """000. `address` is the scheduler's, in angle brackets."""

    address: str
    log_notes: str = ""
    user_notes: str = ""


class JobExecuting(Event, frozen=True):
    """001."""

    address: str
    slot: str
    scratch: str
    provisioned: dict[str, int]


class JobEvicted(Event, frozen=True):
    """004. With `exit`, the job ended by itself and was queued again."""

    report: RunReport
    reason: str = ""
    exit: Exit | None = None


class JobTerminated(Event, frozen=True):
    """005. The totals cover all of the job's runs."""

    exit: Exit
    report: RunReport
    total_cpu: CpuTime
    total_bytes_sent: int
    total_bytes_received: int
    ended_at: int


class ImageSizeUpdated(Event, frozen=True):
    """006."""

    image_kib: int
    memory_mib: int
    resident_kib: int


class Remark(Event, frozen=True):
    """008."""

    text: str


class JobAborted(Event, frozen=True):
    """009."""

    reason: str


class JobSuspended(Event, frozen=True):
    """010."""


class JobUnsuspended(Event, frozen=True):
    """011."""


class JobHeld(Event, frozen=True):
    """012."""

    reason: str
    code: int
    subcode: int


class JobReleased(Event, frozen=True):
    """013."""

    reason: str


class NodeExecuting(Event, frozen=True):
    """014."""

    node: int
    start: JobExecuting


class NodeTerminated(Event, frozen=True):
    """015."""

    node: int
    exit: Exit
    cpu: CpuTime
    bytes_sent: int
    bytes_received: int


class RemoteError(Event, frozen=True):
    """021."""

    slot: str
    message: str
    code: int
    subcode: int
    is_warning: bool = False


class JobDisconnected(Event, frozen=True):
    """022."""

    reason: str
    slot: str
    address: str


class JobReconnected(Event, frozen=True):
    """023."""

    slot: str
    address: str


class ReconnectFailed(Event, frozen=True):
    """024."""

    reason: str
    slot: str


class AttributeChanged(Event, frozen=True):
    """033."""

    name: str
    old: str
    new: str


class FileTransfer(Event, frozen=True):
    """040. `address` is the worker's, and is given when the transfer of input starts."""

    output: bool
    finished: bool
    address: str = ""


AnyEvent = (
    JobSubmitted
    | JobExecuting
    | JobEvicted
    | JobTerminated
    | ImageSizeUpdated
    | Remark
    | JobAborted
    | JobSuspended
    | JobUnsuspended
    | JobHeld
    | JobReleased
    | NodeExecuting
    | NodeTerminated
    | RemoteError
    | JobDisconnected
    | JobReconnected
    | ReconnectFailed
    | AttributeChanged
    | FileTransfer
)


class Entry(Struct, frozen=True, array_like=True):
    """One event for each of `count` jobs from proc `first` on.

    The entry carries its time zone, as seconds east of UTC, so that a retry writes the same bytes.
    """

    cluster: int
    first: int
    count: int
    time: int
    utc_offset: int
    event: AnyEvent
    node: int = 0
