"""The routes behind `userprio`."""

from aiohttp import web

from kuntur.core import userprio
from kuntur.protocol.shares import EditShare
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine


class ShareRoutes:
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/shares", self._shares), web.post("/v1/shares", self._edit)]

    async def _shares(self, request: web.Request) -> web.Response:
        self._gate.user(request)
        shares = userprio.shares(self._engine.reading())
        await self._engine.committed()
        return http.reply(shares)

    async def _edit(self, request: web.Request) -> web.Response:
        self._gate.admin(request)
        wanted = await http.read(request, EditShare)
        with self._engine.deciding() as state:
            edited = userprio.edit(state, wanted)
        await self._engine.committed()
        return http.reply(edited)
