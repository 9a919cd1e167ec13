"""The courier's front process. It holds the connections and the TLS key, and opens no user's file.

Every order and every connection gets a thread, so that one that hangs delays no other.
"""

import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec import json, msgpack

from kuntur.courier import orders, relay, spool
from kuntur.courier.connections import Connections
from kuntur.courier.routing import Router
from kuntur.protocol.courier import (
    AppendLog,
    CourierOrder,
    CourierReport,
    CourierSettings,
    CutOff,
    Discard,
    Grant,
    PruneCheckpoints,
    PruneSpool,
    Publish,
)
from kuntur.system import children, tls
from kuntur.system.logs import start_logging
from kuntur.system.wire import Broken, Wire

_orders: msgpack.Decoder[CourierOrder] = msgpack.Decoder(CourierOrder)


class Courier:
    def __init__(self, scheduler: Wire, settings: CourierSettings) -> None:
        self._scheduler = scheduler
        self._sending = threading.Lock()
        self._router = Router(settings.lock_folder, settings.multi_user)
        self._spool = settings.spool
        context = tls.server_context(settings.certificate) if settings.certificate else None
        self._connections = Connections(self._router, context, self._report)

    def obey(self) -> None:
        """Returns when the scheduler has gone."""
        with suppress(Broken):
            while True:
                order = self._scheduler.receive(_orders)
                if isinstance(order, Grant):
                    self._connections.on_grant(order)
                elif isinstance(order, CutOff):
                    self._connections.cut_off(order.ticket)
                elif isinstance(order, AppendLog):
                    _in_thread(lambda order: self._report(orders.append(self._router, order)), order)
                elif isinstance(order, Publish):
                    _in_thread(lambda order: self._report(orders.publish(self._router, order)), order)
                elif isinstance(order, PruneSpool):
                    _in_thread(spool.prune, self._spool, order)
                elif isinstance(order, PruneCheckpoints):
                    _in_thread(orders.prune_checkpoints, self._router, order)
                elif isinstance(order, Discard):
                    _in_thread(relay.discard, self._router, order)

    def admit(self, door: socket.socket) -> None:
        for connection in children.arrivals(door):
            _in_thread(self._connections.serve, connection)

    def warm_up(self, owner: str, path: str) -> None:
        """Starts the likeliest lane now, so that the first job does not wait for it."""
        with suppress(Broken):
            self._router.call(owner, self._router.mount(os.fsencode(path))).close()

    def _report(self, report: CourierReport) -> None:
        with self._sending, suppress(Broken):
            self._scheduler.send(report)


def _in_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _die(failure: threading.ExceptHookArgs) -> None:
    logging.critical("A thread failed", exc_info=failure.exc_value)
    os._exit(1)


def main() -> None:
    scheduler, door = (children.inherited(argument) for argument in sys.argv[1:3])
    settings = json.decode(sys.argv[3], type=CourierSettings)
    start_logging(settings.log, settings.log_bytes)
    # Nobody else would finish a failed thread's work, whereas a new courier is given every open order.
    threading.excepthook = _die
    courier = Courier(Wire(scheduler), settings)
    if not settings.multi_user:
        courier.warm_up("", os.path.expanduser("~"))
    _in_thread(courier.admit, door)
    courier.obey()
    os._exit(0)


if __name__ == "__main__":
    main()
