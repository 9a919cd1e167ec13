"""The report that closes `kuntur run`: which jobs did not succeed, why, and what to do next."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from kuntur.cli.records import Record, job_records, tally
from kuntur.cli.stderr_tail import stderr_lines
from kuntur.cli.terminal import count_of, duration, printable
from kuntur.client.pool import Pool
from kuntur.protocol.api import HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.jobs import NODE_MARK, Status
from kuntur.protocol.signals import Signal

# Every job is named if there are no more than this. Otherwise each cause gets a few examples.
JOBS_NAMED_MAX = 25
EXAMPLES_PER_CAUSE = 3
CAUSES_MAX = 8

_UNSUCCESSFUL = (
    "JobStatus =!= 4 || ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0) "
    "|| FailedNodes isnt undefined"
)
_PROJECTION = "JobStatus ExitBySignal ExitSignal ExitCode HoldReasonCode HoldReason RemoveReason Iwd Err"
_NODE_PROJECTION = "FailedNodes NodeOutcomes"


class Cause(NamedTuple):
    """`number` is the exit code, the signal or the hold code."""

    kind: str
    number: int = 0


class _Kind(NamedTuple):
    """Templates over `ids`, `number`, `signal` and `be`: what befell the jobs, and commands to go on with."""

    outcome: str
    heading: str
    rest: str
    remedies: tuple[str, ...] = ()


_KINDS: Mapping[str, _Kind] = {
    "exit": _Kind(
        "failed", "exited with code {number}", "history {ids} -constraint 'ExitCode == {number}' -af:j Err"
    ),
    "signal": _Kind(
        "failed",
        "died of signal {number}{signal}",
        "history {ids} -constraint 'ExitBySignal && ExitSignal == {number}' -af:j Err",
    ),
    "nodes": _Kind("failed", "had nodes that failed", "why {ids}"),
    "held": _Kind(
        "held",
        "{be} held (code {number})",
        "q {ids} -hold",
        ("After mending the cause: kuntur release {ids}", "To give up: kuntur rm {ids}"),
    ),
    "removed": _Kind(
        "removed", "{was} removed", "history {ids} -constraint 'JobStatus == 3' -af:j RemoveReason"
    ),
    "waiting": _Kind(
        "still queued",
        "{be} still queued",
        "q {ids} -nobatch",
        ("To see why: kuntur why {ids}", "To give up: kuntur rm {ids}"),
    ),
    "latent": _Kind(
        "not started",
        "{be} kept out of the queue by max_materialize or max_idle",
        "",
        ("To see what lets them in: kuntur why {ids}", "To give up: kuntur rm {ids}"),
    ),
}


class Example(NamedTuple):
    cluster: int
    proc: int
    reason: str
    stderr: str


class Trouble:
    """The jobs that have one cause, of which only the first few are kept."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause
        self.count = 0
        self.examples: list[Example] = []


def gather(pool: Pool, clusters: list[int]) -> list[Trouble]:
    selection = Selection([JobId(cluster) for cluster in clusters], constraint=_UNSUCCESSFUL)
    projection = [*_PROJECTION.split(), *_NODE_PROJECTION.split()]
    while True:
        before = pool.progress(clusters).queued
        queued = list(pool.jobs(JobQuery(selection, projection)))
        gone = pool.history(HistoryQuery(selection, projection, oldest_first=True))
        troubles = classify(job_records(chain(queued, gone)))
        # Progress counts the latent jobs too, which no listing shows.
        listed = (
            sum(rows.count for rows in pool.jobs(JobQuery(Selection(selection.ids), []))) if before else 0
        )
        if (unlisted := sum(before.values()) - listed) > 0:
            troubles.append(Trouble(Cause("latent")))
            troubles[-1].count = unlisted
        # A job that left the queue between the two questions is in both answers.
        if not before or sum(pool.progress(clusters).queued.values()) == sum(before.values()):
            return troubles


def classify(records: Iterable[Record]) -> list[Trouble]:
    """The commonest cause comes first."""
    troubles: dict[Cause, Trouble] = {}
    for record in records:
        for cause, count, _, _ in tally(record, _cause):
            trouble = troubles.get(cause) or troubles.setdefault(cause, Trouble(cause))
            trouble.count += count
            wanted = min(count, JOBS_NAMED_MAX - len(trouble.examples))
            # `tally` leaves the cursor on the one job, or else on the first of all the record's jobs.
            procs = [record.proc] if count == 1 else record.steps()
            trouble.examples += [_example(record, proc, cause) for proc in islice(procs, wanted)]
    return sorted(troubles.values(), key=lambda trouble: (-trouble.count, trouble.cause))


def _cause(job: Record) -> Cause:
    match job.integer("JobStatus"):
        case Status.COMPLETED if job.string("FailedNodes") not in ("", "0"):
            return Cause("nodes")
        case Status.COMPLETED if job.is_true("ExitBySignal"):
            return Cause("signal", job.integer("ExitSignal"))
        case Status.COMPLETED:
            return Cause("exit", job.integer("ExitCode"))
        case Status.HELD:
            return Cause("held", job.integer("HoldReasonCode"))
        case Status.REMOVED:
            return Cause("removed")
    return Cause("waiting")


def _example(job: Record, proc: int, cause: Cause) -> Example:
    reason = job.string({"held": "HoldReason", "removed": "RemoveReason"}.get(cause.kind, ""))
    stderr = posixpath.join(job.string("Iwd"), job.string("Err") or "/dev/null")
    failed = job.string("FailedNodes").split(",")
    if cause.kind == "nodes":
        outcomes = re.split(r"; (?=Node [0-9]+ on )", job.string("NodeOutcomes"))
        reason = "; ".join(
            islice((each for each in outcomes if each.split()[1] in failed), EXAMPLES_PER_CAUSE)
        )
    return Example(job.rows.cluster, proc, reason, stderr.replace(NODE_MARK, failed[0] or "0"))


def elapsed(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else duration(seconds).removeprefix("0+")


def summary(troubles: list[Trouble], ids: str, total: int, seconds: float, unmatched: str) -> Iterator[str]:
    """`unmatched` says why the jobs that are still queued can run on no machine."""
    if not troubles:
        yield f"{'The job' if total == 1 else f'All {total:,} jobs'} succeeded in {elapsed(seconds)}.\n"
        return
    outcomes: dict[str, int] = {}
    for trouble in troubles:
        outcome = _KINDS[trouble.cause.kind].outcome
        outcomes[outcome] = outcomes.get(outcome, 0) + trouble.count
    unsuccessful = sum(outcomes.values())
    shares = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
    yield f"{total - unsuccessful:,} of {count_of(total, 'job')} succeeded in {elapsed(seconds)}; {shares}.\n"
    yield "\n"
    yield from (printable(line) + "\n" for line in list(sections(troubles, ids, unmatched))[:-1])


def sections(troubles: list[Trouble], ids: str, unmatched: str) -> Iterator[str]:
    """Lines without their ends, and an empty one after each cause."""
    is_short = sum(trouble.count for trouble in troubles) <= JOBS_NAMED_MAX
    shown = troubles if is_short else troubles[:CAUSES_MAX]
    for trouble in shown:
        examples = sorted(trouble.examples)[: None if is_short else EXAMPLES_PER_CAUSE]
        yield from (*_section(trouble, examples, ids, unmatched), "")
    if others := sum(trouble.count for trouble in troubles[len(shown) :]):
        yield f"Other causes stopped {count_of(others, 'job')}. To see them:"
        yield from (f"  kuntur history {ids} -af:jh JobStatus ExitCode Err", f"  kuntur q {ids} -hold", "")


def _section(trouble: Trouble, examples: list[Example], ids: str, unmatched: str) -> Iterator[str]:
    kind, number = _KINDS[trouble.cause.kind], trouble.cause.number
    be, was = ("is", "was") if trouble.count == 1 else ("are", "were")
    heading = kind.heading.format(number=number, signal=_signal_name(number), be=be, was=was)
    yield f"{count_of(trouble.count, 'job')} {heading}:"
    if trouble.cause.kind == "waiting":
        yield "  " + " ".join(f"{example.cluster}.{example.proc}" for example in examples)
    else:
        for example in examples:
            job = f"{example.cluster}.{example.proc}"
            for index, line in enumerate(filter(None, [example.reason, *stderr_lines(example.stderr)])):
                yield f"  {job if index == 0 else ' ' * len(job)}  {line}"
    if kind.rest and (rest := trouble.count - len(examples)):
        yield f"  and {rest:,} more: kuntur {kind.rest.format(ids=ids, number=number)}"
    if trouble.cause.kind == "waiting" and unmatched:
        yield f"  No machine matches: {unmatched}"
    yield from (f"  {remedy.format(ids=ids)}" for remedy in kind.remedies)


def _signal_name(number: int) -> str:
    try:
        return f" ({Signal(number).name})"
    except ValueError:
        return ""
