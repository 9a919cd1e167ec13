"""What a worker remembers from one life to the next, and what it can vouch for."""

import hashlib
import os
import socket
from contextlib import suppress

import msgspec
from msgspec import Struct, json

from kuntur.protocol.link import Predecessor
from kuntur.system.home import write_durably
from kuntur.worker import native
from kuntur.worker.keeper.tags import WORKER_BITS

LIVES_KEPT = 32


class Life(Struct, frozen=True):
    """`place` tells this folder on this machine from a copy of it."""

    id: str
    boot: str
    place: str


class Lineage(Struct, frozen=True):
    """`key` marks this worker's processes. `same_boot` says that the last life's results are whole."""

    life: str
    key: int
    predecessors: list[Predecessor]
    same_boot: bool


def begin_life(folder: str) -> Lineage:
    """The caller holds the worker's lock, and must sweep before it tells anybody of the predecessors."""
    status = os.stat(folder)
    here = "\n".join(
        (socket.gethostname(), native.machine_id(), os.path.realpath(folder), str(status.st_ino))
    )
    place = hashlib.sha256(os.fsencode(here)).hexdigest()
    now = Life(os.urandom(8).hex(), native.boot_id(), place)
    path = os.path.join(folder, "lives.json")
    earlier: list[Life] = []
    # Without the record we vouch for nothing, and the old runs merely wait out their leases.
    with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
        earlier = [life for life in json.decode(file.read(), type=list[Life]) if life.place == place]
    write_durably(path, json.encode([*earlier[-LIVES_KEPT:], now]))
    predecessors = [Predecessor(life.id, rebooted=life.boot != now.boot) for life in earlier]
    same_boot = bool(predecessors) and not predecessors[-1].rebooted
    return Lineage(now.id, int(place, 16) % (1 << WORKER_BITS), predecessors, same_boot)
