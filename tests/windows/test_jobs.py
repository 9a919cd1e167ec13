"""Jobs that are submitted on Linux, and run on Windows."""

import os
import signal
import stat
from pathlib import Path

import pytest

from kuntur.language.arguments import join_new_arguments
from tests.support import wine
from tests.support.pools import until, write
from tests.support.wine import on_windows

pytestmark = [pytest.mark.lab, pytest.mark.timeout(400)]

WINDOWS = 'requirements = OpSys == "WINDOWS"\n'
TEXTS = [
    "plain",
    "",
    "two words",
    "a&echo>pwned",
    "a|b",
    "!OS!",
    "^",
    "(a)<b",
    "a=b;c,d",
    "é日本",
]


def batch(name, *lines):
    Path(name).write_bytes("\r\n".join(["@echo off", *lines, ""]).encode())


def arguments(*words):
    return 'arguments = "' + join_new_arguments(words).replace('"', '""') + '"\n'


def printed(name):
    return [line[1:-1] for line in Path(name).read_text().splitlines()]


def test_a_batch_of_bat_jobs_with_files_in_and_out(site):
    batch(
        "job.bat",
        "mkdir results",
        r"copy data\in.txt results\copy%1.txt >nul",
        "set /p line=",
        "echo %line% %1",
        "echo oops 1>&2",
        "exit /b %1",
    )
    write("data/in.txt", "one\ntwo\x1a\n")
    write("stdin.txt", "hello\n")
    cluster = site.server.submit(
        WINDOWS
        + """executable = job.bat
        arguments = $(Process)
        input = stdin.txt
        output = out.$(Process)
        error = err.$(Process)
        transfer_input_files = data
        transfer_output_files = results
        queue 6"""
    )
    assert [ad["ExitCode"] for ad in site.server.settle(cluster)] == list(range(6))
    for proc in range(6):
        assert Path(f"out.{proc}").read_text().split() == ["hello", str(proc)]
        assert Path(f"err.{proc}").read_text().strip() == "oops"
        assert Path(f"results/copy{proc}.txt").read_bytes() == b"one\ntwo\x1a\n"
    until(lambda: not list((site.worker.home / "execute").glob("dir_*")), "the sandboxes to be deleted")
    # Wine shows an access list as a mode, with the administrators as the group.
    assert not (site.worker.home / "worker").stat().st_mode & stat.S_IRWXO


def test_arguments_and_variables_stay_text(site):
    batch("pass.cmd", "actor.exe echo %*")
    batch("variable.bat", "actor.exe env _KUNTUR_ARGUMENT_1")
    hard = [*TEXTS, "%OS%", 'say "hi"', "C:\\my dir\\", 'a\\"b']
    jobs = {
        "exe": "executable = actor.exe\n" + arguments("echo", *hard),
        "cmd": "executable = pass.cmd\n" + arguments(*TEXTS),
        "old_exe": 'executable = actor.exe\narguments = echo \\"two words\\" a&b\n',
        "old_cmd": 'executable = pass.cmd\narguments = \\"two words\\" a&b\n',
        "env": "executable = actor.exe\narguments = env SystemRoot windir TEMP _CONDOR_JOB_AD KUNTUR_HOME\n",
        # Wine's cmd.exe, unlike Windows's, expands what %1 brings once more.
        "percent": "executable = variable.bat\n" + arguments("%OS%"),
        "quote": "executable = pass.cmd\n" + arguments('" & echo pwned'),
    }
    common = WINDOWS + 'transfer_input_files = actor.exe\nenvironment = "WinDir=mine"\n'
    clusters = {
        name: site.server.submit(f"{common}{job}output = {name}\nqueue") for name, job in jobs.items()
    }
    ads = {name: site.server.settle(cluster)[0] for name, cluster in clusters.items()}
    assert printed("exe") == hard
    assert printed("cmd") == TEXTS
    assert printed("percent") == ["%OS%"]
    assert printed("old_exe") == printed("old_cmd") == ["two words", "a&b"]
    assert not Path("pwned").exists()
    root, windir, temporary, job_ad, home = printed("env")
    assert (root.lower(), windir, job_ad, home) == ("c:\\windows", "mine", rf"{temporary}\.job.ad", "(unset)")
    assert "argument 1 has a double quote" in ads["quote"]["HoldReason"]


def test_names_that_windows_cannot_have_hold_the_job_and_long_paths_work(site):
    reasons = {
        "NUL.txt": "NUL is a device",
        "a:b": "does not allow ':'",
        "..\\..\\escaped": "does not allow '\\'",
        "dot.": "ends in a dot",
        "ACTOR.exe": "for the same name",
    }
    for name in reasons:
        write(name, "data")
    deep = "/".join(["deep", *["d" * 60] * 6, "file"])
    write(deep, "far")
    write("script.py", "print(1)\n")
    common = WINDOWS + "executable = actor.exe\narguments = echo\n"
    held = site.server.submit(
        common + "".join(f"transfer_input_files = ./{name}\nqueue\n" for name in reasons)
    )
    long = site.server.submit(
        common + "transfer_input_files = deep\ntransfer_output_files = deep\n"
        'transfer_output_remaps = "deep = back"\nqueue'
    )
    for ad, reason in zip(site.server.settle(held), reasons.values(), strict=True):
        assert reason in ad["HoldReason"]
    assert not list(site.worker.home.rglob("escaped"))
    assert site.server.settle(long)[0]["ExitCode"] == 0
    assert Path(deep.replace("deep", "back")).read_text() == "far"
    missing = site.server.finish(
        WINDOWS + "executable = C:\\no\\such.bat\ntransfer_executable = false\nqueue"
    )
    assert r"Failed to execute 'C:\no\such.bat'" in missing["HoldReason"]
    until(lambda: not list((site.worker.home / "execute").glob("dir_*")), "the sandboxes to be deleted")


def test_backslashes_and_drives_lead_no_name_out_of_the_sandbox(site, folder):
    ticks, stop = folder / "ticks", folder / "stop"
    batch("job.bat", "mkdir state", r"echo kept>state\dump", "actor.exe tick %1 %2")
    outside = [r"..\..\worker\lives.json", ".\\" + on_windows(folder / "job.bat")]
    cluster = site.server.submit(
        WINDOWS + "executable = job.bat\ntransfer_input_files = actor.exe\ncheckpoint_interval = 1\n"
        f"transfer_checkpoint_files = .\\state\\dump, {', '.join(outside)}\n"
        f"arguments = {on_windows(ticks)} {on_windows(stop)}\nqueue"
    )
    until(ticks.exists, "the job")
    assert site.server.run("tail", cluster, r"state\dump").stdout.strip() == "kept"
    for name in outside:
        assert "not below the job's directory" in site.server.run("tail", cluster, name, check=False).stderr
    until(lambda: list((site.server.home / "spool").rglob("state/dump")), "a checkpoint")
    assert not list((site.worker.home / "execute").rglob("lives.json"))
    stop.touch()
    site.server.settle(cluster)


def test_a_large_input_comes_whole_twice_and_is_cached(site):
    Path("large").write_bytes(data := os.urandom(9 << 20))
    job = "executable = actor.exe\narguments = echo\n"
    job += "transfer_input_files = large\ntransfer_output_files = large\n"
    site.server.settle(
        site.server.submit(WINDOWS + job + 'transfer_output_remaps = "large = $(Process)"\nqueue 2')
    )
    (entry,) = (site.worker.home / "execute/cache").iterdir()
    assert {path.read_bytes() for path in (entry, Path("0"), Path("1"))} == {data}


def test_matching_why_and_a_desktop_that_leaves(site):
    pool = site.server
    (machine,) = pool.ads("status", "-constraint", "PartitionableSlot")
    assert (machine["OpSys"], machine["Arch"], machine["OpSysAndVer"]) == ("WINDOWS", "X86_64", "WINDOWS1000")
    job = "executable = actor.exe\narguments = echo\n"
    old = pool.submit(job + 'requirements = substr(OpSys,0,5) == "WINNT" && Arch == "INTEL"\nqueue')
    replacement = pool.run("why", old).stdout.partition(" Requirements '")[2].partition("'")[0]
    pool.run("qedit", old, "Requirements", replacement)
    assert pool.settle(old)[0]["ExitCode"] == 0

    # Wine names the account after this variable.
    (stranger,) = wine.start_workers(
        site, "other", env={"USER": "stranger", "_CONDOR_CONSOLE_DEVICES": "mouse"}
    )
    as_owner = job + 'run_as_owner = true\nrequirements = OpSys == "WINDOWS" && Machine == "{}"\nqueue'
    refused = pool.submit(as_owner.format("other"))
    assert pool.finish(as_owner.format("desk"))["ExitCode"] == 0
    assert f"run jobs as stranger, not {machine['WorkerAccount']}" in pool.run("why", refused).stdout
    until(lambda: pool.client.machines("KeyboardIdle > 0"), "the desktop to count as idle")
    stranger.child.send_signal(signal.SIGINT)
    assert stranger.exit_status() == 0
    assert "vacating the jobs" in stranger.said()
    until(lambda: site.machines() == ["desk"], "the other worker to leave")


def test_suspend_stops_the_whole_tree_and_memory_is_limited(site, folder):
    ticks, stop = folder / "ticks", folder / "stop"
    batch("tree.bat", "start /b actor.exe tick %1 %2", "actor.exe tick %1 %2")
    cluster = site.server.submit(
        WINDOWS + f"executable = tree.bat\ntransfer_input_files = actor.exe\n"
        f"arguments = {on_windows(ticks)} {on_windows(stop)}\nqueue"
    )
    until(lambda: ticks.exists() and len(set(ticks.read_text().split())) == 2, "both to tick")
    site.server.run("suspend", cluster)
    hog = WINDOWS + "executable = actor.exe\narguments = hog\nrequest_memory = 128\nqueue"

    def stands_still_through_another_job():
        size = ticks.stat().st_size
        assert site.server.finish(hog)["HoldReasonCode"] == 34
        return ticks.stat().st_size == size

    until(stands_still_through_another_job, "the ticks to stop")
    before = len(ticks.read_text())
    site.server.run("continue", cluster)
    until(lambda: len(set(ticks.read_text()[before:].split())) == 2, "both to go on")
    stop.touch()
    assert site.server.settle(cluster)[0]["ExitCode"] == 0


def test_a_vacated_job_is_asked_to_stop_and_resumes_from_what_it_saved(site, folder):
    cluster = site.server.submit(
        WINDOWS + f"executable = actor.exe\narguments = polite {on_windows(folder / 'ready')}\noutput = out\n"
        "when_to_transfer_output = ON_EXIT_OR_EVICT\nqueue"
    )
    until((folder / "ready").exists, "the job")
    site.server.run("vacate_job", cluster)
    (ad,) = site.server.settle(cluster)
    assert (ad["NumJobStarts"], Path("out").read_text()) == (2, "resumed\n")


def test_an_output_that_another_program_holds_open_waits_for_release(site, folder):
    ticks, stop, ready, let_go = (folder / name for name in ("ticks", "stop", "ready", "let-go"))
    batch("job.bat", "echo result>result.txt", "actor.exe tick %1 %2")
    cluster = site.server.submit(
        WINDOWS + "executable = job.bat\ntransfer_input_files = actor.exe\n"
        f"arguments = {on_windows(ticks)} {on_windows(stop)}\nqueue"
    )
    until(ticks.exists, "the job")
    (result,) = (site.worker.home / "execute").glob("dir_*/result.txt")
    with wine.started("wine", "actor.exe", "hold", *map(on_windows, (result, ready, let_go))):
        until(ready.exists, "the file to be opened")
        stop.touch()
        assert "result.txt: another program keeps it open" in site.server.settle(cluster)[0]["HoldReason"]
        let_go.touch()
    site.server.run("release", cluster)
    (ad,) = site.server.settle(cluster)
    assert (ad["NumJobStarts"], Path("result.txt").read_text()) == (1, "result\n")
