"""Keeps other sites, and other ports of this machine, from using a viewer's session."""

import hashlib
import ipaddress
import re
from collections.abc import Collection

from aiohttp import web

from kuntur.web.scheduler import Refused

TOKEN = re.compile(r"[0-9a-f]{1,40}\.[0-9a-f]{1,100}")
KEY_PATTERN = "[0-9a-f]{12}"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a form would be sent with no Origin.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")


def check(request: web.Request, names: Collection[str]) -> None:
    """Any port will do, since a tunnel may have another. `names` is empty if we listen on loopback only."""
    host = request.headers.get("Host", "").lower()
    if not (match := _HOST.fullmatch(host)) or not _is_ours(match[1] or match[2], names):
        raise Refused(
            "This dashboard does not go by that name. Use the one in the link from `kuntur web`.", 421
        )
    origin = request.headers.get("Origin")
    is_foreign = origin != f"{request.scheme}://{host}"
    if is_foreign and (origin is not None or request.method not in ("GET", "HEAD")):
        raise Refused("This request did not come from the dashboard's own pages.", 403)


def _is_ours(host: str, names: Collection[str]) -> bool:
    """Another site can point its name at us, but cannot have an address as its name."""
    try:
        return ipaddress.ip_address(host).is_loopback or bool(names)
    except ValueError:
        return host == "localhost" or host in map(str.lower, names)


def key_of(session: str) -> str:
    """A session's pages lie below /KEY/, and its cookie is sent nowhere else.

    A browser shows a host's cookies to all of its ports. Whoever listens on another cannot guess the path.
    """
    return hashlib.sha256(f"path {session}".encode()).hexdigest()[:12]


def session_of(request: web.Request) -> str:
    key = request.match_info["key"]
    token = request.cookies.get(_cookie(key), "")
    if not TOKEN.fullmatch(token) or key_of(token) != key:
        raise Refused("This browser is not signed in.", 401)
    return token


def remember(response: web.StreamResponse, session: str, seconds: int, *, secure: bool) -> None:
    """For no `seconds`, it forgets."""
    key = key_of(session)
    value = session if seconds else ""
    response.set_cookie(
        _cookie(key), value, max_age=seconds, path=f"/{key}/", httponly=True, samesite="Strict", secure=secure
    )


def _cookie(key: str) -> str:
    return f"kuntur-{key}"
