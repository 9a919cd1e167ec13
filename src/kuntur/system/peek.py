"""Reads part of a file that another process is writing."""

import os
import stat

from kuntur.protocol.peek import Piece, Window
from kuntur.system import native


def read_piece(path: str | bytes, window: Window) -> Piece:
    """A file that has become shorter than the offset was rewritten, and is read from its start."""
    try:
        descriptor = native.open_file(path, os.O_RDONLY | native.NO_WAIT)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return Piece(error="it is not a regular file")
            total = status.st_size
            offset = max(0, total + window.offset) if window.offset < 0 else window.offset
            offset = offset if offset <= total else 0
            return Piece(native.read_at(descriptor, window.size, offset), offset, total)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        return Piece(error=getattr(error, "strerror", None) or "that is not a file name")
