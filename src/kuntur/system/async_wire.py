"""The messages of `wire`, for a process with an event loop that talks to one of its own children."""

import asyncio
import socket
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import msgpack

from kuntur.system import native
from kuntur.system.wire import pack, unpack

T = TypeVar("T")


class AsyncWire(asyncio.Protocol, Generic[T]):
    def __init__(self, decoder: msgpack.Decoder[T], on_message: Callable[[T], None]) -> None:
        self._decoder = decoder
        self._on_message = on_message
        self._received = bytearray()
        self._transport: asyncio.Transport | None = None
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def attach(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        adopt = loop.create_unix_connection if native.is_unix(connection) else loop.create_connection
        self._transport, _ = await adopt(lambda: self, sock=connection)

    def send(self, message: object) -> None:
        """What is sent to a child that has died is lost, and `closed` says so."""
        if self._transport and not self._transport.is_closing():
            frame = bytearray()
            pack(message, frame)
            self._transport.write(frame)

    def finish(self) -> None:
        """Says that nothing more will be sent, and goes on listening."""
        if self._transport and not self._transport.is_closing():
            self._transport.write_eof()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received += data
        for message in unpack(self._received, self._decoder):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
