"""What each of a lane's threads is doing, for the thread that looks out for hangs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from kuntur.protocol.transfer import Purpose

A = TypeVar("A")
R = TypeVar("R")


class Call:
    """`steps` grows with every sign of progress. `inputs` are the paths below which a tree is being read."""

    def __init__(self, purpose: Purpose) -> None:
        self.purpose = purpose
        self.thread = threading.get_native_id()
        self.path = b""
        self.inputs: Sequence[bytes] = ()
        self.steps = 0
        self.is_fenced = False

    def step(self) -> None:
        self.steps += 1

    def written_path(self) -> bytes:
        """As the user wrote it."""
        path = self.path
        above = (each for each in self.inputs if (path + b"/").startswith(each.rstrip(b"/") + b"/"))
        return max(above, key=len, default=path)


by_thread: dict[int, Call] = {}


@contextmanager
def serving(purpose: Purpose) -> Iterator[Call]:
    call = by_thread[threading.get_ident()] = Call(purpose)
    try:
        yield call
    finally:
        del by_thread[threading.get_ident()]


def at(path: bytes) -> None:
    """This thread is about to touch the path."""
    if call := by_thread.get(threading.get_ident()):
        call.path = path
        call.step()


def delegated(function: Callable[[A], R]) -> Callable[[A], R]:
    """For another thread to do as a part of this one's call."""
    if (call := by_thread.get(threading.get_ident())) is None:
        return function

    def serve(argument: A) -> R:
        with serving(call.purpose):
            return function(argument)

    return serve
