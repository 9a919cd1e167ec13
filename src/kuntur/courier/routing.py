"""Chooses a path's lane from its text and the mount table, since even `realpath` can hang."""

import hashlib
import os
import re
import time
from collections.abc import Callable

from kuntur.protocol.keeper import Account
from kuntur.system import accounts
from kuntur.system.wire import Broken
from kuntur.transfer.lanes import LaneKey, Lanes
from kuntur.transfer.pipe import Pipe

MOUNT_TABLE_SECONDS = 1.0


class NoAccount(Broken):
    """The owner has lost their account since they submitted, so trying again is pointless."""


def parse_mount_points(mountinfo: bytes) -> frozenset[bytes]:
    fields = (line.split(b" ")[4] for line in mountinfo.splitlines())
    return frozenset(
        re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field) for field in fields
    )


def mount_of(path: bytes, mount_points: frozenset[bytes]) -> bytes:
    path = b"/" + os.path.normpath(path).lstrip(b"/")
    while path != b"/" and path not in mount_points:
        path = os.path.dirname(path)
    return path


class Router:
    def __init__(self, lock_folder: str, multi_user: bool) -> None:
        self._lanes = Lanes("kuntur.courier.lane")
        self._lock_folder = lock_folder
        self._multi_user = multi_user
        self._mount_points: frozenset[bytes] = frozenset()
        self._stale_at = 0.0

    def mount(self, path: bytes) -> bytes:
        if time.monotonic() >= self._stale_at:
            with open("/proc/self/mountinfo", "rb") as table:
                self._mount_points = parse_mount_points(table.read())
            self._stale_at = time.monotonic() + MOUNT_TABLE_SECONDS
        return mount_of(path, self._mount_points)

    def stream(self, owner: str, mount: bytes, attend: Callable[[], None] = lambda: None) -> Pipe:
        """Every call of a lane. `attend` is called each second for as long as it lasts, and may end it."""
        account = self.account(owner)
        name = f"{account.uid if account else os.geteuid()}-{hashlib.sha256(mount).hexdigest()[:16]}"
        connection = self._lanes.call(LaneKey(account, os.path.join(self._lock_folder, name)))
        return Pipe(connection, on_tick=attend)

    def account(self, owner: str) -> Account | None:
        if not self._multi_user:
            return None
        if (account := accounts.look_up(owner)) is None or account.uid == 0:
            raise NoAccount(f"the scheduler's machine has no ordinary account named {owner}")
        return account
