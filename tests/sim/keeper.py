"""A model of the keeper: it starts processes, and ends them on request or when their lease runs out."""

import math
from signal import SIGKILL

from kuntur.protocol.keeper import Extend, Gone, Launch, Launched, Measured
from kuntur.protocol.link import Hold, HoldCode, Usage
from kuntur.worker.keeper.main import IDLE_SECONDS
from kuntur.worker.keeper.trees import CHECK_SECONDS
from tests.sim.timeline import Program

LATENESS_SECONDS = IDLE_SECONDS + CHECK_SECONDS
# The same for every report, so that they stay in order.
PIPE_SECONDS = 0.002


class Tree:
    def __init__(self, run, deadline):
        self.run = run
        self.deadline = deadline
        self.grace_ends = math.inf
        self.process = self.request = None
        self.interrupted = self.killed = False


class Keeper(Program):
    def __init__(self, worker):
        super().__init__(worker.world)
        self.trees = {}
        self._worker = worker
        self._host = worker.host
        self._clock = worker.host.clock

    def order(self, order):
        if self.backlog is not None:
            self.after(0.0, self._obey, order)
        elif self.alive:
            self._obey(order)

    def _obey(self, order):
        if isinstance(order, Extend):
            for run, deadline in order.deadlines.items():
                if (tree := self.trees.get(run)) and not tree.killed:
                    tree.deadline = max(tree.deadline, deadline)
            self._report(
                Measured({run: Usage(1.0, 0.0, 1000) for run, of in self.trees.items() if of.process})
            )
        elif isinstance(order, Launch):
            tree = self.trees[order.run] = Tree(order.run, order.deadline)
            self.after(self.world.moment(), self._spawn, tree)
        elif tree := self.trees.get(order.run):
            self._terminate(tree, order)

    def _report(self, report):
        self._worker.after(PIPE_SECONDS, self._worker.custody.on_report, report)

    def _spawn(self, tree):
        if self._clock.read() >= tree.deadline:
            self.world.note(self._host.name, "launch refused")
            tree.interrupted = True
            self._gone(tree)
        elif self.world.now < self._host.broken_until:
            self._gone(tree, Hold("Cannot execute", HoldCode.CANNOT_START, 8))
        else:
            sandbox = self._host.sandboxes[tree.run]
            tree.process = sandbox.process = self._host.launch(
                sandbox, lambda: self.after(0, self._gone, tree)
            )
            self._report(Launched(tree.run, self._clock.read()))
            self._watch(tree)
            if tree.request:
                self._terminate(tree, tree.request)

    def _terminate(self, tree, order):
        if tree.process and tree.process.ended is not None:
            return
        if order.grace <= 0:
            self._kill(tree)
        elif tree.process is None:
            tree.request = order
        else:
            tree.interrupted, tree.grace_ends = True, self._clock.read() + order.grace
            tree.process.signal(order.signal)
            self._watch(tree)

    def _watch(self, tree):
        due = self._clock.until(min(tree.deadline, tree.grace_ends))
        # The keeper reads its orders before it looks at the time, hence the step in between.
        self.after(due + LATENESS_SECONDS * self.world.rng.random(), self._soon, self._enforce, tree)

    def _soon(self, step, *arguments):
        self.after(0.0, step, *arguments)

    def _enforce(self, tree):
        if tree.process.ended is not None or tree.killed:
            return
        if self._clock.read() < min(tree.deadline, tree.grace_ends):
            self._watch(tree)
            return
        is_lease = tree.deadline < tree.grace_ends
        self.world.note(
            self._host.name, "keeper ends a lease" if is_lease else "vacate time ran out", tree.run
        )
        self._kill(tree)

    def _kill(self, tree):
        tree.interrupted = tree.killed = True
        tree.deadline = -math.inf
        if tree.process:
            tree.process.signal(SIGKILL)

    def _gone(self, tree, failure=None):
        del self.trees[tree.run]
        exit = tree.process and tree.process.exit
        self._report(Gone(tree.run, self._clock.read(), Usage(), tree.interrupted, exit, failure))

    def on_worker_died(self):
        for tree in self.trees.values():
            self._kill(tree)

    def die(self):
        self.alive = False
        for run in self.trees:
            self.world.excuse(run, "its keeper died")
        if self._host.contains:
            self._host.kill_processes()
        self._worker.after(PIPE_SECONDS, self._worker.custody.on_closed)
