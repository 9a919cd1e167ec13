"""Files on their way into a sandbox and back."""

import os
import random
import subprocess
from pathlib import Path

from kuntur.protocol.transfer import CHUNK_BYTES
from tests.support.pools import DEADLINE, KUNTUR, LivePool, script, until, write

TRANSFER = "executable = work.sh\nshould_transfer_files = YES\n"


def tree(top="."):
    """The content of each file below, apart from the script and the log."""
    files = (
        path for path in Path(top).rglob("*") if path.is_file() and path.name not in ("work.sh", "job.log")
    )
    return {str(path.relative_to(top)): path.read_bytes() for path in files}


def mode(path):
    return os.stat(path).st_mode & 0o7777


def assert_tidy(pool):
    until(lambda: not list(Path().rglob(".kuntur-*")), "the temporaries to go")
    until(lambda: set(os.listdir(pool.home / "execute")) <= {"cache", "tools"}, "the sandboxes to go")


def test_odd_names_modes_and_sizes_survive_the_round_trip(pool):
    names = [
        "two words",
        "é✓",
        os.fsdecode(b"caf\xe9"),
        "-rf",
        "new\nline",
        "a,b;c=d\\",
        ".hidden",
        "n" * 255,
    ]
    for name in names:
        write(f"in/deep/{name}", "text")
    write("in/empty")
    write("in/private", "secret", 0o600)
    write("in/tool", "tool", 0o755)
    write("in/read-only", "fixed", 0o444)
    os.mkdir("in/hollow", 0o700)
    Path("in/big").write_bytes(random.Random(1).randbytes(3 * CHUNK_BYTES + 1))
    script("work.sh", "mv in back; chmod u+s back/tool; chmod 555 back/deep")

    ad = pool.finish(TRANSFER + "transfer_input_files = in\ntransfer_output_files = back\nqueue")
    assert ad["ExitCode"] == 0 and tree("back") == tree("in")
    assert [mode(f"back/{name}") for name in ("private", "hollow")] == [0o600, 0o700]
    # The pool's umask may take more away.
    assert (mode("back/read-only") & 0o7733, mode("back/tool") & 0o7700) == (0o400, 0o700)
    assert_tidy(pool)


def test_by_default_only_what_is_new_or_changed_at_the_top_comes_back(pool):
    for name in ("same", "edited", "moved"):
        write(f"in/{name}", "old")
    script(
        "work.sh",
        r"""
        printf new > edited; mv moved renamed; : > empty; printf x > "$(printf 'caf\351')"; ln -s same link
        mkdir -p locked/in; : > locked/in/file; chmod 0 locked/in; chmod 555 locked; mkfifo pipe; chmod 500 .
        """,
    )
    before = tree()
    assert pool.finish(TRANSFER + "transfer_input_files = in/\nqueue")["ExitCode"] == 0
    new = {"edited": b"new", "renamed": b"old", "empty": b"", os.fsdecode(b"caf\xe9"): b"x", "link": b"old"}
    assert tree() == before | new and not os.path.islink("link")
    assert_tidy(pool)


def test_an_empty_list_brings_back_only_the_streams(pool):
    script("work.sh", "echo out; echo err >&2; echo junk > junk")
    pool.finish(TRANSFER + 'transfer_output_files = ""\noutput = out\nerror = err\nqueue')
    assert tree() == {"out": b"out\n", "err": b"err\n"}


def test_remaps(pool, tmp_path):
    script("work.sh", "mkdir dir; for name in a b c d dir/e; do printf $name > $name; done; printf said")
    remaps = (
        f"a = /dev/null; b = {tmp_path}/absolute/b2; c = not/yet/c2; d = into/; dir = moved; out = logs/out"
    )
    ad = pool.finish(
        TRANSFER
        + f'transfer_output_files = a,b,c,d,dir\ntransfer_output_remaps = "{remaps}"\noutput = out\nqueue'
    )
    assert ad["JobStatus"] == 4 and Path("/dev/null").is_char_device()
    expected = {
        "absolute/b2": b"b",
        "not/yet/c2": b"c",
        "into/d": b"d",
        "moved/e": b"dir/e",
        "logs/out": b"said",
    }
    assert tree() == expected


def test_relative_paths_can_be_preserved(pool):
    write("data/raw/in", "text")
    write("data/raw/unlisted")
    script(
        "work.sh", "mkdir -p results/fit; ls data/raw | cat - data/raw/in > results/fit/out; : > results/no"
    )
    pool.finish(
        TRANSFER
        + """preserve_relative_paths = true
        transfer_input_files = data/raw/in
        transfer_output_files = results/fit/out
        queue"""
    )
    assert tree("results") == {"fit/out": b"in\ntext"}


def test_a_links_content_arrives_or_the_job_is_held_by_its_name(pool):
    write("real/file", "content")
    os.mkdir("bad")
    for link, target in (("good", "real"), ("bad/dangling-in", "nothing")):
        os.symlink(target, link)
    script("work.sh", "ln -s $1 link.$2")
    cluster = pool.submit(
        TRANSFER
        + """transfer_input_files = good
        arguments = good/file 0
        queue
        arguments = nothing 1
        queue
        transfer_input_files = bad
        queue"""
    )
    good, bad_output, bad_input = pool.settle(cluster)
    assert good["JobStatus"] == 4 and Path("link.0").read_text() == "content"
    assert bad_output["HoldReasonCode"] == 12 and "link.1: it is a link to" in bad_output["HoldReason"]
    assert bad_input["HoldReasonCode"] == 13 and "dangling-in: it is a link to" in bad_input["HoldReason"]
    pool.empty_queue()
    assert_tidy(pool)


def test_a_job_whose_output_has_nowhere_to_go_is_held_before_it_runs(pool, tmp_path):
    write("file")
    script("work.sh", f"touch {tmp_path}/ran")
    cluster = pool.submit(
        TRANSFER + 'output = file/out\nqueue\noutput =\ntransfer_output_remaps = "a=file/x/a"\nqueue'
    )
    for ad in pool.settle(cluster):
        assert ad["HoldReasonCode"] == 12 and f"{tmp_path}/file" in ad["HoldReason"]
    assert not os.path.exists("ran")


def test_a_crash_is_not_hidden_behind_its_missing_output_and_release_runs_it_again(pool, tmp_path):
    script("work.sh", f"echo began; [ -e {tmp_path}/mended ] || {{ echo oops >&2; exit 1; }}; : > result.dat")
    ad = pool.finish(TRANSFER + "transfer_output_files = result.dat\noutput = out\nerror = err\nqueue")
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (12, 2)
    assert ad["HoldReason"].startswith("The job exited with code 1 without writing result.dat")
    assert tree() == {"out": b"began\n", "err": b"oops\n"}

    write("mended")
    pool.run("release", ad["ClusterId"])
    (ad,) = pool.settle(ad["ClusterId"])
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 2) and os.path.exists("result.dat")


def test_a_failed_delivery_changes_nothing_and_release_delivers_without_running_again(pool, tmp_path):
    write("first", "old")
    script(
        "work.sh", f"echo ran >> {tmp_path}/runs; mkdir {tmp_path}/second; printf new | tee first > second"
    )
    ad = pool.finish(TRANSFER + "queue")
    assert ad["HoldReasonCode"] == 12 and f"{tmp_path}/second: Is a directory" in ad["HoldReason"]
    assert tree() == {"first": b"old", "runs": b"ran\n"} and not pool.client.machines("DynamicSlot")

    os.rmdir("second")
    pool.run("release", ad["ClusterId"])
    (ad,) = pool.settle(ad["ClusterId"])
    assert (ad["JobStatus"], ad["NumJobStarts"]) == (4, 1)
    assert tree() == {"first": b"new", "second": b"new", "runs": b"ran\n"}
    assert_tidy(pool)


def test_if_needed_transfers_to_another_file_system_domain_and_no_waits(tmp_path, monkeypatch):
    pool = LivePool(tmp_path / "home")
    monkeypatch.chdir(write(tmp_path / "jobs/data", "text").parent)
    script("work.sh", '[ "$(pwd)" = "$_CONDOR_SCRATCH_DIR" ] && cp data copy')
    environment = os.environ | pool.env
    daemons = [
        subprocess.Popen([*KUNTUR, "server", "--quiet"], env=environment),
        subprocess.Popen(
            [*KUNTUR, "worker", "local", "--quiet"],
            env=environment | {"_CONDOR_FILESYSTEM_DOMAIN": "elsewhere"},
        ),
    ]
    try:
        until((pool.home / "socket").exists, "the scheduler")
        stranded = pool.submit("executable = work.sh\nshould_transfer_files = NO\nqueue")
        assert pool.finish("executable = work.sh\ntransfer_input_files = data\nqueue")["ExitCode"] == 0
        assert tree() == {"data": b"text", "copy": b"text"}
        assert [ad["JobStatus"] for ad in pool.ads("q", stranded)] == [1]
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(DEADLINE)
    assert [daemon.returncode for daemon in daemons] == [0, 0] and "Traceback" not in pool.logs()


def test_two_spellings_of_one_file_get_both_streams(pool):
    script("work.sh", "echo out; echo err >&2")
    pool.finish(TRANSFER + "output = both\nerror = ./both\nqueue")
    assert tree() == {"both": b"out\nerr\n"}


def test_submit_says_that_a_job_will_be_held_only_if_it_will(pool):
    script("work.sh", "true")
    for setting in ("output = one/out", 'transfer_output_remaps = "a = two/a"'):
        result = pool.run("submit", "-terse", "-", stdin=f"{TRANSFER}{setting}\nqueue\n")
        (ad,) = pool.settle(int(result.stdout.split(".")[0]))
        assert ("will be held" in result.stderr) == (ad["JobStatus"] == 5)


def test_a_job_whose_stdout_is_a_directory_is_held_before_it_runs(pool):
    os.mkdir("out")
    script("work.sh", "true")
    ad = pool.finish(TRANSFER + "output = out\nqueue")
    assert (ad["HoldReasonCode"], ad["NumJobStarts"]) == (12, 0)


def test_an_output_that_cannot_be_read_does_not_keep_back_the_others(pool):
    script("work.sh", "echo said; ln -s nothing link; echo kept > result")
    ad = pool.finish(TRANSFER + "output = out\nqueue")
    assert ad["HoldReasonCode"] == 12 and "link" in ad["HoldReason"]
    assert tree() == {"out": b"said\n", "result": b"kept\n"}


def test_a_very_deep_sandbox_is_removed(pool):
    script("work.sh", "mkdir -p $(yes d/ | head -n 1500 | tr -d '\\n')")
    assert pool.finish(TRANSFER + "queue")["ExitCode"] == 0
    assert_tidy(pool)


def test_a_job_that_is_removed_streams_its_last_words(pool, tmp_path):
    script("work.sh", f"trap 'echo stopping; exit' TERM; touch {tmp_path}/began; sleep 600 & wait")
    cluster = pool.submit(TRANSFER + "output = out\nstream_output = true\nqueue")
    until(Path("began").exists, "the job to begin")
    pool.run("rm", cluster)
    until(lambda: not pool.client.progress([cluster], 0.5).queued.get(3), "the job to leave")
    assert Path("out").read_text() == "stopping\n"


def test_a_streamed_output_can_be_followed_to_its_end(pool, tmp_path):
    script(
        "work.sh", f"echo first; echo kept >&2; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo last"
    )
    cluster = pool.submit(TRANSFER + "output = out\nerror = err\nstream_output = true\nqueue")
    until(lambda: os.path.exists("out") and Path("out").read_text() == "first\n", "the first line")
    assert not os.path.exists("err")
    with open("out") as follower:
        write("go")
        pool.settle(cluster)
        assert follower.read() == Path("out").read_text() == "first\nlast\n"
    assert Path("err").read_text() == "kept\n"
