"""What the dashboard is told, on a bench."""

import asyncio

import pytest

from kuntur.core.clock import Now
from kuntur.core.job import Cluster, Job
from kuntur.core.state import Caller
from kuntur.core.views import batches, jobs, machines, overview, rows, watching
from kuntur.core.views.histograms import SECONDS, histogram
from kuntur.protocol import job_views, views
from kuntur.protocol.courier import Activity, Cargo, Moving, Saved
from kuntur.protocol.link import Stall
from kuntur.protocol.views import Counts
from kuntur.protocol.watching import WatchQuery
from kuntur.scheduler import archive
from tests.core.bench import ids


def finish(work):
    """The result, and how often the work paused."""
    pauses = 0
    while True:
        try:
            next(work)
            pauses += 1
        except StopIteration as end:
            return end.value, pauses


def look(stage):
    stage.state.chronicle.sample(stage.state.machines.values(), 0, stage.now)
    return finish(overview.overview(stage.state, views.OverviewQuery()))


def batch(stage, number, **query):
    query, cluster = views.BatchQuery(number, **query), stage.state.queue.clusters[number]
    following = stage.store.history_from(number, query.start, 1000)
    past = batches.Past(*stage.store.history_sample(number, 1000), following, is_whole=True)
    return finish(batches.batch(stage.state, cluster, rows.queued_batch(stage.state, cluster), query, past))


def report(stage, number, caller="ana"):
    if span := next(stage.state.queue.within(number, 0, 1), None):
        job = stage.state.queue.job(span)
    else:
        job = Job(Cluster(stage.store.cluster(number), "pool"), *stage.store.history_from(number, 0, 1))
    query = job_views.JobReportQuery(number, 0)
    return jobs.report(stage.state, Caller(caller), jobs.alone(job, 0), query, span is not None)


def test_a_million_like_jobs_take_a_few_steps_and_one_row(stage):
    stage.submit(1_000_000)
    stage.act("hold", ids("1"), reason="not now")
    found, pauses = look(stage)
    assert [(each.count, each.sentence) for each in found.held.findings] == [
        (1_000_000, "is held: not now (by user root)")
    ]
    assert pauses < 10 and not found.held.is_sample
    whole, pauses = batch(stage, 1)
    assert [(row.count, row.standing) for row in whole.jobs] == [(1_000_000, "held")] and pauses < 10


def test_causes_that_take_a_look_at_each_job_come_from_a_sample(stage, monkeypatch):
    monkeypatch.setattr(rows, "EXAMINED_MAX", 3)
    for _ in range(5):
        stage.act("hold", ids(str(stage.submit(2))))
    held = look(stage)[0].held
    assert (held.findings[0].count, held.others, held.is_sample) == (6, 4, True)


def test_a_batch_counts_measures_and_pages_its_jobs_in_the_queue_and_out(stage, monkeypatch):
    monkeypatch.setattr(batches, "PAGE_ROWS", 3)
    stage.join(cpus=2)
    stage.submit(10, RequestMemory=200)
    for code in (0, 3):
        stage.wait(10, step=5)
        for run in stage.runs:
            stage.end(run, code=code if run.proc % 2 else 0, resident_kib=50 << 10)
    whole = batch(stage, 1)[0]
    assert whole.row.counts == Counts(done=3, failed=1, running=2, idle=4)
    assert (whole.run_times.median, whole.memory.most, whole.requested) == (10, 50, (200, 200))
    assert whole.failures == [views.Outcome("exited with code 3", 3, 1)]
    assert whole.seconds_left == 30 and not whole.is_sample

    assert ([row.proc for row in whole.jobs], whole.more) == ([0, 1, 2], 3)
    second = batch(stage, 1, start=3)[0]
    assert ([row.standing for row in second.jobs], second.more) == (["failed", "running", "running"], 6)
    assert [row.proc for row in batch(stage, 1, standing="failed")[0].jobs] == [3]


def test_completed_jobs_that_stay_in_the_queue_are_measured_too(stage):
    stage.join()
    stage.submit(3, LeaveJobInQueue="true")
    stage.end(stage.runs[0], code=1)
    stage.finish_all()
    whole = batch(stage, 1)[0]
    assert (whole.row.counts, whole.measured, whole.is_sample) == (Counts(done=2, failed=1), 3, False)


def test_a_finished_batch_keeps_its_count_of_failures_across_a_restart(stage):
    stage.join()
    stage.submit(3)
    stage.end(stage.runs[0], code=1)
    stage.finish_all()
    stage.submit(1, Requirements="false")
    stage.restart()
    assert stage.store.finished_clusters(100, 10) == [(1, 1)]


def test_batches_are_paged_and_sought_and_a_dag_stands_for_its_nodes(stage):
    def listed(**query):
        found = finish(batches.queued(stage.state, views.BatchesQuery(**query)))[0]
        return [row.cluster for row in found.rows], found.more

    stage.submit(JobBatchName='"flow"', DAG_NodesTotal=5, DAG_NodesDone=2, DAG_JobsRunning=9)
    stage.submit(JobBatchName='"flow"', DAGManJobId=1, DAGNodeName='"Plot"')
    stage.submit(owner="bo", Cmd='"/opt/Solver"', DAGManJobId=1)
    stage.submit()
    assert (listed(limit=2), listed(limit=2, before=3)) == (([4, 3], 3), ([1], None))
    assert [listed(text=text)[0] for text in ("solv", "opt", "plot", "bo", "4")] == [[3], [], [2], [3], [4]]
    assert (listed(owner="ana")[0], listed(dag=1)[0]) == ([4, 1], [2])
    assert rows.queued_batch(stage.state, stage.state.queue.clusters[1]).nodes == Counts(done=2, running=3)


def test_a_finished_dag_is_listed_however_many_nodes_come_after_it(stage, monkeypatch):
    monkeypatch.setattr(archive, "SEARCHED_MAX", 2)
    stage.join()
    for parent in (0, 1, 2, 2, 2):
        stage.submit(**{"DAGManJobId": parent} if parent else {})
    stage.finish_all()
    monkeypatch.setattr(archive.Archive, "_off_loop", lambda self, work: asyncio.sleep(0, work()))
    found = asyncio.run(archive.Archive(stage.store, "pool").finished(views.BatchesQuery(finished=True)))
    assert ([row.cluster for row in found.rows], found.more) == ([1], 4)


def test_only_so_many_kinds_of_job_are_tried_on_the_machines(stage, monkeypatch):
    monkeypatch.setattr(rows, "TRIED_KINDS_MAX", 3)
    stage.join()
    stage.submit(5, RequestMemory=[10**6 * n for n in range(1, 6)])
    watched = finish(watching.queued(stage.state, WatchQuery(["ana"], [], [])))[0]
    assert (look(stage)[0].unmatched, watched.unmatched) == (3, 3)


@pytest.mark.parametrize(("text", "shown"), [("-c exit' '1", "-c 'exit 1'"), ("it's", "it's")])
def test_arguments_are_shown_as_one_would_type_them(stage, text, shown):
    assert report(stage, stage.submit(Arguments=f'"{text}"')).row.detail == shown


def test_a_start_that_is_deferred_beyond_the_calendar_is_told(stage):
    number = stage.submit(DeferralTime=1798228281000)
    assert "due to start at Unix time 1798228281000" in report(stage, number).finding.sentence


def test_a_timeline_has_runs_checkpoints_and_disconnections_even_in_the_history(stage):
    machine = stage.join()
    stage.submit(ShouldTransferFiles='"YES"', Environment='"KEY=secret"')
    (run,), began = stage.runs, stage.now.wall
    stage.wait(4)
    stage.execute(run)
    stage.wait(6)
    stage.hear(Saved(run.id, 1, 2048))
    stage.leave(machine)
    stage.wait(5)
    stage.join()  # It comes back without the run.
    (run,) = stage.runs
    stage.wait(3)
    stage.execute(run)
    stage.wait(70, step=5)
    stage.exit(run)
    stage.wait(6)
    stage.deliver(run)

    told = report(stage, 1)
    first, second = (
        [(each.kind, each.start - began, each.end - began) for each in bar.stretches] for bar in told.runs
    )
    assert first == [("running", 0, 11), ("lost", 11, 15), ("disconnected", 10, 15)]
    assert second == [("inputs", 15, 18), ("running", 18, 88), ("outputs", 88, 94)]
    assert told.runs[0].checkpoints == [began + 10]
    assert [each.text.split()[0].strip(":") for each in told.happenings] == [
        *("Submitted", "Run", "Checkpoint", "Disconnected", "Reconnected", "Run"),
        *("Run", "Inputs", "Outputs", "It"),
    ]
    assert "secret" in repr(told) and "secret" not in repr(report(stage, 1, caller="bo"))


def test_marks_are_bounded(stage):
    stage.submit()
    for _ in range(30):
        stage.act("hold", ids("1"))
        stage.act("release", ids("1"))
    assert len(stage.state.queue.at_or_after(1, 0).marks) == 20


def test_the_overview_has_silent_machines_stuck_mounts_transfers_and_shares(stage):
    gone = stage.join("gone", cpus=2)
    stage.submit(1, RequestCpus=2, ShouldTransferFiles='"YES"')
    stage.submit(3, owner="bo", RequestMemory=1 << 30)
    stage.join("spare")
    assert look(stage)[0].troubled == []
    stage.leave(gone)
    stall = Stall(b"/nfs/a/\xff", b"/nfs", 7)
    stage.hear(Activity([Moving(stage.runs[0].id, False, Cargo.FILES, 5, 9)], {"bo": [stall], "cy": [stall]}))
    found = look(stage)[0]
    assert [(row.name, row.state, row.jobs) for row in found.troubled] == [("gone", "silent", 1)]
    assert found.stuck == [views.StuckMount("/nfs", "", stage.now.wall - 7)]
    assert [(each.what, each.done) for each in found.transfers] == [("inputs", 5)]
    assert [(user.name, user.cores, user.counts.idle) for user in found.users] == [
        ("ana", 2, 0),
        ("bo", 0, 3),
    ]
    assert (found.unmatched, found.unmatched_cluster, found.cores) == (3, 2, views.Amount(2, 3))


def test_a_machines_like_failures_share_an_entry_and_outlast_it(stage):
    machine = stage.join()
    look(stage)
    stage.submit(3)
    while stage.runs:
        stage.end(stage.runs[0], code=2)
    stage.leave(machine)
    look(stage)
    stage.wait(15, step=5)
    assert not stage.state.machines
    told = machines.report(stage.state, views.MachineReportQuery("node"))
    assert [(each.text.split(":")[0], each.count) for each in told.incidents] == [
        ("Out of touch", 1),
        ("The job exited with code 2", 3),
        ("Connected", 1),
    ]
    assert (told.row.state, told.row.failures) == ("silent", 4)


def test_the_series_is_bounded_and_averages(stage):
    now, chronicle = stage.now, stage.state.chronicle
    for second in range(1200):
        stage.state.now = Now(now.wall + second, now.steady + second)
        chronicle.sample([], second % 5, stage.state.now)
    assert [len(steps) for steps in chronicle.series.values()] == [180, 20, 3, 1]
    assert {point.idle for point in overview.series(stage.state, "15m").points} == {2}
    assert overview.series(stage.state, None).period == "3h"


@pytest.mark.parametrize("values", [[0], [0.003, 0.2], [59, 60, 61], [1, 1e9]])
def test_a_histogram_holds_every_value_in_few_bars(values):
    found = histogram(values, SECONDS)
    assert sum(found.bars) == len(values) and len(found.bars) <= 24 and found.edges[-1] > max(values)
