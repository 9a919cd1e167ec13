"""How firmly a worker holds its jobs: for its ad, and for a note in its home that `kuntur doctor` reads."""

import os
import sys
from contextlib import suppress
from functools import cache

import msgspec
from msgspec import Struct, json

from kuntur.classad.engine import quote
from kuntur.protocol.jobs import Ad
from kuntur.protocol.monitoring import CONTAINMENT, MEMORY_LIMITS
from kuntur.system.home import Home


class Note(Struct, frozen=True):
    """`execute` is the folder of the sandboxes, in the bytes of its name."""

    execute: bytes
    containment: str
    memory_limits: str


@cache
def _means() -> tuple[str, str]:
    """Makes the same two trials as the keeper, which starts only after the ad has been written."""
    if sys.platform == "win32":
        return "job object", "sampling"
    from kuntur.worker.keeper.cgroups import Cgroups
    from kuntur.worker.keeper.containment import namespaces_work

    return "pid namespace" if namespaces_work() else "subreaper", "cgroup" if Cgroups.find(0) else "sampling"


def containment_ad() -> Ad:
    return dict(zip((CONTAINMENT, MEMORY_LIMITS), map(quote, _means()), strict=True))


def leave_note(home: Home, execute: str) -> None:
    note = Note(os.fsencode(execute), *_means())
    with suppress(OSError), open(_path(home), "wb") as file:
        file.write(json.encode(note))


def read_note(home: Home) -> Note | None:
    with suppress(OSError, msgspec.DecodeError), open(_path(home), "rb") as file:
        return json.decode(file.read(), type=Note)
    return None


def _path(home: Home) -> str:
    return home.join("worker", "note.json")
