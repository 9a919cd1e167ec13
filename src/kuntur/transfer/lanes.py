"""Lanes: child processes that touch files for a parent that must never hang on one or act as its owner.

A call is a connection of its own, which the lane serves in a thread. A lane exits when its parent does.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, json

from kuntur.protocol.keeper import Account
from kuntur.system import accounts, children, locks
from kuntur.system.wire import Broken, Wire

IDLE_SECONDS = 300.0


class LaneKey(Struct, frozen=True):
    """With `lock`, a lane waits until the one that it replaces has died, so that two never write at once."""

    account: Account | None
    lock: str = ""


class Lanes:
    """The parent's side. Lanes are started when first needed, and again when they have exited."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._lanes: dict[LaneKey, tuple[socket.socket, subprocess.Popen[bytes]]] = {}
        self._lock = threading.Lock()

    def call(self, key: LaneKey) -> socket.socket:
        ours, theirs = socket.socketpair()
        try:
            with self._lock:
                children.hand_over(self._door(key), theirs)
        except OSError as error:
            ours.close()
            theirs.close()
            raise Broken(f"a lane does not answer: {error}") from None
        return ours

    def _door(self, key: LaneKey) -> socket.socket:
        if key not in self._lanes or self._lanes[key][1].poll() is not None:
            for ended in [other for other, (_, process) in self._lanes.items() if process.poll() is not None]:
                self._lanes.pop(ended)[0].close()
            ours, theirs = children.door()
            self._lanes[key] = ours, children.start(self._module, [theirs], json.encode(key).decode())
        return self._lanes[key][0]


def serve(answer: Callable[[Wire], None]) -> None:
    """The lane's side. Everything must be imported by now: its account may not be able to read our code."""
    door, key = children.inherited(sys.argv[1]), json.decode(sys.argv[2], type=LaneKey)
    if key.lock:
        locks.acquire(key.lock, wait=True)
    if key.account:
        accounts.become(key.account)
    last_call = time.monotonic()

    def serve_call(connection: socket.socket) -> None:
        with Wire(connection) as wire, suppress(Broken):
            answer(wire)

    def retire_when_idle() -> None:
        while threading.active_count() > 2 or time.monotonic() < last_call + IDLE_SECONDS:
            time.sleep(IDLE_SECONDS / 5)
        os._exit(0)  # A call that arrives just now breaks, and is made again.

    threading.Thread(target=retire_when_idle, daemon=True).start()
    for connection in children.arrivals(door):
        last_call = time.monotonic()
        threading.Thread(target=serve_call, args=(connection,), daemon=True).start()
    os._exit(0)
