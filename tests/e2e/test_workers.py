"""Workers that join, leave, restart and are drained, beside a scheduler that restarts."""

import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.network import free_port
from tests.support.pools import LivePool, processes_with, script, until, write

WITHOUT_NOHUP = (
    "import os, signal, sys; signal.signal(1, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
)


def events():
    """Each event of job.log as its code and its text."""
    return re.findall(r"^(\d{3}) \S+ \S+ \S+ (.*?)^\.\.\.$", Path("job.log").read_text(), re.M | re.S)


def story():
    return [code for code, _ in events() if code not in ("006", "040")]


def text_of(code):
    return next(text for found, text in events() if found == code)


def start_job(server, more=""):
    """A job that counts its runs, notes SIGTERM, and ends when the test writes `go`."""
    here = Path.cwd()
    script(
        "work.sh",
        f"""
        trap 'touch {here}/term; exit 0' TERM
        echo run >> {here}/runs
        until [ -e {here}/go ]; do sleep 0.05; done
        echo result > result
        """,
    )
    cluster = server.submit(f"executable = work.sh\narguments = {here}/job\n{more}\nqueue")
    until(lambda: "001" in story() and Path("runs").exists(), "the job to start")
    return cluster


def job_is_alive():
    return bool(processes_with(f"{Path.cwd()}/job"))


def runs():
    return len(Path("runs").read_text().split())


def test_one_invite_joins_many_machines_which_open_no_port(net):
    server = net.start_server()
    result = server.run("invite")
    (join,) = result.stdout.splitlines()
    workers = [net.start_worker(name, join=join, cpus=1) for name in ("a", "b")]
    script("work.sh", "touch up.$1; until [ -e up.0 -a -e up.1 ]; do sleep 0.05; done")
    ads = server.settle(server.submit("executable = work.sh\narguments = $(Process)\nqueue 2"))

    assert {ad["LastRemoteHost"] for ad in ads} == {"slot1_1@a", "slot1_1@b"}
    top = workers[0].process("worker")
    for process in (top, *top.children(recursive=True)):
        assert psutil.CONN_LISTEN not in {connection.status for connection in process.net_connections("all")}
        assert join not in process.cmdline()


@pytest.mark.lab
def test_a_worker_keeps_its_identity_with_or_without_its_join_string(net):
    server = net.start_server()
    worker = net.start_worker("a")
    for argv in (worker.argv, ["worker"], ["worker", net.invite()]):
        worker.child.terminate()
        assert worker.exit_status() == 0
        until(lambda: not net.machines(), "the worker to leave")
        worker.argv = argv
        worker.start()
        until(lambda: net.machines() == ["a"], "the worker to return")

    assert server.run("token", "--list").stdout.count(" worker ") == 1


@pytest.mark.lab
def test_two_machines_of_one_name_are_told_apart(net):
    net.start_server()
    net.start_worker("a")
    net.start("other", "worker", net.invite(), "--name", "a")

    until(lambda: net.machines() == ["a", "a-2"], "both machines")


@pytest.mark.lab
def test_mistakes_in_setting_up_are_explained(net):
    server = net.start_server()
    join = net.invite()
    shell = LivePool(net.folder / "fresh")
    for argv, cause in [
        (["worker"], "kuntur invite"),
        (["worker", join[:-3]], "incomplete"),
        (["worker", join[:-8] + "0" * 8], "certificate"),
        (["worker", join, "--name", "two words"], "cannot name"),
        (["server", "--listen", net.address], "already in use"),
        (["server", "--listen", "nowhere"], "HOST:PORT"),
    ]:
        result = shell.run(*argv, check=False)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert (
        "already running" in server.run("server", "--listen", f"127.0.0.1:{free_port()}", check=False).stderr
    )


def test_a_pool_that_is_not_on_the_network_says_how_to_put_it_there(pool):
    result = pool.run("invite", check=False)

    assert (result.returncode, result.stdout) == (1, "")
    assert "--listen" in result.stderr


@pytest.mark.lab
def test_a_scheduler_restart_interrupts_no_job(net):
    server = net.start_server()
    net.start_worker("a")
    cluster = start_job(server)
    server.kill()
    server.start()
    until(lambda: "023" in story(), "the reconnection")
    write("go")

    assert server.settle(cluster)[0]["ExitCode"] == 0
    assert story() == ["000", "001", "022", "023", "005"]
    assert "scheduler restarted" in text_of("022")
    assert runs() == 1


@pytest.mark.lab
@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_result_outlasts_the_absence_of_both_scheduler_and_worker(net, transfer):
    server = net.start_server()
    worker = net.start_worker("a")
    cluster = start_job(server, f"should_transfer_files = {transfer}")
    server.kill()
    write("go")
    until(
        lambda: [path for path in (worker.home / "worker/results").iterdir() if path.stat().st_size],
        "the result",
    )
    worker.kill()
    worker.start()
    server.start()
    until(lambda: "005" in story(), "the job to complete")

    assert server.settle(cluster)[0]["ExitCode"] == 0
    assert (runs(), Path("result").read_text()) == (1, "result\n")


@pytest.mark.lab
def test_a_restarted_worker_frees_its_jobs_long_before_the_lease(net):
    server = net.start_server()
    worker = net.start_worker("a")
    start_job(server)
    worker.kill()
    until(lambda: not job_is_alive(), "the job to die with its worker")
    worker.start()
    until(lambda: story().count("001") == 2, "a second start")

    assert story() == ["000", "001", "022", "024", "004", "001"]
    assert "worker restarted" in text_of("024")


@pytest.mark.lab
def test_a_copy_of_a_running_workers_home_waits_and_harms_nothing(net):
    server = net.start_server()
    worker = net.start_worker("a")
    cluster = start_job(server)
    shutil.copytree(worker.home, net.folder / "copy")
    copy = net.start("copy", "worker", "--name", "a")
    until(lambda: "is a copy" in copy.said(), "the copy to be turned away")
    write("go")

    assert server.settle(cluster)[0]["ExitCode"] == 0
    assert (net.machines(), story(), runs()) == (["a"], ["000", "001", "005"], 1)


@pytest.mark.lab
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_vacates_in_order_and_the_job_moves(net, number):
    server = net.start_server()
    first = net.start_worker("a", prefix=[sys.executable, "-c", WITHOUT_NOHUP])
    cluster = start_job(server)
    net.start_worker("b")
    first.child.send_signal(number)

    assert first.exit_status() == 0
    assert Path("term").exists()
    until(lambda: runs() == 2, "a second run")
    write("go")
    assert server.settle(cluster)[0]["LastRemoteHost"] == "slot1_1@b"
    assert story() == ["000", "001", "004", "001", "005"]
    assert "shut down" in text_of("004")


@pytest.mark.lab
@pytest.mark.parametrize(("flag", "is_gentle"), [("-graceful", True), ("-fast", False)])
def test_a_drained_machine_stays_empty_until_that_is_cancelled(net, flag, is_gentle):
    server = net.start_server()
    net.start_worker("a")
    cluster = start_job(server)
    server.run("drain", flag, "a")
    until(lambda: "004" in story(), "the eviction")
    assert (Path("term").exists(), job_is_alive()) == (is_gentle, False)
    assert "drained" in text_of("004")

    server.kill()
    server.start()
    until(lambda: server.said().count("Workers can join") == 2 and net.machines(), "the worker to return")
    assert server.run("status", "-af", "State").stdout == "Drained\n"
    assert server.ads("q", cluster)[0]["JobStatus"] == 1

    write("go")
    server.run("drain", "-cancel", "a")
    assert server.settle(cluster)[0]["NumJobStarts"] == 2


@pytest.mark.lab
def test_a_worker_waits_out_its_own_trouble_rather_than_hold_the_queue(net):
    server = net.start_server()
    worker = net.start_worker("a")
    execute = worker.home / "execute"
    execute.rmdir()
    execute.touch()
    cluster = server.submit("executable = /bin/true\nqueue 5")
    until(lambda: "Cannot make the sandbox" in worker.said(), "the worker to fail")
    execute.unlink()

    assert [ad.get("ExitCode") for ad in server.settle(cluster)] == [0] * 5


def test_a_job_that_deleted_its_sandbox_runs_again_when_released(pool):
    script("work.sh", f'[ -e {Path.cwd()}/mended ] || rm -rf "$TMPDIR"')
    ad = pool.finish("executable = work.sh\nshould_transfer_files = YES\nqueue")
    assert "sandbox was deleted" in ad["HoldReason"]

    write("mended")
    pool.run("release", ad["ClusterId"])
    assert pool.settle(ad["ClusterId"])[0]["NumJobStarts"] == 2
