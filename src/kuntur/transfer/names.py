"""Keeps a stream's names from meaning anything on this system that they do not mean on Linux."""

import errno
from collections.abc import Callable

from kuntur.core.windows.names import Names
from kuntur.system import native
from kuntur.transfer.errors import FileError


def name_check(*taken: bytes) -> Callable[[bytes], None]:
    """For the paths below one folder, which has the `taken` names already. It raises FileError."""
    if not native.HAS_WINDOWS_NAMES:
        return lambda path: None
    names = Names()

    def check(path: bytes) -> None:
        if fault := names.admit(path):
            raise FileError("write", path, errno.EINVAL, f"{fault}. Rename it")

    for name in taken:
        check(name)
    return check
