"""DAGs on a real pool, through the commands."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.pools import script, until, write

REFERENCE = Path(__file__).with_name("reference")
lab = pytest.mark.lab


def without_numbers(text):
    return re.sub(r"(Time\w*|Created|\(|cluster) ?=? ?[0-9].*", r"\1", text)


def test_its_output_and_files_are_htcondors(dags):
    shutil.copy(REFERENCE / "flow.dag", ".")
    write("node.sub", "executable = $(exe)\nqueue\n")
    script("train.sh", "")
    out = dags.pool.run("submit_dag", "flow.dag").stdout
    transcript = (REFERENCE / "condor_submit_dag.txt").read_text()
    assert without_numbers(out) == without_numbers(transcript.partition("\n")[2].partition("[exit")[0])
    cluster = int(re.search(r"cluster (\d+)", out)[1])
    assert dags.end_of(cluster).exit_code == 1

    for ours, theirs in (("flow.status", "flow.dag.node-status.txt"), ("flow.dag.rescue001",) * 2):
        assert without_numbers(Path(ours).read_text()) == without_numbers((REFERENCE / theirs).read_text())
    assert [line[18:] for line in dags.story().splitlines()[-7:-3]] == [
        "Of 4 nodes total:",
        " Done     Pre   Queued    Post   Ready   Un-Ready   Failed",
        "  ===     ===      ===     ===     ===        ===      ===",
        "    2       0        0       0       0          1        1",
    ]
    metrics = json.loads(Path("flow.dag.metrics").read_text())
    assert [metrics[key] for key in ("nodes", "nodes_failed", "jobs_submitted", "DagStatus")] == [4, 1, 4, 2]
    dags.pool.run("wait", "flow.dag.nodes.log")
    log = Path("flow.dag.nodes.log").read_text()
    assert (re.findall("DAG Node: (.)", log), set(re.findall(r"(?m)^(\d{3}) ", log))) == (
        list("ABCC"),
        {"000", "001", "005"},
    )
    (ad,) = dags.pool.ads("history", cluster)
    assert [ad[f"DAG_{name}"] for name in ("Status", "NodesDone", "NodesFailed", "NodesFutile")] == [
        2,
        2,
        1,
        1,
    ]


def test_a_refused_dag_leaves_nothing_behind(dags):
    write("flow.dag", "JOB A step.sub\nJOB B step.sub\nPARENT A CHILD B\nPARENT B CHILD A\n")
    before = set(os.listdir())
    refused = dags.pool.run("submit_dag", "flow.dag", check=False)
    assert (refused.returncode, refused.stderr[:44]) == (1, "ERROR: flow.dag:4: this line closes a cycle,")
    write("flow.dag", "JOB A step.sub\n")
    assert dags.pool.run("submit_dag", "-append", "priority = high", "flow.dag", check=False).returncode == 1
    assert (set(os.listdir()), dags.pool.ads("q")) == (before, [])


def test_a_dag_that_is_its_own_subdag_is_not_followed_for_ever(dags):
    write("flow.dag", "SUBDAG EXTERNAL N gone.dag NOOP\nSUBDAG EXTERNAL S flow.dag\n")
    refused = dags.pool.run("submit_dag", "-do_recurse", "flow.dag", check=False)
    assert refused.stderr.startswith("ERROR: flow.dag is a sub-DAG of itself.")


@lab
def test_a_folder_that_is_not_utf_8_and_a_status_file_that_is_no_file_do_no_harm(dags, monkeypatch):
    os.mkdir(folder := os.fsdecode(b"caf\xe9"))
    monkeypatch.chdir(folder)
    os.mkfifo("pipe")
    text = "JOB A x NOOP\nJOB B gone.sub\nPARENT A CHILD B\nNODE_STATUS_FILE pipe\n"
    assert dags.run(text=text, env={"_CONDOR_DAGMAN_MAX_SUBMIT_ATTEMPTS": "1"}) == 1
    assert Path("pipe").is_fifo() and "Cannot use the file pipe: Not a regular file" in dags.story()


@lab
def test_the_queue_shows_a_dag_as_one_batch_and_as_a_tree(dags):
    write("inner.dag", "JOB deep step.sub\n")
    for name in ("B", "deep"):
        write(f"wait.{name}")
    text = "JOB A step.sub\nJOB B step.sub\nSUBDAG EXTERNAL S inner.dag\nJOB D step.sub\n"
    text += "PARENT A CHILD B S\nPARENT B S CHILD D\n"
    other, dag = dags.pool.submit("executable = /bin/true\nhold = true\nqueue"), dags.submit(text=text)
    dags.await_run("B", "deep")
    expected = [f"flow.dag+{dag}", "1", "2", "_", "4", f"{dag + 2}.0", "...", f"{dag + 4}.0"]

    def is_shown():
        words = dags.pool.run("q", dag).stdout.splitlines()[4].split()
        return [words[1], *words[4:]] == expected

    until(is_shown, "the DAG's row")
    rows = dags.pool.run("q", "-dag", "-nobatch").stdout.splitlines()[3:9]
    owner = dags.pool.ads("q", other)[0]["Owner"]
    assert [row[9:26].rstrip() for row in rows] == [
        "OWNER/NODENAME",
        owner,
        owner,
        " |-B",
        " |-S",
        "  |-deep",
    ]
    assert "condor_dagman" in rows[2]
    assert dags.pool.run("q", "-dag", dag, "-af", "DAGNodeName").stdout.split() == [
        "undefined",
        "B",
        "S",
        "deep",
    ]
    refused = dags.pool.run("submit_dag", "-f", "flow.dag", check=False)
    assert f"already in the queue, as job {dag}.0" in refused.stderr


@lab
def test_a_rerun_needs_force_and_a_failed_subdag_goes_on_from_its_rescue_file(dags):
    write("sub dir/in.dag", "JOB X ../step.sub\nJOB Y ../step.sub\nPARENT X CHILD Y\nPRIORITY Y 2\n")
    broken = write("broken.Y")
    text = (
        'JOB A step.sub\nSUBDAG EXTERNAL S in.dag DIR "sub dir"\nPARENT A CHILD S\nRETRY S 1\nPRIORITY S 5\n'
    )
    assert (dags.run("-Priority", 10, text=text), dags.ran()) == (1, list("AXYY"))
    broken.unlink()
    assert (dags.run(), dags.ran()[4:]) == (0, ["Y"])
    query = ("history", "-constraint", 'DAGNodeName == "Y"', "-limit", 1, "-af", "JobPrio")
    assert dags.pool.run(*query).stdout == "7\n"
    assert (dags.run("-force"), dags.ran()[5:]) == (0, list("AXY"))
    assert Path("flow.dag.rescue001.old").exists() and Path("sub dir/in.dag.rescue002.old").exists()
    assert "Add -force" in dags.pool.run("submit_dag", "flow.dag", check=False).stderr


@lab
def test_scripts_and_nodes_get_their_directory_and_the_users_environment(dags):
    script(
        "d/make.sh",
        "printf 'executable=show.sh\\ngetenv=true\\nrequest_cpus=2\\noutput=out\\nqueue\\n' > made.sub",
    )
    script("d/show.sh", 'echo "$WANTED/$SET/$SECRET/$OMP_NUM_THREADS"')
    script("d/post.sh", 'echo "$1 $WANTED $(cat out)"; echo oops >&2; exit 1')
    text = """
        JOB A made.sub DIR d
        SCRIPT PRE A make.sh
        SCRIPT DEBUG seen STDOUT POST A post.sh $(touch;x)
        JOB B step.sub
        SCRIPT PRE B gone.sh
        JOB C {
            executable = /bin/true
            +JobUniverse = 9
        }
        JOB D step.sub
        ENV GET WANTED
        ENV SET SET=a b
        DOT flow.dot UPDATE
        JOBSTATE_LOG states
    """
    assert dags.run(text=text, env={"WANTED": "yes", "SECRET": "no"}) == 1
    assert Path("d/seen").read_text().splitlines()[1:] == ["$(touch;x) yes yes/a b//2"]
    assert "PRE Script failed with status 127: Cannot run gone.sh: No such file" in dags.story()
    assert "Job submit failed: node C: This release cannot run the grid universe" in dags.story()
    assert dags.ran() == ["D"]
    assert '"A" [shape=box label="A (E)"]' in Path("flow.dot").read_text()
    events = [line.split()[2] for line in Path("states").read_text().splitlines() if " A " in line]
    assert " ".join(events) == (
        "PRE_SCRIPT_STARTED PRE_SCRIPT_SUCCESS SUBMIT EXECUTE JOB_TERMINATED JOB_SUCCESS "
        "POST_SCRIPT_STARTED POST_SCRIPT_TERMINATED POST_SCRIPT_FAILURE"
    )


@lab
def test_a_removed_dag_stops_its_scripts_and_subdags_and_runs_its_final_node(dags):
    write("inner.dag", "JOB deep step.sub\n")
    for name in ("deep", "pre", "B"):
        write(f"wait.{name}")
    text = """
        JOB A step.sub
        JOB B step.sub
        JOB C step.sub
        SUBDAG EXTERNAL S inner.dag
        PARENT A CHILD B C S
        SCRIPT PRE C step.sh pre
        RETRY ALL_NODES 5
        FINAL F step.sub
        VARS F APPEND arguments="final$(DAG_STATUS)"
    """
    dag = dags.submit(text=text)
    dags.await_run("deep", "pre", "B")
    dags.pool.run("rm", dag)
    assert dags.end_of(dag).status == 3
    assert (dags.ran()[4:], dags.pool.ads("q")) == (["final4"], [])
    assert re.findall("(?m)^DONE .*", Path("flow.dag.rescue001").read_text()) == ["DONE A"]


@lab
def test_a_held_dag_goes_on_when_released_and_a_removed_one_when_submitted_again(dags):
    waits = [write(f"wait.{name}") for name in "AB"]
    dag = dags.submit(
        text="JOB A step.sub\nJOB B step.sub\nJOB C step.sub\nPARENT A CHILD B\nPARENT B CHILD C\n"
    )
    dags.await_run("A")

    def hold():
        dags.pool.run("hold", dag)
        count = Path("flow.dag.dagman.log").read_text().count
        until(
            lambda: Path("flow.dag.dagman.log").read_text().count("Job was held") > count("Job was released"),
            "the hold",
        )

    hold()
    waits[0].unlink()
    until(lambda: len(dags.pool.ads("q")) == 1, "A to end")
    dags.pool.run("release", dag)
    dags.await_run("B")
    hold()
    dags.pool.run("rm", dag)
    until(lambda: not dags.pool.ads("q"), "B to go with its DAG")
    waits[1].unlink()
    journal = Path("flow.dag.journal").read_bytes()
    assert (dags.run(), dags.ran()) == (0, list("ABBC"))
    Path("flow.dag.journal").write_bytes(journal)
    assert (dags.run("-force"), dags.ran()[4:]) == (0, list("ABC"))


@lab
def test_a_dag_that_cannot_go_on_is_held_and_loses_nothing(dags):
    write("broken.B")
    Path("flow.dag.rescue001.tmp").mkdir()
    dag = dags.submit(text="JOB A step.sub\nJOB B step.sub\nPARENT A CHILD B\n")
    (ad,) = until(lambda: dags.pool.ads("q", dag, "-constraint", "JobStatus == 5"), "the hold")
    assert "flow.dag.rescue001.tmp: Is a directory" in ad["HoldReason"]
    Path("flow.dag.rescue001.tmp").rmdir()
    dags.pool.run("release", dag)
    assert (dags.end_of(dag).exit_code, dags.ran()) == (1, ["A", "B"])
    assert "DONE A" in Path("flow.dag.rescue001").read_text()


@lab
def test_knobs_throttles_halting_and_save_points(dags):
    write("dag.config", "DAGMAN_MAX_JOBS_SUBMITTED = 1\nDAGMAN_USE_STRICT = 0\n")
    wait = write("wait.B")
    text = "JOB A step.sub\nJOB B step.sub\nJOB C step.sub\nPRIORITY A 2\nPRIORITY B 1\n"
    text += "CONFIG dag.config\nJOB D step.sub\nPARENT A CHILD D\nSAVE_POINT_FILE D mid\n"
    dag = dags.submit(text=text, env={"_CONDOR_DAGMAN_MAX_JOBS_SUBMITTED": "9"})
    dags.await_run("B")
    write("flow.dag.halt")
    until(lambda: "is halted" in dags.story(), "the halt")
    wait.unlink()
    assert (dags.end_of(dag).exit_code, dags.ran()) == (1, ["A", "B"])
    assert "DAGMAN_USE_STRICT is an HTCondor knob that has no meaning" in dags.story()
    assert (dags.run("-load_save", "mid"), dags.ran()[2:]) == (0, ["B", "C", "D"])


@lab
def test_an_abort_value_above_two_ends_the_dag_too(dags):
    write("broken.A")
    assert dags.run(text="JOB A step.sub\nABORT-DAG-ON A 3\nRETRY A 2\n") == 3
    assert dags.ran() == ["A"]


def test_run_names_the_failed_node_and_then_runs_only_the_rest(dags):
    broken = write("broken.B")
    write("flow.txt", "JOB A step.sub\nJOB B step.sub\nJOB C step.sub\nPARENT A CHILD B\nPARENT B CHILD C\n")
    failed = dags.pool.run("run", "flow.txt", check=False)
    assert failed.returncode == 1
    assert re.search(
        r"1 of 3 nodes succeeded in .*; 1 failed, 1 not run\.\n\nNode B: .* status 3\n", failed.stdout
    )
    assert "| B is broken" in failed.stdout and "flow.txt.rescue001" in failed.stdout
    why = dags.pool.run("why", re.search(r"as job (\d+)", failed.stdout)[1]).stdout
    assert "Nodes: 1 done, 1 failed, 1 left out" in why and "| B is broken" in why
    broken.unlink()
    assert "All 3 nodes succeeded" in dags.pool.run("run", "flow.txt").stdout
    assert dags.ran() == list("ABBC")


@lab
def test_run_comes_back_when_only_held_or_unmatched_nodes_are_left(dags):
    write("inner.dag", 'JOB H step.sub\nVARS H hold="true"\n')
    write("flow.dag", 'SUBDAG EXTERNAL S inner.dag\nJOB B step.sub\nVARS B request_cpus="999"\n')
    stuck = dags.pool.run("run", "flow.dag", check=False)
    assert stuck.returncode == 1
    assert all(
        words in stuck.stdout for words in ("1 job is held", "No machine matches", "stays in the queue")
    )
    dag = int(re.search(r"as job (\d+)", stuck.stdout)[1])
    why = dags.pool.run("why", dag).stdout
    assert re.search(r"is held: .*\n  (\S+) is node H of the DAG .*\n  To do: kuntur release \1\n", why), why
    assert f"is node B of the DAG {dag}.0" in why
