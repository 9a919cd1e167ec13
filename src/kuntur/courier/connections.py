"""Serves the connections that carry file data: from a stranger's first byte to a transfer's receipt."""

import errno
import itertools
import logging
import queue
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import msgpack
from msgspec.structs import replace

from kuntur.courier import orders, relay, spool
from kuntur.courier.routing import NoAccount, Router
from kuntur.protocol.courier import Cargo, CourierReport, FilePlan, Grant, Publish, Redeem, Saved, Staged
from kuntur.protocol.link import Hold, HoldCode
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
from kuntur.system.wire import Broken, Wire
from kuntur.transfer.stream import ITEMS

# A worker whose connection is turned away tries again at its next heartbeat.
TRANSFERS_MAX = 256
STRANGERS_MAX = 256
GREETING_SECONDS = 10.0
TICKET_LENGTH_MAX = 200

log = logging.getLogger(__name__)
_asks = msgpack.Decoder(Ask)


class Connections:
    """`report` sends to the scheduler, from any thread."""

    def __init__(
        self, router: Router, tls: ssl.SSLContext | None, report: Callable[[CourierReport], None]
    ) -> None:
        self._router = router
        self._tls = tls
        self._report = report
        self._calls = itertools.count()
        self._grants: dict[int, queue.SimpleQueue[Grant]] = {}
        self._transfers = threading.BoundedSemaphore(TRANSFERS_MAX)
        self._strangers: list[socket.socket] = []
        self._tickets_in_use: dict[tuple[str, Cargo], socket.socket] = {}
        self._ticket_freed = threading.Condition()

    def on_grant(self, grant: Grant) -> None:
        self._grants.pop(grant.call).put(grant)

    def cut_off(self, ticket: str) -> None:
        with self._ticket_freed:
            for cargo in Cargo:
                if connection := self._tickets_in_use.get((ticket, cargo)):
                    _break(connection)

    def serve(self, connection: socket.socket) -> None:
        try:
            with ExitStack() as stack:
                with self._as_stranger(connection):
                    connection.settimeout(GREETING_SECONDS)
                    connection.recv(len(PREAMBLE))
                    if self._tls and connection.family != socket.AF_UNIX:
                        connection = self._tls.wrap_socket(connection, server_side=True)
                    peer = stack.enter_context(Wire(connection, FRAME_BYTES_MAX))
                    ask = peer.receive(_asks)
                    ask = Ask(ask.ticket[:TICKET_LENGTH_MAX], ask.output, ask.cargo, ask.number)
                # Before the ticket is redeemed, so that a cut-off that follows its grant finds us.
                stack.enter_context(self._sole_use_of((ask.ticket, ask.cargo), connection))
                grant = self._redeem(ask)
                if grant.plan is None:
                    peer.send(Interrupted("the ticket is not good for this transfer"))
                # Only a good ticket may take a place among the transfers, or wait for one.
                elif self._transfers.acquire(timeout=GREETING_SECONDS):
                    stack.callback(self._transfers.release)
                    connection.settimeout(STALL_SECONDS)
                    self._transfer(peer, ask, grant, grant.plan)
        except OSError as error:
            log.info("A transfer was interrupted: %.1000s", error)
        finally:
            connection.close()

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

    @contextmanager
    def _sole_use_of(self, ticket: tuple[str, Cargo], connection: socket.socket) -> Iterator[None]:
        """Cuts off an earlier try with this ticket and waits for its end, since both use the same files."""
        with self._ticket_freed:
            if earlier := self._tickets_in_use.get(ticket):
                _break(earlier)
            if not self._ticket_freed.wait_for(lambda: ticket not in self._tickets_in_use, GREETING_SECONDS):
                raise Broken("an earlier try is still writing")
            self._tickets_in_use[ticket] = connection
        try:
            yield
        finally:
            with self._ticket_freed:
                del self._tickets_in_use[ticket]
                self._ticket_freed.notify_all()

    def _redeem(self, ask: Ask) -> Grant:
        call = next(self._calls)
        answers = self._grants[call] = queue.SimpleQueue()
        self._report(Redeem(call, ask.ticket, ask.output, ask.cargo, ask.number))
        return answers.get()

    def _transfer(self, peer: Wire, ask: Ask, grant: Grant, plan: FilePlan) -> None:
        peer.send(Accepted())
        try:
            account = self._router.account(grant.owner)
            if grant.spool:
                spool.open_folder(grant.spool, account)
            if ask.output:
                self._take_outputs(peer, ask, grant, plan)
            else:
                relay.send_inputs(peer, self._router, grant.owner, plan, ask.cargo)
        except NoAccount as error:
            code = HoldCode.OUTPUT_TRANSFER if ask.output else HoldCode.INPUT_TRANSFER
            _refuse(peer, Hold(str(error), code, errno.EPERM))
        except relay.Undeliverable as failure:
            _refuse(peer, failure.hold)

    def _take_outputs(self, peer: Wire, ask: Ask, grant: Grant, plan: FilePlan) -> None:
        call = WriteOutputs(grant.run, ask.ticket, ask.cargo)
        if ask.cargo is Cargo.STREAMS:
            plan = replace(plan, outputs=[])
        with relay.Intake(self._router, grant.owner, plan, call) as intake:
            if ask.cargo is Cargo.CHECKPOINT:
                intake.make_folder(plan.directory)
            manifest = intake.receive(peer)
        if ask.cargo is Cargo.STREAMS:
            pass
        elif not grant.spool:
            self._report(Staged(grant.run, grant.owner, manifest))
        elif problem := orders.publish(self._router, Publish(0, grant.owner, manifest.renames)).failure:
            raise relay.Undeliverable(problem)
        if ask.cargo is Cargo.CHECKPOINT:
            self._report(Saved(grant.run, ask.number, manifest.size))
        peer.send(Done())


def _refuse(peer: Wire, hold: Hold) -> None:
    peer.send(Failed(hold))
    # Closing with data unread would reset the connection, and could lose that answer.
    with suppress(Broken):
        while True:
            peer.receive(ITEMS)


def _break(connection: socket.socket) -> None:
    """Wakes the thread that is using the connection, without touching its TLS state."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
