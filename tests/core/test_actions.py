"""Editing, suspending and vacating jobs."""

import pytest

from kuntur.classad.engine import UNDEFINED
from kuntur.core import editing
from kuntur.errors import KunturError
from kuntur.protocol import link
from kuntur.protocol.joblog import AttributeChanged
from tests.core.bench import ids
from tests.core.stage import LOGGED


def test_an_edit_changes_the_chosen_jobs_and_how_they_match(stage):
    stage.join(cpus=4)
    stage.submit(3, RequestMemory=[5000, 6000, 7000])
    stage.act("edit", ids("1.1"), edits={"requestmemory": "64", "Note": '"x"'})
    assert stage.started == ["1.1"]
    stage.restart()

    assert stage.values("1", "RequestMemory", "Note") == [(5000, UNDEFINED), (64, "x"), (7000, UNDEFINED)]
    assert "RequestMemory" in stage.ads(ids("1.1"))[0]


def test_a_job_that_is_edited_not_to_fit_leaves_its_old_place_in_line(stage):
    stage.submit()
    stage.act("edit", ids("1"), edits={"Requirements": "false"})
    stage.join()

    assert stage.runs == []


def test_a_policy_that_is_added_by_an_edit_acts_after_a_restart(stage):
    stage.submit()
    stage.act("edit", ids("1"), edits={"PeriodicRemove": "time() - QDate > 1"})
    stage.restart()
    stage.wait(2)

    assert [span.status for span in stage.history()] == [3]


def test_priorities_change_from_each_jobs_own(stage):
    stage.submit(3, JobPrio=[0, 0, 9], **LOGGED)
    stage.act("edit", ids("1"), priority_change=-4)
    stage.act("edit", ids("1.1"), edits={"JobPrio": "6"})
    stage.join()

    assert stage.events[1:4] == [
        AttributeChanged("JobPrio", *pair) for pair in (("0", "-4"), ("9", "5"), ("-4", "6"))
    ]
    assert stage.finish_all() == ["1.1", "1.2", "1.0"]


@pytest.mark.parametrize(
    "edits",
    [
        {"owner": '"root"'},
        {"JobStatus": "4"},
        {"UidDomain": '"x"'},
        {"KunturSpooled": ""},
        {"a b": "1"},
        {"A": "1 +"},
        {"A": f'"{"x" * 300_000}"'},
    ],
    ids=lambda edits: next(iter(edits)),
)
def test_an_edit_that_cannot_be_made_is_refused(edits):
    with pytest.raises(KunturError):
        editing.check(edits)


def test_another_user_cannot_edit(stage):
    stage.submit()

    assert stage.act("edit", ids("1"), user="ben", edits={"Note": "1"}).denied == 1
    assert stage.values("1", "Note") == [UNDEFINED]


def test_a_suspension_is_ordered_until_the_worker_confirms_it(stage):
    stage.join()
    stage.submit(**LOGGED)
    (run,) = stage.runs
    stage.execute(run)
    assert stage.act("continue", ids("1")).already_done == 1
    stage.act("suspend", ids("1"))
    stage.wait(2)
    assert (len(stage.sent(link.Suspend)), stage.values("1", "JobStatus")) == (3, [2])
    stage.execute(run, by_order=True)
    stage.wait(5)
    assert (stage.sent(link.Suspend), stage.values("1", "JobStatus")) == ([], [7])
    stage.act("continue", ids("1"))
    stage.execute(run)

    assert stage.values("1", "JobStatus", "TotalSuspensions", "CumulativeSuspensionTime") == [(2, 1, 5)]
    assert stage.story()[-2:] == ["Suspended", "Unsuspended"]


@pytest.mark.parametrize(("action", "statuses"), [("vacate", [2]), ("hold", [5]), ("remove", [])])
def test_a_job_that_its_machine_has_suspended_can_be_stopped(stage, action, statuses):
    stage.join()
    stage.submit()
    stage.execute(stage.runs[0], by_policy=True)
    assert stage.act(action, ids("1")).done == 1
    stage.fail(stage.runs[0], link.Cause.STOPPED)

    assert stage.values("1", "JobStatus") == statuses


def test_a_vacated_job_starts_again_in_the_same_commit(stage):
    stage.join()
    stage.submit(2)
    assert stage.act("vacate_fast", ids("1")).wrong_status == 1
    assert stage.sent(link.Stop) == [link.Stop(1, gently=False)]
    stage.end(stage.runs[0], link.Cause.STOPPED)

    assert stage.started == ["1.0", "1.0"]
