"""Whenever the runner or the scheduler is killed, no node is submitted twice and none is lost."""

import os
import random
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kuntur.dag import recovery
from kuntur.dag.journal import Journal, read_journal
from kuntur.protocol.api import JobId
from kuntur.protocol.dag_journal import Claim, Placing, Saved, Stage
from kuntur.protocol.jobs import ClusterSpec, JobBlock
from tests.support.pools import processes_with, until, write
from tests.support.sickfs import sick_file_system

HELD_JOB = {"Cmd": '"/bin/true"', "Iwd": '"/"', "JobStatus": "5"}


def runner():
    """That of the DAG in the current directory."""
    for process in processes_with("flow.dag"):
        with suppress(psutil.Error):
            if "-Dag" in process.cmdline() and process.cwd() == os.getcwd():
                return process
    return None


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_submission_in_doubt_is_settled_for_good(pool, has_arrived):
    submission = pool.client.submission()
    spec = ClusterSpec(submission.next_cluster(), HELD_JOB, [JobBlock(0, 2)])
    Journal("journal").add([Placing(submission.key, [Saved("A", Stage.SUBMITTED, 0, spec.cluster, 2)])])
    with open("journal", "ab") as file:
        file.write(b'{"type":"Saved","node":"A","sta')
    if has_arrived:
        submission.commit([spec])
    past = read_journal("journal")
    updates = recovery.settle_doubts(pool.client, Journal("journal"), past)
    # The dead runner's request comes in only now.
    submission.commit([spec])
    assert len(pool.ads("q")) == sum(update.count for update in updates) == 2 * has_arrived
    assert list(past.saved) == list(read_journal("journal").saved) == ["A"] * has_arrived


def test_force_does_not_push_aside_a_runner_that_is_still_reading_the_dag(dags):
    (ad,) = dags.pool.ads("q", dags.pool.submit("executable = /bin/true\nhold = true\nqueue"))
    Journal("flow.dag.journal").add([Claim(ad["ClusterId"], ad["GlobalJobId"])])
    write("flow.dag", "JOB A step.sub\n")
    assert "already in the queue" in dags.pool.run("submit_dag", "-force", "flow.dag", check=False).stderr


def test_more_nodes_than_fit_in_a_request_are_asked_about_and_removed(pool, monkeypatch):
    monkeypatch.setattr(recovery, "IDS_MAX", 2)
    submission = pool.client.submission()
    clusters = submission.next_clusters(3)
    submission.commit([ClusterSpec(cluster, HELD_JOB, [JobBlock(0, 1)]) for cluster in clusters])
    recovery.remove(pool.client, list(map(JobId, clusters)), "enough")
    Journal("journal").add([Saved(f"n{cluster}", Stage.SUBMITTED, 0, cluster, 1) for cluster in clusters])
    updates = recovery.settle_doubts(pool.client, Journal("journal"), read_journal("journal"))
    assert [update.reason[:6] for update in updates] == ["enough"] * 3


def test_a_job_that_the_history_has_forgotten_is_not_run_again(pool):
    Journal("journal").add([Saved("A", Stage.SUBMITTED, 0, 2_000_000, 1)])
    (update,) = recovery.settle_doubts(pool.client, Journal("journal"), read_journal("journal"))
    assert (update.has_ended, update.has_succeeded) == (True, False)


@pytest.mark.lab
@pytest.mark.timeout(600)
def test_no_node_is_submitted_twice_under_repeated_kills(own_dags):
    dags, chance, nodes, width = own_dags, random.Random(7), 200, 8
    parents = {n: chance.sample(range(n - n % width - width, n - n % width), 2) for n in range(width, nodes)}
    lines = [f"JOB n{n} step.sub" for n in range(nodes)]
    lines += [f"PARENT n{a} n{b} CHILD n{n}" for n, (a, b) in parents.items()]
    lines += [f"SCRIPT {chance.choice(['PRE', 'POST'])} n{n} /bin/true" for n in range(0, nodes, 3)]
    # So that the DAG outlasts the kills, however fast it is.
    last = write(f"wait.n{nodes - 1}")
    dag = dags.submit(text="\n".join(lines))
    for round in range(1, 10):
        until(lambda round=round: len(dags.ran()) >= round * 18, f"round {round}", 120)
        victims = [lambda: dags.pool.process("scheduler")] * (round % 3 != 1) + [runner] * (round % 3 != 2)
        for victim in [until(find, "a process to kill") for find in victims]:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(signal.SIGKILL)
    last.unlink()
    assert dags.end_of(dag).exit_code == 0

    assert dags.story().count("RECOVERY mode") >= 2
    submitted = dags.pool.run("history", "-constraint", f"DAGManJobId == {dag}", "-af", "DAGNodeName").stdout
    assert Counter(submitted.split()) == Counter(dags.ran()) == {f"n{n}": 1 for n in range(nodes)}
    place = {int(name[1:]): index for index, name in enumerate(dags.ran())}
    assert all(place[parent] < place[n] for n in parents for parent in parents[n])


@pytest.mark.lab
def test_a_second_runner_stands_back_and_a_finished_one_does_not_start_over(dags):
    wait = write("wait.A")
    first = dags.submit("-append", "on_exit_remove = NumJobStarts > 1", text="JOB A step.sub\n")
    dags.await_run("A")
    second = int(dags.pool.run("submit", "-terse", "flow.dag.condor.sub").stdout.partition(".")[0])
    assert dags.end_of(second).exit_code == 1
    assert f"already being run by job {first}.0" in dags.story()
    wait.unlink()
    last = dags.end_of(first)
    assert (last.exit_code, last.runs, dags.ran()) == (0, 2, ["A"])


@pytest.mark.lab
def test_a_stuck_job_log_does_not_stop_a_dag(own_dags, tmp_path):
    dags = own_dags
    with sick_file_system(tmp_path) as fs:
        wait = write("wait.A")
        chain = "JOB A step.sub\nJOB B step.sub\nJOB C step.sub\nPARENT A CHILD B\nPARENT B CHILD C\n"
        dag = dags.submit(text=f'{chain}VARS ALL_NODES log="{fs.mount}/job.log"\n')
        dags.await_run("A")
        fs.stall()
        wait.unlink()
        assert (dags.end_of(dag).exit_code, dags.ran()) == (0, list("ABC"))
        assert "005 (" not in "".join(map(Path.read_text, fs.backing.glob("job.log")))
