"""`kuntur history`."""

import re
from itertools import chain, islice

from kuntur.cli import listing, selecting, tables
from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.job_columns import HISTORY_COLUMNS
from kuntur.cli.records import job_records
from kuntur.cli.terminal import write
from kuntur.protocol.api import HistoryQuery

SYNTAX = Syntax(
    "history",
    "[CLUSTER | CLUSTER.PROC | USER]...",
    "Lists the jobs that have left the queue, newest first.",
    flags=[
        selecting.CONSTRAINT,
        Flag("lim[it] m[atch]", "N", "Show at most N jobs"),
        Flag("sinc[e]", "JOB|EXPR", "Stop before this job, or the first one for which EXPR is true"),
        Flag("com[pletedsince]", "TIME", "Stop before the first job that completed by this Unix time"),
        Flag("forw[ards] nob[ackwards]", "", "Show the oldest first"),
        Flag("b[ackwards]", "", "Show the newest first (the default)"),
        *listing.FLAGS,
        Flag("stream[-results]", "", "Print jobs as they arrive (the default)"),
        selecting.POOL,
        selecting.NAME,
    ],
    examples=[
        "kuntur history -limit 10",
        "kuntur history 12 -constraint 'ExitCode =!= 0' -af:j ExitCode Err    # what failed?",
    ],
    unsupported="fi[le] u[serlog] lo[cal] sta[rtd] scan[limit] ep[ochs] tr[ansfer-history] sea[rch] "
    "dir[ectory] ex[tract] pr[int-format] deb[ug]",
)


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    for_scripts = listing.requested(arguments, empty_json="[\n]\n")
    width = listing.line_width(arguments, fit_terminal=True)
    query = HistoryQuery(
        selecting.selection(arguments.operands, arguments.values("constraint")),
        for_scripts.projection if for_scripts else tables.projection(HISTORY_COLUMNS),
        selecting.limit(arguments),
        until=_until(arguments),
        oldest_first=arguments.last("forwards", "backwards") == "forwards",
    )
    if query.until and query.oldest_first:
        raise SYNTAX.error("-since and -completedsince read from the newest job, so they exclude -forwards.")
    answer = job_records(selecting.chosen_pool(arguments).history(query))
    # Ask before printing, so that a refusal comes with no heading above it.
    records = chain(list(islice(answer, 1)), answer)
    if for_scripts:
        write(for_scripts.render(records))
    else:
        write(tables.clipped(tables.record_table(HISTORY_COLUMNS, records, ragged=True), width))
    return 0


def _until(arguments: Arguments) -> str | None:
    flag = arguments.last("since", "completedsince")
    if flag is None:
        return None
    text = arguments.values(flag)[-1]
    if flag == "completedsince":
        # A removed job has no CompletionDate, or zero, which must not end the search.
        return f"CompletionDate > 0 && CompletionDate <= ({selecting.parse_expression(text, flag).text})"
    if match := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?", text):
        return f"ClusterId == {int(match[1])}" + (f" && ProcId == {int(match[2])}" if match[2] else "")
    return selecting.parse_expression(text, flag).text
