"""Starts process trees, measures them, and ends them when their lease runs out or their worker dies."""

import os
import socket
import sys
import threading
import traceback
from contextlib import suppress

from msgspec import msgpack

from kuntur.protocol.keeper import Extend, KeeperOrder, Launch, Pause, Resume, Terminate
from kuntur.system import native
from kuntur.system.wire import pack, unpack

if sys.platform == "win32":
    from kuntur.worker.keeper.windows.trees import Trees, keeping
else:
    from kuntur.worker.keeper.posix import keeping
    from kuntur.worker.keeper.trees import Trees

# Short, because a poll's timeout stands still while the machine sleeps and the leases do not.
IDLE_SECONDS = 0.25
BUSY_SECONDS = 0.01


class Keeper:
    def __init__(self, worker: socket.socket) -> None:
        self._worker = worker
        self._orders: msgpack.Decoder[KeeperOrder] = msgpack.Decoder(KeeperOrder)
        self._incoming, self._outgoing = bytearray(), bytearray()

    def run(self, worker_key: int) -> None:
        alarm, wake_up = native.pair()
        for connection in (self._worker, wake_up):
            connection.setblocking(False)
        with keeping(self._worker, worker_key, wake_up, lambda report: pack(report, self._outgoing)) as trees:
            watched = [alarm, self._worker]
            while self._worker in watched or trees:
                patience = 0.0 if self._outgoing else trees.patience()
                ready = native.readable(watched, min(max(patience, BUSY_SECONDS), IDLE_SECONDS))
                if alarm.fileno() in ready:
                    alarm.recv(4096)
                trees.advance()
                if self._worker.fileno() in ready and not self._take_orders(trees):
                    watched.remove(self._worker)
                    trees.kill_all()
                trees.enforce_limits()
                self._flush()

    def _take_orders(self, trees: Trees) -> bool:
        data = b""
        with suppress(ConnectionError):
            data = self._worker.recv(1 << 16)
        self._incoming += data
        for order in unpack(self._incoming, self._orders):
            if isinstance(order, Launch):
                trees.launch(order)
            elif isinstance(order, Extend):
                trees.extend(order.deadlines)
                pack(trees.measure(), self._outgoing)
            elif isinstance(order, Terminate):
                trees.terminate(order)
            elif isinstance(order, Pause):
                trees.pause(order)
            elif isinstance(order, Resume):
                trees.resume(order)
        return bool(data)

    def _flush(self) -> None:
        """Never blocks: the leases must be enforced while the worker is stopped."""
        if self._outgoing:
            try:
                del self._outgoing[: self._worker.send(self._outgoing, native.NO_SIGNAL)]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._outgoing.clear()


def _die(failure: threading.ExceptHookArgs) -> None:
    """Without its launcher a keeper would look well and start nothing. The worker replaces a dead one."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    threading.excepthook = _die
    worker = native.inherited(sys.argv[1])
    worker.set_inheritable(False)
    Keeper(worker).run(int(sys.argv[2]))


if __name__ == "__main__":
    main()
