"""A user at a Windows machine, with a token for a pool on Linux."""

import json
from pathlib import Path

import pytest

from kuntur.cli.commands import COMMANDS, LINUX_ONLY
from tests.support import wine
from tests.support.pools import until, write
from tests.support.wine import on_windows

pytestmark = [pytest.mark.lab, pytest.mark.timeout(400)]

JOB = "@echo off\ntype in.txt\nmkdir made\necho made %1>made\\file%1.txt\necho last words 1>&2\nexit /b %1\n"


@pytest.fixture
def kuntur(site):
    """Returns what a command has printed."""
    env = {"KUNTUR_POOL": site.remote_user().env["KUNTUR_POOL"]}
    with wine.started(*wine.PYTHON, Path(__file__).with_name("prompt.py"), env=env) as prompt:

        def run(*argv, status=0):
            print(json.dumps(list(map(str, argv))), file=prompt.stdin, flush=True)
            answer = prompt.stdout.readline()
            assert answer.startswith(f"[{status}, "), answer
            return json.loads(answer)[1]

        run.env = env
        yield run


def test_run_sends_the_files_and_brings_the_results_back(site, kuntur, folder):
    write("bin/job.bat", JOB)
    write("work/data/in.txt", "input\n")
    (folder / "work/logs").mkdir()
    Path("job.sub").write_bytes(
        b"executable = bin\\job.bat\r\narguments = $(Process)\r\ninitialdir = work\r\ninput = NUL\r\n"
        b"transfer_input_files = data\\in.txt\r\ntransfer_output_files = made\r\nlog = logs\\job.log\r\n"
        b"output = logs\\out.$(Process)\r\nerror = %s\\err.$(Process)\r\nqueue 2\r\n"
        % on_windows(folder).encode()
    )
    summary = kuntur("run", "job.sub", status=1)
    assert "1 of 2 jobs succeeded" in summary
    assert "| last words" in summary
    assert Path("work/logs/out.1").read_bytes() == b"input\n"
    assert Path("work/made/file0.txt").exists()
    assert Path("work/logs/job.log").read_text().count("Job terminated.") == 2
    assert not site.server.ads("q")
    assert kuntur("history", "-limit", 1, "-af", "Iwd").strip() == f"/Z:{folder}/work"


def test_a_job_is_steered_waited_for_and_collected(site, kuntur, folder):
    write("job.bat", "@echo off\necho begun\nactor.exe tick %1 %2\n")
    write(
        "job.sub",
        f"""
        executable = job.bat
        arguments = {on_windows(folder / "ticks")} {on_windows(folder / "stop")}
        transfer_input_files = actor.exe
        output = out
        log = job.log
        queue
        """,
    )
    kuntur("shims", "my bin")
    submitted = wine.run("wine", "cmd", "/c", "my bin\\condor_submit", "-terse", "job.sub", env=kuntur.env)
    cluster = int(submitted.stdout.split(".")[0])
    until((folder / "ticks").exists, "the job")
    assert kuntur("tail", cluster) == "begun\r\n"
    assert "Time expired" in kuntur("wait", "-wait", 0.1, "job.log", status=1)
    kuntur("hold", cluster)
    assert "held" in kuntur("why", cluster)
    (folder / "stop").touch()
    kuntur("release", cluster)
    assert "All jobs done" in kuntur("wait", "job.log")
    assert kuntur("q", "-af", "JobStatus").split() == ["4"]
    kuntur("transfer_data", cluster)
    assert Path("out").read_bytes() == b"begun\r\n"
    kuntur("rm", cluster)
    assert "WINDOWS" in kuntur("status")

    kuntur("submit", "job.sub", "hold=true", "-append", "log=removed.log")
    kuntur("wait", "-wait", 0.1, "removed.log", status=1)
    kuntur("rm", "-all")
    assert "All jobs done" in kuntur("wait", "removed.log")
    assert "CON is a device" in kuntur("run", "job.sub", 'transfer_output_remaps="out=con.txt"', status=1)
    kuntur("qedit", "-constraint", "true", "TransferOutputRemaps", '"out=renamed"')
    kuntur("transfer_data", "-all")
    assert Path("renamed").exists()


def test_every_command_loads_or_says_that_it_needs_linux(folder):
    program = f"""if True:
        from kuntur.cli.main import main
        for name in {list(COMMANDS)}:
            try:
                main([name, "-help"])
            except SystemExit:
                pass
        main(["q"])
        main(["worker", "local"])
    """
    said = wine.run(*wine.PYTHON, "-c", program, env={"KUNTUR_HOME": on_windows(folder / "home")}).stderr
    assert said.count("works only on Linux") == len(LINUX_ONLY)
    assert said.count("No pool can run on Windows") == 2


def test_oddities(folder):
    wine.run(*wine.PYTHON, Path(__file__).with_name("oddities.py"))
