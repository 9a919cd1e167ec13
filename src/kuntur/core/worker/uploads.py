"""Gets a run's newest snapshot to the scheduler."""

from kuntur.core.worker.effects import Abandon, DiscardSnapshot, Emit, SendCheckpoint
from kuntur.protocol.link import HEARTBEAT_SECONDS
from kuntur.protocol.transfer import Failed, Interrupted

# Kept is not repeated, and sending again is cheap, since only changed chunks travel.
KEPT_PATIENCE_SECONDS = 2 * HEARTBEAT_SECONDS
WARN_AFTER_SECONDS = 60.0


class Uploads:
    """`number` is the newest snapshot's. It is `owed` until it is kept, fails for good or is given up."""

    def __init__(self, run: int, emit: Emit) -> None:
        self._run = run
        self._emit = emit
        self.number = 0
        self.is_owed = self.is_moving = self.has_failed = False
        self.warning = ""
        self._is_cut = False
        self._send_at = self._owed_since = 0.0

    def on_snapshot(self, now: float) -> None:
        assert not self.is_moving
        if self.number:
            self._emit(DiscardSnapshot(self._run, self.number))
        if not self.is_owed:
            self._owed_since = now
        self.number += 1
        self.is_owed, self.has_failed, self._send_at = True, False, now

    def send_if_due(self, now: float) -> None:
        if self.is_owed and not self.is_moving and now >= self._send_at:
            self.is_moving, self._is_cut = True, False
            self._emit(SendCheckpoint(self._run, self.number))

    def cut_short(self) -> None:
        if self.is_moving and not self._is_cut:
            self._is_cut = True
            self._emit(Abandon(self._run))

    def on_sent(self, failure: Failed | Interrupted | None, now: float) -> None:
        self.is_moving = False
        self._send_at = now + (HEARTBEAT_SECONDS if failure else KEPT_PATIENCE_SECONDS)
        if not self.is_owed:
            return
        if isinstance(failure, Failed):
            self.is_owed, self.has_failed = False, True
            self.warning = f"The last checkpoint could not be stored. {failure.hold.reason[:2000]}"
        elif failure and now > self._owed_since + WARN_AFTER_SECONDS:
            self.warning = f"The last checkpoint has not reached the scheduler: {failure.reason[:2000]}"

    def on_kept(self, number: int) -> None:
        if number >= self.number:
            self.is_owed = self.has_failed = False
        if not self.has_failed:
            self.warning = ""
