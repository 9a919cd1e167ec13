from kuntur.core import leases, scheduler
from kuntur.core.clock import Now
from kuntur.protocol.link import TEXT_LENGTH_MAX, Cause, Ended, Hold
from tests.core.bench import ids


def test_time_in_which_the_scheduler_stood_still_is_not_held_against_a_worker(bench):
    bench.submit(JobLeaseDuration=20)
    machine = bench.join()
    bench.now = Now(bench.now.wall + 60, bench.now.steady + 60)
    scheduler.handle(bench.state, leases.Stalled(55), bench.now)
    bench.drain()
    assert machine.link is not None and len(bench.runs) == 1

    bench.now = Now(bench.now.wall + 16, bench.now.steady + 16)
    bench.drain()
    assert machine.link is None and bench.runs == []


def test_the_longest_reason_that_a_worker_can_give_survives_a_restart(bench):
    bench.submit()
    machine = bench.join()
    hold = Hold("x" * TEXT_LENGTH_MAX, 6)
    bench._report(machine.link, Ended(bench.runs[0].id, Cause.COULD_NOT_START, hold=hold))
    bench.restart()
    assert bench.ads(ids("1.0"))[0]["HoldReasonCode"] == "6"
