"""`kuntur doctor`, on pools and workers that really have the problem."""

import os
import signal
import subprocess

import psutil
import pytest
from msgspec.structs import replace

import kuntur
from kuntur.cli.doctor import verdicts
from kuntur.core import checkup
from kuntur.core.clock import Now
from kuntur.core.state import Caller
from kuntur.protocol.courier import Activity, LogWritten
from kuntur.protocol.link import Stall
from kuntur.protocol.monitoring import Descriptors, Disk, Greeting, MachineCheckup
from kuntur.protocol.version import PROTOCOL
from tests.core.stage import LOGGED, Stage
from tests.monitoring.scraping import get
from tests.support.pools import LivePool, until, write
from tests.support.sickfs import sick_file_system

GREETING = Greeting("pool", kuntur.__version__, PROTOCOL, 1000.0, "user")


def examine(pool, *arguments):
    """What is said of each topic, by level."""
    result = pool.run("doctor", "-timeout", 60, *arguments, check=False)
    said = {"ok": {}, "note": {}, "PROBLEM": {}}
    for line in result.stdout.split("\n\n")[0].splitlines():
        if not line.startswith(" "):
            level, topic = line[:8].strip(), line[8:22].strip()
        said[level][topic] = said[level].get(topic, "") + line[21:]
    assert result.returncode == bool(said["PROBLEM"]), result.stdout
    assert all("To do: " in text for text in said["PROBLEM"].values())
    return said


def problems(pool, *arguments):
    return examine(pool, *arguments)["PROBLEM"]


def test_a_sound_pool(own_pool):
    said = until(lambda: not (said := examine(own_pool))["PROBLEM"] and said, "a clean bill of health")
    topics = {"pool", "version", "health", "machines", "containment", "store", "disk", "descriptors"}
    assert topics <= said["ok"].keys() | said["note"].keys()


def test_a_home_with_nothing_but_a_mistake_is_left_as_it_is(tmp_path):
    write(tmp_path / "config", "NUM_CPUS = many\n")
    found = problems(LivePool(tmp_path))

    assert "kuntur up" in found["home"]
    assert "config:1" in found["configuration"]
    assert os.listdir(tmp_path) == ["config"]


@pytest.mark.parametrize(
    ("changes", "received", "is_local", "wrong"),
    [
        ({}, 1000.1, True, []),
        ({"version": "9"}, 1000.1, False, []),
        ({"version": "9"}, 1000.1, True, ["version"]),
        ({"protocol": PROTOCOL + 1}, 1000.1, False, ["version"]),
        ({"time": 900.0}, 1000.1, False, ["clock"]),
        ({"time": 1100.0}, 1000.1, False, ["clock"]),
        ({"time": 1100.0}, 1200.0, False, []),
    ],
)
def test_versions_and_clocks(changes, received, is_local, wrong):
    said = verdicts.of_greeting(replace(GREETING, **changes), 1000.0, received, is_local=is_local)
    assert [verdict.topic for verdict in said if verdict.level == "PROBLEM"] == wrong


def test_what_is_only_worth_a_note():
    machines = [MachineCheckup(f"m{number}", "", "subreaper", "sampling") for number in range(5)]
    said = [
        *verdicts.of_containment(machines),
        *verdicts.of_disk(Disk("/nfs/x", "nfs4", True, 1 << 40, 1 << 41), "sandboxes"),
    ]
    assert [verdict.level for verdict in said] == ["note", "note", "ok", "note"]
    assert "On m0, m1, m2 and 2 more" in said[0].text
    assert verdicts.of_descriptors(Descriptors(900, 1024), "worker").level == "PROBLEM"


def test_sandboxes_too_deep_for_multiprocessing_are_noted():
    assert list(verdicts.of_sandbox_paths(b"/" * 64)) == []
    (said,) = verdicts.of_sandbox_paths(b"/" * 65)
    assert said.level == "note" and "EXECUTE" in said.remedy


def test_users_are_told_only_of_their_own_paths_and_of_every_silent_machine(tmp_path):
    def sample(seconds):
        stage.now = Now(stage.now.wall + seconds, stage.now.steady + seconds)
        stage.settle()
        stage.state.chronicle.sample(stage.state.machines.values(), 0, stage.now)
        return [machine.name for machine in checkup.machines(stage.state) if machine.absence]

    stage = Stage(tmp_path / "store")
    stage.submit(**LOGGED)
    stage.hear(LogWritten("ana", b"/data/job.log", 0, "No space left"))
    stage.hear(Activity([], {"ana": [Stall(b"/nfs/in", b"/nfs", 3)]}))
    for caller, count in ((Caller("ana"), 1), (Caller("ben"), 0), (Caller("ben", is_admin=True), 1)):
        assert len(checkup.stuck_paths(stage.state, caller)) == count
        assert len(checkup.stuck_logs(stage.state, caller)) == count

    lost, left = stage.join("lost", Start="false"), stage.join("left", Start="false")
    left.leaving = True
    assert sample(0) == []
    stage.leave(lost)
    stage.leave(left)
    assert [sample(0), sample(60), sample(3600)] == [["lost"], ["lost"], []]
    stage.store.close()


# Makes a daemon of another release, on a machine whose clock is wrong.
ASKEW = (
    "import time, kuntur; kuntur.__version__ = '9.9'; real = time.time; time.time = lambda: real() + 600\n"
)


@pytest.mark.lab
def test_a_worker_a_client_and_an_invite(net, tmp_path):
    write("askew/sitecustomize.py", ASKEW)
    server = net.start_server(env={"PYTHONPATH": str(tmp_path / "askew")})
    invite, newcomer = net.invite(), LivePool(tmp_path / "newcomer")
    said = examine(newcomer, invite)
    assert list(said["PROBLEM"]) == ["clock"]
    assert "10 minutes behind" in said["PROBLEM"]["clock"]
    assert "runs Kuntur 9.9" in said["note"]["version"]
    assert list(problems(newcomer, invite[:-8] + "0" * 8)) == ["certificate"]

    deep = {"_CONDOR_EXECUTE": str(net.folder / ("x" * 60))}
    worker = net.start_worker("node", join=invite, env=deep, prefix=["prlimit", "--nofile=300:300"])
    said = examine(worker)
    assert "multiprocessing" in said["note"]["sandboxes"]
    assert list(said["PROBLEM"]) == ["clock", "descriptors"]
    assert "a PID namespace" in said["ok"]["containment"]
    until(lambda: keeper_in_namespace(worker), "the keeper to be where the doctor says")

    user = net.remote_user()
    server.submit("executable = /bin/sleep\narguments = 600\nqueue")
    until(lambda: server.client.machines("DynamicSlot"), "the job")
    worker.kill()
    assert "node is out of touch" in problems(user)["machines"]
    server.run("revoke", "node")
    assert list(problems(worker)) == ["access", "worker"]

    os.kill(server.child.pid, signal.SIGSTOP)
    assert f"kill -CONT {server.child.pid}" in until(
        lambda: problems(server, "-timeout", 1).get("pool"), "it"
    )
    server.kill()
    said = examine(worker)
    assert f"Nothing listens at {net.address}" in said["PROBLEM"]["pool"]
    assert "containment" in said["ok"]


def keeper_in_namespace(worker):
    ours = os.readlink("/proc/self/ns/pid")
    found = psutil.Process(worker.child.pid).children(recursive=True)
    return any(os.readlink(f"/proc/{each.pid}/ns/pid") != ours for each in found)


@pytest.mark.lab
def test_a_stuck_mount_a_stuck_log_and_a_home_on_a_network_file_system(own_pool, tmp_path):
    with sick_file_system(tmp_path) as fs:
        write(fs.backing / "home/queue.sqlite")
        elsewhere = LivePool(fs.mount / "home")
        assert "network or FUSE file system" in problems(elsewhere)["store"]
        cluster = own_pool.submit(f"executable = /bin/true\nhold = true\nlog = {fs.mount}/job.log\nqueue")
        fs.stall()
        own_pool.run("rm", cluster)

        assert "has not answered for 1 s" in problems(elsewhere, "-timeout", 1)["home"]
        found = until(lambda: (found := problems(own_pool)).keys() >= {"mounts", "logs"} and found, "both")
        assert str(fs.mount) in found["mounts"]
        assert "job.log lacks" in found["logs"]


@pytest.mark.lab
def test_a_full_disk(net):
    (home := net.folder / "server").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", home], check=True)
    try:
        server = net.start_server("--config", write("config", "SCHEDD_INTERVAL = 5\n").absolute())
        subprocess.run(["cp", "/dev/zero", home / "filler"], capture_output=True)
        assert get(server, "/health")[0] == 503
        found = problems(server)
        assert "No space left on device" in found["health"]
        assert "0 B free of 8 MB" in found["disk"]
        assert "SCHEDD_INTERVAL" in found["configuration"]
        assert "No worker is connected" in found["machines"]
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)
