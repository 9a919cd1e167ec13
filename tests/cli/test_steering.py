"""What the commands that change queued jobs print, and what they make of bad input."""

from pathlib import Path

import pytest

from tests.cli.shell import Shell
from tests.support.pools import script, until


@pytest.fixture
def shell(pool, capsys):
    return Shell(capsys)


def test_qedit_and_prio(shell):
    c = shell.submit("executable = /bin/true", "hold = true", "queue 2")
    assert shell.out(f"qedit {c} RequestMemory 512") == 'Set attribute "RequestMemory" for 2 matching jobs.\n'
    assert "Did you mean RequestMemory?" in shell.run(f"qedit {c} RequestMemroy 1").err
    assert "does not act on coresize" in shell.run(f"qedit {c} CoreSize 1").err
    assert shell.out(f"qedit -dry-run {c} RequestMemory 1").startswith("Dry-Run: ")
    Path("edits").write_text('# why\r\nNote = "a = b"\r\nShift=-1\r\n', encoding="utf-8-sig")
    shell.out(f"qedit {c}.1 -edits edits")
    assert shell.out(f"prio -p 5 {c}") == shell.out(f"prio -7 {c}.1") == ""

    assert shell.out(f"q {c} -af:, RequestMemory JobPrio Note Shift") == (
        "512, 5, undefined, undefined\n512, -2, a = b, -1\n"
    )


def test_suspend_continue_checkpoint_and_vacate(shell):
    script("work.sh", "echo 1 > state; exec sleep 600")
    c = shell.submit("executable = work.sh", "should_transfer_files = YES", "queue")
    until(lambda: "has been running" in shell.out(f"why {c}"), "the job to start")

    assert shell.out(f"suspend {c}") == f"All jobs in cluster {c} have been suspended\n"
    until(lambda: f"kuntur continue {c}.0" in shell.out(f"why {c}"), "the job to pause")
    assert shell.run(f"suspend {c}.0")[::2] == (1, f"\nJob {c}.0 already suspended\n")
    assert shell.out(f"continue {c}.0") == f"Job {c}.0 continued\n"
    assert until(lambda: shell.run(f"checkpoint {c}").out, "a checkpoint").startswith(
        f"Job {c}.0 checkpointed"
    )
    assert shell.out(f"vacate_job {c}") == f"All jobs in cluster {c} have been vacated\n"
    until(lambda: ", from a checkpoint" in shell.out(f"why {c}"), "the job to resume")


def test_config_val_knows_defaults(shell):
    assert shell.out("config_val acceptance_license_limit KUNTUR_HISTORY_DAYS PREEMPT") == "2\n365\nfalse\n"
    assert shell.out("config_val -dump LICENSE") == "ACCEPTANCE_LICENSE_LIMIT = 2\n"


def test_mistakes_are_named_and_change_nothing(shell):
    c = shell.submit("executable = /bin/true", "hold = true", "queue")
    before = shell.out(f"q {c} -af:r RequestMemory JobPrio Owner JobStatus")
    for line, words in {
        f"qedit {c} JobPrio 9 RequestMemory 2GB": "give sizes with no unit",
        f"qedit {c} JobPrio 9 Owner 1": "Owner is kept by the pool",
        f"qedit {c} CronHour 24": "cron_hour cannot be '24'",
        f"qedit {c} RequestMemory": "must be followed by its value",
        f"qedit {c} -edits nowhere": "nowhere",
        "qedit 999999 A 1": "No job in the queue matches",
        f"prio {c}": "give one of -p N, +N and -N",
        f"prio -p high {c}": "needs a whole number",
        f"suspend {c}.0": "not running to be suspended",
        f"vacate_job {c}.0": "not running to be vacated",
        "continue": "Say which jobs",
        f"checkpoint {c}": "No such job is running",
        "config_val": "Name a knob",
        "config_val NOTHING": "Not defined: NOTHING",
        "reconfig nowhere": "No machine named 'nowhere'",
    }.items():
        status, _, err = shell.run(line)
        assert (status, words in err) == (1, True), (line, err)
    assert shell.out(f"q {c} -af:r RequestMemory JobPrio Owner JobStatus") == before
