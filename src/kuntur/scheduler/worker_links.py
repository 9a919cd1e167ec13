"""The WebSocket through which each worker talks to the core."""

import asyncio
import itertools
import logging
from contextlib import suppress

import msgspec
from aiohttp import WSMsgType, web
from msgspec import msgpack

from kuntur import __version__
from kuntur.core.leases import LinkClosed, LinkMessage, LinkOpened
from kuntur.core.state import HangUp, Send
from kuntur.protocol import link as wire
from kuntur.protocol.version import PROTOCOL, PROTOCOL_HEADER
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.http import Denied

# A worker that has this many messages unread is cut off. Its next link starts from the current state.
UNSENT_MAX = 1000

log = logging.getLogger(__name__)
_reports = msgpack.Decoder(wire.Reports)


class _Connection:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.unsent: asyncio.Queue[wire.Orders] = asyncio.Queue(UNSENT_MAX)


class WorkerLinks:
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate
        self._numbers = itertools.count(1)
        self._connections: dict[int, _Connection] = {}
        engine.performers |= {Send: self._send, HangUp: self._hang_up}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/link", self._serve)]

    def _send(self, effect: Send) -> None:
        if connection := self._connections.get(effect.link):
            try:
                connection.unsent.put_nowait(effect.orders)
            except asyncio.QueueFull:
                connection.transport.abort()

    def _hang_up(self, effect: HangUp) -> None:
        if connection := self._connections.get(effect.link):
            connection.transport.abort()

    def _admit(self, request: web.Request) -> str:
        try:
            identity = self._gate.worker(request)
            if (theirs := request.headers.get(PROTOCOL_HEADER, "none")[:20]) != str(PROTOCOL):
                raise Denied(
                    f"The scheduler (Kuntur {__version__}) speaks protocol {PROTOCOL} and this worker speaks "
                    f"{theirs!a}. Install the same release on both."
                )
        except Denied as refusal:
            refusal.headers = {wire.REJECTION_HEADER: str(refusal)}
            raise
        return identity

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        identity = self._admit(request)
        socket = web.WebSocketResponse(max_msg_size=wire.REPORT_BYTES_MAX, compress=False)
        await socket.prepare(request)
        if (transport := request.transport) is None:
            return socket
        number, connection = next(self._numbers), _Connection(transport)
        address = f"<{request.remote or '127.0.0.1'}:0>"
        self._connections[number] = connection
        self._engine.handle(LinkOpened(number, identity, address))
        speaking = asyncio.create_task(_speak(socket, connection))
        log.info("Worker %s connected from %s.", identity, address)
        try:
            while (message := await socket.receive(2 * wire.SILENCE_SECONDS)).type is WSMsgType.BINARY:
                self._engine.handle(LinkMessage(number, _reports.decode(message.data)))
        except (msgspec.DecodeError, UnicodeError, RecursionError, TimeoutError) as error:
            log.warning("Worker %s sent no valid message: %r", identity, error)
        finally:
            log.info("Worker %s disconnected.", identity)
            speaking.cancel()
            del self._connections[number]
            transport.abort()
            self._engine.handle(LinkClosed(number))
        return socket


async def _speak(socket: web.WebSocketResponse, connection: _Connection) -> None:
    with suppress(ConnectionError):
        while True:
            await socket.send_bytes(msgpack.encode(await connection.unsent.get()))
