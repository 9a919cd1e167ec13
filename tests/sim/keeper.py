"""A model of the keeper: it starts processes, and ends them on request or when their lease runs out."""

import math
from signal import SIGKILL

from kuntur.protocol.keeper import Extend, Gone, Launch, Launched, Measured, Pause, Paused, Resume
from kuntur.protocol.link import Hold, HoldCode, Usage
from kuntur.worker.keeper.main import IDLE_SECONDS
from kuntur.worker.keeper.trees import CHECK_SECONDS, UNSTARTED_GRACE_SECONDS
from tests.sim.timeline import Program

LATENESS_SECONDS = IDLE_SECONDS + CHECK_SECONDS
# The same for every report, so that they stay in order.
PIPE_SECONDS = 0.002
STALL_SECONDS = 1.0


class Tree:
    """It hangs in `sickness` since `stuck`, as it starts or as it dies."""

    def __init__(self, sandbox, deadline):
        self.sandbox = sandbox
        self.run = sandbox.order.run
        self.path = sandbox.part.job.submission.mount + b"/program"
        self.deadline = deadline
        self.grace_ends = self.stuck = math.inf
        self.process = self.request = self.sickness = None
        self.interrupted = self.killed = self.is_over = False
        self.pauses = []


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
            self._report(self._measure())
        elif isinstance(order, Launch):
            assert order.run not in self.trees
            tree = self.trees[order.run] = Tree(self._host.sandboxes[order.run], order.deadline)
            self.after(self.world.moment(), self._spawn, tree)
        elif (tree := self.trees.get(order.run)) is None:
            return
        elif isinstance(order, Pause):
            tree.pauses.append(order.reason)
            self._pause(tree, order.reason)
        elif isinstance(order, Resume):
            self._resume(tree, [reason for reason in tree.pauses if reason != order.reason])
        else:
            self._terminate(tree, order)

    def _measure(self):
        trees, now = self.trees.values(), self.world.now
        return Measured(
            {tree.run: Usage(1.0, 0.0, 1000) for tree in trees if tree.process},
            [
                tree.sickness.stall(tree.path, now - tree.stuck, tree.run, tree.killed)
                for tree in trees
                if now > tree.stuck + STALL_SECONDS
            ],
        )

    def _report(self, report):
        self._worker.after(PIPE_SECONDS, self._worker.custody.on_report, report)

    def _sickness(self, tree):
        return self._host.mounts.sickness(tree.path) if tree.sandbox.order.ticket is None else None

    def _hang(self, tree, sickness, step):
        tree.sickness, tree.stuck = sickness, self.world.now
        sickness.wait(self, step, tree)

    def _spawn(self, tree):
        if self.trees.get(tree.run) is not tree:
            return
        tree.sickness, tree.stuck = None, math.inf
        if self._clock.read() >= tree.deadline:
            self.world.note(self._host.name, "launch refused")
            tree.interrupted = True
            self._gone(tree)
        elif sickness := self._sickness(tree):
            self.world.note(self._host.name, "start hangs", tree.run)
            self.world.excuse(tree.run, "its start hung")
            self._hang(tree, sickness, self._spawn)
            self._watch(tree)
        elif self.world.now < self._host.broken_until:
            self.world.excuse(tree.run, "it could not be executed")
            self._gone(tree, Hold("Cannot execute", HoldCode.CANNOT_START, 8))
        else:
            sandbox = tree.sandbox
            tree.process = sandbox.process = sandbox.part.program(
                self._host, sandbox, lambda: self.after(0, self._on_exit, tree)
            )
            self._report(Launched(tree.run, self._clock.read()))
            self._watch(tree)
            for reason in tree.pauses:
                self._pause(tree, reason)
            if tree.request:
                self._terminate(tree, tree.request)

    def _pause(self, tree, reason):
        if tree.process and tree.process.ended is None and not tree.killed:
            self.world.note(self._host.name, f"job paused: {reason}", tree.run)
            tree.process.pause()
            self._report(Paused(tree.run, reason))

    def _resume(self, tree, reasons_left):
        tree.pauses = reasons_left
        if tree.process and not reasons_left:
            tree.process.resume()

    def _terminate(self, tree, order):
        if tree.process and tree.process.ended is not None:
            return
        if order.grace <= 0:
            self._kill(tree)
            return
        self._resume(tree, [])
        if tree.process is None:
            tree.request, tree.grace_ends = order, self._clock.read() + UNSTARTED_GRACE_SECONDS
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
        if self.trees.get(tree.run) is not tree or tree.killed or (tree.process and tree.process.ended):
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
        elif tree.sickness and tree.sickness.is_killable:
            self._gone(tree)

    def overrun(self, run):
        if tree := self.trees.get(run):
            self.world.excuse(run, "it went over its memory")
            tree.is_over = True
            self._kill(tree)

    def _on_exit(self, tree):
        """One that cannot die keeps its resources, so where the sickness lasts it would hold up others."""
        sickness = self._sickness(tree)
        if tree.killed and sickness and not (sickness.is_killable or sickness.lasts):
            self.world.note(self._host.name, "killed job cannot die", tree.run)
            self._hang(tree, sickness, self._gone)
        else:
            self._gone(tree)

    def _gone(self, tree, failure=None):
        del self.trees[tree.run]
        exit = tree.process and tree.process.exit
        blames = {"over_memory": tree.is_over, "machine_at_fault": bool(failure) and self.world.chance(0.2)}
        self._report(Gone(tree.run, self._clock.read(), Usage(), tree.interrupted, exit, failure, **blames))

    def on_worker_died(self):
        for tree in list(self.trees.values()):
            self._kill(tree)

    def die(self):
        self.alive = False
        for run in self.trees:
            self.world.excuse(run, "its keeper died")
        if self._host.contains:
            self._host.kill_processes()
        self._worker.after(PIPE_SECONDS, self._worker.custody.on_closed)
