"""The routes behind `userprio`."""

from kuntur.core import userprio
from kuntur.protocol import routes
from kuntur.protocol.shares import EditShare, ShareEdited, Shares
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.routing import Binding, Call, bind


class ShareRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def routes(self) -> list[Binding]:
        return [bind(routes.SHARES, self._shares), bind(routes.EDIT_SHARE, self._edit)]

    async def _shares(self, call: Call[None]) -> Shares:
        shares = userprio.shares(self._engine.reading())
        await self._engine.committed()
        return shares

    async def _edit(self, call: Call[EditShare]) -> ShareEdited:
        wanted = call.body
        with self._engine.deciding() as state:
            edited = userprio.edit(state, wanted)
        await self._engine.committed()
        return edited
