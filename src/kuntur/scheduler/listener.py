"""Accepts connections, and tells the courier's from the scheduler's by their first byte.

So a pool needs one port, and still no file data passes through the scheduler.
"""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from kuntur.protocol.transfer import PREAMBLE
from kuntur.system.sockets import short_path

BACKLOG = 4096
GREETING_SECONDS = 10.0
# When more than this many have not yet introduced themselves, the one that has waited longest goes.
STRANGERS_MAX = 1000
OUT_OF_DESCRIPTORS_SECONDS = 0.5

log = logging.getLogger(__name__)


def listen_locally(path: str, mode: int) -> socket.socket:
    """The caller holds the scheduler's lock, so a socket that is already there is a dead one's."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    with short_path(os.fsencode(path)) as name:
        listener.bind(name)
    os.chmod(path, mode)
    listener.listen(BACKLOG)
    return listener


class Listener:
    def __init__(
        self,
        http: Callable[[], asyncio.Protocol],
        courier: Callable[[socket.socket], None],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._http = http
        self._courier = courier
        self._tls = tls
        self._strangers: dict[asyncio.Task[None], None] = {}

    async def accept_from(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        with listener:
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError as error:
                    log.warning("Cannot accept a connection: %s", error)
                    await asyncio.sleep(OUT_OF_DESCRIPTORS_SECONDS)
                    continue
                if len(self._strangers) >= STRANGERS_MAX:
                    oldest = next(iter(self._strangers))
                    del self._strangers[oldest]
                    oldest.cancel()
                greeting = asyncio.create_task(self._greet(connection))
                self._strangers[greeting] = None
                greeting.add_done_callback(lambda done: self._strangers.pop(done, None))

    async def _greet(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        is_local = connection.family == socket.AF_UNIX
        # The event loop gets a duplicate, which it owns and closes whatever becomes of the handshake.
        with connection, suppress(OSError):
            async with asyncio.timeout(GREETING_SECONDS):
                if not is_local:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                first = await _first_byte(connection)
                if first == PREAMBLE:
                    self._courier(connection)
                elif first:
                    await loop.connect_accepted_socket(
                        self._http, connection.dup(), ssl=None if is_local else self._tls
                    )


async def _first_byte(connection: socket.socket) -> bytes:
    """Looks at it and leaves it to be read."""
    loop = asyncio.get_running_loop()
    with suppress(BlockingIOError):
        return connection.recv(1, socket.MSG_PEEK)
    readable = asyncio.Event()
    loop.add_reader(connection.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection.fileno())
    return connection.recv(1, socket.MSG_PEEK)
