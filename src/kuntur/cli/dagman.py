"""`kuntur dagman`: the program of a DAG's own job."""

from kuntur.cli import dag_flags
from kuntur.cli.flags import Flag, Syntax

_OF_HTCONDOR = "Nothing to do: HTCondor's submit files have it"

SYNTAX = Syntax(
    "dagman",
    "",
    "Runs a DAG. The job that `kuntur submit_dag` queues calls this; you need not.",
    flags=[
        Flag("dag", "FILE", "A DAG file; may be repeated"),
        Flag("force", "", "Start sub-DAGs from their beginning"),
        *dag_flags.FLAGS,
        *(Flag(name, "WORD", _OF_HTCONDOR) for name in ("p", "l", "lockfile", "csdversion")),
        *(Flag(name, "", _OF_HTCONDOR) for name in ("f", "update_submit", "dorecov[ery]")),
    ],
    examples=["kuntur dagman -dag flow.dag -maxjobs 10    # as the arguments of flow.dag.condor.sub"],
)


def main(argv: list[str]) -> int:
    arguments = dag_flags.parse(SYNTAX, argv)
    if not (files := arguments.values("dag")):
        raise SYNTAX.error("Give -dag FILE.")
    from kuntur.dag.main import run_dag

    return run_dag(dag_flags.options_from(arguments, files))
