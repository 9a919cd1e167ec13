"""Locks in the home that say which process plays a role. The kernel frees them when it dies."""

import os

from kuntur.system import native


def acquire(path: str, *, wait: bool = False) -> bool:
    """Takes the lock for the rest of this process's life, which must not open the file again."""
    descriptor = native.open_file(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if native.take_role(descriptor, wait=wait):
            return True
    except OSError as error:
        os.close(descriptor)
        raise OSError(error.errno, error.strerror, path) from None
    os.close(descriptor)
    return False


def holder(path: str) -> int | None:
    """The pid of the other process that holds the lock. It is 0 or less if that process is out of sight."""
    try:
        descriptor = native.open_file(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return native.role_holder(descriptor)
    finally:
        os.close(descriptor)
