"""What a running job may ask of its pool."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from kuntur.protocol.api import Request
from kuntur.protocol.link import Count
from kuntur.protocol.transfer import CHUNK_BYTES

# The variables that tell a job where its pool is, as an Endpoint in JSON, and what to show there.
POOL_VARIABLE = "_KUNTUR_ENDPOINT"
TICKET_VARIABLE = "_KUNTUR_TICKET"
PIECE_BYTES = CHUNK_BYTES


class Chirp(Request, frozen=True):
    """`text` is the attribute's expression or the log's line. "files" asks for a ticket for FileCalls."""

    ticket: str
    verb: Literal["get", "set", "log", "files"]
    name: Annotated[str, Meta(max_length=256)] = ""
    text: Annotated[str, Meta(max_length=64 << 10)] = ""


class Chirped(Struct, frozen=True):
    text: str = ""


class FileCall(Struct, frozen=True, tag=True, array_like=True):
    """`mode` has the letters of `put` or `access`. `number` is a length or permission bits.

    The courier sets `roots`, outside which no path may lead: the job's directory, and its gang's folder.
    """

    verb: Literal[
        "read", "write", "remove", "rmdir", "rmtree", "getdir", "access", "stat", "chmod", "truncate"
    ]
    path: Annotated[bytes, Meta(max_length=4096)]
    mode: str = ""
    offset: Count = 0
    number: Count = 0
    data: bytes = b""
    roots: list[bytes] = []


class FileAnswer(Struct, frozen=True):
    data: bytes = b""
    error: str = ""
