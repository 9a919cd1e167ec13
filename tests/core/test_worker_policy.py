"""The machine's policy, limits and stalls."""

import pytest

from kuntur.core import worker as core
from kuntur.protocol import keeper, link
from kuntur.protocol.link import Cause, Stall
from kuntur.settings import load_settings
from kuntur.system.home import Home
from tests.core.worker_rig import RUN, SIZE, Rig

AWAY = {"KeyboardIdle": 5000, "LoadAvg": 1.0, "CondorLoadAvg": 1.0, "CpuBusyTime": 0}
TYPING = AWAY | {"KeyboardIdle": 0}
LOADED = AWAY | {"LoadAvg": 2.0}


@pytest.fixture
def machine(tmp_path):
    def configured(text="", desktop=False):
        (tmp_path / "config").write_text(text)
        settings = load_settings(Home(str(tmp_path)), None, desktop=desktop)
        assert settings.warnings == []
        rig = Rig(settings.machine.attributes)
        rig.conditions = AWAY if rig.worker.policy.watches else None
        rig.wait(1)
        return rig

    return configured


def after(rig, seconds, conditions):
    rig.conditions = conditions
    rig.wait(seconds)


@pytest.mark.parametrize("text", ["", 'START = Owner == "me"', "use POLICY : Always_Run_Jobs"])
def test_a_machine_without_a_policy_watches_nothing(machine, text):
    assert not machine(text).worker.policy.watches


@pytest.mark.parametrize("owner", [TYPING, LOADED])
def test_a_desktop_suspends_continues_and_vacates_with_the_link_down(machine, owner):
    rig = machine("MaxSuspendTime = 30", desktop=True).start()
    after(rig, 1, owner)
    assert rig.pauses and rig.last(link.Running).by_policy
    after(rig, 1, AWAY)
    assert not rig.pauses and not rig.last(link.Running).by_policy
    rig.worker.on_unlinked()
    after(rig, 31, owner)
    assert not rig.all(keeper.Terminate) and rig.last(keeper.Extend).deadlines
    rig.wait(1)
    assert rig.all(keeper.Terminate) == [keeper.Terminate(RUN, 15, 600)]
    rig.gone(15, by_signal=True, interrupted=True)
    assert rig.worker.runs[RUN].cause is Cause.PREEMPTED


def test_htcondors_desktop_policy_bears_a_short_load(machine):
    rig = machine("use POLICY : Desktop").start(JobUniverse=5)
    after(rig, 100, LOADED | {"CpuBusyTime": 100})
    assert not rig.pauses
    after(rig, 1, LOADED | {"CpuBusyTime": 121})
    assert rig.pauses
    after(rig, 601, TYPING)
    assert rig.last(keeper.Terminate).grace == 600


def test_a_job_stays_suspended_while_either_reason_holds(machine):
    rig = machine(desktop=True).start(launch=False)
    rig.order(link.Suspend(RUN, True))
    rig.launched()
    assert rig.pauses and rig.last(link.Running).by_order
    after(rig, 1, TYPING)
    rig.order(link.Suspend(RUN, False))
    assert rig.pauses
    after(rig, 1, AWAY)
    assert not rig.pauses


@pytest.mark.parametrize(
    ("text", "job", "signals"),
    [
        ("", {}, [(1, 15)]),
        ("WANT_SUSPEND = true", {}, []),
        ("WANT_VACATE = false", {}, [(1, 9)]),
        ("KILL = $(ActivityTimer) >= 5", {}, [(1, 15), (6, 9)]),
        ("MaxJobRetirementTime = 30\nMachineMaxVacateTime = 10", {}, [(20, 15)]),
        ("MaxJobRetirementTime = 30\nWANT_VACATE = false", {"MaxJobRetirementTime": 12}, [(12, 9)]),
        ("PREEMPT_VANILLA = TARGET.Big", {"Big": False}, []),
    ],
)
def test_preemption(machine, text, job, signals):
    rig = machine(f"PREEMPT = $(KeyboardBusy)\n{text}").start(**job)
    first_seen = {}
    for second in range(1, 40):
        after(rig, 1, TYPING)
        for order in rig.all(keeper.Terminate):
            first_seen.setdefault(order.signal, second)
    assert [(second, number) for number, second in first_seen.items()] == signals


def test_start_is_told_at_once_and_a_late_order_is_refused(machine):
    rig = machine('START = Owner == "boss" || KeyboardIdle > 60')
    rig.worker.on_conditions(TYPING, 0, rig.now)
    rig.settle()
    assert rig.last(link.Renew).conditions == TYPING
    rig.start(launch=False, Owner="clerk")
    assert rig.last(link.Ended).cause is Cause.PREEMPTED and not rig.all(core.Prepare)
    rig.order(link.Forget(RUN))
    assert rig.start(Owner="boss").all(core.Begin)


def test_a_new_configuration_is_announced_until_it_is_heard_and_frees_suspended_jobs(machine):
    rig = machine(desktop=True).start()
    after(rig, 1, TYPING)
    rig.worker.on_reconfigured(SIZE, {"Colour": '"red"'}, rig.now)
    rig.settle()
    assert not rig.all(core.HangUp) and not rig.pauses
    announced = len(rig.all(link.Hello))
    after(rig, 3, TYPING)
    assert len(rig.all(link.Hello)) > announced
    hello = rig.last(link.Hello)
    assert (hello.ad, hello.renew.runs, rig.all(keeper.Terminate)) == ({"Colour": '"red"'}, [RUN], [])
    rig.order(link.Renewed(rig.now, [RUN], "node", hello.attempt))
    announced = len(rig.all(link.Hello))
    after(rig, 3, TYPING)
    assert len(rig.all(link.Hello)) == announced


def test_limits_hold_the_job_with_the_limit_and_the_peak():
    limits = {"memory_limit_mib": 128, "disk_limit_kib": 1024}
    memory, disk, at_exit = (Rig().start(order=limits) for _ in range(3))
    memory.gone(9, by_signal=True, over_memory=True, usage=link.Usage(resident_kib=200 << 10))
    disk.worker.on_usage(RUN, link.Usage(disk_kib=2560), 0)
    disk.settle()
    assert disk.last(keeper.Terminate).grace == 0
    disk.gone(9, by_signal=True, interrupted=True)
    at_exit.gone(0, usage=link.Usage(disk_kib=2560))
    for rig, subcode, words in (
        (memory, 102, ["128 MB", "200 MB", "request_memory"]),
        (disk, 104, ["1 MB", "2.5 MB", "request_disk"]),
        (at_exit, 104, ["2.5 MB"]),
    ):
        ended = rig.last(link.Ended)
        assert (ended.cause, ended.hold.code, ended.hold.subcode) == (Cause.OVER_LIMIT, 34, subcode)
        assert all(word in ended.hold.reason for word in words)


def test_a_start_that_hangs_is_killed_and_its_place_listed_until_it_answers():
    rig = Rig().start(launch=False)
    stall = Stall(b"/nfs/in", b"/nfs", 5, RUN)
    rig.worker.on_measured(keeper.Measured({}, [stall]), rig.now)
    rig.settle()
    assert rig.last(link.Renew).stalls == [stall] and rig.last(keeper.Terminate).grace == 0
    rig.gone(9, by_signal=True, interrupted=True)
    assert rig.last(link.Ended).cause is Cause.STALLED
    rig.order(link.Forget(RUN))
    rig.wait(10)
    assert rig.last(link.Renew).stalls == [Stall(b"/nfs/in", b"/nfs", 15)]
    assert len(rig.all(core.ProbePath)) == 1
    rig.worker.on_probed(b"/nfs", True, rig.now)
    rig.settle()
    assert rig.last(link.Renew).stalls == []


def test_a_running_job_that_hangs_is_only_reported():
    rig = Rig().start()
    rig.worker.on_measured(keeper.Measured({}, [Stall(b"/nfs/in", b"/nfs", 5, RUN)]), rig.now)
    rig.settle()
    assert rig.last(link.Renew).stalls and not rig.all(keeper.Terminate) and not rig.all(core.ProbePath)


@pytest.mark.parametrize(("code", "success", "only_streams"), [(0, 0, False), (1, 0, True), (3, 3, False)])
def test_on_success_withholds_a_failed_jobs_outputs(code, success, only_streams):
    rig = Rig().start(WhenToTransferOutput="ON_SUCCESS", JobSuccessExitCode=success)
    rig.gone(code)
    rig.order(link.Deliver(RUN, 1))
    assert rig.last(core.SendOutputs).only_streams is only_streams


def test_a_machine_at_fault_says_so():
    rig = Rig().start(launch=False)
    rig.gone(0, failure=link.Hold("Cannot fork", 6), machine_at_fault=True)
    assert (rig.last(link.Ended).cause, rig.last(link.Ended).hold.code) == (Cause.MACHINE_FAULT, 6)
