"""What a worker leaves in its home about how it runs, so that `kuntur doctor` can tell with no pool."""

from contextlib import suppress

import msgspec
from msgspec import Struct, json

from kuntur.system.home import Home


class Note(Struct, frozen=True):
    """`execute` is the folder of the sandboxes, in the bytes of its name."""

    execute: bytes
    containment: str
    memory_limits: str


def leave_note(home: Home, note: Note) -> None:
    with suppress(OSError), open(_path(home), "wb") as file:
        file.write(json.encode(note))


def read_note(home: Home) -> Note | None:
    with suppress(OSError, msgspec.DecodeError), open(_path(home), "rb") as file:
        return json.decode(file.read(), type=Note)
    return None


def _path(home: Home) -> str:
    return home.join("worker", "note.json")
