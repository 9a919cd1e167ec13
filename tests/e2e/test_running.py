"""What a job gets while it runs, why it may not start, and how it is stopped."""

import os
import random
import sys
from pathlib import Path

import pytest

from tests.support.pools import processes_with, script, until, write

MODES = ["YES", "NO", "IF_NEEDED"]


def text(path):
    return Path(path).read_text() if os.path.exists(path) else ""


def codes(log="job.log"):
    return [line[:3] for line in text(log).splitlines() if line[:3].isdigit() and line[3:5] == " ("]


@pytest.mark.parametrize("resource", ["Cpus", "Memory", "Disk"])
def test_a_machine_gives_no_more_than_it_has(pool, resource):
    (machine,) = pool.client.machines("PartitionableSlot")
    total = int(machine[f"TotalSlot{resource}"])
    share = 2 if resource == "Cpus" else total * 2 // 5
    script(
        "work.sh",
        "echo + >> trace; until [ -e go ]; do sleep 0.02; done; echo - >> trace",
    )
    cluster = pool.submit(
        f"""executable = work.sh
        request_cpus = 1
        request_memory = 1
        request_disk = 1
        request_{resource} = {share}
        queue 5"""
    )
    until(lambda: text("trace").count("+") >= 2, "two jobs")
    free, *taken = (int(slot[resource]) for slot in pool.client.machines())
    assert len(taken) == 2 and min(taken) >= share and free + sum(taken) == total

    write("go")
    assert [ad["ExitCode"] for ad in pool.settle(cluster)] == [0] * 5
    trace = text("trace").split()
    assert max(trace[:end].count("+") - trace[:end].count("-") for end in range(11)) == 2


def test_a_job_runs_only_where_its_requirements_hold_and_blocks_no_other(pool):
    cluster = pool.submit(
        """executable = /bin/true
        requirements = OpSys == "WINDOWS"
        queue
        requirements = NoSuchAttribute > 0
        queue
        requirements = OpSys == "LINUX" && TARGET.Cpus >= MY.RequestCpus
        request_cpus = 5
        queue
        request_cpus = 4
        queue"""
    )
    until(lambda: "005 (" in text("job.log"), "the last job")
    waiting = [(ad["ProcId"], ad["JobStatus"], ad["NumJobStarts"]) for ad in pool.ads("q", cluster)]
    assert waiting == [(0, 1, 0), (1, 1, 0), (2, 1, 0)]


@pytest.mark.parametrize("mode", MODES)
def test_the_environment_and_the_streams(pool, mode, tmp_path):
    script(
        "work.sh",
        """
        env; echo "HERE=$(pwd -P)"; echo "STDIN=$(cat)"; echo ERROR=1 >&2; echo "LAST=$1"
        cat "$_CONDOR_JOB_AD" "$_CONDOR_MACHINE_AD" | grep -E '^(Colour|Cpus) ' | tr -d ' '
        touch "$TMPDIR/.writable"; exit 3
        """,
    )
    write("question", "asked")
    write("out.0", "STALE=1\n" * 1000)
    cluster = pool.submit(
        f"""executable = work.sh
        should_transfer_files = {mode}
        arguments = "'two wörds'"
        environment = "GIVEN='a b' MKL_NUM_THREADS=7"
        request_cpus = 2
        input = question
        output = out.$(Process)
        error = out.$(Process)
        +Colour = "red"
        queue
        getenv = true
        queue""",
        env={"SUBMITTERS": "x=y z", "GIVEN": "overridden"},
    )
    assert [ad["ExitCode"] for ad in pool.settle(cluster)] == [3, 3]
    plain, inherited = (
        dict(line.partition("=")[::2] for line in text(f"out.{n}").splitlines()) for n in (0, 1)
    )
    scratch = plain["_CONDOR_SCRATCH_DIR"]
    expected = {
        "HERE": scratch if mode == "YES" else str(tmp_path),
        "TMPDIR": scratch,
        "STDIN": "asked",
        "ERROR": "1",
        "LAST": "two wörds",
        "GIVEN": "a b",
        "OMP_NUM_THREADS": "2",
        "MKL_NUM_THREADS": "7",
        "Colour": '"red"',
        "Cpus": "2",
    }
    assert expected.items() <= plain.items() and os.path.isabs(plain["HOME"])
    assert not {"SUBMITTERS", "KUNTUR_HOME", "STALE"} & plain.keys()
    assert (inherited["SUBMITTERS"], inherited["GIVEN"]) == ("x=y z", "a b")
    assert inherited["_CONDOR_SCRATCH_DIR"] != scratch
    until(lambda: not os.path.exists(scratch), "the scratch directory to go")


@pytest.mark.parametrize("mode", MODES)
def test_a_script_that_cannot_start_is_held_with_its_cure_as_submit_warned(pool, mode):
    Path("crlf").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    Path("crlf").chmod(0o755)
    write("bare", "true\n", 0o755)
    write("lost", "#!/no/such/python\n", 0o755)
    write("plain", "#!/bin/sh\nexit 9\n", 0o644)
    description = f"should_transfer_files = {mode}\nexecutable = $(Item)\nqueue in crlf bare lost plain\n"
    result = pool.run("submit", "-terse", "-allow-crlf-script", "-", stdin=description)
    crlf, bare, lost, plain = pool.settle(int(result.stdout.split(".")[0]))

    cures = [
        (crlf, "crlf", "carriage return"),
        (bare, "bare", "no #! line"),
        (lost, "lost", "/no/such/python"),
    ]
    if mode == "NO":
        cures.append((plain, "plain", "chmod +x"))
    else:
        assert plain["ExitCode"] == 9 and "/plain" not in result.stderr
    for ad, name, cure in cures:
        assert (ad["JobStatus"], ad["HoldReasonCode"], ad["NumJobStarts"]) == (5, 6, 0)
        assert f"/{name}" in ad["HoldReason"] and cure in ad["HoldReason"]
    assert all(f"/{name}" in result.stderr for name in ("crlf", "bare", "lost"))
    assert Path("plain").stat().st_mode & 0o777 == 0o644


def test_each_missing_path_has_its_hold_code_and_release_cures_it(pool):
    os.mkdir("gone")
    cluster = pool.submit(
        """executable = /bin/true
        hold = true
        log = $ENV(HERE)/job.log
        output = logs/out
        queue
        output =
        input = question
        queue
        should_transfer_files = YES
        queue
        should_transfer_files = NO
        input =
        initialdir = gone
        queue""",
        env={"HERE": os.getcwd()},
    )
    os.rmdir("gone")
    pool.run("release", cluster)
    held = pool.settle(cluster)
    assert [(ad["HoldReasonCode"], ad["HoldReasonSubCode"]) for ad in held] == [
        (7, 2),
        (8, 2),
        (13, 2),
        (14, 2),
    ]
    for ad, name in zip(held, ("logs/out", "question", "question", "gone"), strict=True):
        assert os.path.abspath(name) in ad["HoldReason"]
    assert "001" not in codes()

    os.mkdir("gone")
    os.mkdir("logs")
    write("question")
    pool.run("release", cluster)
    assert [(ad["ExitCode"], ad["NumJobStarts"]) for ad in pool.settle(cluster)] == [(0, 1)] * 4


def test_usage_is_accounted(pool):
    write(
        "work.py",
        f"""
        #!{os.path.realpath(sys.executable)} -S
        import time
        data = b"x" * (80 << 20)
        while time.process_time() < 0.3: pass
        open("scratch", "wb").write(bytes(3 << 20))
        open("result", "wb").write(bytes(5000))
        """,
    )
    write("data", "x" * 70_000)
    ad = pool.finish(
        """executable = work.py
        should_transfer_files = YES
        transfer_input_files = data
        transfer_output_files = result
        queue"""
    )
    assert 0.29 <= ad["RemoteUserCpu"] + ad["RemoteSysCpu"] <= ad["RemoteWallClockTime"] + 0.05
    assert 80 << 10 <= ad["ResidentSetSize"] < 160 << 10
    assert 3 << 10 <= ad["DiskUsage"] < 4 << 10
    assert (ad["BytesRecvd"], ad["BytesSent"]) == (70_000 + os.path.getsize("work.py"), 5000)


def test_a_job_leaves_the_queue_only_when_its_whole_tree_has_gone(pool):
    word = f"600.{random.SystemRandom().getrandbits(48)}"
    script("work.sh", f"(setsid env -i /bin/sleep {word} &); until [ -e go ]; do sleep 0.02; done; kill $$")
    cluster = pool.submit("executable = work.sh\nqueue")
    until(lambda: processes_with(word), "the daemon")
    write("go")
    until(lambda: "005" in codes(), "the job's end")
    assert not processes_with(word)
    (ad,) = pool.ads("history", cluster)
    assert (ad["ExitBySignal"], ad["ExitSignal"]) == (True, 15)


@pytest.mark.parametrize(("command", "event"), [("rm", "009"), ("hold", "012")])
def test_a_job_is_asked_to_stop_and_then_killed(pool, command, event):
    word = f"word{random.SystemRandom().getrandbits(48)}"
    script("work.sh", 'trap "echo asked; $2" TERM; echo ready; while :; do sleep 0.02; done')
    cluster = pool.submit(
        f"""executable = work.sh
        output = out.$(Process)
        arguments = {word} exit
        queue
        arguments = {word} true
        job_max_vacate_time = 1
        queue"""
    )
    until(lambda: text("out.0") and text("out.1"), "the traps")
    pool.run(command, cluster)
    until(lambda: codes().count(event) == 2, "both jobs to stop")
    assert text("out.0") == text("out.1") == "ready\nasked\n"
    assert not processes_with(word) and "005" not in codes()


def test_a_start_that_hangs_delays_no_other_job_and_can_be_removed(pool):
    os.mkfifo("pipe")
    cluster = pool.submit("executable = /bin/cat\ninput = pipe\nqueue\ninput =\nqueue 6")
    until(lambda: codes().count("005") == 6, "the other jobs")
    pool.run("rm", cluster)
    until(lambda: "009" in codes(), "the removal")
    assert [ad["NumJobStarts"] for ad in pool.settle(cluster)] == [0] + [1] * 6


def test_submit_warns_of_a_script_that_must_run_in_place_and_is_not_executable(pool):
    write("plain", "#!/bin/sh\n", 0o644)
    result = pool.run("submit", "-", stdin="executable = plain\nshould_transfer_files = NO\nqueue\n")
    assert "chmod +x" in result.stderr


def test_a_job_inherits_nothing_from_the_sandbox_of_the_one_before(pool):
    script(
        "work.sh",
        """
        ls -A "$TMPDIR" > seen.$1; cp "$_CONDOR_JOB_AD" ad.$1
        case $1 in
            0) seq 5000 >> "$_CONDOR_JOB_AD" ;;
            2) touch "$TMPDIR/litter" ;;
            4) ln "$_CONDOR_JOB_AD" kept ;;
        esac
        """,
    )
    pool.settle(pool.submit("executable = work.sh\narguments = $(Process)\nrequest_cpus = 4\nqueue 6"))
    for proc in range(6):
        assert sorted(Path(f"seen.{proc}").read_text().split()) == [".job.ad", ".machine.ad"]
        lines = Path(f"ad.{proc}").read_text().splitlines()
        assert f"ProcId = {proc}" in lines and all(" = " in line for line in lines)
    assert Path("kept").read_text() == Path("ad.4").read_text()
