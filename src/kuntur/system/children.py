"""Starts Kuntur's own helper processes, and hands connections to them."""

import socket
import subprocess
import sys
from collections.abc import Iterator


def command(module: str, *arguments: str) -> list[str]:
    # -P keeps the current directory off the module path.
    return [sys.executable, "-P", "-m", module, *arguments]


def start(
    module: str, ends: list[socket.socket], *arguments: str, shares_session: bool = False
) -> "subprocess.Popen[bytes]":
    """Gives `ends` away. Their numbers are the child's first arguments.

    Ctrl-C reaches only the parent, which winds the child down. Linux may give each session an equal share of
    the CPUs, whatever its threads' priorities, so those that move bulk data stay in their parent's.
    """
    try:
        numbers = [end.fileno() for end in ends]
        return subprocess.Popen(
            command(module, *map(str, numbers), *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=numbers,
            cwd="/",
            start_new_session=not shares_session,
            process_group=0 if shares_session else None,
        )
    finally:
        for end in ends:
            end.close()


def inherited(argument: str) -> socket.socket:
    end = socket.socket(fileno=int(argument))
    end.set_inheritable(False)
    return end


def door() -> tuple[socket.socket, socket.socket]:
    """A pair for passing connections. The parent's end never blocks, even if the child is stuck."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


def hand_over(door: socket.socket, connection: socket.socket) -> None:
    with connection:
        socket.send_fds(door, [b"."], [connection.fileno()])


def arrivals(door: socket.socket) -> Iterator[socket.socket]:
    """Ends when the parent closes the door or dies."""
    while True:
        try:
            data, descriptors, _, _ = socket.recv_fds(door, 1, 1)
        except ConnectionError:
            return
        if not data:
            return
        for descriptor in descriptors:
            connection = socket.socket(fileno=descriptor)
            connection.setblocking(True)
            yield connection
