"""The route through which a running job reaches the pool."""

import os

from kuntur.core import chirp
from kuntur.protocol import routes
from kuntur.protocol.chirp import Chirp, Chirped
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.routing import Binding, Call, bind


class ChirpRoutes:
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate

    def routes(self) -> list[Binding]:
        return [bind(routes.CHIRP, self._chirp)]

    async def _chirp(self, call: Call[Chirp]) -> Chirped:
        wanted = call.body
        with self._engine.deciding() as state:
            if (job := chirp.caller(state, wanted.ticket)) is None:
                raise http.Denied("The pool no longer counts this job as running.", 401)
            self._gate.recognise(call.request.protocol)
            answer = chirp.answer(state, job, wanted, os.urandom(20))
        await self._engine.committed()
        return Chirped(answer)
