"""Outages far shorter than the lease: what the pool notices, and what it tells the user."""

import re
import time
from pathlib import Path

import pytest

from tests.faults.waiting import eventually

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]

DEFAULT_LEASE = 2400
# TCP alone would take a quarter of an hour.
NOTICE_DEADLINE = 40


@pytest.mark.parametrize("fault", ["cut", "cut_outbound", "cut_inbound"])
def test_a_silent_link_is_noticed_by_both_sides_and_interrupts_nothing(lab, fault):
    machine = lab.add_machine("a", cpus=2)
    submitted = time.time()
    lab.start_long_jobs(2, lease=DEFAULT_LEASE)
    machine.suffer(fault)
    cut = time.time()
    lab.let_finish(1)
    # Where the scheduler's packets still arrive, it may be the first to hang up.
    notice = "Trying again" if fault == "cut_outbound" else "The scheduler has been silent"
    eventually(lambda: notice in machine.daemon.said(), "the worker to notice", NOTICE_DEADLINE)
    lab.await_event("022", 0, NOTICE_DEADLINE)
    noticed = time.time()
    eventually(lambda: not lab.processes(lab.runs()[1][0]), "job 1 to end")
    assert not Path("result.1").exists()

    machine.mend()
    lab.await_event("005", 1)
    lab.await_event("023", 0)
    lab.await_run(1, 0)

    assert [len(runs) for runs in lab.finish().values()] == [1, 1]
    assert lab.story(0) == ["000", "001", "022", "023", "005"]
    assert [event["StartdName"][-2:] for event in lab.as_htcondor_reads("023") if event.proc == 0] == ["@a"]
    (reason,) = (event["DisconnectReason"] for event in lab.as_htcondor_reads("022") if event.proc == 0)
    (since,) = re.fullmatch("The worker has been silent since (.*)", reason).groups()
    # While only its replies are lost, the scheduler may go on hearing the worker for a little.
    latest = noticed if fault == "cut_inbound" else (cut + noticed) / 2
    assert int(submitted) <= time.mktime(time.strptime(since, "%Y-%m-%d %H:%M:%S")) <= latest


def test_a_rebooted_machine_frees_its_job_without_waiting_for_the_lease(lab):
    machine = lab.add_machine("a")
    lab.start_long_jobs(lease=DEFAULT_LEASE)
    machine.reboot()
    machine.mend()
    lab.await_run(2)

    assert len(lab.finish()[0]) == 2
    assert lab.story() == ["000", "001", "022", "024", "004", "001", "005"]
    (failure,) = lab.as_htcondor_reads("024")
    assert "The machine rebooted" in failure["Reason"]
