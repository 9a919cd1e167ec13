"""The top of the spool, which is the pool's own. What lies in a cluster's folder is its owner's."""

import os
import re
import shutil
import threading
from contextlib import suppress

from kuntur.core.spool import LOGS
from kuntur.protocol.courier import PruneCheckpoints, PruneSpool
from kuntur.protocol.keeper import Account
from kuntur.system.native import sync_directory

_GENERATION = re.compile(rb"([0-9]{1,20})-([0-9]{1,20})")
_opening = threading.Lock()


def open_folder(path: bytes, account: Account | None) -> None:
    """Completes what a courier that died here left half made."""
    with _opening:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        if os.lstat(path).st_uid != os.geteuid():
            return
        logs = os.path.join(path, LOGS)
        with suppress(FileExistsError):
            os.mkdir(logs, 0o700)
        # The folder itself goes last: once it is the owner's, we must not follow a name inside it.
        if account:
            for folder in (logs, path):
                os.chown(folder, account.uid, account.gid, follow_symlinks=False)
    sync_directory(os.path.dirname(path))


def prune(spool: str, order: PruneSpool) -> None:
    keep = set(order.keep)
    for name in os.listdir(spool):
        if name.isdecimal() and int(name) <= order.newest and int(name) not in keep:
            with suppress(RecursionError):
                shutil.rmtree(os.path.join(spool, name), ignore_errors=True)


def prune_checkpoints(order: PruneCheckpoints) -> None:
    """For a lane, since the folder is its owner's."""
    with suppress(OSError, RecursionError):
        for name in os.listdir(order.folder):
            if found := _GENERATION.fullmatch(name):
                generation = (int(found[1]), int(found[2]))
                if generation <= order.newest and generation not in order.keep:
                    shutil.rmtree(os.path.join(order.folder, name), ignore_errors=True)
        os.rmdir(order.folder)
