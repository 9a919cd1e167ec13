"""Runs a scheduler and its courier until it is told to stop."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import sys

from aiohttp import web

from kuntur import __version__
from kuntur.core import state as core
from kuntur.protocol.courier import CourierSettings
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate
from kuntur.scheduler.courier_link import CourierLink
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.history import History
from kuntur.scheduler.job_routes import JobRoutes
from kuntur.scheduler.listener import Listener, listen_locally
from kuntur.scheduler.worker_links import WorkerLinks
from kuntur.settings import Settings
from kuntur.store.sqlite import Store
from kuntur.system import daemon
from kuntur.system.home import Home

DESCRIPTORS_WANTED = 65536

log = logging.getLogger(__name__)


async def serve(home: Home, settings: Settings) -> None:
    """The caller holds the scheduler's lock."""
    _tune_process()
    store = Store(home.store)
    store.migrate()
    gate = Gate()
    name = f"{gate.owner}@{socket.gethostname()}"
    engine = Engine(core.Settings(name, "<127.0.0.1:0>", store.secret(), settings.file_system_domain), store)
    history = History(Store(home.store), name)
    courier = CourierLink(
        engine,
        CourierSettings(home.log("courier"), settings.log_bytes, home.folder("locks", "lanes"), False, None),
    )
    app = web.Application(middlewares=[http.refusals])
    app.add_routes([*JobRoutes(engine, history, gate).routes(), *WorkerLinks(engine, gate).routes()])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    assert runner.server is not None
    listener = Listener(runner.server, courier.hand_over, None)
    gc.freeze()
    log.info(
        "Kuntur %s is serving %s, with %d jobs in the queue.",
        __version__,
        home.path,
        engine.state.queue.totals.total(),
    )
    try:
        await daemon.until_one_ends(
            engine.run(),
            courier.run(),
            listener.accept_from(listen_locally(home.socket, 0o600)),
            _stop_on_signal(engine, gate),
        )
    finally:
        history.close()
        engine.close()


def _tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS_WANTED)), hard))
    # The commit thread needs the interpreter once for each row, and should not wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000, 10, 100)


async def _stop_on_signal(engine: Engine, gate: Gate) -> None:
    """Running jobs are left to their workers, which keep them until we are back or their leases end."""
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    await signalled.wait()
    await engine.committed()
    await engine.logs_written(gate.owner)
    log.info("Stopping.")
