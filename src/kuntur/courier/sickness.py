"""The front's knowledge of what hangs: it turns new calls away, and tells the scheduler why."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator

from kuntur.core.values import readable
from kuntur.protocol.link import Stall
from kuntur.protocol.transfer import Hang, Health, Purpose
from kuntur.system import mounts
from kuntur.system.wire import Broken
from kuntur.transfer.lanes import LaneKey

# A worker asks again every 2 s, so a run that has not asked for this long waits no more.
REFUSAL_SECONDS = 10.0
REFUSALS_MAX = 4096
PATH_BYTES_MAX = 4096


class Stuck(Broken):
    def __init__(self, path: bytes) -> None:
        super().__init__(f"{readable(path[-1000:])} does not answer")


class _Ward:
    """One lane's trouble. `refused` has a path and a time for each who was turned away at each gate."""

    def __init__(self) -> None:
        self.health = Health()
        self.since = time.monotonic()
        self.hung: dict[bytes, Hang] = {}
        self.refused: dict[tuple[Purpose, bytes], tuple[bytes, float]] = {}

    def update(self, health: Health) -> None:
        self.health = health
        self.hung = {mounts.normal(hang.path): hang for hang in reversed(health.hangs)}
        self.since = min([self.since, *(hang.since for hang in health.hangs)])


class Sickness:
    """`gate` gives the part of an owner's path that leads onto a mount."""

    def __init__(self, gate: Callable[[str, bytes, bytes], bytes]) -> None:
        self._gate = gate
        self._wards: dict[LaneKey, _Ward] = {}
        self._linked: set[tuple[str, bytes]] = set()
        self._lock = threading.Lock()

    @property
    def is_well(self) -> bool:
        return not self._wards

    def check(self, key: LaneKey, purpose: Purpose, paths: Iterable[bytes]) -> None:
        """Raises Stuck."""
        if (ward := self._wards.get(key)) is None:
            return
        with self._lock:
            for path in paths:
                if below := self._below(key, ward, purpose.owner, path):
                    if len(ward.refused) < REFUSALS_MAX:
                        ward.refused[purpose, below] = path, time.monotonic()
                        ward.refused.setdefault((Purpose(purpose.owner), below), (path, 0.0))
                    raise Stuck(below)

    def _below(self, key: LaneKey, ward: _Ward, owner: str, path: bytes) -> bytes:
        """What it is that does not answer, or nothing if the path may be tried."""
        if ward.health.is_stuck:
            return self._gate(owner, path, key.mount) or key.mount
        above = path = mounts.normal(path)
        while above and above not in ward.hung:
            above = above.rpartition(b"/")[0]
        return above or (path if ward.health.is_full else b"")

    def stalls(self, news: dict[LaneKey, Health]) -> dict[str, list[Stall]]:
        """By owner: one for each run that waits, and one for each place that does not answer."""
        now = time.monotonic()
        found: dict[str, dict[tuple[int, bytes], Stall]] = {}
        with self._lock:
            for key, health in news.items():
                if health == Health():
                    self._wards.pop(key, None)
                else:
                    self._wards.setdefault(key, _Ward()).update(health)
            self._linked = set()
            for key, ward in self._wards.items():
                for purpose, path, below, since in self._waits(key, ward, now):
                    stall = Stall(path[:PATH_BYTES_MAX], below[:PATH_BYTES_MAX], now - since, purpose.run)
                    found.setdefault(purpose.owner, {}).setdefault((purpose.run, below), stall)
        # Every idle job is compared with these in turn, and the runs' own add nothing for it.
        return {owner: sorted(own.values(), key=lambda stall: stall.run) for owner, own in found.items()}

    def _waits(self, key: LaneKey, ward: _Ward, now: float) -> Iterator[tuple[Purpose, bytes, bytes, float]]:
        waits = [(hang.purpose, hang.path, hang.since) for hang in ward.health.hangs]
        for (purpose, gate), (path, asked) in list(ward.refused.items()):
            is_over = purpose.run and now > asked + REFUSAL_SECONDS
            if is_over or not self._below(key, ward, purpose.owner, path):
                del ward.refused[purpose, gate]
            else:
                waits.append((purpose, path, ward.since))
        for purpose, path, since in waits:
            below = self._below(key, ward, purpose.owner, path) or path
            # A link that led here may lead elsewhere by now.
            has_left = ward.health.is_stuck and not (mounts.normal(path) + b"/").startswith(below + b"/")
            yield purpose, below if has_left else path, below, since
            if ward.health.is_stuck and below != key.mount:
                self._linked.add((purpose.owner, path))
                yield Purpose(purpose.owner), key.mount, key.mount, since

    def linked_paths(self) -> list[tuple[str, bytes]]:
        """The owners' paths that are taken to reach a stuck mount through a link."""
        with self._lock:
            return list(self._linked)
