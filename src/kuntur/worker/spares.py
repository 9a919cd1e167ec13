"""Passes an untouched sandbox on to the next run: making and deleting files is dear for a short job."""

import os
import stat
from contextlib import suppress

from kuntur.core.files import JOB_AD, MACHINE_AD
from kuntur.system import native

AD_FILES = (JOB_AD, MACHINE_AD)
SPARES_MAX = 16


class Spares:
    """Only for runs under the worker's own account, which have nothing to hide from one another."""

    def __init__(self) -> None:
        self._paths: list[bytes] = []

    def keep(self, path: bytes) -> bool:
        directory, name = os.path.split(path)
        spare = b"%s/old_%s" % (directory, name)
        with suppress(OSError):
            if len(self._paths) < SPARES_MAX and _is_untouched(path):
                os.rename(path, spare)
                self._paths.append(spare)
                return True
        return False

    def move_to(self, path: bytes) -> bool:
        with suppress(IndexError, OSError):
            os.rename(self._paths.pop(), path)
            return True
        return False

    def discard(self) -> None:
        while self._paths:
            remove_untouched(self._paths.pop())


def _is_untouched(path: bytes) -> bool:
    if os.lstat(path).st_mode != stat.S_IFDIR | 0o700 or len(os.listdir(path)) != len(AD_FILES):
        return False
    # A job may have linked one of them to a file that it keeps.
    found = (os.lstat(b"%s/%s" % (path, name)) for name in AD_FILES)
    return all((status.st_mode, status.st_nlink) == (stat.S_IFREG | 0o644, 1) for status in found)


def remove_untouched(path: bytes) -> bool:
    try:
        if native.is_link(path):
            return False
        for name in AD_FILES:
            os.unlink(b"%s/%s" % (path, name))
        os.rmdir(path)
    except OSError:
        return False
    return True
