"""Jobs that need a file system that does not answer."""

from kuntur.classad.engine import UNDEFINED
from kuntur.core.scheduler import CourierStarted
from kuntur.protocol import link
from kuntur.protocol.courier import Activity
from kuntur.protocol.link import Cause, Stall
from tests.core.bench import ids

SICK = {"Iwd": '"/nfs/a/work"', "ShouldTransferFiles": '"YES"'}


def courier_says(stage, *stalls):
    stage.hear(Activity([], {"ana": list(stalls)}))


def test_jobs_on_a_stuck_mount_give_way_and_come_back_with_it(stage):
    stage.join()
    stage.submit(1_000_000, **SICK)
    stage.submit(Iwd='"/nfs/ab"')
    courier_says(stage, Stall(b"/nfs/a/work/in", b"/nfs/a", 3, run=1))
    assert stage.sent(link.Stop) == [link.Stop(1, gently=False)]
    stage.fail(stage.runs[0], Cause.STOPPED)
    assert stage.started == ["1.0", "2.0"]
    assert stage.values("1.999999", "StuckPath", "StuckSince") == [("/nfs/a/work/in", stage.now.wall - 3)]
    assert stage.values("2", "StuckPath") == [UNDEFINED]
    stage.exit(stage.runs[0])
    assert (stage.runs, len(list(stage.state.queue.spans()))) == ([], 2)
    courier_says(stage)

    assert stage.started[2:] == ["1.0"]


def test_only_the_jobs_of_a_sweep_that_use_the_mount_wait(stage):
    courier_says(stage, Stall(b"/nfs/a/x", b"/nfs/a", 3))
    stage.submit(6, TransferInput=['"/nfs/a/1"', '"/nfs/a/2"', '"/data/3"'])
    stage.submit(owner="ben", **SICK)
    stage.join(cpus=8)

    assert sorted(stage.started) == ["1.2", "1.5", "2.0"]
    assert stage.values("1", "StuckPath") == ["/nfs/a/x", "/nfs/a/x", UNDEFINED] * 2


def test_a_job_that_reached_the_mount_through_a_link_does_not_go_round(stage):
    stage.join()
    stage.submit(Iwd='"/home/ana/link"', ShouldTransferFiles='"YES"')
    courier_says(stage, Stall(b"/nfs/a/in", b"/nfs/a", 3, run=1))
    stage.fail(stage.runs[0], Cause.STOPPED)
    stage.wait(20)
    assert stage.values("1", "JobStatus", "StuckPath") == [(1, "/nfs/a/in")]
    stage.hear(CourierStarted())

    assert stage.started == ["1.0", "1.0"]


def test_a_stuck_log_is_named_and_delays_nothing(stage):
    courier_says(stage, Stall(b"/nfs/a/job.log", b"/nfs/a", 3))
    stage.join()
    stage.submit(UserLog='"/nfs/a/job.log"')

    assert stage.values("1", "JobStatus", "StuckPath") == [(2, "/nfs/a/job.log")]


def test_a_start_that_cannot_die_lends_its_slot_but_the_job_does_not_start_twice(stage):
    machine = stage.join()
    stage.submit(2, Iwd='"/nfs/a/work"')
    stage.submit()
    doomed = [Stall(b"/nfs/a/work", b"/nfs/a", 3, run=1, doomed=True)]
    stage.wait(2, doomed)
    assert stage.started == ["1.0", "2.0"]
    stage.exit(stage.runs[1])
    stage.wait(2)
    assert stage.started == ["1.0", "2.0", "1.1"]
    stage.fail(stage.runs[0], Cause.STALLED)

    assert (machine.taken.cpus, stage.values("1", "JobStatus")) == (1, [1, 2])


def test_a_removed_job_that_cannot_die_leaves_the_queue_and_keeps_its_slot(stage):
    machine = stage.join()
    stage.submit()
    stage.execute(stage.runs[0])
    stage.act("remove", ids("1"))
    stage.wait(2, [Stall(b"/nfs/a/f", b"/nfs/a", 30, run=1)])
    assert stage.values("1", "JobStatus", "StuckPath") == [(3, "/nfs/a/f")]
    stage.wait(1, [Stall(b"/nfs/a/f", b"/nfs/a", 30, run=1, doomed=True)])

    assert (stage.values("1", "JobStatus"), machine.taken.cpus) == ([], 1)
