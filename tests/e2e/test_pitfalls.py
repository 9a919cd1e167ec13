"""Slips that hurt people who run batch jobs, each cut down to a small input.

Four more are tested beside their kin:
- a script with Windows line ends: test_running.py::test_a_script_that_cannot_start_is_held_..., and the
  refusal in ../language/test_mistakes.py;
- a script with no execute bit or no #! line: the same test, and ::test_submit_warns_of_a_script_that_...;
- a crash that hides behind a missing output: test_transfer.py::test_a_crash_is_not_hidden_behind_...;
- a script that parses the job log: ../joblog/test_render.py::test_an_event_is_byte_for_byte_..., and
  ../joblog/test_reader.py::test_each_form_of_date.
"""

import re
import sys
from pathlib import Path

import pytest

from tests.support.pools import personal_pool, script, until, write


def submit(pool, *lines):
    return pool.run("submit", "-terse", "-", stdin="\n".join([*lines, "queue", ""]), check=False)


def cluster_of(result):
    return int(result.stdout.partition(".")[0])


def test_quotes_in_arguments(pool):
    script("show.sh", """printf '[%s]' "$@" """)
    job = ("executable = show.sh", "output = out")

    refused = submit(pool, *job, 'arguments = --at "10 30"')
    assert (refused.returncode, pool.client.info().totals.get(1, 0)) == (1, 0)
    remedy = """arguments = "--at '10 30'\""""
    assert remedy in refused.stderr

    warned = submit(pool, *job, "arguments = --at '10 30'")
    pool.settle(cluster_of(warned))
    assert remedy in warned.stderr
    assert Path("out").read_text() == "[--at]['10][30']"

    mended = submit(pool, *job, remedy)
    pool.settle(cluster_of(mended))
    assert (mended.stderr, Path("out").read_text()) == ("", "[--at][10 30]")


def test_sizes_without_a_unit_keep_their_meaning_and_get_a_warning(pool):
    result = submit(pool, "executable = /bin/true", "request_memory = 8", "request_disk = 1024")
    assert "8 MiB" in result.stderr
    assert "1024 KiB" in result.stderr
    (ad,) = pool.settle(cluster_of(result))
    assert (ad["RequestMemory"], ad["RequestDisk"], ad["ExitCode"]) == (8, 1024, 0)


def test_a_request_that_no_machine_can_meet(pool):
    result = submit(pool, "executable = /bin/true", "request_memory = 900TB")
    assert result.returncode == 0
    assert "900 TB of memory" in result.stderr
    assert pool.finish("executable = /bin/true\nqueue")["ExitCode"] == 0

    report = pool.run("q", "-better-analyze", cluster_of(result)).stdout
    (failing,) = [line for line in report.splitlines() if line.startswith("[") and line.split()[1] == "0"]
    assert failing.endswith("TARGET.Memory >= RequestMemory")
    assert "the only machine has" in report


@pytest.mark.lab
def test_a_pool_with_less_disk_than_the_default_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("job.sub", "executable = /bin/true\nqueue\n")
    with personal_pool("--config", write(tmp_path / "config", "DISK = 512000\n")) as pool:
        result = pool.run("run", "job.sub", check=False)
    assert result.returncode == 1
    for words in ("1 GB of disk", "the default; set request_disk", "the only machine has 500 MB"):
        assert words in result.stderr
        assert words in result.stdout


def test_a_job_that_outgrows_its_memory_is_held_or_tried_again_with_more(pool):
    # It stays for as long as its slot is too small, so that no sample can come too late.
    write(
        "grow.py",
        """
        import os, re, time
        ad = open(os.environ["_CONDOR_JOB_AD"]).read()
        ballast = b"x" * (150 << 20)
        time.sleep(0 if int(re.search(r"(?m)^MemoryProvisioned = (\\d+)", ad)[1]) > 128 else 600)
        """,
    )
    cluster = pool.submit(
        f"""executable = {sys.executable}
        transfer_executable = false
        arguments = -S grow.py
        request_memory = 100
        queue
        request_memory = ifThenElse(NumHolds is undefined, 100, 500)
        periodic_release = HoldReasonCode == 34
        queue
        periodic_release = false
        request_memory = 100
        retry_request_memory = 500
        queue"""
    )
    until(lambda: pool.client.progress([cluster], 0.5).queued == {5: 1}, "two jobs to succeed")
    held, by_hand, by_command = pool.settle(cluster)

    assert (held["HoldReasonCode"], held["HoldReasonSubCode"]) == (34, 102)
    assert int(re.search(r"limit of 128 MB, with a peak of at least (\d+) MB", held["HoldReason"])[1]) >= 128
    assert [(ad["ExitCode"], ad["JobRunCount"]) for ad in (by_hand, by_command)] == [(0, 2)] * 2
    assert (by_hand["NumHolds"], by_command.get("NumHolds", 0)) == (1, 0)


@pytest.mark.lab
def test_history_is_asked_about_900_jobs_in_one_constraint(pool):
    """../core/test_history.py shows that only those jobs' records are read."""
    cluster = pool.submit("executable = /bin/true\nlog =\nhold = true\nqueue 3000")
    pool.run("rm", cluster)
    procs = range(0, 2700, 3)
    constraint = " || ".join(f"(ClusterId == {cluster} && ProcId == {proc})" for proc in procs)

    found = pool.run("history", "-constraint", constraint, "-af", "ProcId").stdout
    assert sorted(map(int, found.split())) == list(procs)
