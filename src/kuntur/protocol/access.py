"""Join strings, and the requests that give and take away access to a pool."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kuntur.errors import KunturError
from kuntur.protocol.api import Request
from kuntur.protocol.link import Label
from kuntur.protocol.transfer import Endpoint

SCHEME = "kuntur://"
Kind = Literal["invite", "worker", "user", "monitor"]

_JOIN = re.compile(
    r"kuntur://([0-9a-f]+\.[0-9a-f]+)@(?:\[([^\]\s]+)\]|([\w.-]+)):([0-9]{1,5})/([0-9a-f]{64})"
)


class Join(Struct, frozen=True):
    """How to reach a pool and be let in. A `token` is a credential's id, a dot and its secret."""

    endpoint: Endpoint
    token: str

    def __str__(self) -> str:
        return f"{SCHEME}{self.token}@{self.endpoint}/{self.endpoint.pin.hex()}"

    @property
    def credential(self) -> str:
        return self.token.partition(".")[0]


def parse_join(text: str, what: str, command: str) -> Join:
    """The error does not repeat the text, which may be most of a secret."""
    match = _JOIN.fullmatch(text.strip())
    if match is None or not 0 < int(match[4]) < 65536:
        raise KunturError(f"{what} is incomplete or damaged. Copy the whole line that `{command}` prints.")
    return Join(
        Endpoint(host=match[2] or match[3], port=int(match[4]), pin=bytes.fromhex(match[5])), match[1]
    )


class Issue(Request, frozen=True):
    """Asks for an invite, or for a token for `user`, who is the caller unless given.

    A "monitor" token is good for /metrics and nothing else.
    """

    kind: Literal["invite", "user", "monitor"]
    seconds: Annotated[int, Meta(ge=1, le=1 << 32)]
    user: Label | None = None
    is_admin: bool = False


class Enrol(Request, frozen=True):
    """Sent with an invite. A worker whose `previous` token is still good keeps it, and so its identity."""

    name: Label
    previous: Annotated[str, Meta(max_length=200)] = ""


class Issued(Struct, frozen=True):
    """`certificate` is the pool's, in PEM, and `pin` is its SHA-256 hash."""

    token: str
    host: str
    port: int
    pin: str
    certificate: str = ""


class CredentialInfo(Struct, frozen=True):
    id: str
    kind: Literal[Kind, "browser"]
    name: str
    is_admin: bool
    made: int
    expires: int | None


class Credentials(Struct, frozen=True):
    items: list[CredentialInfo]


class Revoke(Request, frozen=True):
    """`target` is a credential's id, or the name of a machine or a user. Answered with what was revoked."""

    target: str
