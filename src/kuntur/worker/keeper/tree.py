"""What the keeper knows of one run."""

import math
import resource

from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone, Terminate
from kuntur.protocol.link import Usage
from kuntur.worker.keeper.launcher import Start
from kuntur.worker.keeper.memory import Memory
from kuntur.worker.keeper.processes import Process
from kuntur.worker.keeper.stalls import Watch

# A start or an end that takes longer than this is probably stuck, and is no longer looked at so often.
HASTE_SECONDS = 1.0
YOUNG_SECONDS, YOUNG_SAMPLE_SECONDS = 1.0, 0.1
UNCONFINED_SAMPLE_SECONDS, CONFINED_SAMPLE_SECONDS = 0.25, 1.0
STUCK_SAMPLE_SECONDS = 0.5


class Tree:
    """`ended` is when its first process did. `request` is a request to stop that it has yet to hear.

    `condemned` is when we were to kill it, and it was `killed` if its first process had not ended by then.
    """

    def __init__(self, run: int, start: Start, memory: Memory) -> None:
        self.run = run
        self.start = start
        self.memory = memory
        self.watch = Watch(run, start.program)
        self.grace_ends = self.condemned = math.inf
        self.request: Terminate | None = None
        self.announced = self.interrupted = self.killed = self.left_others = False
        self.cut_writes: list[bytes] = []
        self.exit: Exit | None = None
        self.ended: float | None = None
        self._user_seconds = self._system_seconds = self._sampled = 0.0

    @property
    def is_running(self) -> bool:
        return self.announced and not self.killed and self.ended is None

    def is_changing(self, now: float) -> bool:
        """Of a tree that is starting or ending: whether that is likely to be over any moment."""
        return now < (self.ended or self.start.began or now) + HASTE_SECONDS

    def next_sample(self) -> float:
        """When it needs to be looked at, whether or not the worker asks."""
        began = self.start.began or math.inf
        if not self.is_running:
            stuck = (min(self.ended or math.inf, self.condemned) if self.announced else began) + HASTE_SECONDS
            return max(stuck, self._sampled + STUCK_SAMPLE_SECONDS)
        if not self.memory.limit_kib:
            return math.inf
        if self._sampled < began + YOUNG_SECONDS:
            return max(self._sampled, began) + YOUNG_SAMPLE_SECONDS
        return self._sampled + (
            CONFINED_SAMPLE_SECONDS if self.memory.is_confined else UNCONFINED_SAMPLE_SECONDS
        )

    def sample(self, members: list[Process], now: float) -> None:
        self._sampled = now
        if self.is_running:
            self.memory.sample(members, now)

    def look_for_stall(self, members: list[Process], now: float) -> None:
        self.watch.sample(members, now, is_starting=not self.announced, is_killed=self.condemned <= now)

    def charge(self, used: resource.struct_rusage, now: float) -> None:
        self._user_seconds += used.ru_utime
        self._system_seconds += used.ru_stime
        self.memory.note_death(used, now - (self.start.began or now))

    def usage(self, alive: list[Process]) -> Usage:
        user = self._user_seconds + sum(process.user_seconds for process in alive)
        system = self._system_seconds + sum(process.system_seconds for process in alive)
        return Usage(user, system, self.memory.peak_kib)

    def finish(self, now: float) -> Gone:
        self.memory.finish(now)
        hold, machine_at_fault = self.start.failure or (None, False)
        return Gone(
            self.run,
            self.ended or now,
            self.usage([]),
            self.interrupted,
            self.exit,
            hold,
            left_others=self.left_others,
            over_memory=self.memory.is_over,
            machine_at_fault=machine_at_fault,
            cut_writes=self.cut_writes,
        )
