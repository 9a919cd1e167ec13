import pytest

from kuntur.core import worker as core
from kuntur.protocol import keeper, link
from kuntur.protocol.link import Cause, Fate
from kuntur.protocol.transfer import Failed, Interrupted
from tests.core.worker_rig import RUN, Rig

EVICTABLE = {"WhenToTransferOutput": "ON_EXIT_OR_EVICT"}
VACATE = link.Stop(RUN, gently=True)


def numbers(rig):
    return [effect.number for effect in rig.all(core.SendCheckpoint)]


@pytest.mark.parametrize(
    ("job", "copies"),
    [
        (EVICTABLE, [590]),
        ({"CheckpointInterval": 300}, [290]),
        (EVICTABLE | {"CheckpointInterval": 0}, []),
        (EVICTABLE | {"ticket": None}, []),
        ({"CheckpointInterval": 300, "SuccessCheckpointExitCode": 85}, []),
        ({}, []),
    ],
)
def test_which_jobs_are_saved_live_and_only_if_they_have_changed(job, copies):
    rig = Rig().start(**job)
    rig.write(10)
    rig.wait(700)
    assert (rig.copies, numbers(rig), rig.pauses) == (copies, [1] * len(copies), set())


def test_a_busy_dump_is_saved_when_the_interval_is_over():
    rig = Rig().start(CheckpointInterval=20)
    rig.wait(41, lambda: rig.write(10))
    assert rig.copies == [20, 40]


def test_an_open_file_postpones_and_warns_until_it_is_closed():
    rig = Rig().start(CheckpointInterval=20)
    rig.write(10)
    rig.writing = b"dump"
    rig.wait(39)
    assert not rig.last(link.Running).warning
    rig.wait(2)
    assert "dump is open for writing" in rig.last(link.Running).warning
    assert rig.last(core.LookAtFiles).patience and not rig.all(keeper.Pause)
    rig.writing = b""
    rig.wait(0.25)
    assert (numbers(rig), rig.last(link.Running).warning) == ([1], "")


def test_a_file_that_is_opened_just_before_the_pause_is_not_copied():
    rig = Rig().start(CheckpointInterval=20)
    rig.write(10)
    rig.can_pause = False
    rig.wait(10)
    rig.writing = b"dump"
    rig.worker.on_paused(keeper.Paused(RUN, *rig.pauses), rig.now)
    rig.settle()
    assert (rig.copies, rig.pauses) == ([], set())


@pytest.mark.parametrize("order", [{}, {"resumes": True}])
def test_a_dump_that_has_shrunk_and_keeps_changing_waits(order):
    rig = Rig()
    rig.write(100)
    rig.start(CheckpointInterval=20, order=order).wait(11)
    before = len(rig.copies)
    rig.wait(60, lambda: rig.write(40))
    assert len(rig.copies) == before and "smaller than it was" in rig.last(link.Running).warning
    rig.wait(1.25)
    assert len(rig.copies) == before + 1


def test_a_dump_that_is_replaced_whole_may_shrink():
    rig = Rig().start(CheckpointInterval=20)
    rig.write(100)
    rig.wait(11)
    rig.replaced = [b"dump"]
    rig.wait(20, lambda: rig.write(40))
    assert len(rig.copies) == 2


def test_a_listed_file_may_be_late_but_not_lost():
    rig = Rig().start(CheckpointInterval=20)
    rig.absent = [b"dump", b"other"]
    rig.wait(45)
    assert "has not written dump" in rig.last(link.Running).warning
    rig.write(1), rig.write(1, b"other")
    rig.absent = [b"third"]
    rig.wait(1)
    del rig.files[b"dump"]
    rig.absent = [b"dump"]
    rig.wait(45)
    assert len(rig.copies) == 1 and "is missing" in rig.last(link.Running).warning


@pytest.mark.parametrize("trouble", [{"can_pause": False}, {"copy_failure": "dump cannot be copied."}])
def test_a_snapshot_that_fails_lets_the_job_go_on_and_sends_nothing(trouble):
    rig = Rig().start(CheckpointInterval=20)
    rig.write(1)
    vars(rig).update(trouble)
    rig.wait(47)
    assert (numbers(rig), rig.pauses) == ([], set()) and "cannot be" in rig.last(link.Running).warning


def test_a_look_that_hangs_is_not_repeated_and_holds_up_no_eviction():
    rig = Rig().start(CheckpointInterval=20)
    rig.can_look = False
    rig.wait(100)
    assert "hung file system" in rig.last(link.Running).warning
    rig.order(VACATE)
    rig.wait(6)
    rig.gone(0, interrupted=True)
    rig.wait(70)
    assert len(rig.all(core.LookAtFiles)) == 1 and rig.last(link.Ended).cause is Cause.STOPPED


def test_each_request_gets_one_checkpoint_even_if_nothing_has_changed():
    rig = Rig().start()
    rig.write(1)
    for request in (1, 1, 2, 2):
        rig.wait(5)
        rig.order(link.TakeCheckpoint(RUN, request))
    assert numbers(rig) == [1, 2] and rig.last(core.CopyFiles).unchanged == [b"dump"]


def test_a_checkpoint_is_sent_again_until_it_is_kept_or_fails_for_good():
    rig = Rig().start(CheckpointInterval=100)
    rig.keeps = False
    rig.write(1)
    rig.wait(91)
    for failure in (Interrupted("cut"), None, Failed(link.Hold("The spool is full", 12))):
        rig.sent(failure)
        rig.wait(10)
    assert numbers(rig) == [1, 1, 1] and "The spool is full" in rig.last(link.Running).warning
    rig.keeps = True
    rig.wait(100)
    assert numbers(rig)[3:] == [2] and not rig.last(link.Running).warning


def test_a_suspended_job_is_saved_once_and_its_silence_proves_nothing():
    rig = Rig().start(CheckpointInterval=20)
    rig.write(100)
    rig.order(link.Suspend(RUN, True))
    rig.wait(100)
    assert rig.copies == [20] and len(rig.all(core.LookAtFiles)) == 2 and len(rig.pauses) == 1
    rig.write(40)
    rig.order(link.Suspend(RUN, False), link.Suspend(RUN, True))
    rig.wait(100)
    assert rig.copies == [20] and not rig.last(link.Running).warning


@pytest.mark.parametrize(
    ("writing", "seconds", "end", "is_saved"),
    [
        (b"", 1, {"code": 15, "by_signal": True}, True),
        (b"", 10, {"code": 9, "by_signal": True}, False),
        (b"", 1, {"code": 143, "left_others": True, "cut_writes": [b"log"]}, True),
        (b"", 1, {"code": 143, "left_others": True, "cut_writes": [b"dump"]}, False),
        (b"dump", 1, {"code": 1}, True),
        (b"dump", 1, {"code": 15, "by_signal": True}, False),
        (b"dump", 1, {"code": 143}, False),
        (b"dump", 1, {"code": 0, "left_others": True}, False),
    ],
)
def test_an_eviction_saves_only_what_is_whole(writing, seconds, end, is_saved):
    rig = Rig().start(**EVICTABLE, JobMaxVacateTime=10)
    rig.write(1)
    rig.writing = writing
    rig.order(VACATE)
    assert rig.all(keeper.Terminate) == [keeper.Terminate(RUN, 15, 10)]
    rig.wait(seconds)
    rig.gone(**end, interrupted=True)
    assert (numbers(rig), rig.last(link.Ended).cause) == ([1] * is_saved, Cause.STOPPED)


@pytest.mark.parametrize("stop", [link.Stop(RUN, True, Fate.REMOVED), link.Stop(RUN, False)])
def test_a_job_that_is_removed_or_killed_saves_nothing(stop):
    rig = Rig().start(**EVICTABLE)
    rig.write(1)
    rig.order(stop)
    rig.gone(0, interrupted=True)
    assert rig.all(link.Ended) and not rig.all(core.LookAtFiles)


@pytest.mark.parametrize("release", ["kept", "failed", "killed", "expired"])
def test_the_end_is_held_back_for_the_checkpoint(release):
    rig = Rig().start(**EVICTABLE, lease=20)
    rig.keeps = False
    rig.write(1)
    rig.order(VACATE)
    rig.gone(0, interrupted=True)
    rig.wait(60)
    assert not rig.all(link.Ended) and rig.last(link.Renew).runs == [RUN]
    if release == "kept":
        rig.order(link.Kept(RUN, 1))
    elif release == "failed":
        rig.sent(Failed(link.Hold("full", 12)))
    elif release == "killed":
        rig.order(link.Stop(RUN, False))
    else:
        rig.renews = False
        rig.wait(20)
        rig.link()
    assert rig.last(link.Ended).cause is Cause.STOPPED


def test_an_earlier_checkpoint_is_still_sent_when_the_last_is_refused():
    rig = Rig().start(CheckpointInterval=20)
    rig.keeps = False
    rig.write(1)
    rig.wait(11)
    rig.sent(Interrupted("cut"))
    rig.writing, rig.keeps = b"dump", True
    rig.order(VACATE)
    rig.gone(15, by_signal=True, interrupted=True)
    assert not rig.all(link.Ended)
    rig.wait(3)
    assert numbers(rig) == [1, 1] and rig.all(link.Ended)


def test_a_checkpoint_exit_is_no_end_and_usage_adds_up():
    rig = Rig().start(SuccessCheckpointExitCode=85)
    rig.keeps = False
    rig.write(1)
    rig.gone(85, cpu=2)
    assert [begin.again for begin in rig.all(core.Begin)] == [False, True]
    rig.launched()
    rig.write(2)
    rig.gone(85, cpu=3)
    assert len(rig.all(core.Begin)) == 2, "it waits for an upload that is moving"
    rig.sent(Interrupted("cut"))
    assert len(rig.all(core.Begin)) == 3 and numbers(rig) == [1, 2]
    rig.launched()
    rig.gone(0, cpu=4)
    (ended,) = rig.all(link.Ended)
    assert (ended.cause, ended.execution.usage.user_seconds) == (Cause.EXITED, 9)
    assert rig.all(core.Abandon) and len(rig.all(link.Running)) == 1


def test_an_outage_stalls_no_job_that_exits_for_checkpoints():
    rig = Rig().start(SuccessCheckpointExitBySignal=True, SuccessCheckpointExitSignal="SIGUSR2")
    rig.worker.on_unlinked()
    for size in (1, 2, 3):
        rig.write(size)
        rig.gone(12, by_signal=True)
        rig.launched()
    rig.link()
    rig.wait(1)
    assert numbers(rig) == [3] and [each.number for each in rig.all(core.DiscardSnapshot)] == [1, 2]


@pytest.mark.parametrize(("code", "interrupted", "sent"), [(85, True, [1]), (85, False, [1]), (1, True, [])])
def test_a_vacated_job_that_exits_for_a_checkpoint_is_saved_and_not_launched_again(code, interrupted, sent):
    rig = Rig().start(SuccessCheckpointExitCode=85)
    rig.write(1)
    rig.order(VACATE)
    rig.gone(code, interrupted=interrupted)
    assert (numbers(rig), len(rig.all(core.Begin)), rig.last(link.Ended).cause) == (sent, 1, Cause.STOPPED)


def test_a_job_that_runs_in_place_is_launched_again_with_nothing_to_save():
    rig = Rig().start(SuccessCheckpointExitCode=85, ticket=None)
    rig.gone(85)
    assert len(rig.all(core.Begin)) == 2 and not rig.all(core.LookAtFiles)
