"""Stopping whole process trees, and letting them go on."""

import os
import signal
import sys

import psutil

from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone, Launched, Pause, Paused, Resume, Terminate
from tests.support.keepers import long_time, running
from tests.support.pools import processes_with, until, write


def stopped(word):
    return [process.status() == psutil.STATUS_STOPPED for process in running(word)]


def pause(keeper, run, reason):
    keeper.wire.send(Pause(run, reason))
    keeper.wait(Paused, run)
    keeper.reports.remove(Paused(run, reason))


def test_a_tree_stands_until_every_reason_is_lifted_and_its_own_stops_stay(keeper):
    ours, its_own, other = long_time(), long_time(), long_time()
    escapes = ["", "setsid", "prlimit --locks=unlimited"]
    daemons = "".join(f"({how} sleep {ours} &); {how} sleep {ours} & " for how in escapes)
    keeper.launch(1, f"{daemons} sleep {its_own} & wait")
    keeper.launch(2, f"(setsid sleep {other} &); sleep 600")
    until(lambda: len(running(ours)) == 6 and running(its_own) and running(other), "the daemons")
    running(its_own)[0].suspend()
    until(lambda: all(stopped(its_own)), "the job's own stop")

    for reason in ("policy", "checkpoint"):
        pause(keeper, 1, reason)
        assert stopped(ours) == [True] * 6 and stopped(other) == [False]
    keeper.wire.send(Resume(1, "policy"))
    keeper.measure()
    assert stopped(ours) == [True] * 6
    keeper.wire.send(Resume(1, "checkpoint"))
    keeper.measure()
    assert stopped(ours) == [False] * 6 and stopped(its_own) == [True]


def test_a_shell_with_job_control_does_not_notice(keeper, tmp_path):
    os.mkfifo(tmp_path / "go")
    keeper.launch(1, "exec bash -c 'set -m; echo ready; cat go; echo $?'")
    until(lambda: keeper.output(1), "the shell")
    for _ in range(5):
        pause(keeper, 1, "policy")
        keeper.wire.send(Resume(1, "policy"))
    keeper.measure()
    assert keeper.output(1) == "ready\n"
    (tmp_path / "go").write_text("")
    assert keeper.wait(Gone, 1).exit == Exit(0) and keeper.output(1) == "ready\n0\n"


def test_threads_spawners_and_a_process_that_keeps_moving_all_stand_still(keeper, tmp_path):
    busy = """
        import os, threading, time
        os.mkfifo("never")
        if os.fork() == 0:
            os.setsid()
            while True:
                os.write(1, b"h")
                if os.fork(): os._exit(0)
        if os.fork() == 0:
            os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "never", 0, 0)])
        def scribble():
            while os.write(1, b"t"): time.sleep(0.001)
        threading.Thread(target=scribble).start()
    """
    program = write(tmp_path / "busy.py", busy)
    keeper.launch(1, f"'{sys.executable}' -S {program}")
    until(lambda: set(keeper.output(1)) == {"h", "t"}, "the job")
    pause(keeper, 1, "checkpoint")
    written = keeper.output(1)
    assert psutil.STATUS_RUNNING not in {process.status() for process in processes_with(str(program))}
    pause(keeper, 1, "again")
    assert keeper.output(1) == written
    for reason in ("checkpoint", "again"):
        keeper.wire.send(Resume(1, reason))
    until(lambda: set(keeper.output(1)[len(written) :]) == {"h", "t"}, "the job to go on")


def test_a_pause_waits_for_the_start_and_does_not_outlast_the_lease(keeper, tmp_path):
    os.mkfifo(tmp_path / "slow")
    keeper.launch(1, "sleep 600", stdin=b"slow")
    keeper.wire.send(Pause(1, "policy"))
    keeper.measure()
    assert not keeper.seen(Paused, 1)
    (tmp_path / "slow").write_text("")
    assert keeper.wait(Paused, 1) and keeper.seen(Launched, 1)

    keeper.launch(2, "sleep 600", lease=0.3)
    keeper.wire.send(Pause(2, "policy"))
    assert keeper.wait(Gone, 2).interrupted


def test_a_paused_job_hears_its_signal(keeper):
    keeper.launch(1, "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done")
    until(lambda: keeper.output(1), "the trap")
    pause(keeper, 1, "policy")
    keeper.wire.send(Terminate(1, signal.SIGTERM, 600))
    assert keeper.wait(Gone, 1).exit == Exit(7)
