"""Browsers' access: a link that is good once, and the session that it buys. Both are users' credentials."""

from kuntur.core import credentials
from kuntur.core.state import Caller, State
from kuntur.protocol.records import BrowserUse, Credential

LINK_SECONDS = 600
SESSION_SECONDS = 14 * 86400
# Of links, and of sessions. The oldest makes way.
PER_USER_MAX = 50


def issue_link(state: State, caller: Caller, token: str, random: bytes) -> str:
    """What was asked for with a `token` ends with it, or a stolen one could outlive its revocation."""
    parent = credentials.find(state, token, "user")
    return _add(state, random, "link", caller, parent.id if parent else "", LINK_SECONDS)


def begin(state: State, link: str, random: bytes) -> str | None:
    if (found := credentials.find(state, link, "user", "link")) is None:
        return None
    credentials.delete(state, found)
    return _add(state, random, "session", Caller(found.name, found.is_admin), found.parent, SESSION_SECONDS)


def find(state: State, token: str) -> Credential | None:
    return credentials.find(state, token, "user", "session")


def end(state: State, token: str) -> None:
    if session := find(state, token):
        credentials.delete(state, session)


def _add(state: State, random: bytes, use: BrowserUse, caller: Caller, parent: str, seconds: int) -> str:
    own = [held for held in state.credentials.values() if held.browser == use and held.name == caller.user]
    if len(own) >= PER_USER_MAX:
        credentials.delete(state, min(own, key=lambda held: held.made))
    return credentials.add(
        state,
        random,
        "user",
        caller.user,
        is_admin=caller.is_admin,
        seconds=seconds,
        browser=use,
        parent=parent,
    )
