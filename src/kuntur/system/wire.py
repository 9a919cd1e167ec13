"""Messages over a stream socket: four bytes of length, then MessagePack."""

import socket
from typing import Self, TypeVar

import msgspec
from msgspec import msgpack

from kuntur.system import native

T = TypeVar("T")

HEADER_BYTES = 4
FLUSH_BYTES = 256 << 10
FRAME_BYTES_ANY = (1 << 32) - 1

_encoder = msgpack.Encoder()


class Broken(OSError):
    """The other end has gone, or has sent something that makes no sense."""


def pack(message: object, into: bytearray) -> None:
    start = len(into)
    _encoder.encode_into(message, into, start + HEADER_BYTES)
    into[start : start + HEADER_BYTES] = (len(into) - start - HEADER_BYTES).to_bytes(HEADER_BYTES)


def unpack(buffer: bytearray, decoder: msgpack.Decoder[T]) -> list[T]:
    """Takes the whole messages off the front of a buffer that a trusted peer is filling."""
    messages, start = [], 0
    while len(buffer) - start >= HEADER_BYTES:
        body = start + HEADER_BYTES
        end = body + int.from_bytes(buffer[start:body])
        if end > len(buffer):
            break
        messages.append(decoder.decode(buffer[body:end]))
        start = end
    del buffer[:start]
    return messages


class Wire:
    """A blocking connection. `put` gathers small messages, so that many share a system call."""

    def __init__(self, connection: socket.socket, limit: int = FRAME_BYTES_ANY) -> None:
        self.connection = connection
        self._limit = limit
        self._reader = connection.makefile("rb", 64 << 10)
        self._pending = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self.connection.close()

    def put(self, message: object) -> None:
        pack(message, self._pending)
        if len(self._pending) >= FLUSH_BYTES:
            self._flush()

    def send(self, message: object) -> None:
        pack(message, self._pending)
        self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        try:
            self.connection.sendall(pending)
        except OSError as error:
            raise Broken(f"the connection broke: {error}") from None

    def receive(self, decoder: msgpack.Decoder[T]) -> T:
        size = int.from_bytes(self._read(HEADER_BYTES))
        if size > self._limit:
            raise Broken(f"a message of {size} bytes is too large")
        try:
            return decoder.decode(self._read(size))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Broken(f"a malformed message came: {error}") from None

    def _read(self, size: int) -> bytes:
        try:
            data = self._reader.read(size)
        except OSError as error:
            raise Broken(f"the connection broke: {error}") from None
        if len(data) < size:
            raise Broken("the connection closed")
        return data

    def has_news(self) -> bool:
        """Whether the other end has spoken or hung up since the last read, while we were sending."""
        return bool(native.readable([self.connection]))
