"""Each thing that is counted moves its metric, by the right amount."""

import sys

import pytest

from kuntur.core import credentials
from kuntur.core.clock import Now
from kuntur.core.state import Caller
from kuntur.errors import KunturError
from kuntur.protocol import link
from kuntur.protocol.access import Issue
from kuntur.protocol.courier import Activity, Cargo, LogWritten, Moved, Moving, Saved
from kuntur.protocol.link import Cause, Hold, Stall
from kuntur.scheduler import metrics
from tests.core.bench import ids
from tests.core.stage import LOGGED
from tests.monitoring.scraping import parse


def read(stage, *names):
    samples = parse(metrics.render(stage.state).decode())
    return [samples[name] for name in names]


def work(stage):
    return read(stage, "compute_core_seconds_total kept", "compute_core_seconds_total lost")


def pass_in_silence(stage, seconds):
    stage.now = Now(stage.now.wall + seconds, stage.now.steady + seconds)
    stage.settle()


def test_jobs_cores_and_machines(stage):
    stage.join("a", cpus=5)
    stage.submit(10, RequestCpus=2)
    stage.submit(7, JobMaterializeLimit=2, Requirements="false")
    stage.act("hold", ids("1.9"))
    stage.settle()
    assert read(stage, "jobs running", "jobs held", "jobs idle", "jobs unmaterialized") == [2, 1, 9, 5]
    assert read(stage, "cores used", "cores free", "machines ready", "machines silent") == [4, 1, 1, 0]

    stage.leave(stage.state.machines["a"])
    assert read(stage, "cores used", "cores free", "machines ready", "machines silent") == [4, 0, 0, 1]


def test_a_machine_that_dies_idle_is_silent_for_an_hour(stage):
    machine = stage.join()
    stage.state.chronicle.sample([machine], 0, stage.now)
    stage.leave(machine)
    for seconds, silent in ((0, 1), (60, 1), (3600, 0)):
        pass_in_silence(stage, seconds)
        assert read(stage, "machines silent") == [silent]


def test_the_wait_for_a_machine_and_the_wait_for_the_program(stage):
    stage.submit()
    stage.wait(45, step=15)
    stage.join()
    stage.wait(3)
    stage.execute(stage.runs[0])
    stage.execute(stage.runs[0])

    buckets = ("sum", "count", "bucket 10.0", "bucket 60.0")
    assert read(stage, *(f"queue_wait_seconds_{name}" for name in buckets)) == [45, 1, 0, 1]
    buckets = ("sum", "count", "bucket 2.5", "bucket 10.0", "bucket +Inf")
    assert read(stage, *(f"start_latency_seconds_{name}" for name in buckets)) == [3, 1, 0, 1, 1]


def test_work_is_kept_up_to_the_last_checkpoint_and_in_a_result(stage):
    stage.join(cpus=2)
    stage.submit(RequestCpus=2, ShouldTransferFiles='"YES"')
    stage.execute(stage.runs[0])
    stage.wait(9)
    stage.hear(Saved(stage.runs[0].id, 1, 10))
    stage.wait(6)
    stage.fail(stage.runs[0], Cause.KEEPER_LOST)
    # A checkpoint's time is in whole seconds, and counts to the end of its second.
    assert work(stage) == [20, 10]

    stage.wait(4)
    stage.exit(stage.runs[0])
    stage.deliver(stage.runs[0])
    assert work(stage) == [28, 10]


def test_a_gang_counts_all_its_nodes(stage):
    machine = stage.join(cpus=3)
    stage.submit(JobUniverse=11, MinHosts=3)
    stage.settle()
    for run in stage.runs:
        stage.tell(machine, link.Ready(run.id))
    stage.wait(5)
    for run in stage.runs:
        stage.exit(run)

    assert work(stage) == [15, 0]


def test_results_that_never_come_home_are_lost(stage):
    machine = stage.join()
    stage.submit(ShouldTransferFiles='"YES"')
    stage.wait(5)
    stage.exit(run := stage.runs[0])
    stage.tell(machine, link.DeliveryFailed(run.id, 1, Hold("full", 12)))
    assert work(stage) == [0, 0]

    stage.tell(machine, link.Renew(0.0, []))
    assert work(stage) == [0, 5]


def test_a_lease_expires_once_whichever_side_notices(stage):
    stage.join(cpus=2)
    stage.submit(2, JobLeaseDuration=30)
    first = stage.runs[0]
    stage.fail(first, Cause.LEASE_EXPIRED)
    stage.fail(first, Cause.LEASE_EXPIRED)
    assert read(stage, "lease_expiries_total") == [1]

    pass_in_silence(stage, 29)
    assert read(stage, "lease_expiries_total") == [1]
    pass_in_silence(stage, 2)
    assert (read(stage, "lease_expiries_total"), work(stage)) == ([3], [0, 62])


def test_transfers_and_stuck_mounts(stage):
    moving = [Moving(1, True, Cargo.FILES, 5, 9), *(Moving(n, True, Cargo.FILES, 0, 9, True) for n in (2, 3))]
    stalls = [Stall(b"/nfs/a/1", b"/nfs/a", 3), Stall(b"/nfs/a/2", b"/nfs/a", 3)]
    stage.join()
    stage.wait(1, stalls)
    for _ in range(2):
        stage.hear(Activity(moving, {"ana": stalls, "ben": stalls}, [Moved(True, Cargo.CHECKPOINT, 50)]))
    names = ("transfers out moving", "transfers out queued", "stuck_lanes", "stuck_worker_mounts")
    assert read(stage, *names, "transfer_bytes_total checkpoint out") == [1, 2, 2, 1, 100]

    stage.hear(Activity([], {}))
    stage.wait(1)
    assert read(stage, *names, "transfer_bytes_total checkpoint out") == [0, 0, 0, 0, 100]


def test_the_backlog_of_a_log_that_fails(stage):
    names = ("log_backlog_entries", "stuck_logs")
    stage.submit(**LOGGED)
    stage.submit(**LOGGED)
    stage.hear(LogWritten("ana", b"/data/job.log", 0, "No space left"))
    assert read(stage, *names) == [2, 1]

    stage.restart()
    assert read(stage, *names) == [2, 0]


def test_only_an_administrator_gets_a_token_for_metrics_and_it_is_no_users(stage):
    request, random = Issue("monitor", 60), bytes(credentials.RANDOM_BYTES)
    with pytest.raises(KunturError, match="administrator"):
        credentials.issue(stage.state, Caller("ana"), request, random)
    token = credentials.issue(stage.state, Caller("ana", is_admin=True), request, random)
    stage.drain()
    stage.restart()

    assert not credentials.find(stage.state, token, "monitor").is_admin
    assert credentials.find(stage.state, token, "user") is None


def test_a_scrape_takes_as_many_steps_with_a_million_jobs_and_a_thousand_logs(stage):
    def steps():
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            list(metrics._Pool(stage.state).collect())
        finally:
            sys.setprofile(None)
        return len(calls)

    stage.submit()
    few = [steps(), steps()][-1]
    stage.submit(1_000_000)
    stage.submit(1000, UserLog=[f'"/data/{number}.log"' for number in range(1000)])

    # The garbage collector's callbacks may add a few. A step for each log would still show.
    assert steps() < few + 500
    assert read(stage, "jobs idle", "log_backlog_entries") == [1_001_001, 1000]
