"""A worker's machine: its clock, its disk and the processes of jobs, whoever still knows of them."""

from signal import SIGKILL

from kuntur.protocol.joblog import Exit
from kuntur.protocol.link import HEARTBEAT_SECONDS, Predecessor
from kuntur.protocol.resources import Resources
from tests.sim.network import Route
from tests.sim.timeline import Clock
from tests.sim.worker import Worker

# The bound that the promise states. The worker's own constant is part of what is tested.
CLOCK_DRIFT_MAX = 0.01
# A result may be only in memory until the worker's next heartbeat.
UNWRITTEN_SECONDS = HEARTBEAT_SECONDS + 1


class Process:
    """A run's process tree. Left alone, it exits with the run's number as its code."""

    def __init__(self, host, sandbox, on_exit):
        self.host = host
        self.sandbox = sandbox
        self.run = sandbox.order.run
        self.job = sandbox.job
        self.began = host.world.now
        self.ended = self.exit = None
        self.has_finished = False
        self._on_exit = on_exit
        host.processes.append(self)
        host.world.on_launched(self)
        host.world.after(self.job.duration(host.world), self._finish)

    def _finish(self):
        if self.ended is None:
            self.has_finished = True
            self.sandbox.written = self.job.write_outputs(self.host.world, self.run)
            self.end(Exit(self.run))

    def signal(self, number):
        """Even SIGKILL takes a while, which is what the margin of a lease is for."""
        world = self.host.world
        if number == SIGKILL:
            world.after(world.rng.choice((0.001, 0.01, 1.0)), self.end, Exit(number, True))
        elif self.job.ignores_sigterm:
            world.note(self.host.name, "SIGTERM ignored")
        else:
            # A program that tidies up and exits with 0 has still not finished its work.
            world.after(world.rng.random(), self.end, world.rng.choice((Exit(0), Exit(number, True))))

    def end(self, exit):
        if self.ended is None:
            self.ended, self.exit = self.host.world.now, exit
            self.host.processes.remove(self)
            self.host.world.on_exited(self)
            self._on_exit()


class Host:
    """On a host that `contains` its jobs, they die with their keeper.

    `troubles` are the times in which the worker could not count on renewing its leases. Until
    `spared_until` an exact image of the host is about, and the host must stay within reach.
    """

    def __init__(self, world, name, identity, lives=()):
        rng = world.rng
        self.world = world
        self.name = name
        self.identity = identity
        self.capacity = Resources(rng.randint(1, 3), rng.choice((512, 1024)), 1 << 20)
        self.contains = world.chance(0.5)
        self.route = Route(world)
        drift = rng.choice((-1, -1, 1, rng.uniform(-1, 1))) * CLOCK_DRIFT_MAX
        self.clock = Clock(world, world.scheduler_rate * (1 + drift))
        self.boot = object()
        self.lives = list(lives)
        self.results = {}
        self.sandboxes = {}
        self.processes = []
        self.troubles = []
        self.spared_until = self.stalled_until = self.broken_until = 0.0
        self.is_copy = self.is_retired = False
        self.worker = None

    def trouble(self, seconds):
        self.troubles.append((self.world.now, self.world.now + seconds))

    def start_worker(self):
        if self.processes:
            self.kill_processes()
            self.world.after(0.05, self.start_worker)
        elif not self.is_retired:
            predecessors = [Predecessor(life, rebooted=boot is not self.boot) for life, boot in self.lives]
            if not predecessors or predecessors[-1].rebooted:
                self.results.clear()
            self.sandboxes = {run: self.sandboxes[run] for run in self.results}
            self.lives.append((f"{self.name}.{len(self.lives) + 1}", self.boot))
            self.world.say(self.name, "starts as", self.lives[-1][0], "with results", list(self.results))
            self.worker = Worker(self, self.lives[-1][0], predecessors)

    def launch(self, sandbox, on_exit):
        return Process(self, sandbox, on_exit)

    def kill_processes(self):
        for process in self.processes:
            process.signal(SIGKILL)

    def end_worker(self, downtime):
        """Destroys what only the worker's memory held, and has another started."""
        world = self.world
        for run, sandbox in self.sandboxes.items():
            ended = (sandbox.process and sandbox.process.ended) or world.now
            if world.now < max(ended, self.stalled_until) + UNWRITTEN_SECONDS and run not in self.results:
                world.excuse(run, "its worker died")
        self.worker.die()
        self.trouble(downtime + 1)
        world.after(downtime, self.start_worker)

    def lose_power(self, downtime):
        for run in self.sandboxes:
            self.world.excuse(run, "its machine lost power")
        self.worker.machine_is_on = self.worker.keeper.alive = False
        self.end_worker(downtime)
        for process in list(self.processes):
            process.end(Exit(SIGKILL, True))
        self.boot, self.clock = object(), Clock(self.world, self.clock.rate)
        self.world.after(downtime, setattr, self.worker, "machine_is_on", True)

    def retire(self):
        self.is_retired = True
        self.lose_power(0)
        self.sandboxes.clear()
        self.results.clear()
