"""Starts Kuntur's own helper processes, and hands connections to them."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

from kuntur.system import native


def command(module: str, *arguments: str) -> list[str]:
    # -P keeps the current directory off the module path.
    return [sys.executable, "-P", "-m", module, *arguments]


def start(
    module: str, ends: list[socket.socket], *arguments: str, shares_session: bool = False
) -> "subprocess.Popen[bytes]":
    """Gives `ends` away. The child's first arguments stand for them.

    Ctrl-C reaches only the parent, which winds the child down. Linux may give each session an equal share of
    the CPUs, whatever its threads' priorities, so those that move bulk data stay in their parent's.
    """
    try:
        return native.start_child(lambda words: command(module, *words, *arguments), ends, shares_session)
    finally:
        for end in ends:
            end.close()


def inherited(argument: str) -> socket.socket:
    end = native.inherited(argument)
    end.set_inheritable(False)
    return end


def door() -> tuple[socket.socket, socket.socket]:
    """A pair for passing connections. The parent's end never blocks, even if the child is stuck."""
    ours, theirs = native.pair(keeps_messages_apart=True)
    ours.setblocking(False)
    return ours, theirs


def hand_over(door: socket.socket, connection: socket.socket, pid: int = 0) -> None:
    """Only Windows needs to know the child's `pid`."""
    with connection:
        native.send_connection(door, connection, pid)


def arrivals(door: socket.socket) -> Iterator[socket.socket]:
    """Ends when the parent closes the door or dies."""
    with suppress(ConnectionError):
        for connection in native.receive_connections(door):
            connection.setblocking(True)
            yield connection
