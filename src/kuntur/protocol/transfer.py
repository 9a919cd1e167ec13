"""File streams, and the calls that lanes serve. The same stream crosses the network and a lane's socket."""

from msgspec import Struct

from kuntur.protocol.courier import Cargo, FilePlan, Input, Rename
from kuntur.protocol.link import Count, Hold

# The first byte of a connection for file data. Neither HTTP nor TLS can begin with it.
PREAMBLE = b"\xf1"
CHUNK_BYTES = 1 << 20
FRAME_BYTES_MAX = CHUNK_BYTES + (64 << 10)
# A transfer may take any time, as long as it never stands still for this long.
STALL_SECONDS = 120.0
FILES_MAX = 1_000_000


class Endpoint(Struct, frozen=True):
    """A Unix socket's `path`, or a TLS server whose certificate has the SHA-256 hash `pin`."""

    path: bytes = b""
    host: str = ""
    port: int = 0
    pin: bytes = b""

    def __str__(self) -> str:
        if self.path:
            return self.path.decode(errors="backslashreplace")
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Ask(Message, frozen=True):
    ticket: str
    output: bool
    cargo: Cargo = Cargo.FILES
    number: Count = 0


class Accepted(Message, frozen=True):
    pass


class Folder(Message, frozen=True):
    name: bytes
    mode: int


class File(Message, frozen=True):
    """Followed by its Chunks and a FileEnd."""

    name: bytes
    mode: int
    modified: int = 0
    offset: Count = 0


class Chunk(Message, frozen=True):
    data: memoryview


class FileEnd(Message, frozen=True):
    sha256: bytes


class Done(Message, frozen=True):
    """Ends a stream, or answers a call. `missing` names outputs that the job did not write."""

    disk_kib: Count = 0
    missing: Hold | None = None


class Failed(Message, frozen=True):
    """It would fail again in the same way."""

    hold: Hold


class Interrupted(Message, frozen=True):
    """Another try may succeed."""

    reason: str


Item = Folder | File | Chunk | FileEnd | Done | Failed


class ReadInputs(Message, frozen=True):
    """Answered with a stream, after a check that `output_places` could take the results."""

    inputs: list[Input]
    output_places: list[bytes]


class WriteOutputs(Message, frozen=True):
    """Followed by a stream, and answered with Written. `salt` makes the temporaries' names the run's own.

    Each name in the stream is a path that the user chose, a NUL, and what the worker chose below it.
    """

    run: int
    salt: str
    cargo: Cargo = Cargo.FILES


class Written(Message, frozen=True):
    renames: list[Rename]
    size: int


Baseline = dict[bytes, tuple[int, int, int]]


class Fetch(Message, frozen=True):
    endpoint: Endpoint
    ticket: str
    sandbox: bytes
    cargo: Cargo = Cargo.FILES


class Fetched(Message, frozen=True):
    """`baseline` has the inode, size and modification time of each top-level file before the job ran."""

    size: int
    baseline: Baseline


class Upload(Message, frozen=True):
    endpoint: Endpoint
    ticket: str
    sandbox: bytes
    plan: FilePlan
    baseline: Baseline


class Save(Message, frozen=True):
    endpoint: Endpoint
    ticket: str
    folder: bytes
    number: int


class Stream(Message, frozen=True):
    """`sent` says how much of each of these files has arrived. Answered with Fetched, which has new sizes."""

    endpoint: Endpoint
    ticket: str
    sandbox: bytes
    sent: dict[bytes, int]
