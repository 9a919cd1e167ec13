"""Judges from a look at a job's checkpoint files whether a copy of them would be whole."""

from collections.abc import Iterator
from enum import Enum

from msgspec import Struct

from kuntur.core.files import STDERR, STDOUT
from kuntur.core.values import readable
from kuntur.protocol.porter import Sight, Stamp

# Programs write a dump in pieces, and close it in between. So long a rest suggests that they have done.
QUIET_SECONDS = 1.0
STREAMS = (STDOUT, STDERR)


class Kind(Enum):
    WRITING = "writing"
    REWRITING = "rewriting"
    ABSENT = "absent"
    FAILED = "failed"


class Obstacle(Struct, frozen=True):
    """`text` gives the file, the cause and the remedy."""

    kind: Kind
    text: str


class Dumps:
    """What one run's checkpoint files have been seen to do.

    `rested` is how long the job has stood still. Its files' silence during that time says nothing.
    """

    def __init__(self, restored: Sight | None) -> None:
        self._saved: dict[bytes, Stamp] = {}
        self._sizes: dict[bytes, int] = {}
        self._replaced: set[bytes] = set()
        if restored:
            self.on_saved(restored)

    def on_saved(self, sight: Sight) -> None:
        self._saved = sight.folders | sight.files
        self._sizes = {name: stamp.size for name, stamp in _dumps(sight)}
        self._replaced &= sight.files.keys()

    def on_seen(self, sight: Sight) -> None:
        """A file's greatest size since the last checkpoint shows a rewrite even before the first one."""
        sizes = {name: size for name, size in self._sizes.items() if name in self._saved}
        self._sizes = sizes | {
            name: max(stamp.size, self._sizes.get(name, 0)) for name, stamp in _dumps(sight)
        }
        self._replaced = {name for name in (*self._replaced, *sight.replaced) if name in self._sizes}

    def unchanged(self, sight: Sight) -> list[bytes]:
        return [name for name, stamp in sight.files.items() if self._saved.get(name) == stamp]

    def has_news(self, sight: Sight, *, counting_streams: bool) -> bool:
        stamps = sight.files.items() if counting_streams else _dumps(sight)
        if any(self._saved.get(name) != stamp for name, stamp in stamps):
            return True
        return {*self._saved, *STREAMS} != {*sight.files, *sight.folders, *STREAMS}

    def lack(self, sight: Sight) -> Obstacle | None:
        if lost := next((name for name in sight.absent if name in self._saved), None):
            return Obstacle(
                Kind.ABSENT,
                f"{_shown(lost)}, which the last checkpoint has, is missing. If the program is right to "
                "delete it, list its folder in transfer_checkpoint_files instead.",
            )
        if next(_dumps(sight), None):
            return None
        what = _shown(sight.absent[0]) if sight.absent else "a file to save"
        return Obstacle(
            Kind.ABSENT,
            f"the job has not written {what}. Name the files or folders that hold its state in "
            "transfer_checkpoint_files.",
        )

    def danger(self, sight: Sight, rested: float) -> Obstacle | None:
        if sight.writing:
            return Obstacle(
                Kind.WRITING,
                f"{_shown(sight.writing)} is open for writing. If the job does not need it to resume, list "
                "only its dump in transfer_checkpoint_files. Otherwise have the program close it now and "
                "then, or write it under another name and rename it.",
            )
        if sight.hidden:
            return Obstacle(
                Kind.WRITING,
                f"the job's process {_shown(sight.hidden)} hides which files it has open, as set-uid "
                "programs do. Use checkpoint_exit_code, or run the job without that program.",
            )
        if shrunk := self.shrunk(sight, rested):
            return Obstacle(
                Kind.REWRITING,
                f"{_shown(min(shrunk))} is smaller than it was and keeps changing, so it may be half "
                "written. Have the program write it under another name and rename it, or leave it out of "
                "transfer_checkpoint_files.",
            )
        return None

    def shrunk(self, sight: Sight, rested: float) -> dict[bytes, int]:
        """The files that are being written anew in place, with the sizes that they had."""
        return {
            name: self._sizes[name]
            for name, stamp in _dumps(sight)
            if stamp.size < self._sizes.get(name, 0)
            and name not in self._replaced
            and _is_fresh(stamp, sight, rested)
        }


def cut_short(sight: Sight, cut_writes: list[bytes]) -> Obstacle | None:
    """`cut_writes` are the base names of the files whose writers were killed when the job exited."""
    cut = set(cut_writes)
    if not cut or not (torn := [name for name, _ in _dumps(sight) if name.rpartition(b"/")[2] in cut]):
        return None
    return Obstacle(
        Kind.WRITING,
        f"{_shown(min(torn))} was still being written when the job's first process exited. Have a wrapper "
        "script exec its program, or wait for it again after passing the signal on.",
    )


def is_quiet(sight: Sight, rested: float) -> bool:
    stamps = (*sight.folders.values(), *(stamp for _, stamp in _dumps(sight)))
    return not any(_is_fresh(stamp, sight, rested) for stamp in stamps)


def _is_fresh(stamp: Stamp, sight: Sight, rested: float) -> bool:
    # A date that lies ahead comes of a clock that was set back.
    return abs(sight.now_ns - stamp.changed_ns) / 1e9 - rested < QUIET_SECONDS


def _dumps(sight: Sight) -> Iterator[tuple[bytes, Stamp]]:
    return ((name, stamp) for name, stamp in sight.files.items() if name not in STREAMS)


def _shown(name: bytes) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in readable(name[:500]))
