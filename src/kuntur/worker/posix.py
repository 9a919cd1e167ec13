"""Linux's side of `native`."""

import asyncio
import os
import platform
import signal
from collections.abc import Callable
from functools import cache

from kuntur.classad.engine import Scope, quote
from kuntur.protocol.jobs import Ad
from kuntur.protocol.keeper import Account, Program
from kuntur.system import accounts
from kuntur.worker.keeper import processes
from kuntur.worker.keeper.cgroups import Cgroups
from kuntur.worker.keeper.cgroups import remove_leftovers as remove_leftovers
from kuntur.worker.keeper.containment import namespaces_work
from kuntur.worker.senses import Senses as Senses
from kuntur.worker.senses import busy_seconds as busy_seconds
from kuntur.worker.tenants import Tenants as Tenants

ARCHITECTURES = {"x86_64": "X86_64", "i686": "INTEL"}
DISTRIBUTIONS = {"almalinux": "AlmaLinux", "centos": "CentOS", "rhel": "RedHat", "opensuse-leap": "openSUSE"}


def adapt(program: Program, job: Scope) -> Program:
    """Turns what the core has planned into what the keeper can start. Raises KunturError."""
    return program


def adopt_keeper(pid: int) -> None:
    """Has a new keeper's jobs end with us. Here it sees to that itself."""


def kill_runs(worker_key: int, runs: set[int] | None = None) -> list[processes.Process]:
    """Kills these runs, or all of them, without the keeper's help. Returns the processes that it found."""
    return processes.kill_tagged(worker_key, runs)


def are_doomed(killed: list[processes.Process]) -> bool:
    """Whether they can execute nothing more, though they cannot die yet."""
    return all(map(processes.is_doomed, killed))


def is_nameless(account: Account | None) -> bool:
    """None is our own."""
    return accounts.home_of(account.uid if account else os.geteuid()) is None


def hear_signals(on_signal: Callable[[int], None]) -> None:
    """Those that ask us to leave. The loop calls `on_signal`."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1]
    for number in numbers if under_nohup else [*numbers, signal.SIGHUP]:
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)


def load_average() -> float:
    return os.getloadavg()[0]


def machine_id() -> str:
    return _read("/etc/machine-id")


def boot_id() -> str:
    """Changes with each boot, and not otherwise."""
    return _read("/proc/sys/kernel/random/boot_id")


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def account_name() -> str:
    return accounts.name_of(os.geteuid())


def restrictions(ad: Ad) -> Ad:
    """Attributes that keep away the jobs which this system cannot run, whatever the configuration says."""
    return {}


@cache
def containment() -> tuple[str, str]:
    """What holds a job's processes together, and what limits their memory.

    These are the keeper's own two trials, made here too since the ad is written before it starts.
    """
    return "pid namespace" if namespaces_work() else "subreaper", "cgroup" if Cgroups.find(0) else "sampling"


def platform_ad() -> Ad:
    machine = platform.machine()
    return {
        "Arch": quote(ARCHITECTURES.get(machine, machine)),
        "OpSys": '"LINUX"',
        "OpSysLegacy": '"LINUX"',
        **_distribution(),
    }


def _distribution() -> Ad:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {}
    name = DISTRIBUTIONS.get(release["ID"], release["ID"].capitalize())
    major, minor = (
        *(int(part) for part in release.get("VERSION_ID", "").split(".") if part.isdigit()),
        0,
        0,
    )[:2]
    return {
        "OpSysName": quote(name),
        "OpSysShortName": quote(name),
        "OpSysLongName": quote(release["PRETTY_NAME"]),
        "OpSysAndVer": quote(f"{name}{major}"),
        "OpSysMajorVer": str(major),
        "OpSysVer": str(major * 100 + minor),
    }
