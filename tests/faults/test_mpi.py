"""Debian's Open MPI and MPICH under `kuntur mpirun`. MPI listens on every address, so all is in namespaces.

MPICH 4.0 with UCX can hang in MPI_Finalize over TCP, so its jobs on several hosts end by aborting.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.access.people import Person, account, as_user
from tests.faults.waiting import eventually
from tests.support.hosts import switch
from tests.support.pools import DEADLINE, processes_with, write

pytestmark = pytest.mark.lab

RANKS = Path(__file__).with_name("ranks.c")
EXAMPLE = Path(__file__).parents[2] / "examples" / "mpi"


def build(family, source=RANKS):
    subprocess.run([f"mpicc.{family}", "-O2", "-o", source.stem, source], check=True, timeout=DEADLINE)


def job(command, *nodes):
    """Each node is a machine's name and a number of CPUs."""
    return f"""
        universe = parallel
        shell = {command}
        should_transfer_files = YES
        transfer_input_files = ranks
        request_memory = 512
        machine_count = 1
        output = out.$(NODE)
        error = err.$(NODE)
    """ + "".join(
        f'requirements = Machine == "{name}"\nrequest_cpus = {cpus}\nqueue\n' for name, cpus in nodes
    )


def finish(server, description):
    return server.settle(server.submit(description))[0]


def reports():
    lines = Path("out.0").read_text().splitlines()
    return sorted((json.loads(line) for line in lines if line.startswith("{")), key=lambda each: each["rank"])


def assert_one_world(nodes_of_ranks, given=0):
    size, ranks = len(nodes_of_ranks), reports()
    assert [each["node"] for each in ranks] == nodes_of_ranks, Path("err.0").read_text()
    assert {(each["size"], each["sum"]) for each in ranks} == {(size, given + size * (size + 1) // 2)}
    assert all(each["cwd"] == each["scratch"] == each["tmp"] for each in ranks)
    assert len({each["cwd"] for each in ranks}) == len(set(nodes_of_ranks))


def assert_went_well(ad, nodes_of_ranks, given=0):
    assert (ad["JobStatus"], ad.get("ExitCode")) == (4, 0), Path("err.0").read_text()
    assert ad["NodeOutcomes"].count("exited with code 0") == len(set(nodes_of_ranks))
    assert_one_world(nodes_of_ranks, given)


def add_hosts(lab, **cpus):
    """Neither can see the other's sandboxes, and each has a bridge with the same address, as Docker makes."""
    machines = []
    for name, count in cpus.items():
        machines.append(machine := lab.add_machine(name, cpus=count))
        machine.host.ip("link add name bridge0 type bridge", "address add 172.17.0.1/16 dev bridge0")
        machine.host.ip("link add near type veth peer name far", "link set near master bridge0 up")
        machine.host.ip("link set far up", "link set bridge0 up")
        machine.host.run("mount", "-t", "tmpfs", "none", "/dev/shm")
    for machine in machines:
        for other in set(machines) - {machine}:
            machine.host.run("mount", "-t", "tmpfs", "none", other.daemon.home)
    return machines


@pytest.mark.parametrize("has_ipv6", [False, True])
def test_open_mpi_on_two_hosts(lab, has_ipv6):
    for number, machine in enumerate(add_hosts(lab, one=1, two=2), 1):
        if has_ipv6:
            machine.host.ip(f"address add fd00::{number}/64 dev eth0 nodad")
    build("openmpi")
    write("number", "100\n")
    command = "exec kuntur mpirun ./ranks 'node $(NODE)'"
    ad = finish(lab.server, "input = number\n" + job(command, ("one", 1), ("two", 2)))

    assert_went_well(ad, [0, 1, 1], given=100)
    assert [(each["host"], each["argument"], each["threads"]) for each in reports()] == [
        ("one", "node 0", 1),
        ("two", "node 1", 1),
        ("two", "node 1", 1),
    ]
    returned = {path.name for path in Path().iterdir() if path.stem not in ("out", "err")}
    assert returned == {"ranks", "number", "job.log", "made-by.0", "made-by.1", "made-by.2"}


def test_the_example(lab):
    add_hosts(lab, one=2, two=2)
    shutil.copy(EXAMPLE / "pi.sub", ".")
    build("openmpi", EXAMPLE / "pi.c")
    lab.server.run("run", "pi.sub")

    lines = Path("pi.0.out").read_text().splitlines()
    assert "pi is 3.141592654, by 4 ranks" in lines
    assert sorted(line.split()[6] for line in lines if line.startswith("rank")) == ["one"] * 2 + ["two"] * 2


def test_a_rank_that_aborts_fails_the_job(lab):
    add_hosts(lab, one=1, two=1)
    write("job.sub", job("exec kuntur mpirun ./ranks abort", ("one", 1), ("two", 1)))
    for family in ("openmpi", "mpich"):
        build(family)
        assert lab.server.run("run", "job.sub", check=False).returncode != 0
        assert_one_world([0, 1])
        assert "the last rank gives up" in Path("err.0").read_text()
        assert ("often hangs" in Path("err.0").read_text()) == (family == "mpich")


def test_mpich_does_not_wait_for_a_daemon_that_cannot_start(lab):
    """Its launcher comes with the job here, and only node 0 has the daemon that goes with it."""
    lab.add_machine("one", cpus=2)
    build("mpich")
    command = (
        "mkdir mpi; cp /usr/bin/mpiexec.hydra mpi; [ $(NODE) = 1 ] || cp /usr/bin/hydra_pmi_proxy mpi; "
        "exec kuntur mpirun -launcher mpi/mpiexec.hydra ./ranks"
    )
    assert finish(lab.server, job(command, *[("one", 1)] * 2))["ExitCode"] != 0
    assert "MPI's daemon on node 1 failed" in Path("err.0").read_text()


def test_nodes_share_a_machine_and_meet_again(lab):
    lab.add_machine("one", cpus=4)
    build("mpich")
    Path("ranks").rename("other")
    build("openmpi")
    command = f"kuntur mpirun -ppn 1 {Path.cwd()}/other > first.$(NODE) && exec kuntur mpirun ranks"
    ad = finish(lab.server, job(command, ("one", 2), ("one", 2)))

    assert_went_well(ad, [0, 0, 1, 1])
    first = [json.loads(line) for line in Path("first.0").read_text().splitlines()]
    assert sorted((each["node"], each["sum"], each["threads"]) for each in first) == [(0, 3, 2), (1, 3, 2)]


def test_nodes_of_one_machine_under_different_accounts(net, monkeypatch):
    with switch() as hosts, account() as name:
        prefix = hosts.add_host("head").prefix
        net.start_server("--multi-user", listen="127.0.0.1:9619", prefix=prefix)
        net.start_worker("one", prefix=prefix + as_user("root"), env={"_CONDOR_UID_DOMAIN": "elsewhere"})
        owner = Person(name, net)
        monkeypatch.chdir(owner.here)
        build("openmpi")
        assert_went_well(finish(owner, job("exec kuntur mpirun ./ranks", *[("one", 1)] * 2)), [0, 1])
        assert len({each["uid"] for each in reports()} - {0}) == 2
        build("mpich")
        finish(owner, job("exec kuntur mpirun ./ranks abort", *[("one", 1)] * 2))
        assert_one_world([0, 1])


def test_a_worker_that_reaches_its_pool_over_loopback(net):
    with switch() as hosts:
        head, far = hosts.add_host("head"), hosts.add_host("far")
        server = net.start_server(listen=":9619", prefix=head.prefix)
        for host, address in ((head, "127.0.0.1"), (far, head.address)):
            net.start_worker(host.name, join=net.invite("--address", address), prefix=host.prefix)
        build("openmpi")
        for names in (("head", "far"), ("far", "head")):
            ad = finish(server, job("exec kuntur mpirun ./ranks", *((name, 1) for name in names)))
            assert_went_well(ad, [0, 1])


def test_the_wrong_launcher_starts_no_lonely_worlds(lab):
    lab.add_machine("one", cpus=2)
    for family, wrong, command, words in [
        ("mpich", "openmpi", "./ranks", "was built with MPICH, but mpiexec.openmpi belongs to Open MPI"),
        ("mpich", "openmpi", "env ./ranks", "the-launcher-is-not-MPICH"),
        ("openmpi", "mpich", "env ./ranks", "MPI_Init"),
    ]:
        build(family)
        ad = finish(lab.server, job(f"kuntur mpirun -launcher mpiexec.{wrong} {command}", ("one", 2)))
        assert ad["ExitCode"] != 0
        assert reports() == []
        assert words in Path("err.0").read_text()


def test_when_a_node_is_killed_the_other_ends_by_itself(lab):
    lab.add_machine("one", cpus=2)
    mark = str(Path.cwd())
    description = job(f"exec kuntur mpirun ./ranks wait {mark}/$(NODE)", *[("one", 1)] * 2)
    for family, victim, failed in (("openmpi", 0, ["0"]), ("mpich", 1, ["0", "1"])):
        build(family)
        cluster = lab.server.submit('+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n' + description)
        eventually(lambda: len(ranks_with(mark)) == 2, "the ranks to start")
        (agent,) = [each for each in processes_with(f"{mark}/{victim}") if "mpirun" in each.cmdline()]
        agent.kill()

        assert sorted(re.findall(r"\d", lab.server.settle(cluster)[0]["FailedNodes"])) == failed
        assert ranks_with(mark) == []


def ranks_with(mark):
    found = psutil.process_iter(["cmdline"])
    return [
        each for each in found if " ".join(each.info["cmdline"] or ()).startswith(f"./ranks wait {mark}/")
    ]
