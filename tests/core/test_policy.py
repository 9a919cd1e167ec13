"""Job policy: what happens at a job's exit, and what its periodic expressions do."""

import pytest

from kuntur.classad.engine import UNDEFINED
from kuntur.core import enforcement, policy
from kuntur.core.policy import PolicyRules, SystemRule
from kuntur.protocol import link
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import Cause, Exceeded, Hold, HoldCode
from tests.core.bench import ids
from tests.core.stage import LOGGED
from tests.language.submitting import echo

OVER_MEMORY = Hold("It used too much", HoldCode.OVER_LIMIT, Exceeded.MEMORY)


def submit_lines(stage, directory, lines):
    (spec,) = echo(directory, f"should_transfer_files = NO\n{lines}\nqueue").clusters
    return stage.submit_blocks(spec.ad | {"Requirements": "true"}, spec.blocks)


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ("max_retries = 2", [1, 1, 1]),
        ("max_retries = 5", [1, 0]),
        ("max_retries = 5\nsuccess_exit_code = 3", [0, 1, 3]),
        ("max_retries = 5\nretry_until = 7", [1, 7]),
        ("max_retries = 5\nretry_until = ExitCode > 5", [5, 6]),
        ("on_exit_remove = NumJobStarts >= 2", [0, 0]),
        ("on_exit_remove = NoSuchAttribute", [1]),
    ],
)
def test_a_job_runs_until_its_policy_is_content(stage, tmp_path, lines, codes):
    stage.join(disk=1 << 30)
    submit_lines(stage, tmp_path, lines)
    for code in codes:
        (run,) = stage.runs
        stage.exit(run, code)

    (span,) = stage.history()
    assert (span.status, span.exit.code, span.completions, stage.runs) == (4, codes[-1], len(codes), [])


def test_a_retry_is_logged_as_a_requeue_and_only_the_last_exit_as_the_end(stage):
    stage.join()
    stage.submit(OnExitRemove="ExitCode == 0", **LOGGED)
    for code in (1, 0):
        stage.exit(stage.runs[0], code)

    assert stage.story() == ["Submitted", "Executing", "Evicted", "Executing", "Terminated"]
    assert (
        stage.events[2].reason
        == "The job attribute OnExitRemove expression 'ExitCode == 0' evaluated to FALSE"
    )
    assert stage.events[2].exit.code == 1


def test_a_periodic_remove_that_the_exit_makes_true_removes(stage):
    stage.join()
    stage.submit(PeriodicRemove="ExitCode is 9", OnExitRemove="false", **LOGGED)
    stage.exit(stage.runs[0], 9)

    assert ([span.status for span in stage.history()], stage.story()[-2:]) == ([3], ["Evicted", "Aborted"])


def test_time_is_looked_at_every_second_and_survives_a_restart(stage):
    stage.submit(3, PeriodicHold="time() - QDate >= 5 + ProcId")
    stage.wait(4)
    assert stage.values("1", "JobStatus") == [1, 1, 1]
    stage.wait(1)
    assert stage.values("1", "JobStatus") == [5, 1, 1]
    stage.restart()
    stage.wait(1)
    assert stage.values("1", "JobStatus") == [5, 5, 1]
    stage.wait(1)
    assert stage.values("1", "JobStatus", "HoldReasonCode") == [(5, 3)] * 3


def test_a_million_like_jobs_are_judged_once_a_second_and_only_if_time_matters(stage, monkeypatch):
    judged, periodic = [], policy.periodic
    monkeypatch.setattr(
        policy, "periodic", lambda job, *rest: judged.append(job.cluster.id) or periodic(job, *rest)
    )
    stage.submit(1_000_000, PeriodicRemove="time() - QDate > 10")
    stage.submit(1_000_000, PeriodicRemove="NumJobStarts > 3")
    stage.submit(1_000_000)
    stage.wait(11)

    assert [judged.count(cluster) for cluster in (1, 2, 3)] == [12, 1, 0]
    assert [span.count for span in stage.history()] == [1_000_000]


def test_a_huge_sweep_of_unlike_jobs_takes_turns_with_other_policies(stage, monkeypatch):
    monkeypatch.setattr(enforcement, "JOBS_PER_SECOND", 600)
    stage.submit(3000, PeriodicHold="time() - QDate > 1000 + ProcId")
    stage.settle()
    stage.submit(PeriodicHold="time() - QDate > 2")
    stage.wait(3)

    assert stage.values("2", "JobStatus") == [5]


def test_policy_follows_jobs_as_they_leave_their_span(stage):
    stage.join(cpus=2)
    stage.submit(50, PeriodicRemove="JobStatus == 1 && time() - QDate > 20")
    for _ in range(20):
        stage.exit(stage.runs[0])
        stage.wait(1)
    assert len(stage.state.watch.timed) <= 4
    stage.wait(1)

    assert stage.values("1", "JobStatus") == [2, 2]


def test_the_wall_clock_counts_the_present_run(stage):
    stage.join()
    stage.submit(PeriodicHold="RemoteWallClockTime > 3")
    stage.wait(3)
    assert stage.values("1", "JobStatus") == [2]
    stage.wait(1)

    assert stage.values("1", "JobStatus") == [5]
    assert stage.sent(link.Stop)[0].fate is link.Fate.HELD


def test_a_report_of_memory_is_judged_at_once(stage):
    stage.join()
    stage.submit(PeriodicHold="MemoryUsage > 100", PeriodicHoldReason='strcat(MemoryUsage, " MB")')
    stage.execute(stage.runs[0], resident_kib=200 << 10)

    assert stage.values("1", "HoldReason") == ["200 MB"]


def test_a_users_hold_is_not_released_by_policy(stage):
    stage.submit(PeriodicRelease="true")
    stage.act("hold", ids("1"))
    stage.wait(3)

    assert stage.values("1", "JobStatus") == [5]


def test_a_job_that_is_held_and_released_for_ever_slows_down(stage):
    stage.submit(PeriodicHold="true", PeriodicRelease="true")
    stage.wait(200)

    assert stage.values("1", "NumHolds", "NumSystemHolds") == [(13, 13)]
    assert stage.ads(ids("1"))[0]["NumHoldsByReason"] == "[ JobPolicy = 13 ]"


def test_system_rules_reach_jobs_that_were_queued_before_them(stage):
    stage.submit(2, RequestMemory=[100, 900])
    rule = SystemRule("SYSTEM_PERIODIC_HOLD_big", "RequestMemory > 500", None, "RequestMemory / 100")
    stage.configure(policy=PolicyRules({"PeriodicHold": [rule]}))

    reason = "The system macro SYSTEM_PERIODIC_HOLD_big expression 'RequestMemory > 500' evaluated to TRUE"
    held = stage.values("1", "HoldReason", "HoldReasonCode", "HoldReasonSubCode")
    assert held == [(UNDEFINED,) * 3, (reason, 26, 9)]


def test_periodic_vacate_moves_a_job_once(stage):
    stage.join()
    stage.submit(PeriodicVacate="NumVacates is undefined")
    stage.settle()
    stage.fail(stage.runs[0], Cause.STOPPED)

    assert (len(stage.sent(link.Stop)), stage.values("1", "JobStatus", "VacateReasonCode")) == (
        1,
        [(2, 1000)],
    )


@pytest.mark.parametrize(
    ("attribute", "held_after", "code"), [("AllowedJobDuration", 70, 46), ("AllowedExecuteDuration", 81, 47)]
)
def test_allowed_durations(stage, attribute, held_after, code):
    stage.join()
    stage.submit(**{attribute: 70})
    stage.wait(10)
    stage.execute(stage.runs[0])
    stage.wait(held_after - 11)
    assert stage.values("1", "JobStatus") == [2]
    stage.wait(1)

    ((reason, found),) = stage.values("1", "HoldReason", "HoldReasonCode")
    assert (reason[-17:], found) == ("duration of 01:10", code)


def test_results_that_waited_through_a_hold_are_not_over_the_allowed_duration(stage):
    stage.join()
    stage.submit(AllowedJobDuration=70, ShouldTransferFiles='"YES"')
    (run,) = stage.runs
    stage.exit(run)
    stage.deliver(run, failure=Hold("disk full", 12, 28))
    stage.wait(100, step=10)
    assert stage.values("1", "HoldReasonCode") == [12]
    stage.act("release", ids("1"))
    stage.wait(3)
    stage.deliver(run)

    assert [span.status for span in stage.history()] == [4]


def test_leave_in_queue_keeps_a_completed_job_while_it_is_true(stage):
    stage.join(cpus=2)
    stage.submit(2, LeaveJobInQueue=["time() - CompletionDate < 5", "Seen isnt true"])
    for run in stage.runs:
        stage.exit(run)
    stage.wait(4)
    assert stage.values("1", "JobStatus") == [4, 4]
    stage.wait(1)
    assert stage.values("1", "ProcId") == [1]
    stage.act("edit", ids("1"), edits={"Seen": "true"})

    assert [span.status for span in stage.history()] == [Status.COMPLETED] * 2


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("shape", [{}, {"JobUniverse": 11, "MinHosts": 2}])
@pytest.mark.parametrize("ending", ["force_remove", "edit", "time"])
def test_leave_in_queue_keeps_a_removed_job_too(stage, is_running, shape, ending):
    stage.submit(LeaveJobInQueue="Seen isnt true && time() - EnteredCurrentStatus < 5", **shape, **LOGGED)
    if is_running:
        stage.join(cpus=2)
    stage.act("remove", ids("1"))
    for run in stage.runs:
        stage.fail(run, Cause.STOPPED)
    stage.wait(4)
    assert (stage.values("1", "JobStatus"), stage.runs, stage.history()) == ([3], [], [])

    if ending == "time":
        stage.wait(1)
    else:
        stage.act(ending, ids("1"), edits={"Seen": "true"})
    assert [span.status for span in stage.history()] == [Status.REMOVED]
    assert stage.story().count("Aborted") == 1


@pytest.mark.parametrize(("expression", "kept"), [("ProcId == 1", [1]), ("ProcId != 1", [0, 2])])
def test_removed_jobs_are_left_in_the_queue_one_by_one(stage, expression, kept):
    stage.submit(3, LeaveJobInQueue=expression)
    stage.act("remove", ids("1"))
    stage.settle()
    assert stage.values("1", "ProcId") == kept


def test_leave_in_queue_keeps_no_job_that_never_entered_it(stage):
    stage.submit(3, LeaveJobInQueue="true", JobMaterializeLimit=1)
    stage.act("remove", ids("1"))
    stage.settle()
    assert (stage.values("1", "ProcId"), sum(span.count for span in stage.history())) == ([0], 2)


@pytest.mark.parametrize(
    ("lines", "limits"),
    [
        ("request_memory = 256", [256]),
        ("request_memory = 128", [128]),
        ("request_memory = 256\nretry_request_memory = 512", [256, 512]),
        ("retry_request_memory = 256, 1 GB", [128, 256, 1024]),
        (
            "request_memory = 256\nretry_request_memory_increase = 256\nretry_request_memory_max = 640",
            [256, 512, 640],
        ),
        ("request_memory = 256\nretry_request_disk = 2 GB", [256]),
    ],
)
def test_a_job_over_its_memory_grows_as_it_asked_and_is_then_held(stage, tmp_path, lines, limits):
    stage.join(memory=4096, disk=1 << 30)
    submit_lines(stage, tmp_path, lines)
    for limit in limits:
        assert [start.memory_limit_mib for start in stage.sent(link.Start)] == [limit]
        stage.fail(stage.runs[0], Cause.OVER_LIMIT, OVER_MEMORY)

    assert stage.values("1", "JobStatus", "HoldReasonCode", "HoldReasonSubCode") == [(5, 34, 102)]


def test_a_request_written_by_hand_is_evaluated_afresh_after_a_release(stage):
    stage.join(memory=4096)
    grown = "ifThenElse(MemoryUsage is undefined, 256, 2 * MemoryUsage)"
    stage.submit(RequestMemory=grown, PeriodicRelease="HoldReasonCode == 34")
    stage.fail(stage.runs[0], Cause.OVER_LIMIT, OVER_MEMORY, resident_kib=320 << 10)

    assert [start.memory_limit_mib for start in stage.sent(link.Start)] == [256, 640]


def test_only_a_stated_request_is_a_limit_unless_the_pool_says_otherwise(stage, tmp_path):
    stage.join(cpus=3, disk=1 << 30)
    submit_lines(stage, tmp_path, "")
    submit_lines(stage, tmp_path, "request_disk = 2 GB")
    stage.configure(policy=PolicyRules(enforce_default_requests=True))
    submit_lines(stage, tmp_path, "")

    limits = [(start.memory_limit_mib, start.disk_limit_kib) for start in stage.sent(link.Start)]
    assert limits == [(0, 0), (0, 2 << 20), (128, 1 << 20)]
