"""What the API raises, and how it warns."""

import os
import sys
import warnings

from kuntur.client.connection import NoPool as NoPool
from kuntur.errors import KunturError as KunturError

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class WaitTimeout(KunturError, TimeoutError):
    """The time was up first. The jobs go on."""


class TaskError(KunturError):
    """An Executor's task gave neither a result nor an exception that could be brought back."""


class KunturWarning(UserWarning):
    """What a command would print after WARNING."""


def warn(text: str) -> None:
    """Blames the nearest line outside Kuntur."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, KunturWarning, stacklevel=level)
