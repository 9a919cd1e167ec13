"""To look into another process's memory waits for that process's locks, so the loop never does it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Errand(Generic[T]):
    """A call in a thread of its own. Its `result` stays None if jobs have left no room for a thread."""

    def __init__(self, call: Callable[[], T]) -> None:
        self.result: T | None = None
        self._thread = threading.Thread(target=self._run, args=[call], daemon=True)
        with suppress(RuntimeError):
            self._thread.start()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def _run(self, call: Callable[[], T]) -> None:
        self.result = call()
