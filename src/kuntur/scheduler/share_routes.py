"""The routes behind `userprio`."""

from aiohttp import web

from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine


class ShareRoutes:
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine = engine
        self._gate = gate

    def routes(self) -> list[web.RouteDef]:
        return []
