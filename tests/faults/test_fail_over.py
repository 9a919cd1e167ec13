"""Two head nodes on a real PostgreSQL, under jobs that show what ran."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.faults.pair import Pair
from tests.faults.waiting import eventually
from tests.support.pools import KUNTUR, processes_with, script, until, write
from tests.support.postgres import PASSWORD

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]

LONG_JOBS, SHORT_JOBS = 2, 400
LEASE = 60


@pytest.fixture
def pair(net, postgres):
    made = Pair(net, postgres.new_database())
    try:
        yield made
    finally:
        made.close()


def test_jobs_go_on_through_a_killed_leader_a_stopped_one_and_a_crashed_database(pair, postgres):
    a = pair.server
    # It joins while there is only one head node, and so has to be told of the other.
    pair.net.start_worker("early", cpus=2)
    b = pair.add_standby()
    pair.net.start_worker("late", cpus=2)
    pair.submit(["long"] * LONG_JOBS + [0.1] * SHORT_JOBS, lease=LEASE)
    waiting = subprocess.Popen([*KUNTUR, "wait", "job.log"], env=pair.user.env, stdout=subprocess.DEVNULL)

    def await_progress():
        enough = len(pair.runs()) + 15
        eventually(lambda: len(pair.runs()) >= enough, "more jobs to run")
        assert len(pair.runs()) < SHORT_JOBS

    await_progress()
    a.kill()
    print(f"After a kill: {pair.await_leader(b):.1f} s")
    await_progress()

    pair.await_standing_by(a, a.start)
    b.child.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(pair.user.run, "q", "-totals")
        print(f"After a stop: {pair.await_leader(a):.1f} s")
        assert "jobs" in asking.result().stdout
    await_progress()
    pair.await_standing_by(b, lambda: b.child.send_signal(signal.SIGCONT))
    await_progress()

    postgres.stop()
    postgres.start()
    await_progress()

    runs = pair.finish()
    assert [job for job, its_runs in runs.items() if len(its_runs) != 1] == []
    assert [job for job in runs if [pair.story(job).count(code) for code in ("000", "001")] != [1, 1]] == []
    assert waiting.wait(60) == 0
    assert [head.child.poll() for head in pair.heads] == [None, None]


@contextmanager
def tunnel(port):
    """Passes connections on to the port until `is_cut` is set, and then swallows all they carry."""
    is_cut = threading.Event()

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                is_cut.is_set() or sink.sendall(data)
            is_cut.is_set() or sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                ends.extend(pair := (listener.accept()[0], socket.create_connection(("127.0.0.1", port))))
                for direction in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=direction, daemon=True).start()

    ends = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], is_cut
        for end in (listener, *ends):
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)


def test_a_leader_that_is_cut_off_from_the_database_lets_go_and_its_dag_goes_on(pair, postgres):
    a = pair.server
    with tunnel(postgres.port) as (port, is_cut):
        b = pair.add_standby(url=pair.url.replace(f":{postgres.port}/", f":{port}/"))
        pair.net.start_worker("node")
        a.child.terminate()
        assert a.exit_status() == 0
        pair.await_leader(b)
        pair.await_standing_by(a, a.start)

        script("step.sh", 'echo "$1" >> steps; until [ -e "go.$1" ]; do sleep 0.2; done')
        write("step.sub", "executable = step.sh\narguments = $(JOB)\nshould_transfer_files = NO\nqueue\n")
        write("two.dag", "JOB first step.sub\nJOB second step.sub\nPARENT first CHILD second\n")
        # At the standby, which passes it on.
        dag = int(a.run("submit_dag", "two.dag").stdout.rpartition("cluster ")[2].split(".")[0])
        eventually(lambda: Path("steps").exists(), "the first node")

        pair.await_standing_by(b, lambda: (is_cut.set(), pair.await_leader(a), is_cut.clear()))
        write("go.first")
        write("go.second")
        (ad,) = b.settle(dag)
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)
    assert Path("steps").read_text() == "first\nsecond\n"


def test_down_leaves_no_worker_behind_for_the_other_head_nodes_jobs(pair, request):
    a, b = pair.server, pair.add_standby()
    script("long.sh", "touch started; exec sleep 600")
    a.submit("universe = local\nexecutable = long.sh\nqueue")
    eventually(Path("started").exists, "the job to start")

    def own_workers(head):
        return [each for each in processes_with(str(head.home)) if "kuntur.cli.pool.head" in each.cmdline()]

    # The first one has a run, so it would wait for its scheduler for ever.
    request.addfinalizer(own_workers(a)[0].kill)
    a.child.terminate()
    (worker,) = until(lambda: own_workers(b), "the new leader's own worker")
    worker.suspend()  # So that it has no lock yet by which `down` could find it.
    b.run("down")
    with suppress(psutil.NoSuchProcess):
        worker.resume()
    until(lambda: not own_workers(b), "it to be gone")


def test_spooled_files_and_commands_pass_through_a_standby(pair):
    b = pair.add_standby()
    pair.net.start_worker("node")
    write("big.in", "line\n" * 400_000)
    cluster = b.submit("executable = /bin/cat\ninput = big.in\noutput = big.out\nqueue", "-spool")
    assert [ad["ExitCode"] for ad in b.settle(cluster)] == [0]
    b.run("transfer_data", cluster)
    assert Path("big.out").read_text() == Path("big.in").read_text()
    verdicts = b.run("doctor").stdout
    assert "PROBLEM" not in verdicts and "In PostgreSQL" in verdicts and "for the store" not in verdicts
    for head in pair.heads:
        assert PASSWORD not in " ".join(psutil.Process(head.child.pid).cmdline()) + head.said()


def test_a_head_node_that_could_do_harm_is_refused(pair, postgres):
    a = pair.server
    alone = pair.add_head("alone", shares_spool=False)
    assert (alone.exit_status(), "is not the leader's spool" in alone.said()) == (1, True)

    a.kill()
    alone.start()
    assert (alone.exit_status(), "is not the spool that this pool has had" in alone.said()) == (1, True)
    assert "is a head node of a pool on the network" in a.run("up", check=False).stderr
    for advice in (a.run("q", check=False).stderr, a.run("doctor", check=False).stdout):
        assert "`kuntur server" in advice and "kuntur up" not in advice

    a.argv[-1] = postgres.new_database()
    a.start()
    assert (a.exit_status(), "is the home of a pool, and the store" in a.said()) == (1, True)

    # The home remembers the URL that worked.
    del a.argv[-2:]
    a.start()
    eventually(lambda: "Leading, in epoch 2" in a.said(), "it to lead again")

    # The mark of an earlier time as leader proves nothing.
    (mark,) = (pair.shared / "spool").glob(".pool-*-1")
    os.symlink(f"spool:{alone.home}/spool", alone.home / "spool" / mark.name)
    alone.start()
    assert (alone.exit_status(), alone.said().count("is not the leader's spool")) == (1, 2)


def test_a_standby_stops_when_told_although_the_database_keeps_it_waiting(pair, postgres):
    b = pair.add_standby()
    with postgres.connect(pair.url) as db, db.transaction():
        db.execute("SELECT 1 FROM heads WHERE address = %s FOR UPDATE", [b.address.encode()])
        eventually(lambda: postgres.sql(pair.url, "SELECT 1 FROM pg_locks WHERE NOT granted"), "it to wait")
        b.child.send_signal(signal.SIGINT)
        assert b.exit_status() == 0
