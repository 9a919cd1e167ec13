"""Measures and empties sandboxes, and probes paths that have hung."""

import os
import stat
from contextlib import suppress

from kuntur.system import native


def disk_kib(sandbox: bytes) -> int:
    """Never looks where a link leads, as `os.walk` would, since that may hang."""
    size, pending = 0, [native.below(sandbox)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    if native.is_plain_folder(entry):
                        pending.append(entry.path)
                    else:
                        size += entry.stat(follow_symlinks=False).st_size
    return min((size + 1023) // 1024, 1 << 53)


def probe(path: bytes) -> None:
    """Reads, since a file system that hangs may still answer `stat` from a cache."""
    with suppress(OSError, ValueError):
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                next(entries, None)
        elif stat.S_ISREG(mode):
            with open(path, "rb", buffering=0) as file:
                file.read(4096)


def empty(sandbox: bytes) -> None:
    """Moves each directory to the top, since a job's tree may be deeper than a path or the stack allows."""
    sandbox = native.below(sandbox)
    if native.is_link(sandbox):
        native.remove_file(sandbox)
    pending = [sandbox] if os.path.isdir(sandbox) else []
    for folder in pending:
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    if native.is_plain_folder(entry):
                        os.chmod(entry.path, 0o700)  # Jobs leave read-only directories behind.
                        moved = os.path.join(sandbox, os.urandom(8).hex().encode())
                        native.replace_file(entry.path, moved)
                        pending.append(moved)
                    else:
                        native.remove_file(entry.path)
            if folder != sandbox:
                native.remove_folder(folder)
    with suppress(OSError):
        native.remove_folder(sandbox)
