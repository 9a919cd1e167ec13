"""What a worker asks of a Windows machine."""

import asyncio
import ctypes
import math
import platform
import signal
import sys
import winreg
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD

import psutil

from kuntur.classad.engine import quote
from kuntur.protocol.jobs import Ad
from kuntur.protocol.signals import Signal
from kuntur.system.native import boot_time
from kuntur.system.windows import api
from kuntur.system.windows.api import POINTER

_ARCHITECTURES = {"AMD64": "X86_64", "x86": "INTEL", "ARM64": "aarch64"}
_FIRST_BUILD_OF_11 = 22000
_TIME_OF_DAY = 3
_FIRST_TO_SHUT_DOWN = 0x3FF
_LOAD_SECONDS = 60.0

_query_system = api.kernel("NtQuerySystemInformation", DWORD, POINTER, DWORD, POINTER)
_user_name = api.checked("advapi32.GetUserNameW", BOOL, POINTER, POINTER)
_set_shutdown_order = api.unchecked("kernel32.SetProcessShutdownParameters", BOOL, DWORD, DWORD)


def hear_signals(on_signal: Callable[[int], None]) -> None:
    # A job that Windows ended before us, as it shut down, would look as if it had finished.
    _set_shutdown_order(_FIRST_TO_SHUT_DOWN, 0)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal, Signal.SIGTERM))


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.system


class _Load:
    """Windows keeps no load average, so this is the number of busy CPUs over about a minute."""

    def __init__(self) -> None:
        self._at, self._busy, self._average = boot_time(), busy_seconds(), 0.0

    def __call__(self) -> float:
        if (seconds := boot_time() - self._at) >= 1:
            before, self._busy, self._at = self._busy, busy_seconds(), self._at + seconds
            latest = max(self._busy - before, 0.0) / seconds
            self._average = latest + (self._average - latest) * math.exp(-seconds / _LOAD_SECONDS)
        return round(self._average, 2)


load_average = _Load()


def machine_id() -> str:
    access = winreg.KEY_READ | winreg.KEY_WOW64_64KEY
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\Cryptography", 0, access) as key:
            return str(winreg.QueryValueEx(key, "MachineGuid")[0])
    except OSError:
        return ""


def boot_id() -> str:
    """The time of the boot, less what setting the clock has added to it since."""
    times = (ctypes.c_int64 * 6)()
    _query_system(_TIME_OF_DAY, times, ctypes.sizeof(times), None)
    return str(times[0] - times[4])


def account_name() -> str:
    name = ctypes.create_unicode_buffer(257)
    _user_name(name, ctypes.byref(DWORD(len(name))))
    return name.value


def restrictions(ad: Ad) -> Ad:
    return {
        # No path means the same here and on the scheduler's machine, even if they mount the same disks.
        "FileSystemDomain": '"windows.' + ad["FileSystemDomain"][1:],
    }


def containment() -> tuple[str, str]:
    return "job object", "sampling"


def platform_ad() -> Ad:
    version = sys.getwindowsversion()
    number = 100 * version.major + version.minor
    release = "11" if version.build >= _FIRST_BUILD_OF_11 else str(version.major)
    return {
        "Arch": quote(_ARCHITECTURES.get(platform.machine(), platform.machine())),
        "OpSys": '"WINDOWS"',
        "OpSysLegacy": '"WINDOWS"',
        "OpSysName": quote(f"Windows{release}"),
        "OpSysShortName": quote(f"Win{release}"),
        "OpSysLongName": quote(f"Windows {release}"),
        "OpSysAndVer": quote(f"WINDOWS{number}"),
        "OpSysMajorVer": str(number),
        "OpSysVer": str(number),
        "WindowsMajorVersion": str(version.major),
        "WindowsMinorVersion": str(version.minor),
        "WindowsBuildNumber": str(version.build),
        "HasWindowsRunAsOwner": "true",
    }
