"""Makes an aiohttp server fit to face strangers."""

import logging
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import json

from kuntur.protocol.api import Refusal

_NOT_ASCII = json.encode(Refusal("The request is malformed: its address or headers are not ASCII."))


async def set_up(app: web.Application, keep_alive_seconds: float | None = None) -> web.AppRunner:
    # Anybody can send what is not HTTP, and that deserves no traceback in the log.
    logging.getLogger("aiohttp.server").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
    )
    options: dict[str, Any] = {} if keep_alive_seconds is None else {"keepalive_timeout": keep_alive_seconds}
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, **options)
    await runner.setup()
    assert runner.server is not None
    _screen(runner.server)
    return runner


def _screen(server: web.Server) -> None:
    """aiohttp trips over headers that are not ASCII, in places that come before any middleware."""
    handle = server.request_handler

    async def screened(request: web.BaseRequest) -> web.StreamResponse:
        # A browser sends the cookies of whatever else runs on the same host.
        values = (value for name, value in request.raw_headers if name.lower() != b"cookie")
        if request.raw_path.isascii() and all(value.isascii() for value in values):
            return await handle(request)
        return web.Response(body=_NOT_ASCII, status=400, content_type="application/json")

    server.request_handler = screened
