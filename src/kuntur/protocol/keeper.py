"""What a worker and its keeper say to each other. Times are on CLOCK_BOOTTIME, which they share."""

from msgspec import Struct

from kuntur.protocol.joblog import Exit
from kuntur.protocol.link import Hold, Stall, Usage


class Account(Struct, frozen=True, array_like=True):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


class Program(Struct, frozen=True, array_like=True):
    """If `path` lacks the execute bit and `spare_path` is given, a copy there is run instead.

    With `append`, stdout and stderr keep what their files hold.
    """

    path: bytes
    arguments: list[bytes]
    environment: dict[bytes, bytes]
    directory: bytes
    stdin: bytes
    stdout: bytes
    stderr: bytes
    spare_path: bytes | None = None
    account: Account | None = None
    append: bool = False


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Launch(Message, frozen=True):
    """A run that is Gone may be launched again. A limit of 0 is none."""

    run: int
    deadline: float
    program: Program
    memory_limit_mib: int = 0


class Pause(Message, frozen=True):
    """Stops the whole tree until each `reason` has been lifted by a Resume, or Terminate lifts them all."""

    run: int
    reason: str


class Resume(Message, frozen=True):
    run: int
    reason: str


class Extend(Message, frozen=True):
    """Always answered with Measured, which tells the worker that its keeper is alive."""

    deadlines: dict[int, float]


class Terminate(Message, frozen=True):
    """Sends `signal` to the job's first process, and kills the whole tree `grace` seconds later."""

    run: int
    signal: int
    grace: float


class Launched(Message, frozen=True):
    run: int
    at: float


class Paused(Message, frozen=True):
    """Answers a Pause once every process stands still, which one that hangs in a file system never does."""

    run: int
    reason: str


class Measured(Message, frozen=True):
    """`stalls` are those of runs whose start, or one of whose processes, hangs in a file system."""

    usages: dict[int, Usage]
    stalls: list[Stall] = []


class Gone(Message, frozen=True):
    """No process of the run is left. Its first one ended `at`, after a signal from us if `interrupted`.

    `left_others` says that other processes outlived the first and were killed. With `machine_at_fault`,
    the `failure` to start would have met any program. `cut_writes` has the base names of the files that
    those others had open for writing, if the run was interrupted.
    """

    run: int
    at: float
    usage: Usage
    interrupted: bool
    exit: Exit | None = None
    failure: Hold | None = None
    left_others: bool = False
    over_memory: bool = False
    machine_at_fault: bool = False
    cut_writes: list[bytes] = []


KeeperOrder = Launch | Extend | Terminate | Pause | Resume
KeeperReport = Launched | Paused | Measured | Gone
