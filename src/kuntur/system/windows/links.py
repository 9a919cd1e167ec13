"""Links between processes of one Windows machine. Python has no Unix sockets there, so they use loopback."""

import ctypes
import errno
import msvcrt
import os
import select
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE

from kuntur.system.windows import api

NO_SIGNAL = 0

_NO_SCHEDULER = "no scheduler runs on Windows"
_LOOPBACK = "127.0.0.1"
# The size of WSAPROTOCOL_INFOW, which is what `socket.share` returns.
_SHARE_BYTES = 628
_HANDLE_BYTES = 8
_DUPLICATE_HANDLES, _SAME_ACCESS = 0x40, 2

_duplicate = api.checked(
    "kernel32.DuplicateHandle", BOOL, HANDLE, HANDLE, HANDLE, api.POINTER, DWORD, BOOL, DWORD
)


def readable(connections: list[socket.socket], seconds: float = 0.0) -> list[int]:
    return [connection.fileno() for connection in select.select(connections, [], [], seconds)[0]]


def has_hung_up(connection: socket.socket) -> bool:
    try:
        return bool(readable([connection])) and not socket.socket.recv(connection, 1, socket.MSG_PEEK)
    except ConnectionError:
        return True


def is_unix(connection: socket.socket) -> bool:
    return False


def short_path(path: bytes) -> AbstractContextManager[bytes]:
    raise OSError(errno.EAFNOSUPPORT, _NO_SCHEDULER)


def dial_unix(path: bytes) -> socket.socket:
    raise OSError(errno.EAFNOSUPPORT, _NO_SCHEDULER)


def pair(*, keeps_messages_apart: bool = False) -> tuple[socket.socket, socket.socket]:
    """Only messages of a fixed size can be told apart."""
    ends = socket.socketpair()
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def start_child(
    command: Callable[[list[str]], list[str]], ends: list[socket.socket], shares_session: bool
) -> "subprocess.Popen[bytes]":
    # A virtual environment's python.exe only starts the real one, whose pid we need.
    python = getattr(sys, "_base_executable", sys.executable)
    environment = {**os.environ, "__PYVENV_LAUNCHER__": sys.executable} if python != sys.executable else None
    child = subprocess.Popen(
        [python, *command(["-"] * len(ends))[1:]],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd="/",
        env=environment,
        creationflags=subprocess.DETACHED_PROCESS,
    )
    assert child.stdin
    # If it has died already, the other ends say so.
    with child.stdin, suppress(OSError):
        child.stdin.write(b"".join(end.share(child.pid) for end in ends))
    return child


def inherited(word: str) -> socket.socket:
    return socket.fromshare(sys.stdin.buffer.read(_SHARE_BYTES))


def send_connection(door: socket.socket, connection: socket.socket, pid: int) -> None:
    door.sendall(connection.share(pid))


def receive_connections(door: socket.socket) -> Iterator[socket.socket]:
    while share := _receive(door, _SHARE_BYTES):
        yield socket.fromshare(share)


def _receive(connection: socket.socket, size: int) -> bytes:
    """Nothing, if the connection closes first."""
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            return b""
        data += more
    return data


def open_desk(backlog: int) -> tuple[socket.socket, bytes]:
    desk = socket.create_server((_LOOPBACK, 0), backlog=backlog)
    return desk, b"%d" % desk.getsockname()[1]


def dial_desk(address: bytes, seconds: float) -> socket.socket:
    return socket.create_connection((_LOOPBACK, int(address)), seconds)


def send_file(connection: socket.socket, descriptor: int | None, pid: int) -> None:
    theirs = HANDLE()
    if descriptor is not None:
        with api.closing(api.open_process(_DUPLICATE_HANDLES, False, pid)) as process:
            ours = msvcrt.get_osfhandle(descriptor)
            _duplicate(api.this_process(), ours, process, ctypes.byref(theirs), 0, False, _SAME_ACCESS)
    connection.sendall((theirs.value or 0).to_bytes(_HANDLE_BYTES))


def receive_file(connection: socket.socket) -> int | None:
    handle = int.from_bytes(_receive(connection, _HANDLE_BYTES))
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT) if handle else None
