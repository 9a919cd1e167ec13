"""Workflows run by condor_submit_dag."""

import pytest


@pytest.fixture(autouse=True)
def step(condor):
    """step.sub records its node in `ran`, then fails if the file broken.<node> exists."""
    condor.script("step.sh", 'echo "$1" >> "$HERE/ran"; [ ! -e "$HERE/broken.$1" ]')
    condor.write("step.sub", "executable = step.sh\narguments = $(JOB)\nqueue\n")


def run_dag(condor):
    return condor.finish(condor.submit_dag("flow.dag"))[0]


def test_diamond_with_vars(condor):
    condor.script("join.sh", 'word=$1; shift; cat "$@" < /dev/null; echo "$word"')
    condor.write(
        "join.sub",
        """
        executable            = join.sh
        arguments             = $(word) $(inputs)
        output                = $(JOB).out
        should_transfer_files = NO
        queue
    """,
    )
    condor.write(
        "flow.dag",
        """
        JOB A join.sub
        JOB B join.sub
        JOB C join.sub
        JOB D join.sub
        VARS A word="top"
        VARS B word="left" inputs="A.out"
        VARS C word="right" inputs="A.out"
        VARS D word="bottom" inputs="B.out C.out"
        PARENT A CHILD B C
        PARENT B C CHILD D
    """,
    )
    ad = run_dag(condor)

    assert ad["ExitCode"] == 0
    assert condor.read("D.out").split() == ["top", "left", "top", "right", "bottom"]
    query = ("condor_history", "-constraint", f"DAGManJobId == {ad['ClusterId']}", "-af", "DAGNodeName")
    condor.until(lambda: sorted(condor.rows(*query)) == [["A"], ["B"], ["C"], ["D"]], "the nodes' history")
    condor.run("condor_wait", "-wait", 60, "flow.dag.dagman.log")
    assert "EXITING WITH STATUS 0" in condor.read("flow.dag.dagman.out")


def test_retry(condor):
    condor.script("try.sh", 'echo "$1" >> "$HERE/tries"; [ "$1" = 1 ]')
    condor.write("try.sub", "executable = try.sh\narguments = $(attempt)\nqueue\n")
    condor.write("flow.dag", 'JOB A try.sub\nVARS A attempt="$(RETRY)"\nRETRY A 3\n')

    assert run_dag(condor)["ExitCode"] == 0
    assert condor.read("tries").split() == ["0", "1"]


def test_post_script_overrules_a_failed_job(condor):
    condor.script("note.sh", 'echo "$@" >> "$HERE/ran"')
    condor.write("broken.A")
    condor.write(
        "flow.dag",
        """
        JOB A step.sub
        SCRIPT PRE A note.sh pre $JOB
        SCRIPT POST A note.sh post $JOB $RETURN
    """,
    )

    assert run_dag(condor)["ExitCode"] == 0
    assert condor.read("ran").splitlines() == ["pre A", "A", "post A 1"]


def test_rescue_reruns_only_unfinished_nodes(condor):
    broken = condor.write("broken.B")
    condor.write(
        "flow.dag",
        """
        JOB A step.sub
        JOB B step.sub
        JOB C step.sub
        PARENT B CHILD C
    """,
    )
    assert run_dag(condor)["ExitCode"] == 1
    assert sorted(condor.read("ran").split()) == ["A", "B"]
    assert [line for line in condor.read("flow.dag.rescue001").splitlines() if line.startswith("DONE")] == [
        "DONE A"
    ]

    broken.unlink()
    condor.write("ran")
    assert run_dag(condor)["ExitCode"] == 0
    assert condor.read("ran").split() == ["B", "C"]


def test_removing_a_dag_removes_its_nodes(condor):
    condor.script("long.sh", 'touch "$HERE/up"; await never')
    condor.write("long.sub", "executable = long.sh\nqueue\n")
    condor.write("flow.dag", "JOB A long.sub\nJOB B step.sub\nPARENT A CHILD B\n")
    dag = condor.submit_dag("flow.dag")
    condor.wait_file("up")
    ((node,),) = condor.rows("condor_q", "-constraint", f"DAGManJobId == {dag}", "-af", "ClusterId")

    condor.run("condor_rm", dag)

    assert condor.finish(node)[0]["JobStatus"] == 3
    assert condor.finish(dag)[0]["JobStatus"] == 3
    assert not condor.exists("ran")
