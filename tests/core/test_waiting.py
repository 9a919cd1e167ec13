"""Jobs that are idle on purpose: deferred, on a cron schedule, or not materialized yet."""

from datetime import UTC, datetime

import pytest

from kuntur.classad.engine import TextScope
from kuntur.core import cron
from kuntur.errors import KunturError
from kuntur.protocol import link
from kuntur.protocol.jobs import Status
from tests.core.bench import ids


def test_a_deferred_job_takes_a_slot_when_its_preparation_begins_and_starts_on_time(stage):
    stage.join()
    stage.submit(DeferralTime=int(stage.now.wall) + 20, DeferralPrepTime=5)
    stage.submit()
    assert stage.started == ["2.0"]
    stage.exit(stage.runs[0])
    stage.wait(14)
    assert stage.runs == []
    stage.wait(1)
    assert stage.started == ["2.0", "1.0"]
    stage.sent(link.Start)
    stage.wait(4)
    assert stage.sent(link.Start) == []
    stage.wait(2)

    assert [start.run for start in stage.sent(link.Start)] == [2]


def test_a_million_deferred_jobs_wait_as_one(stage):
    stage.join()
    stage.submit(1_000_000, DeferralTime=int(stage.now.wall) + 10_000)
    stage.wait(2)

    assert (len(list(stage.state.queue.spans())), stage.runs) == (2, [])


@pytest.mark.parametrize(("window", "status"), [(0, 5), (60, 2)])
def test_a_job_that_missed_its_window_is_held(stage, window, status):
    stage.join()
    stage.submit(DeferralTime=int(stage.now.wall) - 30, DeferralWindow=window)

    assert stage.values("1", "JobStatus") == [status]
    assert status == 2 or stage.values("1", "HoldReasonCode") == [20]


def test_a_cron_job_runs_once_at_each_of_its_times(stage):
    stage.join()
    stage.submit(CronMinute='"*/2"', OnExitRemove="false")
    began, starts = stage.now.wall, []
    for _ in range(250):
        stage.wait(1)
        if stage.sent(link.Start):
            starts.append(stage.now.wall - began)
            stage.exit(stage.runs[0])

    assert starts == [121, 241]


def moment(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"CronMinute": '"15,45"'}, "2027-03-10 12:45"),
        ({"CronMinute": "30"}, "2027-03-10 13:30"),
        ({"CronMinute": '"0"', "CronHour": '"2-10/4"'}, "2027-03-11 02:00"),
        ({"CronDayOfWeek": '"7"'}, "2027-03-14 00:00"),
        ({"CronDayOfWeek": '"0"', "CronDayOfMonth": '"12"'}, "2027-03-12 00:00"),
        ({"CronMonth": '"2"', "CronDayOfMonth": '"29"'}, "2028-02-29 00:00"),
    ],
)
def test_the_next_cron_time_is_in_local_time(fields, expected):
    assert (
        cron.next_time(TextScope(fields), moment("2027-03-10 12:30") - 3600, 3600) == moment(expected) - 3600
    )


@pytest.mark.parametrize(
    "fields", [{"CronHour": '"24"'}, {"CronMinute": '"a"'}, {"CronMonth": "2", "CronDayOfMonth": "30"}]
)
def test_a_bad_schedule_is_named(fields):
    with pytest.raises(KunturError, match="cron_"):
        cron.next_time(TextScope(fields), 1_800_000_000, 0)


def test_max_materialize_bounds_the_jobs_in_the_queue(stage):
    stage.join(cpus=4)
    stage.submit(5, JobMaterializeLimit=2)
    assert stage.values("1", "ProcId", "JobStatus") == [(0, 2), (1, 2)]
    assert stage.state.queue.count(1, Status.IDLE) == 3
    for run in stage.runs:
        stage.exit(run)
    assert stage.values("1", "ProcId") == [2, 3]

    assert stage.finish_all() == [f"1.{proc}" for proc in range(5)]
    assert stage.state.queue.clusters == {}


def test_max_idle_keeps_that_many_waiting_across_a_restart(stage):
    stage.submit(1000, JobMaterializeMaxIdle=3)
    stage.restart()
    stage.join(cpus=5, Start="TARGET.Colour isnt 1")
    stage.settle()

    assert stage.values("1", "JobStatus") == [2] * 5 + [1] * 3


def test_hold_pauses_a_cluster_and_remove_reaches_all_of_it(stage):
    stage.submit(10, JobMaterializeMaxIdle=2)
    assert stage.act("hold", ids("1")).done == 2
    stage.join(cpus=4)
    assert (stage.runs, stage.state.queue.count(1, Status.HELD)) == ([], 10)

    assert stage.act("remove", ids("1")).done == 10
    assert (stage.state.queue.clusters, sum(span.count for span in stage.history())) == ({}, 10)
