"""The daemons' own logs."""

import logging
import sys
import threading
from logging.handlers import RotatingFileHandler

LOG_BYTES_DEFAULT = 10 << 20


def start_logging(path: str, size: int = LOG_BYTES_DEFAULT, *, echo: bool = False) -> None:
    """Keeps the current file and one before it. With `echo`, lines go to stderr too."""
    handlers: list[logging.Handler] = [
        RotatingFileHandler(path, maxBytes=size, backupCount=1, encoding="utf-8", errors="backslashreplace")
    ]
    if echo:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=handlers
    )
    threading.excepthook = lambda failure: logging.error("A thread failed", exc_info=failure.exc_value)
