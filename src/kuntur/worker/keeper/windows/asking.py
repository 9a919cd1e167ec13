"""Asks the processes whose pids it is given to stop, as far as Windows has a way to.

It is a process of its own because it must join the job's console, and so hears the request too.
"""

import ctypes
import os
import signal
import sys
from ctypes.wintypes import BOOL, DWORD, HWND, LPARAM, UINT, WPARAM

from kuntur.system.windows import api
from kuntur.system.windows.api import POINTER

_WM_CLOSE = 0x10

_leave_console = api.unchecked("kernel32.FreeConsole", BOOL)
_join_console = api.unchecked("kernel32.AttachConsole", BOOL, DWORD)
_press = api.unchecked("kernel32.GenerateConsoleCtrlEvent", BOOL, DWORD, DWORD)
_list_windows = api.unchecked("user32.EnumWindows", BOOL, POINTER, LPARAM)
_owner_of = api.unchecked("user32.GetWindowThreadProcessId", DWORD, HWND, POINTER)
_post = api.unchecked("user32.PostMessageW", BOOL, HWND, UINT, WPARAM, LPARAM)


def _interrupt(pid: int) -> bool:
    """Unlike Ctrl-C, Ctrl-Break cannot be switched off for a program by whoever started it."""
    _leave_console()
    return bool(_join_console(pid)) and any(
        _press(key, 0) for key in (signal.CTRL_BREAK_EVENT, signal.CTRL_C_EVENT)
    )


def _close_windows(pids: list[int]) -> bool:
    closed = []

    def visit(window: int, _: int) -> bool:
        _owner_of(window, ctypes.byref(owner := DWORD()))
        if owner.value in pids:
            closed.append(_post(window, _WM_CLOSE, 0, 0))
        return True

    _list_windows(ctypes.WINFUNCTYPE(BOOL, HWND, LPARAM)(visit), 0)
    return any(closed)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    pids = list(map(int, sys.argv[1:]))
    os._exit(0 if _interrupt(pids[0]) or _close_windows(pids) else 1)


if __name__ == "__main__":
    main()
