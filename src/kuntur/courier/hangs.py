"""A lane's watch over its own threads, which tells a call that hangs from one that is merely slow."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn

from kuntur.protocol.transfer import Hang, Health, Purpose
from kuntur.system import mounts, waits
from kuntur.transfer import calls
from kuntur.transfer.calls import Call

SAMPLE_SECONDS = 0.25
SERVER_SECONDS = 2.0
PROBE_SECONDS = 1.0
# A busy disk keeps a call waiting far longer than a server does, and seldom hangs.
DISK_SECONDS = 30.0
# A client wakes now and then to call its server again, which is no progress.
IDLE_WAKINGS = 1
BUSY_WAKINGS = 50
SEVERAL_PATHS = 3
HANGS_MAX = 512
# Each hang that ends doubles the patience for this long, or a slow server would stop its jobs for ever.
LENIENCE_SECONDS = 600.0


@dataclass(slots=True)
class _Stay:
    """A thread's time at one place in the code."""

    place: object
    since: float
    switches: int
    hung_path: bytes = b""


class Watch:
    def __init__(self, mount: bytes, table: mounts.Table) -> None:
        self._mount = mount
        self._table = table
        self._stays: dict[Call, _Stay] = {}
        self._lenience = 1
        self._lenient_since = 0.0
        self._is_silent = False
        self._probe: Call | None = None
        self._last_write = 0.0
        self._disk_requests = b""

    def note_write(self) -> None:
        """Something has been written and synced, so the mount as a whole is well."""
        self._last_write = time.monotonic()

    def run(self, report: Callable[[Health], None]) -> NoReturn:
        told = Health()
        while True:
            time.sleep(SAMPLE_SECONDS)
            if (health := self._sample(time.monotonic())) != told:
                report(told := health)

    def _sample(self, now: float) -> Health:
        if not calls.by_thread and not self._stays:
            return Health()
        current, frames, earlier = calls.by_thread.copy(), sys._current_frames(), self._stays
        mount = self._table.entry(self._mount)
        requests = waits.disk_requests(mount.device) if mount else b""
        is_disk_working, self._disk_requests = requests != self._disk_requests, requests
        self._stays = {}
        for thread, call in current.items():
            stay = self._stays[call] = self._follow(call, frames.get(thread), earlier.get(call), now)
            if stay.hung_path or stay.since == now:
                continue
            is_remote = call.is_fenced or bool(mount and mount.is_remote) or waits.is_on_server(call.thread)
            if not is_remote and is_disk_working:
                stay.since = now
            elif now - stay.since >= self._patience(call, is_remote, now):
                stay.hung_path = call.written_path()
        ended = (stay for call, stay in earlier.items() if self._stays.get(call) is not stay)
        # Calls that hung together count once.
        if any(stay.hung_path and stay.since > self._lenient_since for stay in ended):
            self._lenience, self._lenient_since = self._factor(now) * 2, now
        if any(now - stay.since >= SAMPLE_SECONDS * 2 for stay in self._stays.values()):
            self._start_probe()
        return self._health(has_one_server=bool(mount and mount.is_remote and mount.kind != b"autofs"))

    def _follow(self, call: Call, frame: FrameType | None, stay: _Stay | None, now: float) -> _Stay:
        place = (call.steps, None if call.is_fenced or frame is None else (frame.f_code, frame.f_lasti))
        switches = 0 if call.is_fenced else waits.switches(call.thread)
        if stay and stay.place == place:
            wakings, stay.switches = switches - stay.switches, switches
            if call.is_fenced or (stay.hung_path and wakings < BUSY_WAKINGS):
                return stay
            # A thread that lacks the CPU, or waits for its front, is in another state.
            if wakings <= IDLE_WAKINGS and waits.is_on_file_system(call.thread):
                return stay
        return _Stay(place, now, switches)

    def _patience(self, call: Call, is_remote: bool, now: float) -> float:
        remote = PROBE_SECONDS if call is self._probe else SERVER_SECONDS
        return self._factor(now) * (remote if is_remote else DISK_SECONDS)

    def _factor(self, now: float) -> int:
        lasts = LENIENCE_SECONDS + self._lenience * DISK_SECONDS
        return self._lenience if now < self._lenient_since + lasts else 1

    def _start_probe(self) -> None:
        def probe() -> None:
            with calls.serving(Purpose("")) as self._probe, suppress(OSError):
                calls.at(self._mount)
                os.statvfs(self._mount)  # Unlike `stat`, no cache answers this.

        if self._mount != b"/" and self._probe not in self._stays:
            threading.Thread(target=probe, daemon=True).start()

    def _health(self, has_one_server: bool) -> Health:
        hung = {call: stay for call, stay in self._stays.items() if stay.hung_path}
        has_probe_hung = self._probe is not None and hung.pop(self._probe, None) is not None
        self._is_silent = has_probe_hung and (self._is_silent or bool(hung))
        if not hung:
            return Health(is_stuck=self._is_silent)
        since = {stay.hung_path: stay.since for stay in reversed(hung.values())}
        several = sum(began > self._last_write for began in since.values()) >= SEVERAL_PATHS
        hangs = [Hang(stay.hung_path, stay.since, call.purpose) for call, stay in hung.items()]
        # Those who wait in line behind a call that hangs, for the digest of the same input.
        hangs += [
            Hang(call.path, since[call.path], call.purpose)
            for call in self._stays
            if call.inputs and call.path in since and call not in hung
        ]
        # What hangs in a local disk's lane has most likely left it through a link.
        is_stuck = self._is_silent or (several and has_one_server)
        return Health(hangs, is_stuck and self._mount != b"/", len(hung) >= HANGS_MAX)
