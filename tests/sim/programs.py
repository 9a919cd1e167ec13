"""The processes of jobs, which live whoever still knows of them."""

import math
from signal import SIGKILL
from typing import NamedTuple

from kuntur.protocol.joblog import Exit
from kuntur.protocol.porter import Stamp

CHECKPOINT_CODE = 85
DUMP_BYTES = 1000
STEP_SECONDS = 1.5
WRITING_SECONDS_MAX = 0.9


class Process:
    """A run's process tree. If it fails, its code tells its run from others.

    It `has_finished` if it did all its work, and `has_saved` if it left a dump of all it did and exited.
    """

    def __init__(self, host, sandbox, on_exit):
        self.world = host.world
        self.host = host
        self.sandbox = sandbox
        self.run = sandbox.order.run
        self.part = sandbox.part
        self.job = self.part.job
        self.began = self.world.now
        self.ended = self.exit = self.signalled = self._postponed = None
        self.has_finished = self.has_saved = False
        self._on_exit = on_exit
        host.processes.append(self)
        self.world.on_launched(self)
        if self.part.node:
            sandbox.written = len(self.part.paths)
        self._begin()

    def _begin(self):
        """Long jobs make the storm dangerous. After it they would only cost time."""
        world = self.world
        most = world.plan.storm + 1.5 * world.plan.lease - world.now if world.is_stormy else 1.0
        if self.part.seconds < math.inf:
            self._after(min(self.part.seconds, most), self._finish)

    def _after(self, seconds, step, *arguments):
        self.world.after(seconds, self._take, step, *arguments)

    def _take(self, step, *arguments):
        if self._postponed is not None:
            self._postponed.append((step, *arguments))
        elif self.ended is None:
            step(*arguments)

    def pause(self):
        self._postponed = self._postponed or []

    def resume(self):
        postponed, self._postponed = self._postponed or [], None
        for step in postponed:
            self._after(0.001, *step)

    def _finish(self):
        if self.part.node == 0 and not self._hears_from_all():
            self._after(1.0, self._finish)
            return
        self.has_finished = True
        self.sandbox.written = self.part.write_outputs(self.world, self.run)
        self.end(Exit(1 + self.run % (CHECKPOINT_CODE - 1) if self.part.fails else 0))

    def _hears_from_all(self):
        """Node 0 waits for ever for a node that never came or was killed, as an MPI program would."""
        peers = (peer.processes[-1:] for peer in self.world.runs[self.run].start)
        return all(last and (last[0].ended is None or last[0].left_by_itself) for last in peers)

    @property
    def left_by_itself(self):
        return self.has_finished or (self.has_saved and self.signalled is None)

    def signal(self, number):
        """Even SIGKILL takes a while, which is what the margin of a lease is for."""
        world = self.world
        self.signalled = self.signalled or world.now
        if number == SIGKILL:
            world.after(world.rng.choice((0.001, 0.01, 1.0)), self.end, Exit(number, True))
        elif self.part.on_sigterm == "ignores":
            world.note(self.host.name, "SIGTERM ignored")
        elif self.part.on_sigterm == "dies":
            self.end(Exit(number, True))
        else:
            self._obey()

    def _obey(self):
        """A program that tidies up and exits with 0 has still not finished its work."""
        self._after(self.world.rng.random(), self.end, Exit(0))

    def end(self, exit):
        if self.ended is None:
            self.ended, self.exit = self.world.now, exit
            self.host.processes.remove(self)
            self.world.on_exited(self)
            self._on_exit()


class Dump(NamedTuple):
    run: int
    progress: int
    is_whole: bool
    stamp: Stamp


class Dumper(Process):
    """Works in steps, and dumps its progress after each: by renaming, or slowly into the open file.

    `dumps` has the time and the progress of each whole one.
    """

    def _begin(self):
        self.progress = self.sandbox.dump.progress if self.sandbox.dump else 0
        self.dumps = []
        self.is_writing = self._is_leaving = False
        self._renames = self.world.chance(0.4)
        self._after(STEP_SECONDS * self.world.rng.uniform(0.5, 1), self._step)

    def _step(self):
        if self._is_leaving:
            return
        self.progress += 1
        seconds = self.part.seconds
        if seconds < math.inf and (self.progress * STEP_SECONDS > seconds or not self.world.is_stormy):
            self._finish()
        else:
            self._write()

    def _write(self):
        if self._renames:
            self._close()
        else:
            self.is_writing = True
            # A dump that is overwritten without being truncated does not even look short.
            self._store(False, self.world.rng.choice((0, DUMP_BYTES)))
            self._after(WRITING_SECONDS_MAX * self.world.rng.random(), self._close)

    def _store(self, is_whole, size):
        stamp = Stamp(1, self.progress if self._renames else 0, 0, size, int(self.world.now * 1e9))
        self.sandbox.dump = Dump(self.run, self.progress, is_whole, stamp)

    def _close(self):
        self.is_writing = False
        self._store(True, DUMP_BYTES)
        self.dumps.append((self.world.now, self.progress))
        by_exit = self.job.submission.saving == "exit"
        if self._is_leaving or (by_exit and self.progress % 2 == 0):
            self.has_saved = True
            self.end(Exit(CHECKPOINT_CODE if by_exit else 0))
        else:
            self._after(STEP_SECONDS * self.world.rng.uniform(0.5, 1), self._step)

    def _obey(self):
        was_busy, self._is_leaving = self.is_writing or self._is_leaving, True
        if not was_busy:
            self._after(self.world.moment(), self._write)
