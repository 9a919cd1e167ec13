"""The routes that reach out to a machine: draining it, and looking at its logs and its jobs' output."""

from aiohttp import web

from kuntur.core.drain import drain_machine, find_machine
from kuntur.protocol import api
from kuntur.protocol.peek import LogFetch, Tail, TailQuery
from kuntur.protocol.records import Phase
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.worker_links import WorkerLinks
from kuntur.system.home import Home
from kuntur.system.peek import read_piece


class MachineRoutes:
    def __init__(self, engine: Engine, gate: Gate, links: WorkerLinks, home: Home) -> None:
        self._engine = engine
        self._gate = gate
        self._links = links
        self._home = home

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/drains", self._drain),
            web.post("/v1/logs", self._fetch_log),
            web.post("/v1/tails", self._tail),
        ]

    async def _drain(self, request: web.Request) -> web.Response:
        self._gate.admin(request)
        wanted = await http.read(request, api.Drain)
        with self._engine.deciding() as state:
            machine = find_machine(state, wanted.machine)
            jobs = drain_machine(state, machine, cancel=wanted.cancel, gently=wanted.gently)
        await self._engine.committed()
        return http.reply(api.Draining(machine.host.name, jobs))

    async def _fetch_log(self, request: web.Request) -> web.Response:
        self._gate.admin(request)
        wanted = await http.read(request, LogFetch)
        if wanted.machine is None:
            return http.reply(read_piece(self._home.join("log", wanted.log), wanted.window))
        machine = find_machine(self._engine.state, wanted.machine)
        return http.reply(await self._links.ask(machine.link, None, wanted.log, wanted.window))

    async def _tail(self, request: web.Request) -> web.Response:
        caller, wanted = self._gate.user(request), await http.read(request, TailQuery)
        state, cluster, proc = self._engine.state, wanted.job.cluster, wanted.job.proc
        span = state.queue.at_or_after(cluster, proc or 0)
        if span is None or span.cluster != cluster or (proc is not None and span.start > proc):
            tail = Tail(None)
        elif (job := state.queue.job(span)).cluster.owner != caller.user and not caller.is_admin:
            raise http.Denied(f"Job {wanted.job} is {job.cluster.owner}'s. Only they may see its output.")
        elif (run := job.run) is None or run.phase is Phase.STARTING:
            tail = Tail(span.status)
        else:
            link = state.machines[run.host.life].link
            tail = Tail(span.status, run.id, await self._links.ask(link, run.id, wanted.file, wanted.window))
        await self._engine.committed()
        return http.reply(tail)
