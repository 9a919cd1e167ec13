"""A pool spread over hosts, whose jobs write to one shared file, and the checks that it kept its promise."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import htcondor2
import psutil

from tests.faults.journal import overlaps, runs_by_job
from tests.faults.machines import Machine
from tests.faults.waiting import PATIENCE, eventually
from tests.support.hosts import AS_NOBODY, NOBODY
from tests.support.pools import processes_with, write

LEASE = 20
WRITER = Path(__file__).with_name("writer.sh")
# A second's worth, in which a surviving run could not fail to write too.
WRITES_TO_BE_SURE = 5


class Lab:
    """The job log and the results are in the current directory."""

    def __init__(self, switch, net):
        self._switch, self.net = switch, net
        self.shared = net.folder / "shared"
        self._journal = write(self.shared / "journal", mode=0o666)
        self.shared.chmod(0o755)
        self._head = switch.add_host("head")
        self.server = net.start_server(listen=f"{self._head.address}:9619", prefix=self._head.prefix)
        self._join = net.invite()

    def add_machine(self, name, *, cpus=1, privileged=True):
        host = self._switch.add_host(name)
        if not privileged:
            (self.net.folder / name).mkdir(0o700)
            os.chown(self.net.folder / name, NOBODY, NOBODY)
        prefix = host.prefix if privileged else host.prefix + AS_NOBODY
        daemon = self.net.start_worker(name, cpus=cpus, join=self._join, prefix=prefix)
        return Machine(host, self._head, daemon, privileged=privileged)

    def start_server_again(self):
        starts = self.server.said().count("Workers can join")
        self.server.start()
        eventually(lambda: self.server.said().count("Workers can join") > starts, "the scheduler to return")

    def submit(self, lengths, *, lease=LEASE, more=""):
        """One job for each length: seconds, or "long" for a job that runs until `let_finish`."""
        write("lengths", "".join(f"{length}\n" for length in lengths))
        self.count = len(lengths)
        self.cluster = self.server.submit(
            f"""
            executable = {WRITER}
            arguments = {self.shared} $(Process) $(length)
            should_transfer_files = YES
            request_memory = 16
            job_lease_duration = {lease}
            {more}
            queue length from lengths
            """
        )

    def start_long_jobs(self, count=1, *, lease=LEASE):
        self.submit(["long"] * count, lease=lease)
        for job in range(count):
            self.await_event("001", job)
            self.await_run(1, job)

    def let_finish(self, job=None):
        write(self.shared / ("go" if job is None else f"go.{job}"))

    def runs(self):
        return runs_by_job(self._journal.read_text())

    def await_run(self, number, job=0):
        """Waits until the job's run of this number, from 1, has written some more."""

        def writes():
            return sum(run.writes for run in self.runs().get(job, [])[number - 1 :])

        enough = writes() + WRITES_TO_BE_SURE
        eventually(lambda: writes() >= enough, f"run {number} of job {job} to write")

    def processes(self, run=None):
        """The writers of one run, or the processes of all."""
        return processes_with(run.id if run else str(self.shared))

    def events(self):
        """Each entry of the job log as its code, its job and its text."""
        pattern = r"^(\d{3}) \(\d+\.(\d+)\.\d+\) \S+ \S+ (.*?)^\.\.\.$"
        text = Path("job.log").read_text() if Path("job.log").exists() else ""
        return [(code, int(job), words) for code, job, words in re.findall(pattern, text, re.M | re.S)]

    def _terminated(self):
        return {job for code, job, _ in self.events() if code == "005"}

    def story(self, job=0):
        return [code for code, whose, _ in self.events() if whose == job and code not in ("006", "040")]

    def await_event(self, code, job=0, deadline=PATIENCE):
        eventually(lambda: code in self.story(job), f"event {code} of job {job}", deadline)

    def as_htcondor_reads(self, code=None):
        """The entries of the job log, or those with one code, from HTCondor's own reader."""
        with htcondor2.JobEventLog("job.log") as log:
            return [event for event in log.events(stop_after=0) if code in (None, f"{event.type:03d}")]

    def finish(self):
        """Lets all jobs end, and checks that each completed once and never ran twice at once."""
        self.let_finish()
        jobs = range(self.count)
        eventually(lambda: not set(jobs) - self._terminated(), "every job to end", 2 * PATIENCE)
        ads = self.server.settle(self.cluster)
        assert [(ad["ProcId"], ad["JobStatus"], ad.get("ExitCode")) for ad in ads] == [
            (job, 4, 0) for job in jobs
        ]
        assert self.processes() == []
        runs = self.runs()
        assert overlaps(runs) == []
        assert {job: Path(f"result.{job}").read_text().strip() for job in jobs} == {
            job: its_runs[-1].id for job, its_runs in runs.items()
        }
        entries = [(code, job) for code, job, _ in self.events()]
        assert Counter(job for code, job in entries if code == "005") == Counter(jobs)
        assert [(f"{event.type:03d}", event.proc) for event in self.as_htcondor_reads()] == entries
        return runs

    def close(self):
        """Prints what pytest shows after a failure, and ends jobs that have outlived their worker."""
        for daemon in self.net.daemons:
            print(f"--- {daemon.home.name}\n{daemon.said()[-4000:]}")
        self.net.stop()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
