"""The courier's front process. It holds the connections and the TLS key, and opens no user's file.

Every order and every connection gets a thread, so that one that hangs delays no other.
"""

import itertools
import logging
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import json, msgpack

from kuntur.courier import relay, spool
from kuntur.courier.routing import Router
from kuntur.protocol.courier import (
    ORDER_ROWS,
    AppendLog,
    CourierOrder,
    CourierReport,
    CourierSettings,
    CutOff,
    Grant,
    LogWritten,
    PruneSpool,
    Publish,
    Published,
    Redeem,
    Staged,
)
from kuntur.protocol.transfer import (
    FRAME_BYTES_MAX,
    PREAMBLE,
    STALL_SECONDS,
    Accepted,
    Ask,
    Done,
    Failed,
    Interrupted,
    WriteOutputs,
)
from kuntur.system import children, tls
from kuntur.system.logs import start_logging
from kuntur.system.wire import Broken, Wire
from kuntur.transfer.stream import ITEMS

# A worker whose connection is turned away tries again at its next heartbeat.
TRANSFERS_MAX = 256
STRANGERS_MAX = 256
GREETING_SECONDS = 10.0
LANE_RETRY_SECONDS = 0.5
# The busier a log, the longer its receipt is held back, so that more entries share the next write and sync.
PAUSE_SECONDS_PER_ENTRY = 0.003
PAUSE_SECONDS_MAX = 0.04

log = logging.getLogger(__name__)
_asks = msgpack.Decoder(Ask)
_log_receipts = msgpack.Decoder(LogWritten)
_publications = msgpack.Decoder(Published)


class Courier:
    def __init__(self, scheduler: Wire, settings: CourierSettings) -> None:
        self._scheduler = scheduler
        self._sending = threading.Lock()
        self._router = Router(settings.lock_folder, settings.multi_user)
        self._tls = tls.server_context(settings.certificate) if settings.certificate else None
        self._spool = settings.spool
        self._calls = itertools.count()
        self._grants: dict[int, queue.SimpleQueue[Grant]] = {}
        self._transfers = threading.BoundedSemaphore(TRANSFERS_MAX)
        self._strangers: list[socket.socket] = []
        self._tickets_in_use: dict[str, socket.socket] = {}
        self._ticket_freed = threading.Condition()

    def obey(self) -> None:
        """Returns when the scheduler has gone."""
        orders: msgpack.Decoder[CourierOrder] = msgpack.Decoder(CourierOrder)
        with suppress(Broken):
            while True:
                order = self._scheduler.receive(orders)
                if isinstance(order, Grant):
                    self._grants.pop(order.call).put(order)
                elif isinstance(order, AppendLog):
                    _in_thread(self._append, order)
                elif isinstance(order, Publish):
                    _in_thread(lambda order: self._report(self._publish(order)), order)
                elif isinstance(order, CutOff):
                    self._cut_off(order.ticket)
                elif isinstance(order, PruneSpool):
                    _in_thread(spool.prune, self._spool, order)
                else:
                    _in_thread(relay.discard, self._router, order)

    def warm_up(self, owner: str, path: str) -> None:
        """Starts the likeliest lane now, so that the first job does not wait for it."""
        with suppress(Broken):
            self._router.call(owner, self._router.mount(os.fsencode(path))).close()

    def _report(self, report: CourierReport) -> None:
        with self._sending, suppress(Broken):
            self._scheduler.send(report)

    def _append(self, order: AppendLog) -> None:
        try:
            with self._router.call(order.owner, self._router.mount(order.path)) as lane:
                lane.send(order)
                receipt = lane.receive(_log_receipts)
        except OSError as error:
            receipt = LogWritten(order.owner, order.path, 0, str(error))
        if receipt.error:
            log.warning("Cannot write the job log %r: %s", os.fsdecode(order.path), receipt.error)
        if len(order.entries) < ORDER_ROWS:
            time.sleep(min(PAUSE_SECONDS_PER_ENTRY * (len(order.entries) - 1), PAUSE_SECONDS_MAX))
        self._report(receipt)

    def _publish(self, order: Publish) -> Published:
        receipt = Published(order.run)
        parts = list(relay.by_mount(self._router, order.renames).items())
        while parts:
            mount, renames = parts[-1]
            try:
                with self._router.call(order.owner, mount) as lane:
                    lane.send(Publish(order.run, order.owner, renames))
                    if (answer := lane.receive(_publications)).failure:
                        receipt = answer
                parts.pop()
            except OSError as error:
                log.warning("Run %d: renaming the outputs was interrupted: %s", order.run, error)
                time.sleep(LANE_RETRY_SECONDS)
        return receipt

    def admit(self, door: socket.socket) -> None:
        for connection in children.arrivals(door):
            _in_thread(self._serve, connection)

    @contextmanager
    def _as_stranger(self, connection: socket.socket) -> Iterator[None]:
        """Connections that say nothing push out one another, and never a transfer that is under way."""
        with connection.dup() as handle:
            with self._ticket_freed:
                if len(self._strangers) >= STRANGERS_MAX:
                    _break(self._strangers.pop(0))
                self._strangers.append(handle)
            try:
                yield
            finally:
                with self._ticket_freed, suppress(ValueError):
                    self._strangers.remove(handle)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with ExitStack() as stack:
                with self._as_stranger(connection):
                    connection.settimeout(GREETING_SECONDS)
                    connection.recv(len(PREAMBLE))
                    if self._tls and connection.family != socket.AF_UNIX:
                        connection = self._tls.wrap_socket(connection, server_side=True)
                    worker = stack.enter_context(Wire(connection, FRAME_BYTES_MAX))
                    ask = worker.receive(_asks)
                if self._transfers.acquire(timeout=GREETING_SECONDS):
                    stack.callback(self._transfers.release)
                    connection.settimeout(STALL_SECONDS)
                    with self._sole_use_of(ask.ticket, connection):
                        self._transfer(worker, ask)
        except OSError as error:
            log.info("A transfer was interrupted: %s", error)
        finally:
            connection.close()

    def _cut_off(self, ticket: str) -> None:
        with self._ticket_freed:
            if connection := self._tickets_in_use.get(ticket):
                _break(connection)

    @contextmanager
    def _sole_use_of(self, ticket: str, connection: socket.socket) -> Iterator[None]:
        """Cuts off an earlier try with this ticket and waits for its end, since both use the same files."""
        with self._ticket_freed:
            self._cut_off(ticket)
            if not self._ticket_freed.wait_for(lambda: ticket not in self._tickets_in_use, GREETING_SECONDS):
                raise Broken("an earlier try is still writing")
            self._tickets_in_use[ticket] = connection
        try:
            yield
        finally:
            with self._ticket_freed:
                del self._tickets_in_use[ticket]
                self._ticket_freed.notify_all()

    def _transfer(self, worker: Wire, ask: Ask) -> None:
        call = next(self._calls)
        answers = self._grants[call] = queue.SimpleQueue()
        self._report(Redeem(call, ask.ticket[:200], ask.output))
        grant = answers.get()
        if grant.plan is None:
            worker.send(Interrupted("the ticket is not good for this transfer"))
            return
        if grant.spool:
            spool.open_folder(grant.spool, self._router.account(grant.owner))
        worker.send(Accepted())
        if not ask.output:
            relay.send_inputs(worker, self._router, grant.owner, grant.plan)
            return
        try:
            with relay.Intake(
                self._router, grant.owner, grant.plan, WriteOutputs(grant.run, ask.ticket)
            ) as intake:
                manifest = intake.receive(worker)
        except relay.Undeliverable as failure:
            worker.send(Failed(failure.hold))
            # Closing with data unread would reset the connection, and could lose that answer.
            with suppress(Broken):
                while True:
                    worker.receive(ITEMS)
        else:
            problem = None
            if grant.spool:
                problem = self._publish(Publish(grant.run, grant.owner, manifest.renames)).failure
            else:
                self._report(Staged(grant.run, grant.owner, manifest))
            worker.send(Failed(problem) if problem else Done())


def _break(connection: socket.socket) -> None:
    """Wakes the thread that is using the connection, without touching its TLS state."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _in_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def main() -> None:
    scheduler, door = (children.inherited(argument) for argument in sys.argv[1:3])
    settings = json.decode(sys.argv[3], type=CourierSettings)
    start_logging(settings.log, settings.log_bytes)
    courier = Courier(Wire(scheduler), settings)
    if not settings.multi_user:
        courier.warm_up("", os.path.expanduser("~"))
    _in_thread(courier.admit, door)
    courier.obey()
    os._exit(0)


if __name__ == "__main__":
    main()
