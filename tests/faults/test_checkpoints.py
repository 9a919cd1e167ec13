"""A machine that dies costs a job one checkpoint interval, and never leaves it a torn dump."""

import os
import sys
from pathlib import Path

import pytest

from tests.access.people import Person, account
from tests.faults.waiting import eventually
from tests.support.pools import write

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]

DUMPER = Path(__file__).with_name("dumper.py")
STYLES = ("atomic", "held", "pieces")


def noted(shared, style, word):
    lines = (line.split() for line in (shared / "journal").read_text().splitlines())
    return [int(line[2]) for line in lines if line[:2] == [style, word]]


def submit_dumpers(user, shared, python, program):
    return user.submit(f"""
        executable = {python}
        transfer_executable = false
        transfer_input_files = {program}
        arguments = dumper.py $(style) {shared}
        error = $(style).err
        should_transfer_files = YES
        transfer_checkpoint_files = dump
        checkpoint_interval = 3
        request_memory = 64
        request_disk = 10M
        job_lease_duration = 20
        queue style in {" ".join(STYLES)}
    """)


def outlive_a_checkpoint(user, shared):
    """Returns the steps that the jobs had reached before a checkpoint of each that has since been kept."""

    def counts():
        return [ad["NumCkpts"] for ad in user.ads("q")]

    eventually(lambda: all(noted(shared, style, "wrote") for style in STYLES), "the first dumps")
    reached, before = [noted(shared, style, "wrote")[-1] for style in STYLES], counts()
    # The next one may have been on its way already.
    eventually(
        lambda: all(now >= then + 2 for now, then in zip(counts(), before, strict=True)), "checkpoints"
    )
    return reached


def check_resumed(user, cluster, shared, reached):
    def first_words():
        return [noted(shared, style, "resumed") + noted(shared, style, "torn") for style in STYLES]

    eventually(lambda: all(first_words()), "the jobs to start again")
    assert "torn" not in (shared / "journal").read_text()
    assert all(step >= least for (step,), least in zip(first_words(), reached, strict=True))
    write(shared / "go")
    assert [ad.get("ExitCode") for ad in user.settle(cluster)] == [0, 0, 0]


def test_jobs_resume_elsewhere_after_a_power_cut(lab):
    machine = lab.add_machine("a", cpus=3)
    cluster = submit_dumpers(lab.server, lab.shared, sys.executable, DUMPER)
    reached = outlive_a_checkpoint(lab.server, lab.shared)
    machine.reboot()
    lab.add_machine("b", cpus=3)

    check_resumed(lab.server, cluster, lab.shared, reached)
    assert Path("dump").stat().st_size == 1_000_000


def test_jobs_under_slot_accounts_resume_after_their_worker_is_killed(net):
    shared = write(net.folder / "shared/journal", mode=0o666).parent
    shared.chmod(0o755)
    net.start_server("--multi-user")
    worker = net.start_worker("far", cpus=3, env={"_CONDOR_UID_DOMAIN": "elsewhere"})
    with account() as name:
        owner = Person(name, net)
        program = owner.write("dumper.py", DUMPER.read_text())
        cluster = submit_dumpers(owner, shared, "/usr/bin/python3", program)
        reached = outlive_a_checkpoint(owner, shared)
        owners = {path.stat().st_uid for path in (worker.home / "execute").glob("dir_*_snapshots")}
        assert len(owners) == 3 and 0 not in owners
        worker.kill()
        worker.argv = ["worker", "--cpus", "3"]
        worker.start()

        check_resumed(owner, cluster, shared, reached)
        eventually(
            lambda: not {"dir_", "old_"} & {name[:4] for name in os.listdir(worker.home / "execute")},
            "tidying",
        )
        net.stop()
