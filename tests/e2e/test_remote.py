"""Users on other machines: tokens, spooling, and looking at running jobs and logs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.network import network
from tests.support.pools import KUNTUR, script, until, write

AWAIT = 'until [ -e "$1" ]; do sleep 0.05; done'


@pytest.fixture(scope="module")
def shared_net():
    with network() as machines:
        machines.start_server()
        machines.start_worker("node1", env={"_CONDOR_FILESYSTEM_DOMAIN": "elsewhere"})
        yield machines


@pytest.fixture
def pool(shared_net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield shared_net
    shared_net.server.empty_queue()


def test_a_worker_without_our_files_gets_them_over_tls(pool):
    script("work.sh", 'tr a-z A-Z < data.txt > result.txt; echo "$PWD"')
    write("data.txt", "llama")
    ad = pool.server.finish("executable = work.sh\ntransfer_input_files = data.txt\noutput = out\nqueue")

    assert (ad["ExitCode"], ad["LastRemoteHost"]) == (0, "slot1_1@node1")
    assert Path("result.txt").read_text() == "LLAMA"
    assert Path("out").read_text().startswith(str(pool.folder / "node1"))


def test_spooled_jobs_need_none_of_the_submitters_files(pool, tmp_path):
    user = pool.remote_user()
    script(
        "job/work.sh", 'mkdir -p plots; cat shared/x "$1.txt" - > plots/all; echo "fit $1" > fit; echo said'
    )
    for name in ("shared/x", "a.txt", "b.txt", "question"):
        write(f"job/{name}", f"{name}\n")
    description = """
        executable = work.sh
        arguments = $(name)
        input = question
        output = $(name).out
        transfer_input_files = shared, $(name).txt
        transfer_output_files = plots, fit
        transfer_output_remaps = "fit = results/$(name).fit; plots = plots.$(name)"
        hold = true
        queue name in (a, b)
    """
    cluster = user.submit(description, "-spool", cwd="job")
    Path("job").rename("away")
    user.run("release", cluster)

    assert [ad["JobStatus"] for ad in pool.server.settle(cluster)] == [4, 4]
    assert len(user.ads("q", cluster)) == 2
    assert not Path("job").exists()

    Path("away").rename("job")
    for _ in range(2):
        user.run("transfer_data", cluster)
        assert Path("job/plots.b/all").read_text() == "shared/x\nb.txt\nquestion\n"
        assert [Path(f"job/results/{name}.fit").read_text() for name in "ab"] == ["fit a\n", "fit b\n"]
        assert Path("job/a.out").read_text() == "said\n"
        assert Path("job/job.log").read_text().count("Job terminated.") == 2
    assert not list(Path("job").rglob(".kuntur-*"))

    user.run("rm", cluster)
    assert [ad["JobStatus"] for ad in user.ads("history", cluster)] == [4, 4]
    until(lambda: not (pool.server.home / "spool" / str(cluster)).exists(), "the spool to be cleared")


def test_spooling_a_missing_input_queues_nothing(pool):
    user = pool.remote_user()
    write("job.sub", "executable = /bin/true\ntransfer_input_files = absent.dat\nqueue\n")
    result = user.run("submit", "-spool", "job.sub", check=False)

    assert result.returncode == 1
    assert "absent.dat: No such file" in result.stderr.partition("ERROR")[2]
    assert user.ads("q") == []


def test_transfer_data_refuses_a_job_that_was_not_spooled(pool):
    cluster = pool.server.submit("executable = /bin/true\nhold = true\nqueue")
    result = pool.remote_user().run("transfer_data", cluster, check=False)

    assert (result.returncode, "-spool" in result.stderr) == (1, True)


def test_tail_shows_the_end_of_a_running_jobs_files(pool, tmp_path):
    script("work.sh", f"seq 1000; echo trouble >&2; echo 40% > progress; touch {tmp_path}/up; {AWAIT}")
    cluster = pool.server.submit(
        f"executable = work.sh\narguments = {tmp_path}/go\noutput = o\nerror = e\nqueue"
    )
    until(lambda: Path("up").exists() and "Job executing" in Path("job.log").read_text(), "the job")
    user = pool.remote_user()

    everything = "".join(f"{number}\n" for number in range(1, 1001))
    assert user.run("tail", cluster).stdout == everything[-1024:]
    assert user.run("tail", "-maxbytes", 5, f"{cluster}.0").stdout == "1000\n"
    assert user.run("tail", "-stderr", cluster).stdout == "trouble\n"
    assert user.run("tail", cluster, "progress").stdout == "40%\n"
    for name, cause in (
        ("absent", "No such file"),
        ("../../config", "not below"),
        ("/etc/hostname", "not below"),
    ):
        assert cause in user.run("tail", cluster, name, check=False).stderr


@pytest.mark.lab
@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_tail_follows_a_job_from_before_its_start_to_its_last_word(pool, tmp_path, transfer):
    script("work.sh", f"echo first; {AWAIT}; seq 100000; echo last")
    cluster = pool.server.submit(f"""
        executable = work.sh
        arguments = {tmp_path}/go
        output = out
        should_transfer_files = {transfer}
        requirements = TARGET.FileSystemDomain =!= undefined
        hold = true
        queue
    """)
    command = [*KUNTUR, "tail", "-f", str(cluster)]
    with subprocess.Popen(
        command, env=os.environ | pool.server.env, stdout=subprocess.PIPE, text=True
    ) as tail:
        try:
            assert "not running" in pool.server.run("tail", cluster, check=False).stderr
            pool.server.run("release", cluster)
            first = tail.stdout.readline()
            write("go")
            assert first + tail.stdout.read() == Path("out").read_text()
            assert tail.wait() == 0
        finally:
            tail.kill()
    assert Path("out").read_text().endswith("100000\nlast\n")


@pytest.mark.lab
def test_fetchlog_brings_each_daemons_log(pool):
    ad = pool.server.finish("executable = /bin/sh\narguments = \"-c 'exit 7'\"\nqueue")
    user = pool.remote_user()

    assert "Offering 2 CPUs" in user.run("fetchlog", "node1", "STARTD").stdout
    assert "is serving" in user.run("fetchlog", "localhost", "schedd").stdout
    for log in ("STARTER", "STARTER.slot1", "STARTER.slot1_1"):
        last = user.run("fetchlog", "slot1@node1", log).stdout.splitlines()[-1]
        assert f"job {ad['ClusterId']}.0" in last and last.endswith("exited with code 7")
    assert user.run("fetchlog", "node1", "STARTER.slot1_9").stdout == ""
    for machine, log, cause in (
        ("node1", "KBDD", "STARTD"),
        ("node9", "STARTD", "node9"),
        ("node9", "SCHEDD", "node9"),
    ):
        result = user.run("fetchlog", machine, log, check=False)
        assert (result.returncode, cause in result.stderr) == (1, True)


@pytest.mark.lab
def test_logs_rotate_and_the_old_one_can_be_fetched(net):
    server = net.start_server()
    worker = net.start_worker("node1", env={"_CONDOR_MAX_DEFAULT_LOG": "2000"})
    server.settle(server.submit("executable = /bin/true\nqueue 60"))

    sizes = {path.name: path.stat().st_size for path in (worker.home / "log").glob("runs.*")}
    assert sizes.keys() == {"runs.log", "runs.log.1"}
    assert max(sizes.values()) < 2500
    assert (
        server.run("fetchlog", "node1", "STARTER.old").stdout == (worker.home / "log/runs.log.1").read_text()
    )


@pytest.mark.lab
def test_run_as_owner_never_runs_a_job_as_somebody_else(net):
    as_stranger = (
        "import sys, kuntur.cli.main as cli, kuntur.worker.native as native;"
        "native.account_name = lambda: 'stranger'; sys.exit(cli.main(sys.argv[5:]))"
    )
    server = net.start_server()
    net.start_worker("theirs").kill()
    net.start("theirs", "worker", prefix=[sys.executable, "-c", as_stranger])
    until(lambda: server.client.machines('WorkerAccount == "stranger"'), "the worker to return")
    waiting = server.submit("executable = /bin/true\nrun_as_owner = true\nqueue")

    plain = server.finish("executable = /bin/true\nqueue")
    assert f"run jobs as stranger, not {plain['Owner']}" in server.run("why", waiting).stdout
    net.start_worker("ours")
    assert server.settle(waiting)[0]["LastRemoteHost"] == "slot1_1@ours"
