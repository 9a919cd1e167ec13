"""Measures and empties sandboxes."""

import os
from contextlib import suppress


def disk_kib(sandbox: bytes) -> int:
    size = 0
    with suppress(RecursionError):
        for folder, _, names in os.walk(sandbox):
            for name in names:
                with suppress(OSError):
                    size += os.lstat(os.path.join(folder, name)).st_size
    return min((size + 1023) // 1024, 1 << 53)


def empty(sandbox: bytes) -> None:
    """Moves each directory to the top, since a job's tree may be deeper than a path or the stack allows."""
    pending = [sandbox] if os.path.isdir(sandbox) else []
    for folder in pending:
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        os.chmod(entry.path, 0o700)  # Jobs leave read-only directories behind.
                        os.rename(entry.path, moved := os.path.join(sandbox, os.urandom(8).hex().encode()))
                        pending.append(moved)
                    else:
                        os.unlink(entry.path)
            if folder != sandbox:
                os.rmdir(folder)
