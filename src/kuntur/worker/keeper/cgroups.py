"""Memory cgroups, one for each run, below our own group so that outer limits still hold."""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from kuntur.system import mounts, waits

# In version 2, a group that hands a controller down may hold no process itself.
DAEMONS = "kuntur-daemons"


class Place(NamedTuple):
    mount: str
    folder: str
    is_unified: bool


def own_place(membership: bytes, mountinfo: bytes) -> Place | None:
    """Our group in the hierarchy that has the memory controller."""
    lines = (line.split(b":", 2) for line in membership.splitlines())
    paths = {name: path for _, names, path in lines for name in names.split(b",")}
    is_unified = b"memory" not in paths
    path = paths.get(b"" if is_unified else b"memory")
    for mount in reversed(mounts.parse_mounts(mountinfo)):
        fits = (
            mount.kind == b"cgroup2" if is_unified else mount.kind == b"cgroup" and b"memory" in mount.options
        )
        if (
            path
            and fits
            and b".." not in path
            and (path + b"/").startswith(root := mount.root.rstrip(b"/") + b"/")
        ):
            folder = os.path.normpath(mount.point + b"/" + path[len(root) :])
            return Place(os.fsdecode(mount.point), os.fsdecode(folder), is_unified)
    return None


def _our_place() -> Place | None:
    return own_place(waits.read_proc("self/cgroup"), mounts.read_table())


def claim(place: Place) -> Place | None:
    """Where we may make groups, if anywhere."""
    if place.is_unified:
        place = place._replace(folder=place.folder.removesuffix(f"/{DAEMONS}"))
    if not os.access(place.folder, os.W_OK):
        return None
    if not place.is_unified or b"memory" in _read(place.folder, "cgroup.subtree_control").split():
        return place
    if b"memory" not in _read(place.folder, "cgroup.controllers").split() or not _is_delegated(place):
        return None
    try:
        os.makedirs(daemons := f"{place.folder}/{DAEMONS}", exist_ok=True)
        for pid in _read(place.folder, "cgroup.procs").split():
            _write(daemons, "cgroup.procs", int(pid))
        _write(place.folder, "cgroup.subtree_control", "+memory")
    except OSError:
        return None
    return place


def _is_delegated(place: Place) -> bool:
    """To be able to write is not enough: a login's group is systemd's, and holds the user's shell."""
    for mark in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(place.folder, mark) == b"1"
    return place.folder == place.mount  # A container's own.


class Group:
    def __init__(self, folder: str, is_unified: bool, limit_kib: int) -> None:
        self.folder = folder
        self.is_ready = False
        self._is_unified = is_unified
        self._limit = limit_kib << 10

    def create(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        if self._is_unified:
            limit, optional = "memory.max", {"memory.swap.max": 0, "memory.oom.group": 1}
        else:
            limit = "memory.limit_in_bytes"
            optional = {"memory.memsw.limit_in_bytes": self._limit, "memory.swappiness": 0}
        _write(self.folder, limit, self._limit)
        for name, value in optional.items():
            with suppress(OSError):
                _write(self.folder, name, value)
        self.is_ready = True

    def admit(self, pids: list[int]) -> None:
        inside = set(map(int, _read(self.folder, "cgroup.procs").split()))
        for pid in pids:
            if pid not in inside:
                with suppress(ProcessLookupError):
                    _write(self.folder, "cgroup.procs", pid)

    def has_overflowed(self) -> bool:
        """Whether the kernel has killed for this limit, and not because the whole machine was short."""
        if not self.is_ready:
            return False
        words = _read(self.folder, "memory.events" if self._is_unified else "memory.oom_control").split()
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
        if not counts.get(b"oom_kill"):
            return False
        if self._is_unified:
            return bool(counts.get(b"oom"))
        peaks = (_read(self.folder, f"memory.{kind}max_usage_in_bytes") for kind in ("", "memsw."))
        return any(int(peak or 0) >= 0.9 * self._limit for peak in peaks)


class Cgroups:
    """Changes are made in a thread, since the kernel takes tens of milliseconds to move a process."""

    def __init__(self, place: Place, worker_key: int) -> None:
        self._place = place
        self._prefix = _prefix(worker_key)
        self._unwanted: list[str] = []
        self._chores: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)

    @classmethod
    def find(cls, worker_key: int) -> "Cgroups | None":
        """To be called before we enter a PID namespace, which hides the other members of our group."""
        place = _our_place()
        place = place and claim(place)
        return place and cls(place, worker_key)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._chores.put(None)
        self._thread.join()

    def create(self, limit_kib: int) -> Group:
        folder = f"{self._place.folder}/{self._prefix}{os.urandom(6).hex()}"
        group = Group(folder, self._place.is_unified, limit_kib)
        self._chores.put(group.create)
        return group

    def admit(self, group: Group, pids: list[int]) -> None:
        self._chores.put(lambda: group.admit(pids) if group.is_ready else None)

    def discard(self, group: Group) -> None:
        def remove() -> None:
            self._unwanted = [folder for folder in (*self._unwanted, group.folder) if not _remove(folder)]

        self._chores.put(remove)

    def _work(self) -> None:
        while chore := self._chores.get():
            with suppress(OSError):  # Sampling still enforces the limit.
                chore()


def remove_leftovers(worker_key: int) -> None:
    """Looks through the whole hierarchy, since an earlier life may have been started in another group."""
    if place := _our_place():
        for parent, names, _ in os.walk(place.mount):
            for name in names:
                if name.startswith(_prefix(worker_key)):
                    _remove(f"{parent}/{name}")


def _prefix(worker_key: int) -> str:
    return f"kuntur-{worker_key}-"


def _remove(folder: str) -> bool:
    """A process that cannot die yet is moved out, or it would keep the group for as long as it hangs."""
    with suppress(OSError):
        for pid in _read(folder, "cgroup.procs").split():
            daemons = f"{os.path.dirname(folder)}/{DAEMONS}"
            _write(daemons if os.path.isdir(daemons) else os.path.dirname(folder), "cgroup.procs", int(pid))
    try:
        os.rmdir(folder)
    except OSError as error:
        return error.errno != errno.EBUSY
    return True


def _read(folder: str, name: str) -> bytes:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _write(folder: str, name: str, value: int | str) -> None:
    with open(f"{folder}/{name}", "wb", buffering=0) as file:
        file.write(str(value).encode())
