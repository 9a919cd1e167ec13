"""What the users submit: clusters, their jobs, and the programs that those run."""

import math

from kuntur.core.state import Caller
from kuntur.protocol.jobs import NODE_MARK, PROC_MARK, ClusterSpec, Column, JobBlock
from tests.sim.programs import CHECKPOINT_CODE, Dumper, Process

# What an output holds that was there before its job was submitted.
STALE = -1
SHARED_LOG = "/shared.log"
# Each stops a job once, unless it is quicker.
ONCE = (
    {"PeriodicHold": "JobStatus == 2 && NumJobStarts > 0 && NumHolds =?= undefined"},
    {"PeriodicHold": "JobStatus == 2 && RemoteWallClockTime > 3 && NumHolds =?= undefined"},
    {"PeriodicVacate": "RemoteWallClockTime > 3 && NumVacates =?= undefined && NumHolds =?= undefined"},
    {"OnExitHold": "NumHolds =?= undefined"},
    {"AllowedJobDuration": "NumHolds =?= undefined ? 4 : 100000"},
)
RELEASED = {"PeriodicRelease": "HoldReasonCode == 3 || HoldReasonCode == 46"}


class Part:
    """One program: a serial job's, or a node's. `kept` is its newest dump that a worker was told is safe."""

    def __init__(self, world, job, node):
        rng, submission = world.rng, job.submission
        self.job = job
        self.node = node
        self.name = job.name if node is None else f"{job.name}.{node}"
        self.seconds = rng.choice(world.plan.lengths) * world.plan.lease * rng.random()
        if submission.is_burst and world.chance(0.95):
            self.seconds = 0.03 * rng.random()
        if node and not submission.waits_for_all and world.chance(0.3):
            self.seconds = math.inf
        self.program = Dumper if submission.saving else Process
        self.on_sigterm = rng.choice(("ignores", "obeys", "obeys", "dies"))
        is_plain = node is None and not submission.saving and not submission.is_burst
        self.fails = world.chance(0.5 if is_plain else 0.15)
        self.forgets_an_output = world.chance(0.1)
        number = job.proc if node is None else node
        names = (b"a", b"b") if submission.transfers else ()
        self.paths = [b"%s/%s%d" % (submission.mount, name, number) for name in names]
        if world.chance(0.5):
            world.files.outputs |= dict.fromkeys(self.paths, STALE)
        self.processes = []
        self.runs = []
        self.kept = None

    def write_outputs(self, world, run):
        """Returns how many."""
        if self.forgets_an_output and self.paths:
            self.forgets_an_output = False
            world.excuse(run, "it did not write an output")
            return 1
        return len(self.paths)


class Job:
    """A job as its owner thinks of it, whatever number the scheduler gives it. `log` is its events."""

    def __init__(self, world, submission, proc, nodes):
        self.submission = submission
        self.proc = proc
        self.name = f"{submission.key}.{proc}"
        self.parts = [Part(world, self, node) for node in nodes]
        self.cpus = 1
        self.log = []
        self.asked = set()


class Submission:
    """All of its files but a shared log are on a `mount` of its own."""

    def __init__(self, world, key):
        rng, kind = world.rng, world.rng.choice(world.plan.kinds)
        self._world = world
        self.key = key
        self.mount = f"/{key}".encode()
        self.caller = Caller(rng.choice(("one", "two")))
        self.is_gang = "gang" in kind
        self.is_burst = kind == "burst"
        self.waits_for_all = self.is_gang and world.chance(0.4)
        self.saving = rng.choice(("interval", "interval", "eviction", "exit")) if "dumper" in kind else None
        self.interval = rng.choice((2, 5)) if self.saving == "interval" else 0
        self.transfers = world.chance(0.4 if self.is_burst else 0.6) or self.saving is not None
        self.memory = 100 if self.is_gang else rng.choice((100, 100, 400))
        self.log_name = rng.choice((SHARED_LOG, "own.log"))
        self.jobs = self._gang() if self.is_gang else self._serial_jobs()
        self.parts = [part for job in self.jobs for part in job.parts]
        traits = [trait for trait in world.plan.traits if world.chance(0.7)]
        self.is_limited = "limit" in traits and not (self.is_gang and len(self.parts) > world.plan.limit)
        self.is_held_once = "periodic" in traits
        self._policy = rng.choice(ONCE) | RELEASED if self.is_held_once else {}
        self.is_throttled = "throttle" in traits and not self.is_gang
        self.retries = rng.randint(1, 2) if "retries" in traits else 0
        self.retries_successes = world.chance(0.5)
        self.cluster = None
        self.is_acknowledged = False

    def _serial_jobs(self):
        world = self._world
        count = world.rng.randint(15, 30) if self.is_burst else world.rng.randint(1, 3)
        jobs = [Job(world, self, proc, [None]) for proc in range(count)]
        cpus = world.rng.choice((1, 1, min(2, max(host.capacity.cpus for host in world.hosts))))
        for job in jobs:
            job.cpus = cpus
        return jobs

    def _gang(self):
        world = self._world
        cpus = [host.capacity.cpus for host in world.hosts]
        size = world.rng.randint(2, min(4, sum(cpus)))
        first = world.rng.choice((size, world.rng.randint(1, size)))
        procs = [nodes for nodes in (range(first), range(first, size)) if nodes]
        jobs = [Job(world, self, proc, nodes) for proc, nodes in enumerate(procs)]
        if len(jobs[-1].parts) == 1 and size < sum(cpus) and max(cpus) > 1:
            jobs[-1].cpus = 2
        return jobs

    def completions(self, job):
        """How often the job must run to its end."""
        leader = self.parts[0] if self.is_gang else job.parts[0]
        return 1 + self.retries * (self.retries_successes or leader.fails)

    def spec(self, cluster):
        ad = {
            "Iwd": f'"/{self.key}"',
            "Cmd": '"program"',
            "UserLog": f'"{self.log_name}"',
            "SubmitEventNotes": f'"{self.key}"',
            "JobLeaseDuration": str(self._world.plan.lease),
            "RequestCpus": str(self.jobs[0].cpus),
            "RequestMemory": str(self.memory),
            "ShouldTransferFiles": '"YES"' if self.transfers else '"NO"',
            **self._checkpoint_attributes(),
            **self._policy_attributes(),
        }
        if not self.is_gang:
            outputs = {"TransferOutput": Column([f'"a{PROC_MARK},b{PROC_MARK}"'])}
            return ClusterSpec(cluster, ad, [JobBlock(0, len(self.jobs), columns=outputs)])
        ad |= {"JobUniverse": "11", "TransferOutput": f'"a{NODE_MARK},b{NODE_MARK}"'}
        if self.waits_for_all:
            ad["ParallelShutdownPolicy"] = '"WAIT_FOR_ALL"'
        own = ({"MinHosts": str(len(job.parts)), "RequestCpus": str(job.cpus)} for job in self.jobs)
        return ClusterSpec(cluster, ad, [JobBlock(proc, 1, ad=each) for proc, each in enumerate(own)])

    def _checkpoint_attributes(self):
        if self.saving == "exit":
            return {"SuccessCheckpointExitCode": str(CHECKPOINT_CODE), "WantFTOnCheckpoint": "true"}
        if self.saving:
            return {"WhenToTransferOutput": '"ON_EXIT_OR_EVICT"', "CheckpointInterval": str(self.interval)}
        return {}

    def _policy_attributes(self):
        ad = dict(self._policy)
        if self.is_limited:
            ad["ConcurrencyLimits"] = '"seat"'
        if self.is_throttled:
            ad["JobMaterializeLimit"] = "1"
        if self.retries:
            success = "" if self.retries_successes else " || ExitCode =?= 0"
            ad |= {
                "JobMaxRetries": str(self.retries),
                "OnExitRemove": f"NumJobCompletions > JobMaxRetries{success}",
            }
        return ad
