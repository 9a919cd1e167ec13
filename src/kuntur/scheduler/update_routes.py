"""The route through which clients follow jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from kuntur.core.following import Audience, Follower, updates
from kuntur.core.scheduler import Batch
from kuntur.core.selection import walk
from kuntur.protocol.updates import HEARTBEAT_SECONDS, UPDATES, Follow, Update, Updates
from kuntur.scheduler import http
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.history import History
from kuntur.scheduler.routing import Binding, Call, Lines, bind

LINE_UPDATES = 500


class UpdateRoutes:
    def __init__(self, engine: Engine, history: History) -> None:
        self._engine = engine
        self._history = history
        self._audience = Audience()
        engine.observers.append(self._hear)

    def routes(self) -> list[Binding]:
        return [bind(UPDATES, self._follow)]

    def _hear(self, batch: Batch) -> None:
        if batch.changes:
            self._audience.hear(self._engine.state.queue, batch.changes, batch.retired)

    async def _follow(self, call: Call[Follow]) -> Lines[Updates]:
        has_news = asyncio.Event()
        follower = Follower(call.body, self._engine.reading().now.wall, has_news.set)

        async def lines() -> AsyncIterator[Updates]:
            self._audience.add(follower)
            try:
                async for line in self._lines(call.body, follower, has_news):
                    yield line
            finally:
                self._audience.discard(follower)

        return Lines(lines(), self._engine.committed, is_live=True)

    async def _lines(
        self, wanted: Follow, follower: Follower, has_news: asyncio.Event
    ) -> AsyncIterator[Updates]:
        # Whatever left the queue before the follower was added is in the history after this.
        await self._engine.committed()
        if wanted.mark is None:
            yield Updates(mark=await self._history.last_serial())
        async for line in _in_lines(self._present(wanted, follower)):
            yield line
        mark_at = 0.0
        while not follower.is_too_far_behind:
            # Read first, so that all that it covers is among the news.
            mark = await self._history.last_serial() if time.monotonic() >= mark_at else None
            has_news.clear()
            async for line in _in_lines(self._news(follower)):
                yield line
            if mark is not None and not follower.is_too_far_behind:
                mark_at = time.monotonic() + HEARTBEAT_SECONDS
                yield Updates(mark=mark, is_current=True)
            with suppress(TimeoutError):
                async with asyncio.timeout(mark_at - time.monotonic()):
                    await has_news.wait()

    async def _present(self, wanted: Follow, follower: Follower) -> AsyncIterator[list[Update]]:
        for job, ranges in walk(self._engine.state.queue, follower.selector):
            yield list(updates(job, ranges, has_left=False)) if follower.wants(job) else []
        after = wanted.mark if follower.selector.regions() is None else 0
        if after is not None:
            past = self._history.walk(follower.selector, None, oldest_first=True, after=after)
            async for job, ranges in past:
                yield list(updates(job, ranges, has_left=True)) if follower.wants(job) else []

    async def _news(self, follower: Follower) -> AsyncIterator[list[Update]]:
        for piece in follower.news(self._engine.state.queue):
            yield piece


async def _in_lines(pieces: AsyncIterator[list[Update]]) -> AsyncIterator[Updates]:
    pace, line = http.Pace(), list[Update]()
    async for piece in pieces:
        line += piece
        if len(line) >= LINE_UPDATES:
            yield Updates(line)
            line = []
        await pace.breathe()
    if line:
        yield Updates(line)
