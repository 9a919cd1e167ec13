"""A batch of 1,000 jobs under repeated cuts and kills. FAULT_SEED chooses others, and -s shows figures."""

import itertools
import os
import random
import time
from collections import Counter

import pytest

from tests.faults.waiting import eventually
from tests.support.pools import write

pytestmark = [pytest.mark.lab, pytest.mark.timeout(900)]

SEED = int(os.environ.get("FAULT_SEED", "1"))
# Jobs are released a round at a time, so that every fault meets a busy pool however fast the machine is.
ROUNDS, JOBS_EACH = 10, 100
MACHINES, VICTIMS, CPUS = 5, 3, 8
ROUNDS_PAST_THE_LEASE = (2, 5, 8)
ROUNDS_WITH_A_SCHEDULER_KILL = (1, 5, 7)
SEATS = 3
SEATED, RETRIED = range(1, ROUNDS * JOBS_EACH, 5), range(3, ROUNDS * JOBS_EACH, 10)
POLICY = """
    hold = true
    residue = $(Process) % 5
    concurrency_limits = seat$INT(residue)
    on_exit_remove = ProcId % 10 != 3 || NumJobCompletions >= 2
"""
# Only the lease frees the jobs of a machine that suffers one of these.
SILENCES = [
    "cut",
    "cut_outbound",
    "cut_inbound",
    "stop_worker",
    "stop_worker+cut",
    "stop_keeper+cut",
    "cut+kill_keeper",
    "cut+kill_worker",
    "kill_both",
]
FAULTS = [*SILENCES, "stop_keeper", "kill_keeper", "kill_worker", "reboot"]


def deck(faults, chance):
    """Deals every fault before it repeats one."""
    return itertools.chain.from_iterable(chance.sample(faults, len(faults)) for _ in itertools.count())


def await_starts(lab, jobs, count):
    eventually(lambda: len(lab.runs().keys() & set(jobs)) >= count, f"{count} of {jobs} to start")


def play_round(lab, number, machines, faults):
    """Strikes the first machines. The first job of each round is long, and runs to the end of the test."""
    jobs = range(number * JOBS_EACH, (number + 1) * JOBS_EACH)
    lab.server.run("release", "-constraint", f"JobStatus == 5 && ProcId < {jobs.stop}")
    await_starts(lab, jobs, JOBS_EACH // 4)
    long_jobs = {job: runs for job, runs in lab.runs().items() if job % JOBS_EACH == 0}
    if number in ROUNDS_PAST_THE_LEASE:
        # Only a long job would still be writing when it is started again.
        hosts = Counter(runs[-1].host for runs in long_jobs.values())
        machines = sorted(machines, key=lambda machine: -hosts[machine.name])
    victims = {machine.name: machine for machine in machines[:VICTIMS]}
    for machine, fault in zip(victims.values(), faults, strict=False):
        print(f"round {number}: {fault} on {machine.name}")
        machine.suffer(fault)
    if number in ROUNDS_WITH_A_SCHEDULER_KILL:
        lab.server.kill()
        lab.start_server_again()
    await_starts(lab, jobs, JOBS_EACH // 2)
    if number in ROUNDS_PAST_THE_LEASE:
        for job, runs in long_jobs.items():
            if runs[-1].host in victims:
                lab.await_run(len(runs) + 1, job)
    for machine in victims.values():
        machine.mend()


def most_at_once(runs):
    return max(sum(other.first <= run.first <= other.last for other in runs) for run in runs)


def test_a_thousand_jobs_each_complete_once_and_never_overlap(lab):
    began, chance = time.monotonic(), random.Random(SEED)
    write(lab.server.home / "config", f"SEAT1_LIMIT = {SEATS}\n")
    lab.server.run("reconfig")
    machines = [lab.add_machine(f"m{number}", cpus=CPUS) for number in range(MACHINES)]
    lengths = [chance.choice([0, 0.2, 0.5, 1]) for _ in range(ROUNDS * JOBS_EACH)]
    lengths[::JOBS_EACH] = ["long"] * ROUNDS
    lab.submit(lengths, more=POLICY)
    silences, faults = deck(SILENCES, chance), deck(FAULTS, chance)
    for number in range(ROUNDS):
        dealt = silences if number in ROUNDS_PAST_THE_LEASE else faults
        play_round(lab, number, chance.sample(machines, MACHINES), dealt)

    runs = lab.finish()

    reasons = [event["Reason"] for event in lab.as_htcondor_reads("024")]
    expired = sum("ran out" in reason for reason in reasons)
    repeated = [job for job, its_runs in runs.items() if len(its_runs) > 1 + (job in RETRIED)]
    codes = Counter(code for code, _, _ in lab.events())
    print(
        f"seed {SEED}: {len(runs)} jobs, {sum(map(len, runs.values()))} runs, {len(repeated)} jobs rerun, "
        f"{codes['022']} disconnections, {codes['023']} reconnections, {codes['004']} evictions, "
        f"{expired} leases run out, 0 overlaps, 0 lost, {time.monotonic() - began:.0f} s"
    )
    assert len(runs) == 1000
    assert most_at_once([run for job in SEATED for run in runs[job]]) == SEATS
    retries = [job for code, job, words in lab.events() if code == "004" and "OnExitRemove" in words]
    assert sorted(retries) == list(RETRIED)
    assert all(len(runs[job]) >= 2 for job in RETRIED)
    assert expired >= len(ROUNDS_PAST_THE_LEASE)
    assert codes["023"] and any(job % JOBS_EACH for job in repeated)
