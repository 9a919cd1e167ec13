"""A worker's machine: its clock, its disk and the processes of jobs, whoever still knows of them."""

from signal import SIGKILL

from kuntur.core.worker import Stage
from kuntur.protocol.joblog import Exit
from kuntur.protocol.link import HEARTBEAT_SECONDS, Predecessor
from kuntur.protocol.resources import Resources
from tests.sim.mounts import Mounts
from tests.sim.network import Route
from tests.sim.timeline import Clock
from tests.sim.worker import Worker

# The bound that the promise states. The worker's own constant is part of what is tested.
CLOCK_DRIFT_MAX = 0.01
# A result may be only in memory until the worker's next heartbeat.
UNWRITTEN_SECONDS = HEARTBEAT_SECONDS + 1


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
        self.capacity = Resources(rng.choice(world.plan.cpus), rng.choice((512, 1024)), 1 << 20)
        self.contains = world.chance(0.5)
        self.is_desktop = "desktop" in world.plan.traits and world.chance(0.6)
        self.route = Route(world)
        self.mounts = Mounts(world, name)
        drift = rng.choice((-1, -1, 1, rng.uniform(-1, 1))) * CLOCK_DRIFT_MAX
        self.clock = Clock(world, world.scheduler_rate * (1 + drift))
        self.boot = object()
        self.lives = list(lives)
        self.results = {}
        self.sandboxes = {}
        self.processes = []
        self.troubles = []
        self.spared_until = self.stalled_until = self.broken_until = self.slow_until = 0.0
        self.typed_until = -1000.0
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

    def disk_seconds(self):
        is_slow = self.world.now < self.slow_until and self.world.chance(0.5)
        return self.world.rng.uniform(0, 8) if is_slow else self.world.moment()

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
        for run, tenancy in self.worker.core.runs.items():
            if tenancy.stage is not Stage.ENDED:
                world.excuse(run, "its worker died")
        self.worker.die()
        self.trouble(downtime + 1)
        world.after(downtime, self.start_worker)

    def lose_power(self, downtime):
        for process in self.processes:
            self.world.on_power_cut(process)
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
