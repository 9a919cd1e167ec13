"""Starts process trees, measures them, and ends them when their lease runs out or their worker dies."""

import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import nullcontext, suppress

from msgspec import msgpack

from kuntur.protocol.keeper import Extend, KeeperOrder, Launch, Pause, Resume, Terminate
from kuntur.system.wire import pack, unpack
from kuntur.worker.keeper.cgroups import Cgroups
from kuntur.worker.keeper.containment import contain
from kuntur.worker.keeper.launcher import Launcher
from kuntur.worker.keeper.trees import Trees

# Short, because a poll's timeout stands still while the machine sleeps and the leases do not.
IDLE_SECONDS = 0.25
BUSY_SECONDS = 0.01


class Keeper:
    def __init__(
        self, worker: socket.socket, worker_key: int, launcher: Launcher, cgroups: Cgroups | None
    ) -> None:
        self._worker = worker
        self._orders: msgpack.Decoder[KeeperOrder] = msgpack.Decoder(KeeperOrder)
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._trees = Trees(worker_key, launcher, cgroups, lambda report: pack(report, self._outgoing))

    def run(self) -> None:
        signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        poller = select.poll()
        poller.register(signals, select.POLLIN)
        poller.register(self._worker, select.POLLIN)
        has_worker = True
        while has_worker or self._trees:
            patience = 0.0 if self._outgoing else self._trees.patience()
            ready = dict(poller.poll(1000 * min(max(patience, BUSY_SECONDS), IDLE_SECONDS)))
            if signals in ready:
                os.read(signals, 4096)
            self._trees.advance()
            if self._worker.fileno() in ready and not (has_worker := self._take_orders()):
                poller.unregister(self._worker)
                self._trees.kill_all()
            self._trees.enforce_limits()
            self._flush()

    def _take_orders(self) -> bool:
        data = b""
        with suppress(ConnectionError):
            data = self._worker.recv(1 << 16)
        self._incoming += data
        for order in unpack(self._incoming, self._orders):
            if isinstance(order, Launch):
                self._trees.launch(order)
            elif isinstance(order, Extend):
                self._trees.extend(order.deadlines)
                pack(self._trees.measure(), self._outgoing)
            elif isinstance(order, Terminate):
                self._trees.terminate(order)
            elif isinstance(order, Pause):
                self._trees.pause(order)
            elif isinstance(order, Resume):
                self._trees.resume(order)
        return bool(data)

    def _flush(self) -> None:
        """Never blocks: the leases must be enforced while the worker is stopped."""
        if self._outgoing:
            try:
                del self._outgoing[
                    : self._worker.send(self._outgoing, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                ]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._outgoing.clear()


def _die(failure: threading.ExceptHookArgs) -> None:
    """Without its launcher a keeper would look well and start nothing. The worker replaces a dead one."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    worker.set_inheritable(False)
    os.umask(0o022)
    # Jobs inherit ignored and blocked signals, and must not depend on how the worker was started.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    # A service manager signals every process at once. The worker must be left to vacate jobs in order.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    threading.excepthook = _die
    worker_key = int(sys.argv[2])
    cgroups = Cgroups.find(worker_key)
    mounts = contain(worker.fileno())
    with cgroups or nullcontext():
        Keeper(worker, worker_key, Launcher(worker.fileno(), mounts), cgroups).run()


if __name__ == "__main__":
    main()
