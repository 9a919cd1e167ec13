"""The script through which every rank of a node starts.

Launchers hand ranks node 0's directory, command and variables. The script puts this node's own back.
"""

import shlex
from collections.abc import Mapping, Sequence

from kuntur.cli.mpi.messages import Contact
from kuntur.core.program import THREAD_VARIABLES

SCRIPT_VARIABLE = "_KUNTUR_MPI_RANK"
_DISTURBED = ("PATH", "LD_LIBRARY_PATH", "TMPDIR")


def command(contacts: Sequence[Contact]) -> list[str]:
    """What the launcher starts for each rank."""
    text = f'. "${SCRIPT_VARIABLE}"'
    compartments = {(contact.kernel, contact.compartment) for contact in contacts}
    if len(compartments) > len({kernel for kernel, _ in compartments}):
        # UCX would try to share memory across accounts or containers, and give up when that fails.
        text = f'export UCX_TLS="${{UCX_TLS-^sm}}"; {text}'
    return ["/bin/sh", "-c", text]


def thread_counts(environment: Mapping[str, str], cpus: int, ranks: int) -> dict[str, str]:
    """The worker set these to the node's CPUs, which the ranks must share. The job's own choices stand."""
    names = [name for name in map(bytes.decode, THREAD_VARIABLES) if environment.get(name) == str(cpus)]
    if "OMP_NUM_THREADS" not in names:
        names = [name for name in names if name != "OMP_THREAD_LIMIT"]
    return dict.fromkeys(names, str(cpus // ranks))


def with_defaults(environment: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """The settings as the job's own variables override them. Open MPI refuses a list beside its opposite."""
    return {
        name: environment.get(name, value)
        for name, value in settings.items()
        if name in environment or name.replace("_if_include", "_if_exclude") not in environment
    }


def script(
    program: Sequence[str], directory: str, environment: Mapping[str, str], settings: Mapping[str, str]
) -> str:
    own = {
        name: value
        for name, value in environment.items()
        if (name in _DISTURBED or name.startswith("OMPI_MCA_")) and name.isidentifier() and name.isascii()
    }
    return "\n".join(
        [
            f"cd {shlex.quote(directory)} || exit",
            f"unset {' '.join(_DISTURBED)}",
            *(f"export {name}={shlex.quote(value)}" for name, value in {**own, **settings}.items()),
            f"exec {shlex.join(program)}\n",
        ]
    )
