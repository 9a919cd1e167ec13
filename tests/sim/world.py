"""A small pool, a storm of faults, and then a calm in which every job must end."""

import dataclasses

from msgspec.structs import replace

from kuntur.core.sharing import SharingRules
from kuntur.protocol.link import Kept, VacateCode
from tests.sim import faults, invariants, plan
from tests.sim.courier import SLOW_SECONDS_MAX, Files
from tests.sim.host import Host
from tests.sim.scheduler import SETTINGS, Scheduler
from tests.sim.standby import Standby
from tests.sim.store import Store
from tests.sim.timeline import Timeline
from tests.sim.tracing import brief
from tests.sim.users import Users

# In leases: the longest fault, then a lease that has to run out, and time to spare for the jobs.
CALM_LEASES_MAX = 8
AMBUSHES_MAX = 12
# Long enough to see a job go round.
LASTING_SECONDS_LEAST = 12


class Run:
    """A start that the scheduler has committed. `start` has all of its gang's, or itself alone."""

    def __init__(self, world, record):
        self.id = record.id
        self.part = world.users.part_of(record)
        self.host = next(host for host in world.hosts if host.name == record.host.life.partition(".")[0])
        self.began = world.now
        self.start = world.runs[self.id - record.node].start if record.node else []
        self.start.append(self)
        self.sandbox = None
        self.processes = []


class World(Timeline):
    """`choices` override parts of the seed's plan. `trace` is called with each line of the story.

    `troubles` are the scheduler's outages, and `struck` the faults so far. `excuses` has the runs that
    something was meant to end, and whether it left them time to save their work.
    """

    def __init__(self, seed, trace=None, store=None, **choices):
        super().__init__(seed, trace)
        self.plan = dataclasses.replace(plan.draw(self.rng), **choices)
        self.pace = self.plan.pace
        self.say("world", self.plan)
        self.is_stormy = True
        self.troubles = []
        self.excuses = {}
        self.struck = set()
        self.runs = {}
        preempts = "preemption" in self.plan.traits
        rules = SharingRules({"seat": self.plan.limit}, considers_preemption=preempts)
        self.settings = replace(SETTINGS, sharing=rules)
        self.wall_origin = 1.8e9
        self.scheduler_rate = self.rng.uniform(0.995, 1.005)
        self.store = store or Store()
        self.files = Files(self)
        self.epoch = self.head = 0
        self.standby = Standby(self) if faults.TAKE_OVERS.keys() & set(self.plan.faults) else None
        self.scheduler = Scheduler(self)
        self.former_leaders = []
        self.hosts = []
        for number in range(1, self.plan.workers + 1):
            self.add_host(f"w{number}", f"w{number}")
        self.users = Users(self)
        self._ambushes = 0
        self._calm_since = self.plan.storm

    def add_host(self, name, identity, lives=()):
        self.hosts.append(host := Host(self, name, identity, lives))
        host.start_worker()
        return host

    def has_twin(self, host):
        return any(other.identity == host.identity and other is not host for other in self.hosts)

    def all_mounts(self):
        return [self.files.mounts, *(host.mounts for host in self.hosts)]

    def lasting_sicknesses(self):
        return [(of, each) for of in self.all_mounts() for each in of.sick.values() if each.lasts]

    def restart_scheduler(self, epoch):
        """It stands by instead, if another has taken over since this epoch."""
        if epoch == self.epoch:
            self.epoch += 1
            self.start_scheduler(self.epoch)

    def start_scheduler(self, epoch):
        if epoch == self.epoch:
            self.say("scheduler", f"starts in epoch {epoch}")
            self.scheduler.machine_is_on = True
            self.former_leaders = [each for each in (*self.former_leaders, self.scheduler) if each.alive]
            self.scheduler = Scheduler(self)

    def answering(self):
        """The scheduler that a call reaches. With several head nodes, it is the first to answer."""
        running = [each for each in (*self.former_leaders, self.scheduler) if each.is_running]
        return self.rng.choice(running) if self.standby and running else self.scheduler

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
            self.struck.add(name)
            fault(self, host, job)

    def _calm(self):
        self.is_stormy = False
        lasting = self.lasting_sicknesses()
        try:
            invariants.check(invariants.WHILE_SICK if lasting else invariants.SETTLED, self)
        except invariants.Violation:
            if self.now > self._calm_since + CALM_LEASES_MAX * self.plan.lease:
                raise
        else:
            self.is_over = not lasting
            if lasting and self.now > self._calm_since + LASTING_SECONDS_LEAST:
                self.note("world", "others finished beside a sick mount")
                self._calm_since = self.now
                for mounts, sickness in lasting:
                    mounts.heal(sickness.mount)
        if self.now >= self.plan.storm + self.plan.neglect:
            faults.mend(self)
        self.after(2.0, self._calm)

    def excuse(self, run, why, gently=False):
        if self.excuses.get(run) not in (gently, False):
            self.excuses[run] = gently
            self.say("world", f"run {run} may be lost: {why}")

    def on_committed(self):
        for number in sorted(self.store.tables["runs"].keys() - self.runs.keys()):
            run = self.runs[number] = Run(self, self.store.run(number))
            run.part.runs.append(run)
            invariants.check(invariants.AT_START, self, run)
        if "preemption" in self.plan.traits or self.files.mounts.sick or self.seen["stall reported"]:
            for record in map(self.store.run, self.store.tables["runs"]):
                self._excuse_stop(record)

    def _excuse_stop(self, record):
        submission = self.runs[record.id].part.job.submission
        if record.stop_code == VacateCode.PREEMPTED and submission.caller.user == "two":
            self.seen["preemption"] += record.id not in self.excuses
            self.excuse(record.id, "its machine prefers another user", gently=True)
        elif record.stop_code == VacateCode.NOT_STARTED and record.executed is None:
            self.excuse(record.id, "its inputs hung")

    def on_sent(self, order):
        if not isinstance(order, Kept) or not order.number:
            return
        part, generation, courier = (
            self.runs[order.run].part,
            (order.run, order.number),
            self.scheduler.courier,
        )
        part.kept = max(part.kept or (), generation)

        def look(folder, older):
            if courier.alive and "head node stopped" not in self.struck:
                invariants.check(invariants.AFTER_PRUNING, self, folder, older)

        if folder := courier and courier.saves.pop(generation, None):
            older = [each for each in self.files.spool.get(folder, ()) if each < generation]
            self.after(SLOW_SECONDS_MAX + 1, look, folder, older)

    def on_ordered(self, sandbox):
        self.runs[sandbox.order.run].sandbox = sandbox
        if sandbox.part.job.submission.is_held_once and "NumHolds" not in sandbox.order.ad:
            self.excuse(sandbox.order.run, "its policy will hold it", gently=True)

    def on_launched(self, process):
        what = "job resumed" if process.sandbox.restored else "job started"
        self.note(process.host.name, what, f"{process.part.name} as run {process.run}")
        if (order := process.sandbox.order).after:
            self.seen[
                "job with files began from the deck" if order.ticket else "job began from the deck"
            ] += 1
        invariants.check(invariants.AT_LAUNCH, self, process)
        process.part.processes.append(process)
        self.runs[process.run].processes.append(process)
        self.delicate(process.host, process.job)

    def on_exited(self, process):
        what = "job finished" if process.has_finished else "job saved" if process.has_saved else "job killed"
        self.note(process.host.name, what, f"{process.part.name} as run {process.run}", process.exit)
        invariants.check(invariants.AT_EXIT, self, process)
        self.delicate(process.host, process.job)

    def on_power_cut(self, process):
        invariants.check(invariants.AT_POWER_CUT, self, process)

    def on_discarded(self, temporary, run):
        self.note("courier", "temporary discarded", temporary)
        invariants.check(invariants.AT_DISCARD, self, temporary, run)

    def on_logged(self, entry, proc):
        job, event = self.users.job_logged(entry, proc), entry.event
        self.note("log", f"logged {type(event).__name__}", job.name, self.trace and brief(event))
        invariants.check(invariants.AT_LOG_ENTRY, self, job, event)
        job.log.append(event)
        if self.chance(0.3):
            self.delicate(None, job)
