"""The report of `kuntur q -analyze` and `-better-analyze`."""

from collections.abc import Iterator

from msgspec.structs import replace

from kuntur.classad import engine
from kuntur.cli.records import job_records
from kuntur.cli.tables import Heading, table
from kuntur.cli.terminal import advise, count_of, printable, write
from kuntur.client.pool import Pool
from kuntur.protocol.api import Analysis, JobId, JobQuery, Selection
from kuntur.protocol.jobs import Status

KINDS_SHOWN = 50

_UNITS = {"requestmemory": "MiB", "memoryusage": "MiB", "requestdisk": "KiB", "diskusage": "KiB"}
# Matching reads these of every job, but they decide only whose turn it is.
_UNINFORMATIVE = ("requirements", "jobprio", "owner", "jobuniverse")
_HEADINGS = [Heading("Step"), Heading("Machines", right=True), Heading("Condition")]


def explain(pool: Pool, query: JobQuery, *, in_detail: bool) -> None:
    """Jobs that look the same to every machine share a report. `query.limit` counts reports."""
    most = KINDS_SHOWN if query.limit is None else min(query.limit, KINDS_SHOWN)
    analyses = list(pool.analyses(replace(query, limit=most + 1)))
    reasons = _hold_reasons(pool, analyses)
    for analysis in analyses[:most]:
        if in_detail:
            write(_details(analysis))
        write(_verdict(analysis, reasons.get(JobId(analysis.cluster, analysis.proc), "")))
    if not analyses:
        advise("No such job is in the queue. `kuntur history` lists those that have left it.")
    elif len(analyses) > most:
        advise("\nMore jobs follow. To see those, name them, or add -idle or a -constraint.")


def _hold_reasons(pool: Pool, analyses: list[Analysis]) -> dict[JobId, str]:
    held = [JobId(each.cluster, each.proc) for each in analyses if each.status is Status.HELD]
    records = job_records(pool.jobs(JobQuery(Selection(held), ["HoldReason"]))) if held else ()
    return {
        JobId(job.rows.cluster, proc): job.string("HoldReason") for job in records for proc in job.steps()
    }


def _details(analysis: Analysis) -> Iterator[str]:
    job = f"{analysis.cluster}.{analysis.proc}"
    yield f"\nJob {job} is matched by these attributes:\n\n"
    scope = engine.TextScope(analysis.attributes)
    for name, text in analysis.attributes.items():
        if (key := name.lower()) not in _UNINFORMATIVE and (key, text) != ("rank", "0.0"):
            value = engine.evaluate_attribute(key, scope)
            is_amount = key in _UNITS and type(value) in (int, float)
            result = f"{value:.0f} " if is_amount and not text.isdigit() else ""
            note = f" ({result}{_UNITS[key]})" if is_amount else ""
            yield f"    {printable(f'{name} = {engine.to_old(text)}')}{note}\n"
    if analysis.conditions:
        yield f"\nThe conditions in the Requirements of job {job}, and how many machines meet each:\n\n"
        rows = [
            [f"[{step}]", str(condition.machines), engine.to_old(condition.text)]
            for step, condition in enumerate(analysis.conditions)
        ]
        yield from table(_HEADINGS, rows, separator="  ", ragged=True)


def _verdict(analysis: Analysis, hold_reason: str) -> Iterator[str]:
    status = analysis.status.name.lower().replace("_", " ")
    others = f", as {'is' if analysis.count == 2 else 'are'} {analysis.count - 1:,} more like it"
    yield f"\nJob {analysis.cluster}.{analysis.proc} is {status}{others if analysis.count > 1 else ''}.\n"
    if hold_reason:
        yield f"Hold reason: {printable(hold_reason)}\n"
    if analysis.status in (Status.IDLE, Status.HELD):
        yield f"{analysis.able:,} of {count_of(analysis.machines, 'machine')} could run it.\n"
        if analysis.obstacle:
            yield f"It {printable(analysis.obstacle)}.\n"
        if analysis.remedy:
            yield f"{printable(analysis.remedy)}\n"
