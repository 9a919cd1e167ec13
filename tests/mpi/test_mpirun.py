"""What needs no MPI: mistakes, and nodes that cannot start."""

from pathlib import Path

import pytest

from kuntur.cli.main import main
from kuntur.cli.mpi import addresses, ranks
from kuntur.errors import KunturError
from tests.support.pools import script

JOB = """
    universe = parallel
    executable = node.sh
    should_transfer_files = YES
    error = err.$(NODE)
    +ParallelShutdownPolicy = "WAIT_FOR_ALL"
"""


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ("./program -n 4 -help", "only inside a parallel job"),
        ("-ppn=2 -- -program", "only inside a parallel job"),
        ("", "Name the program"),
        ("-np 4 ./program", "follows from machine_count and request_cpus"),
        ("-ranks-per-node 0 ./program", "at least 1"),
        ("-launcher-args ' ./program", "cannot be split"),
    ],
)
def test_mistakes(argv, words, capsys):
    assert main(["mpirun", *argv.split()]) == 1
    assert words in capsys.readouterr().err


def test_node_zero_tells_of_every_node_that_cannot_start(pool):
    script("bin/mpiexec", "echo HYDRA")
    script(
        "node.sh",
        f"""
        kuntur=$(command -v kuntur)
        case $_CONDOR_PROCNO in
            0|1) exec kuntur mpirun -launcher {Path.cwd()}/bin/mpiexec true ;;
            2) PATH=/nowhere exec "$kuntur" mpirun /bin/true ;;
            3) exec kuntur mpirun ./absent ;;
        esac
        """,
    )
    ad = pool.finish(JOB + "machine_count = 4\nqueue")

    said = Path("err.0").read_text()
    assert "Node 2: There is no mpiexec of Open MPI or MPICH" in said
    assert "Node 3: ./absent is neither in" in said
    assert ad["ExitCode"] == 1
    assert sorted(ad["FailedNodes"].split(",")) == ["0", "2", "3"]


@pytest.mark.parametrize(
    ("node", "words"), [(0, "Node 1: Not heard from within 1 s"), (1, "Node 0 did not call within 2 s")]
)
@pytest.mark.lab
def test_a_node_that_never_comes_is_given_up(pool, node, words):
    script("mpiexec", "echo HYDRA")
    command = f"kuntur mpirun -timeout 1 -launcher {Path.cwd()}/mpiexec true"
    script("node.sh", f"[ $_CONDOR_PROCNO != {node} ] || exec {command}")
    assert pool.finish(JOB + "machine_count = 2\nqueue")["FailedNodes"] == str(node)
    assert words in Path(f"err.{node}").read_text()


def test_ranks_share_the_cpus_unless_the_job_has_chosen():
    given = dict.fromkeys(["OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS"], "8")
    assert ranks.thread_counts(given, 8, 3) == dict.fromkeys(given, "2")
    assert ranks.thread_counts(given | {"OMP_NUM_THREADS": "4"}, 8, 8) == {"MKL_NUM_THREADS": "1"}


def test_the_jobs_own_settings_stand():
    ours = {"UCX_NET_DEVICES": "eth0", "OMPI_MCA_btl_tcp_if_include": "eth0", "FI_TCP_IFACE": "eth0"}
    own = {"UCX_NET_DEVICES": "all", "OMPI_MCA_btl_tcp_if_exclude": "lo"}
    assert ranks.with_defaults(own, ours) == {"UCX_NET_DEVICES": "all", "FI_TCP_IFACE": "eth0"}


def test_a_network_is_an_interface_or_a_subnet():
    assert addresses.named("lo") == addresses.named("127.0.0.0/8") == addresses.towards("127.0.0.1")
    with pytest.raises(KunturError, match=r"fits no IPv4 address.*lo \(127.0.0.1\)"):
        addresses.named("no-such-link")
