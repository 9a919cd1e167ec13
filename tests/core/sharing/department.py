"""A bench with sharing rules and a moving clock, and a seeded simulation of a busy pool on it."""

import heapq
import random
from collections import Counter

from msgspec.structs import replace

from kuntur.core import analysis, leases, scheduler
from kuntur.core.clock import Now
from kuntur.language.config import read_config
from kuntur.protocol import link
from kuntur.protocol.records import Counters, Snapshot
from kuntur.protocol.resources import Resources
from kuntur.settings.knobs import Knobs
from kuntur.settings.sharing import read_sharing
from tests.core.bench import SETTINGS, Bench, ids


def knobs_of(folder, text):
    (folder / "config").write_text(text.replace("; ", "\n") + "\n")
    return Knobs(read_config([str(folder / "config")], defaults={}, environ={}))


class Department(Bench):
    """`config` is a configuration file, with "; " for a new line."""

    def __init__(self, folder, config=""):
        self.folder = folder
        self.rules = read_sharing(knobs_of(folder, config))
        super().__init__(folder / "store")

    def restart(self):
        self.state = scheduler.start(replace(SETTINGS, sharing=self.rules), self.load(), self.now)
        self.started = []

    def load(self):
        return self.store.load()

    def reconfigure(self, config):
        self.rules = read_sharing(knobs_of(self.folder, config))
        self.state.matchmaker.reconfigure(self.rules, self.now)
        self.drain()

    def join(self, name="node", cpus=1, memory=1024, disk=1 << 20, custom=(), conditions=None, **attributes):
        number = self._next()
        ad = {"Requirements": "Start", "Start": "true"} | {k: str(v) for k, v in attributes.items()}
        present = [run.id for run in self.runs if run.host.life == name]
        renewal = link.Renew(0.0, present, conditions=conditions or {})
        scheduler.handle(self.state, leases.LinkOpened(number, name, "<192.0.2.1:0>"), self.now)
        self._report(
            number, link.Hello(name, number, name, Resources(cpus, memory, disk, custom), ad, [], renewal)
        )
        return self.state.machines[name]

    def renew(self, machine, **conditions):
        self._report(machine.link, link.Renew(0.0, list(machine.runs), conditions=conditions))

    def wait(self, seconds):
        """Time passes in one step, and the workers are not missed."""
        self.now = Now(self.now.wall + seconds, self.now.steady + seconds)
        for machine in self.state.machines.values():
            machine.heard = self.now.steady
        self.drain()

    def run_of(self, job):
        (run,) = (run for run in self.runs if f"{run.cluster}.{run.proc}" == job)
        return run

    def finish(self, *jobs):
        for job in jobs:
            self.end(self.run_of(job))

    @property
    def running(self):
        return sorted(f"{run.cluster}.{run.proc}" for run in self.runs)

    @property
    def stopping(self):
        return [run for run in self.runs if run.stop_reason is not None]

    def account(self, name):
        return self.state.matchmaker.market.accounts[name]

    def obstacle(self, job):
        found, ranges = next(each for each in self.found(ids(job)) if each[1])
        found.proc = ranges[0][0]
        return analysis.obstacle(self.state, found)


class Simulation(Department):
    """Submitters who never run out of jobs, on machines that come and go. Nothing is stored."""

    TICK = 20

    def __init__(self, folder, config, seed, sizes=(4, 8, 8, 8, 16, 16) * 2, **machine):
        super().__init__(folder, f"PRIORITY_HALFLIFE = 3600; {config}")
        self.store.close()
        self.pick = random.Random(seed)
        self.lengths, self.endings, self.used = {}, [], Counter()
        self.offered = self.preemptions = self.finished = 0
        self.machine = machine
        for cpus in sizes:
            self.add_machine(cpus)

    def load(self):
        return Snapshot(Counters())

    def add_machine(self, cpus):
        self.join(f"node{self.serial}", cpus, cpus * 1024, **self.machine)

    def drain(self):
        known = self.state.counters.run
        scheduler.drain(self.state, self.now)
        for number in range(known + 1, self.state.counters.run + 1):
            seconds = self.pick.expovariate(1 / self.lengths[self.state.runs[number].cluster])
            heapq.heappush(self.endings, (self.now.wall + seconds, number))

    def flood(self, submitter, cpus=1, seconds=600, **attributes):
        """`cpus` may be a list, which the jobs go through in turn."""
        self.lengths[self.state.counters.cluster + 1] = seconds
        jobs = 6000 if isinstance(cpus, list) else 1_000_000
        self.submit(jobs, submitter, RequestCpus=cpus, AccountingGroup=f'"{submitter}"', **attributes)

    def _replace_a_machine(self):
        machine = self.pick.choice([each for each in self.state.machines.values() if each.link is not None])
        machine.leaving = True
        for run in list(machine.runs.values()):
            self.end(run, link.Cause.WORKER_LEAVING)
        self.leave(machine)
        self.add_machine(machine.capacity.cpus)

    def go(self, hours):
        """The fraction of the pool that each submitter had in this time."""
        self.used, self.offered, self.preemptions, self.finished = Counter(), 0, 0, 0
        for _ in range(int(hours * 3600 / self.TICK)):
            self.wait(self.TICK)
            for run in self.stopping:
                self.preemptions += 1
                self.end(run, link.Cause.STOPPED)
            while self.endings and self.endings[0][0] <= self.now.wall:
                if run := self.state.runs.get(heapq.heappop(self.endings)[1]):
                    self.finished += 1
                    self.end(run)
            if self.pick.random() < self.TICK / 3600:
                self._replace_a_machine()
            for machine in self.state.machines.values():
                self.offered += machine.capacity.cpus if machine.link is not None else 0
                assert sum(run.allocation.cpus for run in machine.runs.values()) <= machine.capacity.cpus
            for run in self.runs:
                self.used[run.owner] += run.allocation.cpus
        return {name: cpus / self.offered for name, cpus in self.used.items()}
