"""Mail on its way to the courier. In the outbox, an address takes the place of a job log's path."""

from msgspec import Struct

MAILTO = b"mailto:"


class Letter(Struct, frozen=True, array_like=True):
    """The outbox stores these. `serial` makes the Message-ID the same at each try."""

    serial: int
    time: int
    subject: str
    body: str


class Postage(Struct, frozen=True):
    """How mail leaves: through `server` if there is one, and otherwise through the `sendmail` program."""

    sender: str
    server: str = ""
    port: int = 25
    sendmail: str = ""


class SendMail(Struct, frozen=True, tag=True, array_like=True):
    """Answered with LogWritten, whose error means that another try may succeed."""

    owner: str
    path: bytes
    letter: bytes
    postage: Postage | None
