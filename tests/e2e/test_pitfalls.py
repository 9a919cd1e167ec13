"""Slips that hurt people who run batch jobs, each cut down to a small input."""

from pathlib import Path

from tests.support.pools import personal_pool, script, write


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


def test_a_pool_with_less_disk_than_the_default_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("job.sub", "executable = /bin/true\nqueue\n")
    with personal_pool("--config", write(tmp_path / "config", "DISK = 512000\n")) as pool:
        result = pool.run("run", "job.sub", check=False)
    assert result.returncode == 1
    for words in ("1 GB of disk", "the default; set request_disk", "the only machine has 500 MB"):
        assert words in result.stderr
        assert words in result.stdout
