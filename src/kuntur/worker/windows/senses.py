"""What Windows shows of somebody who is using the machine."""

import ctypes
import logging
import math
import os
from collections.abc import Sequence
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPWSTR

from kuntur.core.windows import sessions
from kuntur.system.native import boot_time
from kuntur.system.windows import api
from kuntur.system.windows.api import POINTER

_ACTIVE, _SESSION_INFO_EX, _LOCKED = 0, 25, 0

_log = logging.getLogger(__name__)
_last_input = api.unchecked("user32.GetLastInputInfo", BOOL, POINTER)
_session_of = api.checked("kernel32.ProcessIdToSessionId", BOOL, DWORD, POINTER)
_list_sessions = api.checked("wtsapi32.WTSEnumerateSessionsW", BOOL, HANDLE, DWORD, DWORD, POINTER, POINTER)
_query_session = api.unchecked(
    "wtsapi32.WTSQuerySessionInformationW", BOOL, HANDLE, DWORD, DWORD, POINTER, POINTER
)
_console_session = api.unchecked("kernel32.WTSGetActiveConsoleSessionId", DWORD)
_free = api.unchecked("wtsapi32.WTSFreeMemory", None, POINTER)


class _Listed(ctypes.Structure):
    _fields_ = (("number", DWORD), ("station", LPWSTR), ("state", DWORD))


class _Details(ctypes.Structure):
    """The beginning of WTSINFOEXW."""

    _fields_ = (("level", ctypes.c_uint64), ("number", DWORD), ("state", DWORD), ("lock", DWORD))


class Senses:
    def __init__(self, console_devices: Sequence[str]) -> None:
        _session_of(os.getpid(), ctypes.byref(own := DWORD()))
        self._own = own.value
        # What happened in other sessions before now, we cannot know.
        self._has_looked = False
        if _connected(self._own) is None:
            _log.warning(
                "Windows does not tell this account who is logged in, so the machine counts as in use."
            )
        elif self._own == 0:
            _log.info("We cannot see users' input from here, so a login that is not locked counts as in use.")

    def idle_seconds(self, now: float) -> tuple[float, float]:
        idle = sessions.idle_seconds(_connected(self._own), self._own, _own_idle_seconds())
        is_blind, self._has_looked = self._own == 0 and not self._has_looked, True
        return 0.0 if is_blind else idle, math.inf


def _own_idle_seconds() -> float | None:
    answer = (DWORD * 2)(8)
    if not _last_input(answer):
        return None
    # It counts milliseconds in 32 bits, and may lie a little ahead of our clock.
    elapsed = (round(boot_time() * 1000) - answer[1]) % (1 << 32)
    return 0.0 if elapsed >> 31 else int(elapsed) / 1000


def _connected(own: int) -> list[sessions.Session] | None:
    listed, count = ctypes.POINTER(_Listed)(), DWORD()
    try:
        _list_sessions(None, 0, 1, ctypes.byref(listed), ctypes.byref(count))
    except OSError:
        return None
    states = {each.number: each.state for each in listed[: count.value]}
    _free(listed)
    # Windows leaves out the sessions that our account may not ask about.
    if _console_session() not in (*states, own):
        return None
    numbers = (number for number, state in states.items() if state == _ACTIVE)
    return [sessions.Session(number, number != own and _is_locked(number)) for number in numbers]


def _is_locked(session: int) -> bool:
    details = ctypes.POINTER(_Details)()
    if not _query_session(None, session, _SESSION_INFO_EX, ctypes.byref(details), ctypes.byref(DWORD())):
        return False
    is_locked = bool(details[0].lock == _LOCKED)
    _free(details)
    return is_locked
