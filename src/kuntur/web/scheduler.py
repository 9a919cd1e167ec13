"""Calls the scheduler's HTTP API with a viewer's token, and never with this process's own rights."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
from msgspec import json

from kuntur.errors import KunturError
from kuntur.protocol.api import Refusal
from kuntur.protocol.route import RELAYED_HEADER, Route
from kuntur.system.sockets import short_path

Q = TypeVar("Q")
R = TypeVar("R")

PATIENCE_SECONDS = 20.0
CALLS_MAX = 200


class Refused(KunturError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Away(KunturError):
    """The scheduler does not answer."""


class Reply(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Scheduler:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @classmethod
    @asynccontextmanager
    async def at(cls, socket: bytes) -> AsyncIterator["Scheduler"]:
        with short_path(socket) as path:
            # The scheduler closes a connection that has shown no credential, so none is used twice.
            connector = aiohttp.UnixConnector(os.fsdecode(path), force_close=True, limit=CALLS_MAX)
            timeout = aiohttp.ClientTimeout(PATIENCE_SECONDS)
            async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
                yield cls(session)

    async def relay(self, path: str, token: str, body: bytes | None = None) -> Reply:
        headers = {RELAYED_HEADER: "1"} | ({"Authorization": f"Bearer {token}"} if token else {})
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, f"http://pool{path}", data=body, headers=headers
            ) as reply:
                return Reply(reply.status, reply.headers.get("Content-Type", ""), await reply.read())
        except (aiohttp.ClientError, OSError):
            raise Away("The pool's scheduler does not answer.") from None

    async def call(self, token: str, route: Route[Q, R], request: Q) -> R:
        reply = await self.relay(route.path, token, None if request is None else json.encode(request))
        if reply.status == 200:
            return json.decode(reply.body, type=route.reply)
        try:
            raise Refused(json.decode(reply.body, type=Refusal).error, reply.status)
        except msgspec.DecodeError:
            raise Refused("The scheduler failed to answer. Its log says why.", 502) from None
