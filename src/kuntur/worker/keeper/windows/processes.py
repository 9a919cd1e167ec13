"""Looks at single processes, by their handles, and pauses them."""

import ctypes
from contextlib import suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE

from kuntur.system.windows import api
from kuntur.system.windows.api import POINTER
from kuntur.worker.keeper.windows.job_objects import JobObject

_TO_RESUME = 0x800

_suspend = api.kernel("NtSuspendProcess", HANDLE)
_resume = api.kernel("NtResumeProcess", HANDLE)
_memory = api.unchecked("kernel32.K32GetProcessMemoryInfo", BOOL, HANDLE, POINTER, DWORD)
_image = api.unchecked("kernel32.QueryFullProcessImageNameW", BOOL, HANDLE, DWORD, POINTER, POINTER)


class _Memory(ctypes.Structure):
    _fields_ = (
        ("size", DWORD),
        ("faults", DWORD),
        ("resident_peak", ctypes.c_size_t),
        ("resident", ctypes.c_size_t),
        ("quotas", ctypes.c_size_t * 4),
        ("committed", ctypes.c_size_t),
        ("committed_peak", ctypes.c_size_t),
    )


def let_go(pid: int) -> None:
    """For a process that was created suspended."""
    with api.closing(api.open_process(_TO_RESUME, False, pid)) as process:
        _resume(process)


def own_kib(process: int) -> int:
    """What is resident counts mapped files too, and what is committed counts pages that were never used."""
    memory = _Memory(size=ctypes.sizeof(_Memory))
    _memory(process, ctypes.byref(memory), memory.size)
    return int(min(memory.resident, memory.committed)) >> 10


def is_console_host(process: int) -> bool:
    """Windows starts one beside a console program, and it outlives that by a moment."""
    name = ctypes.create_unicode_buffer(1024)
    _image(process, 0, name, ctypes.byref(DWORD(len(name))))
    return name.value.lower().endswith("\\system32\\conhost.exe")


class Standstill:
    """Stops a tree in rounds, since a process may start another just then.

    `reasons` says of each whether it has been answered.
    """

    def __init__(self, job: JobObject) -> None:
        self.reasons: dict[str, bool] = {}
        self._job = job
        self._stopped: dict[int, int] = {}

    @property
    def is_settled(self) -> bool:
        return all(self.reasons.values())

    def tighten(self) -> list[str]:
        """Returns the reasons that can be answered now."""
        moving = set(self._job.pids()) - self._stopped.keys()
        for pid in moving:
            if process := self._job.open_member(pid):
                try:
                    _suspend(process)
                    self._stopped[pid] = process
                except OSError:
                    api.close_handle(process)
        if moving:
            return []
        unanswered = [reason for reason, is_answered in self.reasons.items() if not is_answered]
        self.reasons = dict.fromkeys(self.reasons, True)
        return unanswered

    def release(self) -> None:
        while self._stopped:
            with api.closing(self._stopped.popitem()[1]) as process, suppress(OSError):
                _resume(process)
