"""`kuntur transfer_data`, which collects the outputs of jobs that were submitted with -spool."""

from msgspec.structs import replace

from kuntur.cli import selecting
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import advise, count_of
from kuntur.client.spool import fetch_outputs
from kuntur.errors import KunturError
from kuntur.protocol.api import JobQuery
from kuntur.protocol.jobs import SPOOLED, Status

SYNTAX = Syntax(
    "transfer_data",
    "[CLUSTER | CLUSTER.PROC | USER]...",
    "Collects the outputs and logs of jobs that were submitted with -spool.\n"
    "Completed jobs stay in the queue for ten days, or until `kuntur rm`.",
    [selecting.CONSTRAINT, Flag("al[l]", "", "All of your spooled jobs"), selecting.POOL, selecting.NAME],
    ["kuntur transfer_data 12", "kuntur transfer_data -all"],
    unsupported="ad[dr] d[ebug] v[ersion]",
)


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    if arguments.has("all") == bool(arguments.operands or arguments.has("constraint")):
        raise SYNTAX.error("Say which jobs: give either -all, or ids, users or a -constraint.")
    pool = selecting.chosen_pool(arguments)
    selection = selecting.selection(arguments.operands, [SPOOLED, *arguments.values("constraint")])
    if not arguments.operands:
        selection = replace(selection, owners=[pool.info().user])
    # Read whole first, so that the query does not stand open during long transfers.
    found = list(pool.jobs(JobQuery(selection)))
    if not found:
        raise KunturError("No job in the queue matches and was submitted with -spool. See `kuntur q`.")
    print("Fetching data files...")
    fetch_outputs(pool.connection, found)
    if unfinished := sum(rows.count for rows in found if rows.shared["JobStatus"] != str(Status.COMPLETED)):
        advise(f"Not completed yet: {count_of(unfinished, 'job')}. Collect again later.")
    return 0
