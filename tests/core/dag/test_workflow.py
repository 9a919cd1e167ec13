"""The course of a DAG. Where HTCondor's manual has a table or a rule, so has this file."""

import pytest

from kuntur.core.dag import progress
from kuntur.core.dag.workflow import FINAL_PATIENCE_SECONDS
from kuntur.protocol.dag_journal import DagStatus
from kuntur.protocol.dags import ARROWS_MAX, BOXES_MAX
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update
from tests.core.dag.rig import Rig, jobs

DIAMOND = jobs("A B C D") + "PARENT A CHILD B C\nPARENT B C CHILD D\n"


@pytest.mark.parametrize(
    ("pre", "job", "post", "always", "stage"),
    [
        (None, 1, None, False, "ERROR"),
        (None, 0, 1, False, "ERROR"),
        (None, 1, 0, False, "DONE"),
        (0, 0, None, False, "DONE"),
        (0, 1, None, False, "ERROR"),
        (1, None, "not run", False, "ERROR"),
        (1, None, 0, True, "DONE"),
        (1, None, 1, True, "ERROR"),
        (7, None, "not run", True, "DONE"),
    ],
)
def test_the_last_part_to_run_decides(pre, job, post, always, stage):
    scripts = "".join(
        f"SCRIPT {kind} A s\n" for kind, has in (("PRE", pre), ("POST", post)) if has is not None
    )
    rig = Rig(f"JOB A x\nPRE_SKIP A 7\n{scripts}", always_runs_post=always)
    if pre is not None:
        rig.script("A", "PRE", pre)
    assert rig.queued() == ["A"] * (job is not None)
    if job is not None:
        rig.exit("A", job)
    if isinstance(post, int):
        rig.script("A", "POST", post)
    assert (rig.stages(), rig.scripts, rig.flow.exit_value) == (stage, {}, int(stage == "ERROR"))


def test_a_failure_stops_only_what_depends_on_it():
    rig = Rig(DIAMOND + jobs("W X") + "WEAK PARENT B CHILD W\nWEAK PARENT D CHILD X\n")
    rig.exit("A")
    rig.exit("B", 3)
    assert rig.stages() == "DONE ERROR SUBMITTED FUTILE SUBMITTED FUTILE"
    rig.exit("C")
    rig.exit("W")
    assert (rig.flow.exit_value, rig.flow.status, rig.rescues) == (
        1,
        DagStatus.NODE_FAILED,
        [(None, ["A", "C", "W"])],
    )


def test_done_nodes_are_passed_over_even_before_their_parents():
    rig = Rig(DIAMOND + "DONE B\nDONE C\n")
    assert rig.queued() == ["A", "D"]
    rig.exit("A", 1)
    assert rig.stages() == "ERROR DONE DONE SUBMITTED"


def test_a_retry_runs_the_whole_node_until_its_exit_value_forbids():
    rig = Rig("JOB A x\nSCRIPT PRE A s $RETRY $MAX_RETRIES $RETURN\nRETRY A 5 UNLESS-EXIT 4\n")
    assert rig.script("A", "PRE", 1) == "0 5 $RETURN"
    for code in (1, 4):
        rig.script("A", "PRE")
        rig.exit("A", code)
    assert (rig.placed, rig.flow.exit_value) == ([("A", 1), ("A", 2)], 1)
    assert rig.past.saved["A"].detail == "Job proc (102.0.0) failed with status 4 (after 2 node retries)"


def test_one_failed_job_ends_its_nodes_others_and_post_waits_for_them():
    macros = (
        "$job $JOBID $RETURN $SUCCESS $JOB_COUNT $JOB_ABORT_COUNT $EXIT_CODE_LIST $EXIT_CODE_COUNTS x=$RETURN"
    )
    rig = Rig(f"JOB A x\nSCRIPT POST A s {macros}\n", {"A": 4})
    rig.exit("A", 0, proc=0)
    rig.tell("A", Status.COMPLETED, 2, signal=9)
    assert rig.removals == [(101, None)]
    rig.exit("A", 5, proc=3)
    rig.tell("A", Status.REMOVED, 1, is_stopping=True)
    assert rig.scripts == {}
    rig.tell("A", Status.REMOVED, 1)
    assert rig.script("A", "POST") == "A 101.3 -9 False 4 1 0,,-9,5 -9:1,0:1,5:1 x=$RETURN"


@pytest.mark.parametrize(
    ("tolerance", "stage", "removals"), [("50%", "DONE", 0), ("1", "ERROR", 1), ("1 WAIT", "ERROR", 0)]
)
def test_tolerance(tolerance, stage, removals):
    rig = Rig(f"JOB A x\nTOLERANCE A {tolerance}\n", {"A": 4})
    for proc, code in enumerate([1, 1, 0, 0]):
        rig.exit("A", code, proc)
    assert (rig.stages(), len(rig.removals)) == (stage, removals)


def test_a_parallel_job_that_lost_a_node_has_failed():
    rig = Rig("JOB A x\n")
    rig.tell("A", Status.COMPLETED, exit_code=0, has_succeeded=False)
    assert rig.stages() == "ERROR"


@pytest.mark.parametrize(
    ("rule", "code", "exit_value"), [("10", 10, 10), ("10 RETURN 1", 10, 1), ("0 RETURN 0", 0, 0)]
)
def test_an_abort_beats_retries_and_stops_everything(rule, code, exit_value):
    rig = Rig(
        jobs("A B C D") + f"ABORT-DAG-ON A {rule}\nRETRY ALL_NODES 3\nSCRIPT PRE C s\nPARENT A CHILD D\n"
    )
    rig.exit("A", code)
    assert (rig.removals, rig.scripts, rig.flow.exit_value) == ([(102, None)], {}, None)
    rig.tell("B", Status.REMOVED)
    assert (len(rig.placed), rig.flow.exit_value, bool(rig.rescues)) == (2, exit_value, bool(exit_value))


@pytest.mark.parametrize(("code", "final", "told", "exit_value"), [(0, 1, "0 0", 1), (1, 0, "2 1", 0)])
def test_the_final_node_runs_last_and_decides(code, final, told, exit_value):
    rig = Rig("FINAL F x\nSCRIPT PRE F s $DAG_STATUS $FAILED_COUNT\nJOB A x\nSERVICE S x\n", nodes_max=1)
    rig.settle()
    assert (sorted(rig.queued()), rig.scripts) == (["A", "S"], {})
    rig.exit("A", code)
    assert rig.script("F", "PRE") == told
    rig.exit("F", final)
    assert (rig.removals, rig.flow.exit_value) == ([(rig.clusters["S"], None)], None)
    rig.tell("S", Status.REMOVED)
    assert (rig.flow.exit_value, rig.flow.board.total) == (exit_value, 2)
    assert rig.rescues[-1] == (None, [] if code else ["A"])


def test_after_removal_the_final_node_does_not_wait_long_for_a_silent_machine():
    rig = Rig("JOB A x\nSCRIPT POST A s\nRETRY A 2\nFINAL F x\n")
    rig.flow.on_removed()
    rig.tell("A", Status.REMOVED, is_stopping=True)
    assert rig.queued() == ["A"]
    rig.settle(FINAL_PATIENCE_SECONDS)
    rig.exit("F")
    assert rig.flow.exit_value is None
    rig.tell("A", Status.REMOVED)
    assert (rig.placed, rig.scripts, rig.flow.status, rig.flow.exit_value) == (
        [("A", 0), ("F", 0)],
        {},
        DagStatus.RM,
        0,
    )


def test_priorities_order_the_nodes_and_a_full_category_holds_up_no_other():
    lines = "CATEGORY A big\nCATEGORY B big\nCATEGORY C big\nMAXJOBS big 1\n"
    lines += "PRIORITY B 5\nPRIORITY C 9\nPRIORITY E 1\n"
    rig = Rig(jobs("A B C D E F") + lines, nodes_max=3)
    assert rig.queued() == ["C", "E", "D"]
    rig.exit("D")
    rig.exit("C")
    assert rig.queued() == ["E", "F", "B"]


def test_idle_and_held_jobs_count_against_maxidle():
    rig = Rig(jobs("A B C D"), idle_max=2)
    rig.tell("A", Status.HELD, holds=1)
    assert rig.queued() == ["A", "B"]
    rig.tell("B", Status.RUNNING)
    assert rig.queued() == ["A", "B", "C"]


def test_a_well_stocked_queue_is_topped_up_in_batches_but_never_forgotten():
    rig = Rig(jobs(" ".join(f"n{n}" for n in range(40))), idle_max=30)
    rig.exit("n0")
    assert len(rig.placed) == 30
    rig.settle(0.5)
    assert len(rig.placed) == 31


def test_a_deferred_script_gives_up_its_place_meanwhile():
    rig = Rig(jobs("A B") + "SCRIPT DEFER 4 30 PRE ALL_NODES s\n", pre_max=1)
    assert list(rig.scripts) == [("A", "PRE")]
    rig.script("A", "PRE", 4)
    rig.script("B", "PRE")
    rig.settle(29)
    assert rig.scripts == {}
    rig.settle(1)
    rig.script("A", "PRE")
    assert rig.placed == [("B", 0), ("A", 0)]


def test_a_hold_script_runs_at_each_hold_and_decides_nothing():
    rig = Rig("JOB A x\nSCRIPT HOLD A s $JOBID\n", job_holds_max=3)
    for holds in (1, 2):
        rig.tell("A", Status.HELD, holds=holds)
        assert rig.script("A", "HOLD", 1) == "101.0"
    assert (rig.stages(), rig.removals) == ("SUBMITTED", [])
    rig.tell("A", Status.HELD, holds=3)
    assert (rig.removals, rig.scripts) == ([(101, 0)], {})


def test_a_halt_lets_running_nodes_finish_and_starts_no_more():
    rig = Rig(DIAMOND + "SCRIPT POST A s\nSCRIPT PRE B s\n")
    rig.flow.is_halted = True
    rig.exit("A")
    rig.script("A", "POST")
    assert (rig.placed, rig.scripts, rig.rescues) == ([("A", 0)], {}, [(None, ["A"])])
    assert (rig.flow.exit_value, rig.flow.status) == (1, DagStatus.HALTED)


def test_a_missing_file_is_waited_for_and_then_fails_the_node_for_good():
    rig = Rig("JOB R x\nJOB A x\nPARENT R CHILD A\nRETRY A 9\nSCRIPT POST A s $RETURN\n", submit_attempts=3)
    rig.flow.on_update(Update(101, 0, 1, Status.COMPLETED, 0, has_succeeded=True))
    tries = []
    while (now := rig.flow.next_turn()) < 100:
        rig.flow.now = rig.now = max(now, rig.now)
        for attempt in rig.flow.advance():
            tries.append(rig.now)
            rig.flow.on_not_placed(attempt, "no file", may_pass=True)
    rig.settle()
    assert (tries, rig.script("A", "POST", 1), rig.flow.exit_value) == ([0, 1, 3], "-1001", 1)


def test_a_long_chain_of_noops_needs_no_recursion():
    rig = Rig(
        "".join(f"JOB n{n} x NOOP\nPARENT n{n} CHILD n{n + 1}\n" for n in range(2000)) + "JOB n2000 x\n"
    )
    assert rig.queued() == ["n2000"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (DIAMOND, ["A", "B", "C", "D"]),
        (
            "JOB top x\n" + "".join(f"JOB fit{n} x\nPARENT top CHILD fit{n}\n" for n in range(400)),
            ["top", "fit*"],
        ),
        (
            "JOB n0 x\n" + "".join(f"JOB n{n + 1} x\nPARENT n{n} CHILD n{n + 1}\n" for n in range(999)),
            ["n*"] * 30,
        ),
    ],
    ids=["small", "wide", "deep"],
)
def test_the_picture_is_bounded_and_counts_every_node(text, labels):
    rig = Rig(text)
    rig.exit(rig.queued()[0])
    rig.tell(rig.queued()[0], Status.HELD, holds=1)
    picture = progress.picture(rig.flow, 0, "")
    assert [box.label for box in picture.boxes] == labels
    assert (picture.count(), picture.count("done"), picture.count("held")) == (text.count("JOB"), 1, 1)
    assert len(picture.boxes) <= BOXES_MAX and 0 < len(picture.arrows) <= ARROWS_MAX
    assert all(picture.boxes[start].layer < picture.boxes[end].layer for start, end in picture.arrows)
