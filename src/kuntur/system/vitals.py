"""How much room a folder and a process have left. A call on a folder may hang, as its file system does."""

import os
import shutil
import sys
import tempfile

import psutil

from kuntur.protocol.monitoring import Descriptors, Disk
from kuntur.system import mounts

_BLOCK_BYTES = 4096


def disk_of(folder: str) -> Disk:
    usage, table = shutil.disk_usage(folder), mounts.Table()
    real = os.path.realpath(folder)
    mount = table.entry(table.mount_of(os.fsencode(real)))
    is_remote = mount.is_remote if mount else real.startswith("\\\\")
    kind = mount.kind.decode(errors="replace") if mount else ""
    return Disk(os.fsencode(folder).decode(errors="replace"), kind, is_remote, usage.free, usage.total)


def try_writing(folder: str) -> None:
    """Raises OSError unless a new block can be made durable there. Leaves nothing behind."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(bytes(_BLOCK_BYTES))
        os.fsync(file.fileno())


def descriptors_of(pid: int) -> Descriptors | None:
    """None if the process is out of sight, or the system has no such limit."""
    if sys.platform != "linux":
        return None
    try:
        process = psutil.Process(pid)
        return Descriptors(process.num_fds(), process.rlimit(psutil.RLIMIT_NOFILE)[0])
    except psutil.Error:
        return None
