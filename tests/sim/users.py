"""The users: what they submit, what they were told, and what they do to their jobs."""

from kuntur.core import actions, admission
from kuntur.core.selection import Selector, walk
from kuntur.core.state import Caller
from kuntur.protocol.api import Act, Acted, JobId, Reserve, Selection, Submit
from kuntur.protocol.jobs import PROC_MARK, ClusterSpec, Column, JobBlock, Status

RETRY_SECONDS = 3.0
ADMIN = Caller("admin", is_admin=True)
# What an output holds that was there before its job was submitted.
STALE = -1


class Job:
    """A job as its owner thinks of it, whatever number the scheduler gives it. `log` is its events."""

    def __init__(self, world, submission, proc):
        self.submission = submission
        self.proc = proc
        self.name = f"{submission.key}.{proc}"
        self.seconds = world.rng.choice((0.01, 0.2, 0.5, 1.5, 2.0)) * world.plan.lease * world.rng.random()
        self.ignores_sigterm = world.chance(0.3)
        self.forgets_an_output = world.chance(0.1)
        self.names = [b"a%d" % proc, b"b%d" % proc] if submission.transfers else []
        self.paths = [b"/%s/%s" % (submission.key.encode(), name) for name in self.names]
        if world.chance(0.5):
            world.files.outputs |= dict.fromkeys(self.paths, STALE)
        self.processes = []
        self.log = []
        self.asked = set()

    def duration(self, world):
        """Long jobs make the storm dangerous. After it they would only cost time."""
        return self.seconds if world.is_stormy else min(self.seconds, 1.0)

    def write_outputs(self, world, run):
        if self.forgets_an_output and self.names:
            self.forgets_an_output = False
            world.excuse(run, "it did not write an output")
            return self.names[:1]
        return self.names


class Submission:
    def __init__(self, world, key):
        rng = world.rng
        self._world = world
        self.key = key
        self.caller = Caller(rng.choice(("one", "two")))
        self.transfers = world.chance(0.6)
        self.cpus = rng.choice((1, 1, min(2, max(host.capacity.cpus for host in world.hosts))))
        self.memory = rng.choice((100, 100, 400))
        self.log = rng.choice(("/shared.log", "own.log"))
        self.jobs = [Job(world, self, proc) for proc in range(rng.randint(1, 3))]
        self.cluster = None
        self.is_acknowledged = False

    def _spec(self, cluster):
        ad = {
            "Iwd": f'"/{self.key}"',
            "UserLog": f'"{self.log}"',
            "SubmitEventNotes": f'"{self.key}"',
            "JobLeaseDuration": str(self._world.plan.lease),
            "RequestCpus": str(self.cpus),
            "RequestMemory": str(self.memory),
            "ShouldTransferFiles": '"YES"' if self.transfers else '"NO"',
        }
        outputs = {"TransferOutput": Column([f'"a{PROC_MARK},b{PROC_MARK}"'])}
        return ClusterSpec(cluster, ad, [JobBlock(0, len(self.jobs), columns=outputs)])

    def insist(self):
        if not self.is_acknowledged:
            self.send()
            self._world.after(RETRY_SECONDS, self.insist)

    def send(self):
        def reserve(state):
            return admission.reserve(state, self.caller, Reserve(self.key))

        self._world.scheduler.request(reserve, self._on_reserved)

    def _on_reserved(self, cluster):
        def submit(state):
            self._world.delicate(None, None)
            admission.submit(state, self.caller, Submit(self.key, [self._spec(cluster)]))

        self.cluster = cluster
        self._world.scheduler.request(submit, self._on_submitted)

    def _on_submitted(self, _):
        self._world.say("user", "was told that", self.key, "is cluster", self.cluster)
        self.is_acknowledged = True


class Users:
    def __init__(self, world):
        self._world = world
        keys = "ABCDEFGH"[: world.plan.submissions]
        self.submissions = {key: Submission(world, key) for key in keys}
        self.jobs = [job for submission in self.submissions.values() for job in submission.jobs]
        for index, submission in enumerate(self.submissions.values()):
            world.after(world.rng.uniform(0, world.plan.storm / 2) if index else 0.0, submission.insist)
        self._by_cluster = {}

    def job_in(self, ad):
        return self.submissions[ad["SubmitEventNotes"].strip('"')].jobs[int(ad["ProcId"])]

    def job_logged(self, entry, proc):
        if key := getattr(entry.event, "log_notes", None):
            self._by_cluster[entry.cluster] = self.submissions[key]
        return self._by_cluster[entry.cluster].jobs[proc]

    def act(self, action, job, whole_cluster=False):
        submission = job.submission
        if submission.cluster is not None:
            for target in submission.jobs if whole_cluster else [job]:
                target.asked.add(action)
            self._request(action, Selection([JobId(submission.cluster, None if whole_cluster else job.proc)]))

    def release_all(self):
        if self._world.scheduler.state.queue.totals[Status.HELD]:
            self._request("release", Selection())

    def _request(self, action, selection):
        world = self._world

        def decide(state):
            tally = Acted()
            for job, ranges in walk(state.queue, Selector(selection, state.now.wall)):
                run, done = job.run, tally.done
                phase, is_alive = (run.phase.value, run.may_be_alive) if run else ("not running", False)
                if ranges:
                    actions.act(state, ADMIN, Act(action, selection), job, ranges, tally)
                if tally.done > done:
                    world.note("user", f"{action} of a job that is {phase}", job.cluster.id, ranges)
                    if is_alive and action != "release":
                        world.excuse(run.id, "its owner stopped it")

        world.scheduler.request(decide, lambda _: None)
