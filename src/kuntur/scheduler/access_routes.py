"""The routes that give and take away access to the pool."""

import logging
import os

from aiohttp import web

from kuntur.core import credentials
from kuntur.errors import KunturError
from kuntur.protocol import access
from kuntur.protocol.records import Credential
from kuntur.protocol.transfer import Endpoint
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate, bearer
from kuntur.scheduler.engine import Engine
from kuntur.system import accounts

# An enrolment is read before its sender is known.
ENROLMENT_BYTES_MAX = 4096

log = logging.getLogger(__name__)


class AccessRoutes:
    """`endpoint` is how others reach us over the network, if they can."""

    def __init__(self, engine: Engine, gate: Gate, endpoint: Endpoint | None) -> None:
        self._engine = engine
        self._gate = gate
        self._endpoint = endpoint

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/credentials", self._list),
            web.post("/v1/credentials", self._issue),
            web.post("/v1/enrolments", self._enrol),
            web.post("/v1/revocations", self._revoke),
        ]

    def _reachable_at(self) -> Endpoint:
        if self._endpoint is None:
            raise KunturError(
                "This pool is not on the network. Start it with `kuntur server --listen HOST:PORT`, "
                "after `kuntur down` if it is the personal pool."
            )
        return self._endpoint

    async def _issued(self, token: str, endpoint: Endpoint) -> web.Response:
        await self._engine.committed()
        return http.reply(access.Issued(token, endpoint.host, endpoint.port, endpoint.pin.hex()))

    async def _issue(self, request: web.Request) -> web.Response:
        caller, wanted = self._gate.user(request), await http.read(request, access.Issue)
        endpoint = self._reachable_at()
        if request.secure and not caller.is_admin:
            # Or a stolen token could outlive both its expiry and its revocation.
            raise http.Denied("A token cannot buy another. Run `kuntur token` on the scheduler's machine.")
        if wanted.user and wanted.user != caller.user and accounts.look_up(wanted.user) is None:
            raise KunturError(f"The scheduler's machine has no account named {wanted.user}. Make one first.")
        with self._engine.deciding() as state:
            token = credentials.issue(state, caller, wanted, os.urandom(credentials.RANDOM_BYTES))
        log.info("%s made the %s credential %s.", caller.user, wanted.kind, token.partition(".")[0])
        return await self._issued(token, endpoint)

    async def _enrol(self, request: web.Request) -> web.Response:
        wanted = await http.read(request, access.Enrol, ENROLMENT_BYTES_MAX)
        endpoint = self._reachable_at()
        with self._engine.deciding() as state:
            token = credentials.enrol(state, bearer(request), wanted, os.urandom(credentials.RANDOM_BYTES))
        if token is None:
            raise http.Denied(
                "This invite is unknown, expired or revoked. Get another with `kuntur invite`.", 401
            )
        log.info("%s joined from %s as worker %s.", wanted.name, request.remote, token.partition(".")[0])
        return await self._issued(token, endpoint)

    async def _list(self, request: web.Request) -> web.Response:
        return await self._listing(credentials.visible_to(self._engine.reading(), self._gate.user(request)))

    async def _revoke(self, request: web.Request) -> web.Response:
        caller, wanted = self._gate.user(request), await http.read(request, access.Revoke)
        with self._engine.deciding() as state:
            revoked = credentials.revoke(state, caller, wanted.target)
        log.info("%s revoked %s.", caller.user, ", ".join(credential.id for credential in revoked))
        return await self._listing(revoked)

    async def _listing(self, found: list[Credential]) -> web.Response:
        await self._engine.committed()
        items = [access.CredentialInfo(c.id, c.kind, c.name, c.is_admin, c.made, c.expires) for c in found]
        return http.reply(access.Credentials(items))
