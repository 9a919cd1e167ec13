"""The command line of `kuntur mpirun`."""

import shlex

from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.mpi import remote_shell

TIMEOUT_SECONDS = 300

SYNTAX = Syntax(
    "mpirun",
    "PROGRAM [ARGUMENT...]",
    "Run by every node of a parallel job. Starts PROGRAM with Open MPI or MPICH, once for each of the\n"
    "job's CPUs. Each rank runs in its own node's sandbox. Flags go before PROGRAM.",
    [
        Flag("ranks-per-node ppn", "N", "Start N ranks on this node, which share its CPUs as threads"),
        Flag("launcher", "MPIEXEC", "The MPI launcher (default: the one that fits PROGRAM)"),
        Flag("launcher-args", "WORDS", "More arguments for the launcher, split as a shell would"),
        Flag("network", "NAME", "An interface or a subnet (default: the one that leads to the pool)"),
        Flag("timeout", "SECONDS", f"How long nodes wait for one another (default {TIMEOUT_SECONDS})"),
    ],
    ["kuntur mpirun ./solver input.dat", "kuntur mpirun -ranks-per-node 1 -network 10.1.0.0/16 ./hybrid"],
)


def main(argv: list[str]) -> int:
    if argv[:1] == [remote_shell.FLAG]:
        return remote_shell.main(argv[1:])
    flags, program = _split(argv)
    if {"n", "np"} & {word.lstrip("-") for word in flags if word.startswith("-")}:
        raise SYNTAX.error(
            "The number of ranks follows from machine_count and request_cpus, or from -ranks-per-node."
        )
    arguments = SYNTAX.parse(flags)
    if not program:
        raise SYNTAX.error("Name the program to start.")
    try:
        launcher_args = [word for text in arguments.values("launcher-args") for word in shlex.split(text)]
    except ValueError as error:
        raise SYNTAX.error(f"-launcher-args cannot be split into words: {str(error).lower()}.") from None

    from kuntur.cli.mpi import node  # A remote shell, of which there is one for each node, stays small.

    return node.run(
        node.Wishes(
            program,
            arguments.integer("ranks-per-node", least=1),
            arguments.value("launcher"),
            launcher_args,
            arguments.value("network"),
            arguments.integer("timeout", least=1, most=10**6) or TIMEOUT_SECONDS,
        )
    )


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Our flags, each of which takes a value, and the program with flags of its own."""
    end = 0
    while end < len(argv) and argv[end].startswith("-"):
        if argv[end] == "--":
            return argv[:end], argv[end + 1 :]
        end += 1 if "=" in argv[end] else 2
    return argv[:end], argv[end:]
