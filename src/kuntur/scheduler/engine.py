"""Drives the core: applies events in memory, commits them in batches, and only then lets anything out."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kuntur.core import scheduler as core
from kuntur.core.clock import Now
from kuntur.core.leases import Stalled
from kuntur.core.outbox import ROWS_IN_MEMORY, Refill, Refilled
from kuntur.core.state import Settings, State
from kuntur.errors import KunturError
from kuntur.protocol.courier import Published, Staged
from kuntur.store.base import Store
from kuntur.store.tables import writes_for
from kuntur.system.daemon import crash

T = TypeVar("T")

# A reply waits this long, at most, for the job logs to catch up with what it says.
LOG_PATIENCE_SECONDS = 0.5
STALL_SECONDS = 3.0
# No slot waits for the steps of a delivery, so they get this long to share the commit of something else.
DELIVERY_PATIENCE_SECONDS = 0.01
HISTORY_SLICE = 500
HISTORY_CHECK_SECONDS = 5.0


def now() -> Now:
    wall = time.time()
    return Now(wall, time.monotonic(), time.localtime(wall).tm_gmtoff)


class Engine:
    """`performers` carry out the effects, by type. `observers` see each batch before it is committed."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.state = core.start(settings, store.load(), now())
        self.performers: dict[type, Callable[[Any], None]] = {}
        self.observers: list[Callable[[core.Batch], None]] = []
        self._store = store
        self._last_awake = self.state.now.steady
        self._committer = ThreadPoolExecutor(1, "commit")
        self._wake = asyncio.Event()
        self._reminder: asyncio.TimerHandle | None = None
        self._next_batch: asyncio.Future[None] | None = None

    def handle(self, event: core.Event) -> None:
        patience = DELIVERY_PATIENCE_SECONDS if isinstance(event, Staged | Published) else 0
        with self.deciding(patience) as state:
            core.handle(state, event, state.now)

    @contextmanager
    def deciding(self, patience: float = 0) -> Iterator[State]:
        """For code that changes the state. It may raise KunturError, but only before any change."""
        self._look_at_the_clock()
        if not patience:
            self._wake.set()
        elif self._reminder is None:
            self._reminder = asyncio.get_running_loop().call_later(patience, self._wake.set)
        try:
            yield self.state
        except KunturError:
            raise
        except Exception as error:
            crash(error)

    def _look_at_the_clock(self) -> None:
        """A timer fires every second, so a longer gap means that we were stopped or starved."""
        current = self.state.now = now()
        gap, self._last_awake = current.steady - self._last_awake, current.steady
        if gap > STALL_SECONDS:
            core.handle(self.state, Stalled(gap), current)

    def reading(self) -> State:
        """For code that only looks. It must wait for `committed` before it tells what it saw."""
        self.state.now = now()
        return self.state

    async def committed(self) -> None:
        """Returns when everything that the state holds now is durable."""
        self._wake.set()
        await self.next_batch()

    async def still_leading(self) -> None:
        """Returns unless another scheduler has taken over, who may know what we do not."""
        if self._store.is_shared:
            await self.committed()

    async def next_batch(self) -> None:
        if self._next_batch is None:
            self._next_batch = asyncio.get_running_loop().create_future()
        await asyncio.shield(self._next_batch)

    async def logs_written(self, owner: str) -> None:
        """Scripts read a job's log as soon as a command has told them of it. A stuck log delays nobody."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LOG_PATIENCE_SECONDS):
                serial = self.state.outbox.hurry()
                if self.state.outbox.rests_until < math.inf:
                    self._wake.set()
                while self.state.outbox.is_writing(owner, serial, time.monotonic() - LOG_PATIENCE_SECONDS):
                    await self.next_batch()

    async def run(self) -> None:
        """Raises StoreError if a commit fails: our memory is then ahead of the store, and we must exit."""
        loop = asyncio.get_running_loop()
        while True:
            alarm = loop.call_later(core.next_timer(self.state) - time.monotonic(), self._wake.set)
            await self._wake.wait()
            alarm.cancel()
            if self._reminder:
                self._reminder.cancel()
                self._reminder = None
            self._wake.clear()
            released, self._next_batch = self._next_batch, None
            self._look_at_the_clock()
            batch = core.drain(self.state, self.state.now)
            for observe in self.observers:
                observe(batch)
            # An empty commit proves that nobody has taken over, which a renewed lease rests on too.
            if batch.changes or self._store.is_shared:
                began, writes = time.monotonic(), writes_for(batch.changes) if batch.changes else []
                await loop.run_in_executor(self._committer, self._store.commit, writes)
                self.state.meters.commit_latency.observe(time.monotonic() - began)
            for effect in batch.effects:
                if isinstance(effect, Refill):
                    rows = await loop.run_in_executor(
                        self._committer, self._store.outbox, effect.log, ROWS_IN_MEMORY
                    )
                    self.handle(Refilled(effect.log, rows))
                else:
                    self.performers[type(effect)](effect)
            if released:
                released.set_result(None)

    async def forget_old_history(self) -> None:
        """A slice at a time, between commits."""
        loop = asyncio.get_running_loop()
        while True:
            settings = self.state.settings
            before = time.time() - settings.history_days * 86400
            forgotten = await loop.run_in_executor(
                self._committer, self._store.forget_history, before, settings.history_records, HISTORY_SLICE
            )
            await asyncio.sleep(0.05 if forgotten == HISTORY_SLICE else HISTORY_CHECK_SECONDS)

    def close(self) -> None:
        self._committer.shutdown()
        self._store.close()
