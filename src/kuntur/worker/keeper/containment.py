"""Makes sure that jobs stay the keeper's descendants and, where Linux allows it, die with it."""

import ctypes
import os
import select
import signal
import threading

_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
CLONE_FS, CLONE_NEWNS, CLONE_NEWPID = 0x200, 0x20000, 0x20000000
MS_NOSUID_NODEV_NOEXEC, MS_REC, MS_SLAVE = 0xE, 0x4000, 0x80000


def _signal_on_parents_death(number: int) -> None:
    _prctl(PR_SET_PDEATHSIG, number, 0, 0, 0)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount_own_proc() -> None:
    _check(_libc.unshare(CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None))
    _check(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(MS_NOSUID_NODEV_NOEXEC), None))


class Mounts:
    """A PID namespace needs its own /proc, and so its own mount table, which must follow the machine's."""

    def __init__(self) -> None:
        self._machines = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._changes = select.poll()
        self._version = 0
        self._threads = threading.local()
        self._changes.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)

    def refresh(self) -> None:
        """Brings the calling thread's table up to date."""
        self._version += bool(self._changes.poll(0))
        if getattr(self._threads, "version", 0) != self._version:
            _check(_libc.unshare(CLONE_FS))
            _check(_libc.setns(self._machines, CLONE_NEWNS))
            _mount_own_proc()
            self._threads.version = self._version


def namespaces_work() -> bool:
    """Tries them in a child, since a process cannot take back a namespace that it has made."""
    if os.geteuid() != 0:
        return False
    if (child := os.fork()) == 0:
        status = 1
        try:
            _check(_libc.unshare(CLONE_NEWPID))
            if (first := os.fork()) == 0:
                _mount_own_proc()
                status = 0
            else:
                status = os.waitpid(first, 0)[1] and 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def contain(connection: int) -> Mounts | None:
    """Returns as the first process of a new PID namespace if it can, and as a subreaper otherwise.

    When that first process dies, the kernel kills all the others.
    """
    if not namespaces_work():
        _check(_prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        # If we are stopped when the worker dies, we must wake up to end its jobs.
        _signal_on_parents_death(signal.SIGCONT)
        return None
    _signal_on_parents_death(signal.SIGKILL)
    mounts = Mounts()
    _check(_libc.unshare(CLONE_NEWPID))
    if keeper := os.fork():
        os.close(connection)
        os.waitpid(keeper, 0)
        os._exit(0)
    _signal_on_parents_death(signal.SIGKILL)
    _mount_own_proc()
    return mounts
