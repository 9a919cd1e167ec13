"""What a worker and its keeper say to each other. Times are on CLOCK_BOOTTIME, which they share."""

from msgspec import Struct

from kuntur.protocol.joblog import Exit
from kuntur.protocol.link import Hold, Usage


class Account(Struct, frozen=True, array_like=True):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


class Program(Struct, frozen=True, array_like=True):
    """If `path` lacks the execute bit and `spare_path` is given, a copy there is run instead."""

    path: bytes
    arguments: list[bytes]
    environment: dict[bytes, bytes]
    directory: bytes
    stdin: bytes
    stdout: bytes
    stderr: bytes
    spare_path: bytes | None = None
    account: Account | None = None


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Launch(Message, frozen=True):
    run: int
    deadline: float
    program: Program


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


class Measured(Message, frozen=True):
    usages: dict[int, Usage]


class Gone(Message, frozen=True):
    """No process of the run is left. Its first one ended `at`, after a signal from us if `interrupted`."""

    run: int
    at: float
    usage: Usage
    interrupted: bool
    exit: Exit | None = None
    failure: Hold | None = None


KeeperOrder = Launch | Extend | Terminate
KeeperReport = Launched | Measured | Gone
