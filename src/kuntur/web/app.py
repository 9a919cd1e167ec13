"""The dashboard's addresses, the way in and out, and what is said when something goes wrong."""

import hashlib
from collections.abc import Awaitable, Callable
from importlib import resources

from aiohttp import web

from kuntur.protocol import dashboard, routes
from kuntur.protocol.api import PoolInfo
from kuntur.web import actions, guard, pages
from kuntur.web.rendering import Renderer
from kuntur.web.scheduler import Away, Refused, Scheduler
from kuntur.web.visit import Page, Visit

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
View = Callable[[Visit], Awaitable[Page | web.Response]]

_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_BATCH = "/batches/{cluster:[0-9]{1,9}}"
_JOB = r"/jobs/{cluster:[0-9]{1,9}}.{proc:[0-9]{1,9}}"
_PAGES: dict[str, View] = {
    "/": pages.overview,
    "/batches": pages.batches,
    _BATCH: pages.batch,
    _JOB: pages.job,
    _JOB + "/{stream:out|err}": pages.output,
    _BATCH + "/remove": actions.confirm_removal,
    _JOB + "/remove": actions.confirm_removal,
    "/machines": pages.machines,
    "/machine": pages.machine,
    "/log": pages.log,
}
_ACTION = f"/{{action:{'|'.join(routes.BROWSER_ACTIONS)}}}"


class Site:
    """`names` are this machine's, if we listen on more than loopback. All files are read here and now."""

    def __init__(self, scheduler: Scheduler, names: list[str]) -> None:
        self._scheduler = scheduler
        self._names = names
        folder = resources.files("kuntur.web") / "static"
        self._static = {name: (folder / name).read_bytes() for name in _STATIC}
        self._renderer = Renderer(hashlib.sha256(b"".join(self._static.values())).hexdigest()[:8])

    def application(self, request_bytes_max: int) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=request_bytes_max)
        own = f"/{{key:{guard.KEY_PATTERN}}}"
        app.add_routes(
            [
                web.get("/", self._not_signed_in),
                web.get("/login", self._sign_in, allow_head=False),
                web.get("/static/{name}", self._file),
                web.get("/metrics", self._pass_on),
                web.get("/health", self._pass_on),
                *(web.get(own + path, self._for_viewer(view)) for path, view in _PAGES.items()),
                *(web.post(own + path + _ACTION, self._for_viewer(actions.act)) for path in (_BATCH, _JOB)),
                web.post(own + "/sign-out", self._for_viewer(_sign_out)),
            ]
        )
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            guard.check(request, self._names)
            response = await handler(request)
        except Refused as error:
            response = self._trouble(str(error), error.status)
        except Away as error:
            response = self._trouble(str(error), 503)
        except web.HTTPException as error:
            response = self._trouble("The dashboard has no such page.", error.status)
        response.headers.update(guard.HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def _trouble(self, message: str, status: int, visit: Visit | None = None) -> web.Response:
        return self._renderer.render(Page("trouble", {"message": message, "status": status}), visit, status)

    def _for_viewer(self, view: View) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            session = guard.session_of(request)
            visit = Visit(request, self._scheduler, session, await self._pool_as_seen_by(session))
            try:
                answer = await view(visit)
            except Refused as error:
                return self._trouble(str(error), error.status, visit)
            return self._renderer.render(answer, visit) if isinstance(answer, Page) else answer

        return handle

    async def _pool_as_seen_by(self, session: str) -> PoolInfo:
        try:
            return await self._scheduler.call(session, routes.POOL, None)
        except Refused as error:
            if error.status != 401:
                raise
        raise Refused("This browser's session has expired, or was revoked.", 401)

    async def _not_signed_in(self, request: web.Request) -> web.StreamResponse:
        raise Refused("This browser is not signed in.", 401)

    async def _sign_in(self, request: web.Request) -> web.StreamResponse:
        if not guard.TOKEN.fullmatch(link := request.query.get("token", "")):
            raise Refused("This link is incomplete.", 401)
        session = await self._scheduler.call("", dashboard.SIGN_IN, dashboard.SignIn(link))
        response = actions.see(f"/{guard.key_of(session.token)}/")
        guard.remember(response, session.token, session.seconds, secure=request.secure)
        return response

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if (name := request.match_info["name"]) not in _STATIC:
            raise web.HTTPNotFound
        headers = {"Cache-Control": "max-age=31536000, immutable"}
        return web.Response(
            body=self._static[name], content_type=_STATIC[name], charset="utf-8", headers=headers
        )

    async def _pass_on(self, request: web.Request) -> web.StreamResponse:
        """For monitoring systems, since a personal pool has no other port."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        reply = await self._scheduler.relay(request.path, token if guard.TOKEN.fullmatch(token) else "")
        return web.Response(
            body=reply.body, status=reply.status, headers={"Content-Type": reply.content_type}
        )


async def _sign_out(visit: Visit) -> web.Response:
    await visit.ask(dashboard.SIGN_OUT, dashboard.Nothing())
    response = actions.see("/")
    guard.remember(response, visit.session, 0, secure=visit.request.secure)
    return response
