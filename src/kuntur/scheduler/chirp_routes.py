"""The route through which a running job reaches the pool."""

import os

from aiohttp import web

from kuntur.core import chirp
from kuntur.protocol.chirp import Chirp, Chirped
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine

REQUEST_BYTES_MAX = 512 << 10


class ChirpRoutes:
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/chirps", self._chirp)]

    async def _chirp(self, request: web.Request) -> web.Response:
        wanted = await http.read(request, Chirp, REQUEST_BYTES_MAX)
        with self._engine.deciding() as state:
            if (job := chirp.caller(state, wanted.ticket)) is None:
                raise http.Denied("The pool no longer counts this job as running.", 401)
            self._gate.recognise(request.protocol)
            answer = chirp.answer(state, job, wanted, os.urandom(20))
        await self._engine.committed()
        return http.reply(Chirped(answer))
