"""Unmodified clients from PyPI run the recipes of docs/moving.md, on a machine that has only loopback."""

from pathlib import Path

import pytest

from tests.clients.page import examples
from tests.support.pools import script, until, write

pytestmark = pytest.mark.lab

SUM_OF_SQUARES = "328350"


def test_dask_scales_up_computes_and_scales_down(user):
    printed = user.run_python(
        *examples("Dask"),
        """
        import subprocess, time

        def queued():
            return subprocess.check_output(["condor_q", "-af", "JobStatus"], text=True).split()

        client.wait_for_workers(2)
        print(*queued())
        cluster.scale(jobs=0)
        while queued():
            time.sleep(0.2)
        """,
    )
    assert printed.splitlines() == [SUM_OF_SQUARES, "2 2"]
    jobs = user.pool.ads("history")
    assert sorted(job["DaskWorkerName"] for job in jobs) == ["htcondor--1.0--", "htcondor--2.0--"]
    assert user.type("condor_history -af RequestCpus RequestMemory RequestDisk") == "1 953 97656\n" * 2
    assert "Registered to" in Path("logs/worker-1.0.err").read_text()


def test_parsl_computes_in_blocks_and_removes_them(user):
    assert user.run_python(*examples("Parsl")).splitlines() == [SUM_OF_SQUARES]
    until(lambda: not user.pool.ads("q"), "the blocks to leave the queue")
    jobs = user.pool.ads("history")
    assert [(job["JobStatus"], job["RequestMemory"]) for job in jobs] == [(3, 512)] * 2


def test_parsl_sees_that_somebody_removed_a_block(user):
    """It would otherwise count on that block for ever, and start no other."""
    printed = user.run_python(
        """
        import subprocess
        from parsl.providers import CondorProvider

        provider = CondorProvider(scheduler_options="hold = true")
        provider.script_dir = "."
        block = provider.submit("true", 1)
        subprocess.run(["condor_rm", block], stdout=subprocess.DEVNULL, check=True)
        print(provider.status([block])[0].state.name, provider.cancel([block]))
        """
    )
    assert printed == "CANCELLED [True]\n"
    assert user.pool.ads("q") == []


def test_law_runs_each_branch_as_a_job(user):
    module, command = examples("law")
    write("squares.py", module)
    user.type(command)
    assert [Path(f"out/{n}.json").read_text() for n in (2, 3)] == ["4", "9"]
    assert [job["ExitCode"] for job in user.pool.ads("history")] == [0, 0]
    assert len(list(Path("jobs").glob("stdall_*.txt"))) == 2


def monitor_when_begun(user, dag, command):
    """The monitor fails on a file that is there and still empty."""
    out = Path(f"dag/{dag}.submit.dagman.out")
    until(lambda: out.exists() and out.read_text(), "the DAG to begin")
    return user.type(command)


def test_pycondor_runs_a_dag_within_a_dag(user):
    recipe, monitor = examples("pycondor")
    assert "submitted to cluster" in user.run_python(recipe)
    shown = monitor_when_begun(user, "outer", monitor)
    assert "100% Done | 2 done, 0 queued, 0 ready, 0 unready, 0 failed" in shown
    assert Path("out/gather.output").read_text() == "4\n9\n16\n"
    until(lambda: not user.pool.ads("q"), "the DAG to leave the queue")
    assert {job["ExitCode"] for job in user.pool.ads("history")} == {0}


def test_pycondor_retries_and_its_monitor_counts_failures(user):
    script("try.sh", 'echo >> "$1.tries"; test "$(wc -l < "$1.tries")" -ge "$2"')
    user.run_python(
        """
        from pycondor import Dagman, Job

        dag = Dagman("tries", submit="dag")
        job = Job("try", "try.sh", submit="dag", getenv=True, dag=dag)
        job.add_arg("lucky 3", retry=2)
        job.add_arg("hopeless 9", retry=1)
        job.add_child(Job("never", "/bin/true", submit="dag", dag=dag))
        dag.build_submit(fancyname=False, submit_options="-maxjobs 1")
        """
    )
    shown = monitor_when_begun(user, "tries", "pycondor monitor --time 0.2 dag/tries.submit")
    assert "1 done, 0 queued, 0 ready, 1 unready, 1 failed" in shown
    assert [len(Path(f"{name}.tries").read_text()) for name in ("lucky", "hopeless")] == [3, 2]
