"""The calls that hang in a file system, as each renewal lists them."""

from collections.abc import Container

from msgspec.structs import replace

from kuntur.core.worker.effects import Emit, ProbePath
from kuntur.protocol.link import STALLS_MAX, Stall


class Stalls:
    """A start that hung is listed until its run is over, and its place until a probe of it has come back."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._current: list[Stall] = []
        # Each with the time at which it began.
        self._starts: dict[int, tuple[Stall, float]] = {}
        self._places: dict[bytes, tuple[Stall, float]] = {}
        self._probing: set[bytes] = set()

    def on_measured(self, stalls: list[Stall], hung_starts: Container[int], now: float) -> bool:
        """Returns whether there is news."""
        if not stalls and not self._current:
            return False
        known = {(stall.run, stall.path, stall.doomed) for stall in self._current}
        self._current = stalls
        for stall in stalls:
            if stall.run in hung_starts or stall.run in self._starts:
                is_new = stall.run not in self._starts
                entry = self._starts[stall.run] = stall, now - stall.seconds
                if is_new and len(self._places) < STALLS_MAX:
                    self._places.setdefault(stall.below, entry)
        self.probe()
        return any((stall.run, stall.path, stall.doomed) not in known for stall in stalls)

    def probe(self) -> None:
        for below, (stall, _) in self._places.items():
            if below not in self._probing:
                self._probing.add(below)
                self._emit(ProbePath(stall.run, stall.path, below))

    def on_probed(self, below: bytes, has_answered: bool) -> None:
        self._probing.discard(below)
        if has_answered:
            del self._places[below]

    def on_gone(self, run: int) -> None:
        if self._current:
            self._current = [stall for stall in self._current if stall.run != run]
        if entry := self._starts.get(run):
            self._starts[run] = replace(entry[0], doomed=False), entry[1]

    def on_cleared(self, run: int) -> None:
        self._starts.pop(run, None)

    def listed(self, now: float) -> list[Stall]:
        found = [replace(stall, seconds=max(0.0, now - since)) for stall, since in self._starts.values()]
        covered = {stall.below for stall in found}
        found += [
            Stall(stall.path, below, max(0.0, now - since))
            for below, (stall, since) in self._places.items()
            if below not in covered
        ]
        found += [stall for stall in self._current if stall.run not in self._starts]
        return found[:STALLS_MAX]
