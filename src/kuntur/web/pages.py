"""What each page asks of the scheduler."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from msgspec.structs import replace

from kuntur.protocol import dags, job_views, routes, views
from kuntur.protocol.peek import LogFetch, Piece, Window
from kuntur.web.scheduler import Refused
from kuntur.web.visit import Page, Visit

T = TypeVar("T")

OVERVIEW_BATCHES = 6
GLANCE = Window(-(16 << 10), 16 << 10)
PAGE_BYTES = 128 << 10
# A page does not wait longer for a file, whose machine or file system may hang.
FILE_SECONDS = 2.0


async def overview(visit: Visit) -> Page:
    wanted = views.BatchesQuery(limit=OVERVIEW_BATCHES)
    pool, queued = await asyncio.gather(
        visit.ask(views.OVERVIEW, visit.given(views.OverviewQuery, "period")),
        visit.ask(views.BATCHES, wanted),
    )
    shown = queued if queued.rows else await visit.ask(views.BATCHES, replace(wanted, finished=True))
    return Page("overview", {"pool": pool, "batches": shown, "are_finished": not queued.rows})


async def batches(visit: Visit) -> Page:
    query = visit.given(views.BatchesQuery, "finished", "owner", "dag", "text", "before")
    return Page("batches", {"query": query, "batches": await visit.ask(views.BATCHES, query)})


async def batch(visit: Visit) -> Page:
    query = visit.given(views.BatchQuery, "standing", "start", cluster=visit.job.cluster)
    found = await visit.ask(views.BATCH, query)
    return Page("batch", {"query": query, "batch": found, "dag": await _dag(visit)})


async def _dag(visit: Visit) -> dags.Picture | None:
    return (await visit.ask(dags.DAGS, dags.DagQuery(visit.job.cluster))).picture


async def job(visit: Visit) -> Page:
    query = visit.given(
        job_views.JobReportQuery, "first_node", cluster=visit.job.cluster, proc=visit.job.proc
    )
    report, outputs = await visit.ask(job_views.JOB, query), {}
    if visit.may_steer(report.owner):
        out, err = await asyncio.gather(_output(visit, "out", GLANCE), _output(visit, "err", GLANCE))
        outputs = {"out": out} if out.path and out.path == err.path else {"out": out, "err": err}
    values = {"id": visit.job, "query": query, "job": report, "outputs": outputs, "dag": await _dag(visit)}
    return Page("job", values | {"node": _wanted_output(visit, "out", GLANCE).node})


async def output(visit: Visit) -> Page:
    stream = visit.request.match_info["stream"]
    found = await _output(visit, stream, _window(visit))
    return Page("output", {"id": visit.job, "stream": stream, "output": found, "page_bytes": PAGE_BYTES})


def _window(visit: Visit) -> Window:
    fixed = {} if visit.request.query.get("offset") else {"offset": -PAGE_BYTES}
    return visit.given(Window, "offset", size=PAGE_BYTES, **fixed)


def _wanted_output(visit: Visit, stream: str, window: Window) -> job_views.OutputQuery:
    job = visit.job
    return visit.given(
        job_views.OutputQuery, "node", cluster=job.cluster, proc=job.proc, stream=stream, window=window
    )


async def _output(visit: Visit, stream: str, window: Window) -> job_views.Output:
    asking = visit.ask(job_views.OUTPUT, _wanted_output(visit, stream, window))
    found = await _briefly(asking)
    return job_views.Output("", False, found) if isinstance(found, Piece) else found


async def machines(visit: Visit) -> Page:
    query = visit.given(views.MachinesQuery, "text", "start")
    return Page("machines", {"query": query, "machines": await visit.ask(views.MACHINES, query)})


async def machine(visit: Visit) -> Page:
    query = visit.given(views.MachineReportQuery, "name", "start")
    report, piece = await visit.ask(views.MACHINE, query), None
    if visit.pool.is_admin and report.row.state in ("silent", "left"):
        piece = Piece(error="the machine is not connected")
    elif visit.pool.is_admin:
        piece = await _briefly(visit.ask(routes.FETCH_LOG, LogFetch(query.name, "worker.log", GLANCE)))
    return Page("machine", {"query": query, "machine": report, "log": piece})


async def log(visit: Visit) -> Page:
    name = visit.request.query.get("machine") or None
    wanted = visit.given(
        LogFetch, machine=name, log="worker.log" if name else "scheduler.log", window=_window(visit)
    )
    piece = await _briefly(visit.ask(routes.FETCH_LOG, wanted))
    return Page("log", {"name": name, "log": piece, "page_bytes": PAGE_BYTES})


async def _briefly(asking: Awaitable[T]) -> T | Piece:
    """A file that cannot be had must not take the rest of its page with it."""
    try:
        return await asyncio.wait_for(asking, FILE_SECONDS)
    except TimeoutError:
        return Piece(error="it is slow to answer")
    except Refused as refusal:
        if refusal.status != 400:
            raise
        return Piece(error=str(refusal).rstrip("."))
