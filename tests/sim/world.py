"""A small pool, a storm of faults, and then a calm in which every job must end."""

import dataclasses

from tests.sim import faults, invariants, plan
from tests.sim.courier import Files
from tests.sim.host import Host
from tests.sim.scheduler import Scheduler
from tests.sim.store import Store
from tests.sim.timeline import Timeline
from tests.sim.tracing import brief
from tests.sim.users import Users

# In leases: the longest fault, then a lease that has to run out, and time to spare for the jobs.
CALM_LEASES_MAX = 8
AMBUSHES_MAX = 12


class World(Timeline):
    """`choices` override parts of the seed's plan. `trace` is called with each line of the story.

    `troubles` are the scheduler's outages, and `excuses` the runs that a fault was meant to destroy.
    """

    def __init__(self, seed, trace=None, store=None, **choices):
        super().__init__(seed, trace)
        self.plan = dataclasses.replace(plan.draw(self.rng), **choices)
        self.say("world", self.plan)
        self.is_stormy = True
        self.troubles = []
        self.excuses = {}
        self.couriers_lost = 0
        self.wall_origin = 1.8e9
        self.scheduler_rate = self.rng.uniform(0.995, 1.005)
        self.store = store or Store()
        self.files = Files()
        self.scheduler = Scheduler(self)
        self.hosts = []
        for number in range(1, self.plan.workers + 1):
            self.add_host(f"w{number}", f"w{number}")
        self.users = Users(self)
        self._ambushes = 0

    def add_host(self, name, identity, lives=()):
        self.hosts.append(host := Host(self, name, identity, lives))
        host.start_worker()
        return host

    def has_twin(self, host):
        return any(other.identity == host.identity and other is not host for other in self.hosts)

    def restart_scheduler(self):
        self.say("scheduler", "starts")
        self.scheduler.machine_is_on = True
        self.scheduler = Scheduler(self)

    def run(self):
        """Raises Violation, or whatever the code under test raises."""
        for _ in range(self.plan.strikes):
            self.after(self.rng.uniform(0, self.plan.storm), self._strike, None, None)
        self.after(self.plan.storm, self._calm)
        self.advance()
        invariants.check(invariants.AT_END, self)

    def delicate(self, host, job):
        """Marks a step whose window is too narrow for a fault at a random time to find."""
        if self.is_stormy and self._ambushes < AMBUSHES_MAX and self.chance(self.plan.ambush):
            self._ambushes += 1
            self.after(self.rng.choice((0.0, 0.01, 0.05)) * self.rng.random(), self._strike, host, job)

    def _strike(self, host, job):
        name = self.rng.choice(self.plan.faults)
        host, job = host or self.rng.choice(self.hosts), job or self.rng.choice(self.users.jobs)
        fault, applies = faults.FAULTS[name]
        if not host.is_retired and applies(self, host):
            self.note("FAULT", f"fault: {name}", f"({host.name}, {job.name})")
            fault(self, host, job)

    def _calm(self):
        self.is_stormy = False
        try:
            invariants.check(invariants.SETTLED, self)
            self.is_over = True
        except invariants.Violation:
            if self.now > self.plan.storm + CALM_LEASES_MAX * self.plan.lease:
                raise
            faults.mend(self)
            self.after(2.0, self._calm)

    def excuse(self, run, why):
        if run not in self.excuses:
            self.excuses[run] = why
            self.say("world", f"run {run} may be lost: {why}")

    def on_launched(self, process):
        self.note(process.host.name, "job started", f"{process.job.name} as run {process.run}")
        invariants.check(invariants.AT_LAUNCH, self, process)
        process.job.processes.append(process)
        self.delicate(process.host, process.job)

    def on_exited(self, process):
        what = "job finished" if process.has_finished else "job killed"
        self.note(process.host.name, what, f"{process.job.name} as run {process.run}")
        invariants.check(invariants.AT_EXIT, self, process)
        self.delicate(process.host, process.job)

    def on_logged(self, entry, proc):
        job, event = self.users.job_logged(entry, proc), entry.event
        self.note("log", f"logged {type(event).__name__}", job.name, self.trace and brief(event))
        invariants.check(invariants.AT_LOG_ENTRY, self, job, event)
        job.log.append(event)
        if self.chance(0.3):
            self.delicate(None, job)
