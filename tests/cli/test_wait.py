"""`kuntur wait` on logs that the tests write, with no pool."""

import signal
import subprocess
import sys

import pytest

from kuntur.cli import wait
from kuntur.cli.main import main
from kuntur.protocol.api import LogBacklog

HEADLINES = {0: "Job submitted from host: <a>", 1: "Job executing on host: <b:1>", 12: "Job was held."}


def events(*words):
    """From words such as `5:1.0`, which is event 005 of job 1.0."""
    numbers = (map(int, word.replace(":", ".").split(".")) for word in words)
    return "".join(
        f"{code:03} ({cluster:03}.{proc:03}.000) 12/25 10:25:20 {HEADLINES.get(code, 'Job ended.')}\n...\n"
        for code, cluster, proc in numbers
    )


def append(log, text):
    with log.open("a") as file:
        file.write(text)


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "job.log"


ONE_OF_TWO = "0:1.0 0:1.1 5:1.0 12:1.1"


@pytest.mark.parametrize(
    ("story", "line", "out", "status"),
    [
        ("0:1.0 0:1.1 5:1.0 9:1.1", "job.log", "All jobs done.\n", 0),
        ("", "-log job.log", "All jobs done.\n", 0),
        ("0:1.0 5:1.0 0:2.0", "-wait 0.01 job.log", "Time expired.\n", 1),
        ("0:1.0 5:1.0 0:2.0", "job.log 1", "All jobs done.\n", 0),
        (ONE_OF_TWO, "job.log 1.0", "All jobs done.\n", 0),
        (ONE_OF_TWO, "job.log 77", "All jobs done.\n", 0),
        (ONE_OF_TWO, "-wait 0.01 job.log 1.1", "Time expired.\n", 1),
        (ONE_OF_TWO, "-num 1 job.log", "Specifed number of jobs (1) done.\n", 0),
        (ONE_OF_TWO, "-num 2 -wait 0.01 job.log", "Time expired.\n", 1),
        (ONE_OF_TWO, "-wait 0 job.log", "", 0),
        ("", "-num 1 -wait 0.01 job.log", "", 1),
        (ONE_OF_TWO, "-echo job.log 1.0", events("0:1.0", "5:1.0") + "All jobs done.\n", 0),
        (
            "0:1.0 1:1.0 5:1.0",
            "-status job.log",
            "1.0.0 submitted\n1.0.0 executing on host <b:1>\n1.0.0 completed\nAll jobs done.\n",
            0,
        ),
    ],
)
def test_verdicts(log, capsys, story, line, out, status):
    log.write_text(events(*story.split()))
    assert main(["wait", *line.split()]) == status
    assert capsys.readouterr().out == out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.log", "Couldn't open absent.log: No such file or directory"),
        ("-num 1 absent.log", "Couldn't open absent.log"),
        (".", "Couldn't open .: Is a directory"),
        ("job.log", "not a job event log"),
        ("job.log x", "'x' is not a job"),
    ],
)
def test_mistakes(log, capsys, line, message):
    log.write_text("executable = /bin/true\nqueue\n")
    assert main(["wait", *line.split()]) == 1
    assert message in capsys.readouterr().err


def test_it_waits_for_entries_that_the_pool_has_yet_to_write(log, capsys, monkeypatch):
    """Each question finds the pool a step on. The last entry lands just before the pool says so."""
    steps = [("", 2), (events("0:1.0", "5:1.0"), 1), ("", 1), (events("0:2.0", "5:2.0"), 0)]

    def backlog(path, seconds):
        text, entries = steps.pop(0)
        if text:
            append(log, text)
        return LogBacklog(entries, "disk full" if entries else "")

    monkeypatch.setattr(wait, "log_backlog", backlog)
    assert main(["wait", "-status", "job.log"]) == 0
    out, err = capsys.readouterr()
    assert out.endswith("2.0.0 completed\nAll jobs done.\n")
    assert err.count("disk full") == 1


@pytest.fixture
def waiter(log):
    log.write_text(events("0:1.0"))
    argv = [sys.executable, "-m", "kuntur", "wait", "-status", "-wait", "60", "job.log"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "1.0.0 submitted\n"
        yield process
        process.kill()


def test_it_follows_a_log_that_is_emptied_meanwhile(log, waiter):
    log.write_text("")
    append(log, events("5:1.0"))
    assert waiter.communicate() == ("1.0.0 completed\nAll jobs done.\n", "")
    assert waiter.returncode == 0


def test_ctrl_c_ends_it_quietly(waiter):
    waiter.send_signal(signal.SIGINT)
    assert waiter.communicate() == ("", "")
    assert waiter.returncode == 130
