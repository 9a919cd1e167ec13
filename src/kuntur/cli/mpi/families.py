"""What differs between Open MPI and MPICH.

Launchers know the nodes by their numbers, which tell apart nodes that share a machine, and which look
enough like addresses that no name server is asked.
"""

import os
import pwd
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kuntur.cli.mpi import remote_shell
from kuntur.cli.mpi.addresses import Address

Variables = dict[str, str]


class Family(NamedTuple):
    """`version`, `library` and `mark` recognise its launcher, its shared library and a static program.

    `launch` gives the launcher's arguments and variables, from node 0's address, a file of hosts and each
    node's number of ranks. `settings` gives a node's variables, from its address and its private folder.
    """

    name: str
    suffix: str
    version: str
    library: str
    mark: bytes
    launch: Callable[[Address, Path, Sequence[int]], tuple[list[str], Variables]]
    settings: Callable[[Address, Path], Variables]


def _mca(**parameters: object) -> Variables:
    """By their names in Open MPI 4, and in Open MPI 5's launcher. Each ignores the other's."""
    variables = {}
    for name, value in parameters.items():
        later = name.replace("plm_rsh", "plm_ssh").replace("oob_tcp_", "prte_")
        variables[f"OMPI_MCA_{name}"] = variables[f"PRTE_MCA_{later}"] = str(value)
    return variables


def _launch_open_mpi(address: Address, hosts: Path, ranks: Sequence[int]) -> tuple[list[str], Variables]:
    hosts.write_text("".join(f"{node} slots={count}\n" for node, count in enumerate(ranks)))
    variables = _mca(
        # Where the worker itself runs under another batch system, that one's allocation is not the job's.
        ras="^slurm,gridengine,tm,pbs,lsf,alps",
        plm="^slurm,tm,lsf,alps,isolated",
        plm_rsh_disable_qrsh=1,
        plm_rsh_agent=remote_shell.NAME,
        plm_rsh_no_tree_spawn=1,
        # Attached daemons never end their shells, so none may wait for its turn.
        plm_rsh_num_concurrent=len(ranks) + 1,
        plm_rsh_pass_environ_mca_params=0,
        # Other jobs have the machine's other CPUs, and binding would put them all on the first few.
        hwloc_base_binding_policy="none",
        hwloc_default_binding_policy="none",
    )
    with suppress(KeyError):
        # It would write its commands for the owner's login shell, unless told to ask which one runs them.
        if pwd.getpwuid(os.getuid()).pw_shell.endswith("csh"):
            variables |= _mca(plm_rsh_assume_same_shell=0)
    variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    arguments = ["--leave-session-attached", "--hostfile", str(hosts), "-n", str(sum(ranks)), "--wdir", "/"]
    return arguments, variables


def _open_mpi_settings(address: Address, folder: Path) -> Variables:
    # Files of shared memory are named after the machine, so in /dev/shm two nodes' would collide.
    backing = {f"{user}_backing_directory": folder for user in ("btl_vader", "btl_sm", "osc_sm", "osc_rdma")}
    variables = _mca(oob_tcp_if_include=address.interface, btl_tcp_if_include=address.interface, **backing)
    # Makes a program that turns out to use MPICH fail, rather than run alone.
    return variables | {"PMI_PORT": "the-launcher-is-not-MPICH's"}


def _launch_mpich(address: Address, hosts: Path, ranks: Sequence[int]) -> tuple[list[str], Variables]:
    hosts.write_text("".join(f"{node}:{count}\n" for node, count in enumerate(ranks)))
    return [
        *("-rmk", "user", "-launcher", "ssh", "-launcher-exec", remote_shell.NAME),
        *("-localhost", address.ip, "-disable-hostname-propagation", "-genvnone"),
        *("-f", str(hosts), "-n", str(sum(ranks)), "-wdir", "/"),
    ], {}


def _mpich_settings(address: Address, folder: Path) -> Variables:
    variables = {
        "MPIR_CVAR_CH3_INTERFACE_HOSTNAME": address.ip,
        "FI_TCP_IFACE": address.interface,
        "FI_SOCKETS_IFACE": address.interface,
        # Makes a program that turns out to use Open MPI fail, rather than run alone.
        "OMPI_MCA_pml": "the-launcher-is-not-Open-MPI's",
    }
    # Naming a device would rule out the faster ones.
    if not any(Path("/sys/class/infiniband").glob("*")):
        variables["UCX_NET_DEVICES"] = address.interface
    return variables


OPEN_MPI = Family(
    "Open MPI",
    "openmpi",
    r"Open MPI|OpenRTE",
    r"libmpi\.so\.[2-9]0|libopen-pal\.",
    b"ompi_mpi_comm_world",
    _launch_open_mpi,
    _open_mpi_settings,
)
MPICH = Family(
    "MPICH", "mpich", r"HYDRA", r"libmpich\.|libmpi\.so\.12", b"MPIR_CVAR_", _launch_mpich, _mpich_settings
)
FAMILIES = (OPEN_MPI, MPICH)
