"""Simulated time, the clocks that misread it, and the programs that live in it."""

import heapq
import itertools
import random
from collections import Counter


class Timeline:
    """Everything that happens is a step in one heap, and all chance comes from `rng`."""

    def __init__(self, seed, trace=None):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.pace = 1.0
        self.seen = Counter()
        self.trace = trace
        self.is_over = False
        self._steps = []
        self._serials = itertools.count()

    def at(self, time, program, step, *arguments):
        """The step is lost if its `program` has died by then, and waits if it is stopped."""
        heapq.heappush(self._steps, (time, next(self._serials), program, step, arguments))

    def after(self, delay, step, *arguments):
        self.at(self.now + delay, None, step, *arguments)

    def advance(self):
        while not self.is_over:
            self.now, _, program, step, arguments = heapq.heappop(self._steps)
            if program is None:
                step(*arguments)
            elif program.backlog is not None:
                program.backlog.append((step, arguments))
            elif program.alive:
                step(*arguments)

    def chance(self, probability):
        return self.rng.random() < probability

    def moment(self):
        """How long a quick thing takes."""
        return self.pace * (0.001 + 0.02 * self.rng.random())

    def note(self, who, what, *details):
        """Counts a notable path, and traces it."""
        self.seen[what] += 1
        self.say(who, what, *details)

    def say(self, who, *words):
        if self.trace:
            self.trace(f"{self.now:9.3f}  {who:<10} {' '.join(map(str, words))}")


class Clock:
    def __init__(self, world, rate):
        self._world = world
        self._origin = world.rng.choice((0.0, 100.0, 1e6)) * world.rng.random() - rate * world.now
        self.rate = rate

    def read(self):
        return self._origin + self.rate * self._world.now

    def until(self, reading):
        """Real seconds from now, rounded up so that the clock has passed the reading by then."""
        return max(0.0, (reading - self.read()) / self.rate) + 1e-6


class Program:
    """One process of Kuntur's. It can be killed, or stopped as by SIGSTOP."""

    def __init__(self, world):
        self.world = world
        self.alive = True
        self.backlog = None

    @property
    def is_running(self):
        return self.alive and self.backlog is None

    def after(self, delay, step, *arguments):
        self.world.at(self.world.now + delay, self, step, *arguments)

    def stop(self, seconds):
        self.backlog = []
        self.world.after(seconds, self.resume)

    def resume(self):
        """What came from one source stays in order, but the sources are read in any order."""
        sources = {}
        for step, arguments in self.backlog:
            sources.setdefault(id(getattr(step, "__self__", step)), []).append((step, arguments))
        self.backlog = None
        for steps in self.world.rng.sample(list(sources.values()), len(sources)):
            for step, arguments in steps:
                if self.alive:
                    step(*arguments)
