"""A job never runs twice at once, whatever befalls its machine or its scheduler.

A spare machine stands by, so the job starts again the moment that the scheduler dares to.
"""

import psutil
import pytest

from tests.faults.journal import overlaps
from tests.faults.waiting import eventually

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]

LEASE_RAN_OUT = "lease of 20 s ran out: the worker has been silent since"
KEEPER_LOST = "keeper process died or stopped answering"


def start_on_victim(lab, *, privileged=True, **options):
    victim = lab.add_machine("victim", privileged=privileged)
    lab.start_long_jobs(**options)
    lab.add_machine("spare")
    (first,) = lab.runs()[0]
    assert {process.uids().real == 0 for process in lab.processes(first)} == {privileged}
    return victim, first


def see_it_through(lab, victim, first, cause):
    """Keeps the fault until the second run is under way, which must then outlast the victim's return."""
    lab.await_run(2)
    assert lab.processes(first) == []
    victim.mend()
    eventually(lambda: lab.net.machines() == ["spare", "victim"], "the victim to return")
    lab.await_run(2)

    assert len(lab.finish()[0]) == 2
    assert cause in next(text for code, _, text in lab.events() if code == "004")


@pytest.mark.parametrize(
    ("account", "fault"),
    [
        ("root", "cut"),
        ("root", "cut_outbound"),
        ("root", "cut_inbound"),
        ("root", "stop_worker"),
        ("root", "stop_keeper+cut"),
        ("root", "kill_worker"),
        ("root", "cut+kill_keeper"),
        ("root", "stop_keeper+cut+kill_worker"),
        ("root", "kill_both"),
        ("nobody", "stop_worker+cut"),
        ("nobody", "stop_keeper+cut"),
        ("nobody", "cut+kill_keeper"),
        ("nobody", "stop_keeper+cut+kill_worker"),
    ],
)
def test_a_job_has_ended_by_the_time_that_its_lease_runs_out(lab, account, fault):
    victim, first = start_on_victim(lab, privileged=account == "root")
    victim.suffer(fault)
    see_it_through(lab, victim, first, LEASE_RAN_OUT)

    assert lab.story() == ["000", "001", "022", "024", "004", "001", "005"]
    (failure,) = lab.as_htcondor_reads("024")
    assert LEASE_RAN_OUT in failure["Reason"]
    assert failure["StartdName"] == "slot1_1@victim"


@pytest.mark.parametrize(
    ("account", "fault"), [("root", "stop_keeper"), ("root", "kill_keeper"), ("nobody", "kill_keeper")]
)
def test_a_worker_ends_the_jobs_of_a_lost_keeper_and_starts_another(lab, account, fault):
    victim, first = start_on_victim(lab, privileged=account == "root")
    victim.suffer(fault)
    see_it_through(lab, victim, first, KEEPER_LOST)

    assert lab.story() == ["000", "001", "004", "001", "005"]
    job = 'executable = /bin/true\nrequirements = Machine == "victim"\nqueue'
    assert lab.server.finish(job)["ExitCode"] == 0


def test_a_job_ends_when_its_scheduler_stays_away_for_a_whole_lease(lab):
    victim, first = start_on_victim(lab)
    lab.server.kill()
    eventually(lambda: not lab.processes(first), "the lease to run out")
    assert f"scheduler at {lab.net.address}: Connection refused" in victim.daemon.said()
    lab.start_server_again()

    see_it_through(lab, victim, first, "The worker ended the job when its lease ran out")


def test_a_restarted_scheduler_waits_out_the_lease_of_a_machine_that_it_never_hears(lab):
    victim, first = start_on_victim(lab)
    victim.cut()
    lab.server.kill()
    lab.start_server_again()

    see_it_through(lab, victim, first, LEASE_RAN_OUT)


def test_a_stopped_scheduler_that_wakes_to_stale_renewals_runs_the_job_once_more(lab):
    victim, first = start_on_victim(lab)
    scheduler = psutil.Process(lab.server.child.pid)
    scheduler.suspend()
    eventually(lambda: not lab.processes(first), "the lease to run out")
    scheduler.resume()

    see_it_through(lab, victim, first, "ran out")


def test_without_root_a_job_outlives_both_until_the_next_worker_sweeps_it(lab):
    victim, first = start_on_victim(lab, privileged=False, lease=2400)
    victim.kill_both()
    lab.await_event("022")
    lab.await_run(1)
    assert lab.processes(first)
    victim.mend()

    see_it_through(lab, victim, first, "The worker restarted")


def test_with_both_enforcers_stopped_these_tests_do_see_two_copies(lab):
    """The limit of the promise, and the proof that nothing but Kuntur ends the first run in the others."""
    victim, first = start_on_victim(lab)
    victim.suffer("stop_worker+stop_keeper")
    lab.await_run(2)
    eventually(lambda: overlaps(lab.runs()), "the runs to interleave")
    victim.mend()
    eventually(lambda: not lab.processes(first), "the first run to end")

    assert [(earlier.host, later.host) for earlier, later in overlaps(lab.runs())] == [("victim", "spare")]
