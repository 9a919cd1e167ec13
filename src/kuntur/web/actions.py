"""Hold, release and remove."""

from typing import cast

from aiohttp import web

from kuntur.protocol import routes, views
from kuntur.protocol.api import Act, Action, Selection
from kuntur.web.scheduler import Refused
from kuntur.web.visit import Page, Visit


def see(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})


async def confirm_removal(visit: Visit) -> Page | web.Response:
    job = visit.job
    batch = await visit.ask(views.BATCH, visit.given(views.BatchQuery, cluster=job.cluster))
    if not visit.may_steer(batch.row.owner):
        raise _not_yours(visit)
    if job.proc is None and not batch.row.counts.queued:
        return see(visit.to_job(job, did="remove", to=0))
    return Page("remove", {"job": job, "batch": batch.row})


async def act(visit: Visit) -> web.Response:
    action = cast(Action, visit.request.match_info["action"])
    acted = await visit.ask(routes.ACT, Act(action, Selection([visit.job]), "via the dashboard"))
    if acted.denied:
        raise _not_yours(visit)
    return see(visit.to_job(visit.job, did=action, to=acted.done))


def _not_yours(visit: Visit) -> Refused:
    return Refused(f"Only its owner may hold, release or remove {visit.job}.", 403)
