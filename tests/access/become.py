"""`become.py USER COMMAND...`, for root: runs the command under an ordinary account.

Python or the checkout may lie below a folder that the account cannot enter. In a private mount namespace,
such a folder is replaced by one that holds only them.
"""

import ctypes
import os
import sys
from pathlib import Path

import kuntur
from kuntur.system import accounts, native
from kuntur.worker.keeper.containment import CLONE_NEWNS, MS_REC, MS_SLAVE

MS_BIND = 0x1000
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind, flags, options=None):
    if libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def expose(paths):
    closed = {path: [up for up in path.parents if not up.stat().st_mode & 0o001] for path in paths}
    hidden = sorted(path for path in paths if closed[path])
    if not hidden:
        return
    assert libc.unshare(CLONE_NEWNS) == 0
    mount("none", "/", None, MS_REC | MS_SLAVE)
    handles = {path: os.open(path, os.O_PATH) for path in hidden}
    for top in {closed[path][-1] for path in hidden}:
        mount("tmpfs", top, b"tmpfs", 0, b"mode=755")
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", path, None, MS_BIND)


if __name__ == "__main__":
    os.umask(0o022)
    expose({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(kuntur.__file__).parents[1])})
    native.become(accounts.look_up(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
