"""The worker's hold on its keeper: talks to it, replaces it, and kills its jobs when it cannot."""

import asyncio
import logging
from collections.abc import Callable

from msgspec import msgpack

from kuntur.protocol.keeper import Extend, KeeperOrder, KeeperReport
from kuntur.protocol.link import HEARTBEAT_SECONDS
from kuntur.system import children
from kuntur.system.async_wire import AsyncWire
from kuntur.system.native import boot_time, pair
from kuntur.worker.native import adopt_keeper, are_doomed, kill_runs, remove_leftovers

# Counted in questions, not seconds, so that a worker that was itself stopped does not blame its keeper.
# A machine that is swapping may starve the keeper, and long jobs must not die of that while leases allow.
UNANSWERED_LEAST, UNANSWERED_MOST = 15, 150
SWEEP_SECONDS = 0.05
STUCK_SECONDS = 3.0
RESTART_SECONDS = 0.5

log = logging.getLogger(__name__)


def unanswered_allowed(order: Extend, now: float) -> float:
    lease_left = min(order.deadlines.values(), default=now) - now
    return max(UNANSWERED_LEAST, min(lease_left / HEARTBEAT_SECONDS, UNANSWERED_MOST))


async def sweep(worker_key: int) -> None:
    """Returns when no process of any of this worker's runs can execute anything more.

    To wait for those that are stuck in a file system would let one mount keep the machine out of the pool.
    """
    rounds, patience_ends = 0, boot_time() + STUCK_SECONDS
    while found := kill_runs(worker_key):
        if boot_time() > patience_ends and are_doomed(found):
            log.warning("%d killed processes cannot die yet. Is a file system hanging?", len(found))
            break
        rounds += 1
        if rounds % 200 == 0:
            log.warning("%d processes of earlier runs cannot be killed. Waiting for them.", len(found))
        await asyncio.sleep(SWEEP_SECONDS)
    remove_leftovers(worker_key)


class Custody:
    def __init__(
        self, worker_key: int, on_report: Callable[[KeeperReport], None], on_lost: Callable[[], None]
    ) -> None:
        self._worker_key = worker_key
        self._on_report = on_report
        self._on_lost = on_lost
        self._wire: AsyncWire[KeeperReport] | None = None
        self._waiting: list[KeeperOrder] = []
        self._unanswered = 0

    async def run(self) -> None:
        while True:
            ours, theirs = pair()
            keeper = children.start("kuntur.worker.keeper.main", [theirs], str(self._worker_key))
            wire = AsyncWire(msgpack.Decoder(KeeperReport), self._receive)
            try:
                adopt_keeper(keeper.pid)
                await wire.attach(ours)
                self._wire, self._unanswered = wire, 0
                while self._waiting:
                    wire.send(self._waiting.pop(0))
                await wire.closed
            finally:
                self._wire = None
                keeper.kill()
                kill_runs(self._worker_key)
                remove_leftovers(self._worker_key)
            log.warning("The keeper is gone. Ending its jobs and starting another.")
            patience_ends = boot_time() + STUCK_SECONDS
            while keeper.poll() is None and boot_time() < patience_ends:
                await asyncio.sleep(SWEEP_SECONDS)
            await sweep(self._worker_key)
            await asyncio.sleep(RESTART_SECONDS)
            self._waiting.clear()
            self._on_lost()

    def send(self, order: KeeperOrder) -> None:
        if self._wire is None:
            self._waiting.append(order)
            return
        self._wire.send(order)
        if isinstance(order, Extend):
            self._unanswered += 1
            if self._unanswered > unanswered_allowed(order, boot_time()):
                self._wire.abort()

    def fence(self, runs: set[int]) -> None:
        kill_runs(self._worker_key, runs)

    def _receive(self, report: KeeperReport) -> None:
        self._unanswered = 0
        self._on_report(report)
