"""The commands against a running pool."""

import json
import re
from pathlib import Path

import pytest

from kuntur.cli import wait
from tests.cli.shell import Shell
from tests.support.pools import script, until

HELD = ("executable = /bin/true", "hold = true")
SLEEPER = ("executable = /bin/sleep", "arguments = 600")


@pytest.fixture
def shell(pool, capsys):
    return Shell(capsys)


def test_parsl(shell):
    c = shell.submit(*HELD, "queue 2")
    assert shell.out(f"condor_q {c}.0 {c}.1 -af:jr JobStatus") == f"{c}.0 5\n{c}.1 5\n"
    assert (
        shell.out(f"condor_rm {c}.0 {c}.1") == f"Job {c}.0 marked for removal\nJob {c}.1 marked for removal\n"
    )
    assert shell.out(f"condor_rm -forcex {c}.0 {c}.1").count("removed locally") == 2


def test_nextflow(shell):
    c = shell.submit(*HELD, "queue 2")
    listing = shell.out("condor_q -nobatch").split("\n ID ")[1].split("\n\n")[0]
    states = {words[0]: words[5] for words in map(str.split, listing.splitlines()[1:])}
    assert (states[f"{c}.0"], states[f"{c}.1"]) == ("H", "H")


def test_law(shell):
    c = shell.submit("executable = /bin/false", "queue")
    shell.out("condor_wait job.log")
    asked = f"{c}.0 -af:lng ClusterId JobStatus ExitCode HoldReason -limit 1"
    until(lambda: not shell.out(f"condor_q {asked}"), "the job to leave")
    expected = f"\nClusterId = {c}\nJobStatus = 4\nExitCode = 1\nHoldReason = undefined\n"
    assert shell.out(f"condor_history {asked}") == expected


def test_pegasus_and_pycondor(shell):
    c = shell.submit(*HELD, r'+Path = "C:\data"', "queue")
    (ad,) = json.loads(shell.out(rf"""condor_q -constraint 'Path == "C:\data" && ClusterId == {c}' -json"""))
    assert (ad["ClusterId"], ad["JobStatus"], ad["Path"]) == (c, 5, r"C:\data")
    assert f" {c}.0\n" in shell.out(f"condor_q -submitter {ad['Owner']}")
    assert f" {c}.0\n" not in shell.out("condor_q -submitter somebody-else")


def test_the_views_of_the_queue(shell):
    c = shell.submit(*SLEEPER, "batch_name = trio", "queue", "requirements = false", "queue 3")
    shell.out(f"hold {c}.2 -reason 'bad \x1b[2J input' -subcode 7")
    shell.out(f"rm {c}.3")
    until(lambda: shell.out(f"q {c} -af JobStatus").split() == ["2", "1", "5"], "one job in each state")

    blank, _, banner, _, row, _, total, *_ = shell.out(f"q {c}").splitlines()
    assert (blank, row.split()[1], row.split()[4:]) == ("", "trio", ["1", "1", "1", "1", "4", f"{c}.0-2"])
    assert re.fullmatch(r"-- Schedd: \S+ : <.+ @ \d\d/\d\d/\d\d \d\d:\d\d:\d\d", banner)
    assert total == "Total for query: 3 jobs; 0 completed, 0 removed, 1 idle, 1 running, 1 held, 0 suspended "
    assert shell.out(f"q {c} -totals").splitlines()[3] == total
    for flag, proc, shown in [
        ("run", 0, "slot1_"),
        ("idle", 1, "Vanilla"),
        ("hold", 2, r"bad \x1b[2J input"),
    ]:
        (line,) = re.findall(rf"(?m)^ *{c}\..*", shell.out(f"q {c} -{flag}"))
        assert line.split()[0] == f"{c}.{proc}"
        assert shown in line
    assert shell.out(f"q {c}.2 -af HoldReasonSubCode") == "7\n"
    assert shell.out(f"q {c} -const 'ProcId > 0' -const 'ProcId < 3' -limit 1 -af ProcId") == "1\n"
    assert max(map(len, shell.out(f"q {c} -nobatch -wide:40").splitlines()[3:7])) == 40


def test_history(shell):
    c = shell.submit(*HELD, "queue 3")
    for proc in range(3):
        shell.out(f"rm {c}.{proc} -reason tidying")

    def procs(flags):
        return shell.out(f"history {c} {flags} -af ProcId").split()

    assert procs("") == ["2", "1", "0"]
    assert procs("-forwards -match 2") == ["0", "1"]
    assert procs(f"-since {c}.0") == procs("-since 'ProcId < 1'") == ["2", "1"]
    assert shell.out(f"history {c}.1").splitlines()[1].split()[-2:] == ["X", "/bin/true"]
    assert "tidying" in json.loads(shell.out(f"history {c}.1 -jsonl"))["RemoveReason"]
    assert shell.out("history 999999 -json") == "[\n]\n"


def test_history_since_a_time(shell):
    c = shell.submit("executable = /bin/true", "queue")
    ended = int(until(lambda: shell.out(f"history {c} -af CompletionDate"), "the job to end"))
    assert shell.out(f"history {c} -completedsince {ended - 1} -af ProcId") == "0\n"
    assert shell.out(f"history {c} -completedsince {ended} -af ProcId") == ""


def test_what_actions_print(shell):
    c = shell.submit("executable = /bin/true", "requirements = false", "queue 3")
    mine = f"ClusterId == {c}"
    for line, status, out, err in [
        (f"hold {c}.0", 0, f"Job {c}.0 held\n", ""),
        (f"hold {c}.0", 1, "", f"\nJob {c}.0 already held\n"),
        (f"release {c}.1", 1, "", f"\nJob {c}.1 not held to be released\n"),
        (f"release {c}", 0, f"All jobs in cluster {c} have been released\n", ""),
        (f"release {c}", 1, "", f"\nCouldn't find/release all jobs in cluster {c}\n"),
        (f"hold 999999.0 {c}.1", 1, f"Job {c}.1 held\n", "\nJob 999999.0 not found\n"),
        (f"rm -forcex {c}.1", 1, "", f"\nJob {c}.1 not in `X' state to be forcibly removed\n"),
        ("rm -forcex 999999.0", 1, "", "\nJob 999999.0 not found\n"),
        ("rm somebody-else", 1, "", '\nCouldn\'t find/remove all jobs of user "somebody-else"\n'),
        (f"hold -const '{mine}'", 0, f"All jobs matching constraint ({mine}) have been held\n", ""),
    ]:
        assert shell.run(line) == (status, out, err), line

    shell.out(f"rm {c}.0 {c}.1 -constraint 'JobStatus == 5'")
    assert shell.out(f"q {c} -af ProcId") == "2\n"
    assert shell.out("rm -all") == "All jobs have been marked for removal\n"


def test_each_of_several_jobs_gets_its_own_verdict(shell):
    here = Path.cwd()
    script("job.sh", f"trap '' TERM; touch '{here}/up'; until [ -e '{here}/go' ]; do sleep 0.05; done")
    c = shell.submit("executable = job.sh", "queue", "requirements = false", "queue 3")
    until(Path("up").exists, "the first job to start")
    shell.out(f"rm {c}.0")
    shell.out(f"hold {c}.2")

    status, out, err = shell.run(f"hold {c}.0 {c}.1 {c}.2 {c}.3")
    Path("go").touch()
    assert (status, out) == (1, f"Job {c}.1 held\nJob {c}.3 held\n")
    assert err == f"\nJob {c}.0 has ended, and cannot be held\n\nJob {c}.2 already held\n"


def test_status(shell):
    c = shell.submit(*SLEEPER, "request_cpus = 2", "queue")
    query = f"""status -constraint 'JobId == "{c}.0"' -af Name Machine Cpus"""
    slot, machine, cpus = until(lambda: shell.out(query).split(), "the slot")

    assert cpus == "2"
    assert re.search(rf"(?m)^{slot} +LINUX +\S+ +Claimed ", shell.out("status"))
    assert slot in shell.out("status -claimed")
    assert slot not in shell.out("status -avail")
    assert slot in shell.out(f"status {machine} -af Name").split()
    assert shell.out(f"status {slot} -af Name") == f"{slot}\n"
    assert shell.out("status -compact").splitlines()[2].split()[0] == machine
    assert shell.out("status -total").split()[:3] == ["Total", "Owner", "Claimed"]
    assert shell.run("status no-such-machine").status == 1


def test_wait_keeps_its_deadline_while_the_scheduler_hangs(shell, pool, monkeypatch):
    monkeypatch.setattr(wait, "ANSWER_SECONDS_MIN", 0)
    Path("job.log").touch()
    scheduler = pool.process("scheduler")
    scheduler.suspend()
    try:
        assert shell.run("wait -wait 0.1 job.log")[:2] == (1, "Time expired.\n")
    finally:
        scheduler.resume()


def test_naming_the_pool(shell):
    name = shell.out("q").split()[2]
    assert shell.run(f"q -name {name}").status == 0
    assert shell.run("q -pool elsewhere.example").status == 1


def test_wait_straight_after_submit_sees_every_job_end(shell):
    script("job.sh", "exit 0")
    for round in (1, 2):
        shell.submit("executable = job.sh", "queue 10")
        assert shell.out("wait -wait 60 job.log") == "All jobs done.\n"
        assert Path("job.log").read_text().count("Job terminated.") == 10 * round
