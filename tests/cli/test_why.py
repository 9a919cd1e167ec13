"""`kuntur why` against a running pool. The commands that it suggests are pasted."""

import re

import pytest

from tests.cli.shell import Shell
from tests.support.pools import script, until


@pytest.fixture
def shell(pool, capsys):
    return Shell(capsys)


def paste(shell, line):
    commands = re.findall(r"kuntur ([^;`]+)", line)
    assert commands, line
    for command in commands:
        shell.out(command)


def line_with(words, text):
    return next(line for line in text.splitlines() if words in line)


def await_answer(shell, jobs, words):
    return until(lambda: words in (text := shell.out(f"why {jobs}")) and text, words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("hold = true", "is held: submitted on hold"),
        ("request_memory = 900TB", "asks for 900 TB of memory; the only machine has"),
        ("periodic_hold = true", "is held: The job attribute PeriodicHold expression 'true'"),
        ("on_exit_hold = true", "is held: The job attribute OnExitHold expression 'true'"),
        ("deferral_time = 1000", "is held: it missed its deferred start"),
        ("leave_in_queue = true", "leave_in_queue keeps it"),
        ("max_idle = 0", "is kept out of the queue"),
    ],
)
def test_the_remedy_mends_the_job(shell, line, words):
    c = shell.submit("executable = /bin/true", line, "queue")
    paste(shell, line_with("To do:", await_answer(shell, c, words)).replace("NUMBER", "1"))

    until(lambda: shell.out(f"history {c} -af ExitCode") == "0\n", "the job to succeed")
    assert f"Job {c}.0 exited with code 0 at " in shell.out(f"why {c}")


def test_a_removed_job_that_is_left_in_the_queue_can_be_let_go(shell):
    c = shell.submit("executable = /bin/true", "hold = true", "leave_in_queue = true", "queue")
    shell.out(f"rm {c}")
    paste(shell, line_with("To do:", shell.out(f"why {c}")))
    assert shell.out(f"history {c} -af JobStatus") == "3\n"
    assert "To do" not in shell.out(f"why {c}")


def test_a_start_that_recedes_is_told_from_one_that_comes(shell):
    c = shell.submit("executable = /bin/true", "deferral_time = time() + 9000", "queue")
    paste(shell, line_with("To do:", await_answer(shell, c, "will never start")))
    assert "is due to start at" in shell.out(f"why {c}")


def test_a_crash_shows_its_last_words_and_its_runs(shell):
    script("crash.sh", "echo no such city >&2; exit 3")
    c = shell.submit("executable = crash.sh", "error = err", "max_retries = 1", "queue")
    text = await_answer(shell, c, "exited with code 3 at")
    assert "| no such city\n" in text
    assert re.findall(r"Run (\d)", text) == ["1", "2"]


@pytest.mark.parametrize("kept", ["ProcId < 2", "ProcId % 2 == 0"])
def test_a_suggested_command_touches_only_the_jobs_of_its_cause(shell, kept):
    c = shell.submit("executable = /bin/true", "request_cpus = 999", "queue 10")
    shell.out(f"hold {c} -constraint '{kept}' -reason precious")
    shell.out(f"hold {c} -constraint '!({kept})' -reason rubbish")
    precious = shell.out(f"q {c} -constraint '{kept}' -af ProcId")
    paragraph = next(part for part in shell.out(f"why {c}").split("\n\n") if "rubbish" in part)

    paste(shell, line_with("give up", paragraph))
    assert shell.out(f"q {c} -af ProcId") == precious


def test_jobs_that_do_not_exist(shell):
    assert "No job 999999 is in the queue or the history" in shell.run("why 999999").err
    assert "No such job is in the queue" in shell.out("why")
    assert "is not a job" in shell.run("why 1.x").err
