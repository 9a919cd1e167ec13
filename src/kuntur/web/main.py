"""The dashboard's process. It serves a port that the scheduler has opened, for as long as that one lives."""

import asyncio
import socket
import ssl
import sys
from contextlib import suppress

from aiohttp import web
from msgspec import json

from kuntur.protocol.dashboard import DashboardSettings
from kuntur.protocol.keeper import Account
from kuntur.system import children, daemon, native, serving, tls
from kuntur.system.logs import start_logging
from kuntur.web.app import Site
from kuntur.web.scheduler import Scheduler

KEEP_ALIVE_SECONDS = 30.0
REQUEST_BYTES_MAX = 16 << 10
# A number with no account behind it, above the slot accounts', so that the pool's socket grants it nothing.
NAMELESS = 2_147_000_000
NOBODY = 65534


async def serve(
    listener: socket.socket,
    lifeline: socket.socket,
    settings: DashboardSettings,
    context: ssl.SSLContext | None,
) -> None:
    async with Scheduler.at(settings.socket) as scheduler:
        app = Site(scheduler, settings.names).application(REQUEST_BYTES_MAX)
        if settings.multi_user:
            _give_up_root()
        runner = await serving.set_up(app, KEEP_ALIVE_SECONDS)
        await web.SockSite(runner, listener, ssl_context=context).start()
        lifeline.setblocking(False)
        with suppress(OSError):
            await asyncio.get_running_loop().sock_recv(lifeline, 1)


def _give_up_root() -> None:
    """Call it with everything loaded: Kuntur may be installed where only root can read."""
    try:
        native.become(Account(NAMELESS, NAMELESS, ()))
    except OSError:  # A user namespace may have few numbers.
        native.become(Account(NOBODY, NOBODY, ()))


def main() -> None:
    listener, lifeline = map(children.inherited, sys.argv[1:3])
    settings = json.decode(sys.argv[3], type=DashboardSettings)
    start_logging(settings.log, settings.log_bytes)
    context = tls.server_context(settings.certificate) if settings.certificate else None
    daemon.run(serve(listener, lifeline, settings, context))


if __name__ == "__main__":
    main()
