"""Serves each route as its row says: admits the caller, reads the request, and sends what is returned."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from aiohttp import web

from kuntur.core.state import Caller
from kuntur.protocol.route import Route
from kuntur.scheduler import http
from kuntur.scheduler.auth import Gate

Q = TypeVar("Q")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Call(Generic[Q]):
    """`caller` has no name on the routes that are not for users."""

    caller: Caller
    body: Q
    request: web.Request


@dataclass(frozen=True, slots=True)
class Lines(Generic[R]):
    """The answer of a route that streams. `before_sending` waits until the lines so far may be told.

    Lines are gathered into large pieces, unless the stream `is_live`.
    """

    lines: AsyncIterator[R]
    before_sending: Callable[[], Awaitable[None]]
    is_live: bool = False


@dataclass(frozen=True, slots=True)
class Binding:
    route: Route[Any, Any]
    handler: Callable[[Call[Any]], Awaitable[object]]


def bind(
    route: Route[Q, R], handler: Callable[[Call[Q]], Awaitable[R | Lines[R] | web.StreamResponse]]
) -> Binding:
    """Exists so that the type checker compares the handler with the row."""
    return Binding(route, handler)


def guarded(binding: Binding, gate: Gate) -> web.RouteDef:
    route = binding.route

    async def handle(request: web.Request) -> web.StreamResponse:
        caller, body = gate.admit(route.who, request, route.browsers), None
        if route.method == "POST":
            body = await http.read(request, route.request, route.request_bytes_max)
        answer = await binding.handler(Call(caller, body, request))
        if isinstance(answer, Lines):
            return await http.stream(request, answer.lines, answer.before_sending, answer.is_live)
        return answer if isinstance(answer, web.StreamResponse) else http.reply(answer)

    return web.route(route.method, route.path, handle)
