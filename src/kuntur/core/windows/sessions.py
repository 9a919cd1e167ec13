"""Judges whether somebody is at a Windows machine, which shows a process only its own session's input."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Session(NamedTuple):
    """A login that is connected to a screen. Session 0 has the services, and no input."""

    number: int
    is_locked: bool


def idle_seconds(sessions: Iterable[Session] | None, own: int, own_idle: float | None) -> float:
    """None is what Windows would not tell. A session that we cannot see into is in use until locked."""
    if sessions is None:
        return 0.0
    if any(session.number not in (0, own) and not session.is_locked for session in sessions):
        return 0.0
    return math.inf if own == 0 else own_idle or 0.0
