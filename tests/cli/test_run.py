"""`kuntur run` against a running pool."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.shell import Shell, write_submit_file
from tests.support.pools import script, until

RUN = [sys.executable, "-m", "kuntur", "run", "job.sub"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "sweep"


@pytest.fixture
def shell(pool, capsys):
    return Shell(capsys)


def test_the_example(shell):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*-*", "*.log"))
    status, out, err = shell.run("run sweep.sub trials=5")

    assert (status, "WARNING" in err) == (0, False)
    assert "All 12 jobs succeeded" in out
    assert "100% 12/12 done" in err
    assert len(list(Path("results").glob("*.csv"))) == 12
    assert Path("results/measles-0.csv").read_text() == "15,0,2000,1.00\n"
    assert Path("logs/sweep.log").read_text().count("Job terminated.") == 12


def test_each_failure_is_named(shell):
    script("job.sh", 'echo "about $1" >&2; case $1 in crash) kill -KILL $$;; lazy) exit 0;; esac; exit "$1"')
    write_submit_file(
        *("executable = job.sh", "arguments = $(how)", "error = $(how).err", "should_transfer_files = YES"),
        *("queue how in (0, 7, crash)", "transfer_output_files = absent.dat", "queue how in (lazy)"),
    )
    status, out, _ = shell.run("run job.sub")

    assert status == 1
    assert "1 of 4 jobs succeeded" in out
    assert re.search(r"exited with code 7:\n  \d+\.1  stderr: 7.err\n +\| about 7\n", out)
    assert re.search(r"signal 9 \(SIGKILL\):\n  \d+\.2  stderr: crash.err\n", out)
    assert re.search(r"is held \(code 12\):\n  \d+\.3  .*absent.dat.*\n +stderr: lazy.err\n", out)


def test_the_command_for_the_rest_lists_them_all(shell):
    write_submit_file("executable = /bin/false", "queue 30")
    (command,) = re.findall(r"and 27 more: kuntur (.*)", shell.run("run job.sub").out)
    assert len(shell.out(command).splitlines()) == 30


@pytest.mark.parametrize(("code", "status"), [(3, 0), (0, 1)])
def test_success_exit_code(shell, code, status):
    script("job.sh", f"exit {code}")
    write_submit_file("executable = job.sh", "success_exit_code = 3", "max_retries = 0", "queue")
    assert shell.run("run job.sub").status == status


def test_jobs_that_match_no_machine_stay_queued(shell):
    write_submit_file("executable = /bin/true", "queue", "request_memory = 900TB", "queue")
    status, out, _ = shell.run("run job.sub")

    assert status == 1
    assert re.search(r"1 job is still queued:\n.*\n.*900 TB of memory", out)
    (cluster,) = re.findall(r"kuntur rm (\d+)", out)
    assert shell.out(f"q {cluster} -af ProcId JobStatus") == "1 1\n"


def test_ctrl_c_leaves_the_jobs_queued(shell):
    write_submit_file("executable = /bin/sleep", "arguments = 600", "queue")
    with subprocess.Popen(RUN, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        (cluster,) = re.findall(r"cluster (\d+)", process.stdout.readline())
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()

    assert process.returncode == 130
    assert f"kuntur rm {cluster}\n" in err
    assert shell.out(f"q {cluster} -af ProcId") == "0\n"


def test_a_terminal_gets_a_live_bar(shell):
    write_submit_file("executable = /bin/true", "queue 3")
    screen, terminal = pty.openpty()
    shown = b""
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(RUN, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        # Linux reports the far end's closing as an error.
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):
            while data := reader.read(4096):
                shown += data
    assert process.returncode == 0
    assert re.search(rb"(?s)\x1b\[.*3/3.*All 3 jobs succeeded", shown)


@pytest.fixture
def alone(capsys, tmp_path, monkeypatch):
    """A shell with no pool yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path / "home"))
    shell = Shell(capsys)
    yield shell
    shell.run("down")


def test_a_bad_file_starts_no_pool(alone):
    write_submit_file("executable = /bin/true", "queue banana")
    status, _, err = alone.run("run job.sub")
    assert (status, "job.sub:3" in err) == (1, True)
    assert alone.run("q").status == 1


@pytest.mark.lab
def test_it_starts_a_pool_and_outlasts_its_restart(alone):
    script("job.sh", f"touch '{Path.cwd()}/started'; test -e '{Path.cwd()}/go' || exec sleep 600")
    write_submit_file("executable = job.sh", "queue")
    with subprocess.Popen(RUN, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(Path("started").exists, "the job to start")
            alone.out("down")
            Path("go").touch()
            alone.out("up")
            assert "The job succeeded" in process.stdout.read()
            assert process.wait() == 0
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["max_idle = 1", "hold = true"], "0 of 4 jobs succeeded"),
        (["max_materialize = 1", "leave_in_queue = true"], "1 of 4 jobs succeeded"),
        pytest.param(["max_idle = 1", "request_cpus = 999"], "asks for 999 CPUs", marks=pytest.mark.lab),
    ],
)
def test_jobs_that_never_entered_the_queue_have_not_succeeded(shell, lines, verdict):
    write_submit_file("executable = /bin/true", *lines, "queue 4")
    status, out, _ = shell.run("run job.sub")
    assert (status, verdict in out) == (1, True)
    assert "3 jobs are kept out of the queue" in out


def test_a_throttled_cluster_that_no_machine_suits_is_warned_of(shell):
    write_submit_file("executable = /bin/true", "max_idle = 1", "request_cpus = 999", "queue 4")
    assert "asks for 999 CPUs" in shell.run("submit job.sub").err


def test_it_waits_for_a_held_job_that_policy_releases(shell):
    rules = ("on_exit_hold = NumJobStarts == 1", "periodic_release = time() > EnteredCurrentStatus")
    write_submit_file("executable = /bin/true", *rules, "max_materialize = 1", "queue")
    assert "The job succeeded" in shell.out("run job.sub")
