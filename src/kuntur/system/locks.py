"""Locks in the home that say which process plays a role. The kernel frees them when it dies."""

import errno
import fcntl
import os
import struct

# Linux's `struct flock`: type, whence, start, length and the holder's pid.
_FLOCK = struct.Struct("hhqqi4x")


def acquire(path: str, *, wait: bool = False) -> bool:
    """Takes the lock for the rest of this process's life, which must not open the file again."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise OSError(error.errno, error.strerror, path) from None
    return True


def holder(path: str) -> int | None:
    """The pid of the other process that holds the lock. It is 0 or less if that process is out of sight."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    finally:
        os.close(descriptor)
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
