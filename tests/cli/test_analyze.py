"""`q -analyze` and `status -master` against a running pool."""

import pytest

from kuntur.cli import analysis
from tests.cli.shell import Shell


@pytest.fixture
def shell(pool, capsys):
    return Shell(capsys)


def test_like_jobs_share_a_report(shell):
    c = shell.submit("executable = /bin/true", 'requirements = Arch == "Z80"', "queue 4")
    shell.out(f"hold {c}.3 -reason later")
    brief, detailed = shell.out(f"q {c} -analyze"), shell.out(f"q {c} -better-analyse")
    for words in (
        f"Job {c}.0 is idle, as are 2 more like it.\n0 of 1 machine could run it.\n",
        'It requires Arch == "Z80", which no machine meets (Arch is "',
        f"change them with `kuntur qedit {c}.0 Requirements",
        f"Job {c}.3 is held.\nHold reason: later",
    ):
        assert words in brief
        assert words in detailed
    assert "RequestMemory = 128 (MiB)" in detailed
    assert "(1048576 KiB)" in detailed
    assert "RequestMemory" not in brief


def test_reports_that_are_missing_are_accounted_for(shell, monkeypatch):
    monkeypatch.setattr(analysis, "KINDS_SHOWN", 2)
    c = shell.submit("executable = /bin/true", "request_cpus = 10 + ProcId", "queue 3")
    _, out, err = shell.run(f"q {c} -analyze")
    assert out.count("is idle") == 2
    assert "More jobs follow" in err
    assert "No such job" in shell.run("q 999999 -analyze").err
    assert shell.run("q -analyze -af Owner").status == 1


def test_a_master_for_each_machine(shell):
    shell.submit("executable = /bin/sleep", "arguments = 600", "queue 2")
    (name,) = set(shell.out("status -af Machine").split())
    assert shell.out("status -master -af Name MyType") == f"{name} DaemonMaster\n"
    assert shell.out(f"""status -master {name} -constraint 'Name == "{name}"' -af TotalCpus""") == "4.0\n"
    assert shell.out("status -master -constraint false") == ""
    heading, _, row = shell.out("status -master").splitlines()
    assert (heading.split()[0], row.split()[0], row.split()[2]) == ("Name", name, "4")
    assert shell.run("status -master -compact").status == 1
