"""One request of a signed-in browser."""

from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from kuntur.protocol.api import JobId, PoolInfo
from kuntur.protocol.route import Route
from kuntur.web.scheduler import Refused, Scheduler

Q = TypeVar("Q")
R = TypeVar("R")


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


class Visit:
    def __init__(self, request: web.Request, scheduler: Scheduler, session: str, pool: PoolInfo) -> None:
        self.request = request
        self.session = session
        self.pool = pool
        self.base = f"/{request.match_info['key']}"
        self._scheduler = scheduler

    async def ask(self, route: Route[Q, R], request: Q) -> R:
        return await self._scheduler.call(self.session, route, request)

    def given(self, kind: type[Q], *names: str, **fixed: object) -> Q:
        """A request with those of these fields that the address gives."""
        fields = {name: text.strip() for name in names if (text := self.request.query.get(name))}
        try:
            return msgspec.convert(fields | fixed, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Refused(f"The address has a mistake: {error}.", 400) from None

    @property
    def job(self) -> JobId:
        """The job or the batch that the path names."""
        cluster, proc = self.request.match_info["cluster"], self.request.match_info.get("proc")
        return JobId(int(cluster), int(proc) if proc else None)

    def may_steer(self, owner: str) -> bool:
        """Only to choose what to offer. The scheduler decides."""
        return self.pool.is_admin or self.pool.user == owner

    def to(self, path: str, /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{self.base}{path}{'?' * bool(given)}{urlencode(given)}"

    def to_job(self, job: JobId, **query: object) -> str:
        return self.to(f"/{'batches' if job.proc is None else 'jobs'}/{job}", **query)

    def here(self, /, **changes: object) -> str:
        """This page with other choices, and without the news of an action."""
        query = {**self.request.query, "did": None, "to": None, **changes}
        return self.to(self.request.path.removeprefix(self.base), **query)
