"""A Job Object holds a process and all that descend from it. None can leave."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64, c_size_t
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR

from kuntur.system.windows import api
from kuntur.system.windows.api import POINTER

# The exit code of a process that we have killed. Codes that begin with E are for applications to choose.
KILLED = 0xE04B0009


_ACCOUNTING, _PROCESS_LIST, _EXTENDED_LIMITS = 1, 3, 9
# A crash must end a process, and not wait for somebody to close a window.
_KILL_ON_CLOSE, _DIE_ON_CRASH = 0x2000, 0x400
_QUERY_AND_TERMINATE = 0xC
_TO_ADMIT, _TO_LOOK_AT_AND_PAUSE = 0x101, 0xC10
_MORE_DATA = 234

_create = api.checked("kernel32.CreateJobObjectW", HANDLE, POINTER, LPCWSTR)
_open = api.checked("kernel32.OpenJobObjectW", HANDLE, DWORD, BOOL, LPCWSTR)
_set = api.checked("kernel32.SetInformationJobObject", BOOL, HANDLE, DWORD, POINTER, DWORD)
_query = api.checked("kernel32.QueryInformationJobObject", BOOL, HANDLE, DWORD, POINTER, DWORD, POINTER)
_assign = api.checked("kernel32.AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_terminate = api.checked("kernel32.TerminateJobObject", BOOL, HANDLE, DWORD)
_is_in = api.unchecked("kernel32.IsProcessInJob", BOOL, HANDLE, HANDLE, POINTER)


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", DWORD),
        ("working_sets", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _Limits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("transfers", c_int64 * 6), ("memory", c_size_t * 4))


def _name(tag: int) -> str:
    return f"kuntur-{tag:x}"


class JobObject:
    """Its processes are killed when its last handle is closed."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    @classmethod
    def create(cls, tag: int = 0) -> "JobObject":
        job = cls(_create(None, _name(tag) if tag else None))
        limits = _Limits(_BasicLimits(flags=_KILL_ON_CLOSE | _DIE_ON_CRASH))
        try:
            _set(job._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        except OSError:
            job.close()
            raise
        return job

    @classmethod
    def open(cls, tag: int) -> "JobObject":
        return cls(_open(_QUERY_AND_TERMINATE, False, _name(tag)))

    def close(self) -> None:
        api.close_handle(self._handle)

    def admit(self, pid: int) -> None:
        with api.closing(api.open_process(_TO_ADMIT, False, pid)) as process:
            _assign(self._handle, process)

    def kill(self) -> list[int]:
        """Returns the pids that it had."""
        pids = self.pids()
        _terminate(self._handle, KILLED)
        return pids

    def pids(self) -> list[int]:
        room = 64
        while True:
            # Two counts of 32 bits, and then the pids.
            counts = (DWORD * (2 + 2 * room))()
            try:
                _query(self._handle, _PROCESS_LIST, counts, ctypes.sizeof(counts), None)
            except OSError as error:
                if error.winerror != _MORE_DATA:
                    raise
                room *= 4
            else:
                return list((c_size_t * counts[1]).from_buffer(counts, 8))

    def open_member(self, pid: int) -> int | None:
        """A handle, unless the process has gone, or shuts us out."""
        try:
            process: int = api.open_process(_TO_LOOK_AT_AND_PAUSE, False, pid)
        except OSError:
            return None
        # Its pid may have passed to a stranger.
        if _is_in(process, self._handle, ctypes.byref(is_member := BOOL())) and is_member.value:
            return process
        api.close_handle(process)
        return None

    @contextmanager
    def members(self) -> Iterator[list[int]]:
        handles = list(filter(None, map(self.open_member, self.pids())))
        try:
            yield handles
        finally:
            for handle in handles:
                api.close_handle(handle)

    def cpu_seconds(self) -> tuple[float, float]:
        """User and system time, also of the processes that have ended."""
        times = (c_int64 * 6)()
        _query(self._handle, _ACCOUNTING, times, ctypes.sizeof(times), None)
        return times[0] / 1e7, times[1] / 1e7
