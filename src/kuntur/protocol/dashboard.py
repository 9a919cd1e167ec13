"""How a browser gets into the dashboard, and how the dashboard speaks for it."""

from msgspec import Struct

from kuntur.protocol.api import Request
from kuntur.protocol.route import Route


class Nothing(Request, frozen=True):
    pass


class LinkQuery(Request, frozen=True):
    """A token `for_metrics` is good for /metrics, and not for signing in."""

    for_metrics: bool = False


class Link(Struct, frozen=True):
    """`token` lasts for `seconds`. If `machine` is named, `address` can be reached only from there.

    `fingerprint` is that of a certificate which the pool has made for itself.
    """

    scheme: str
    address: str
    token: str
    seconds: int
    machine: str
    fingerprint: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.address}/login?token={self.token}"


class SignIn(Request, frozen=True):
    """`token` is a link's."""

    token: str


class Session(Struct, frozen=True):
    token: str
    seconds: int


class DashboardSettings(Struct, frozen=True):
    """`names` are what browsers may call this machine, besides its loopback names."""

    socket: bytes
    log: str
    log_bytes: int
    multi_user: bool
    certificate: str | None
    names: list[str]


LINK = Route(
    "/v1/dashboard/links", "Start the dashboard, and get a link to it", "user", LinkQuery, Link, internal=True
)
SIGN_IN = Route(
    "/v1/dashboard/sessions",
    "Trade a link's token for a browser's session",
    "anybody",
    SignIn,
    Session,
    internal=True,
    request_bytes_max=4096,
    failures={401: "The link has been used, or has expired."},
)
SIGN_OUT = Route(
    "/v1/dashboard/sign-outs",
    "End the caller's session",
    "user",
    Nothing,
    Nothing,
    internal=True,
    browsers=True,
)
