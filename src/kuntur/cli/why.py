"""`kuntur why`."""

import shlex
from collections.abc import Iterator

from kuntur.classad import engine
from kuntur.cli import selecting
from kuntur.cli.dag_failures import EXAMPLES, failure_lines
from kuntur.cli.dag_views import nodes_within
from kuntur.cli.flags import Syntax
from kuntur.cli.stderr_tail import stderr_lines
from kuntur.cli.terminal import count_of, printable, write
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.protocol.api import Finding, Findings, JobQuery, Selection

STDERR_LINES = 5

SYNTAX = Syntax(
    "why",
    "[CLUSTER | CLUSTER.PROC | USER]...",
    "Says why a job is where it is, and what mends that. Several jobs are grouped by cause.\n"
    "A job that has left the queue gets its story, and a DAG its failed and queued nodes.\n"
    "With no operand it covers your jobs in the queue.",
    flags=[selecting.CONSTRAINT, selecting.POOL, selecting.NAME],
    examples=["kuntur why 12.3", "kuntur why 12      # a whole cluster, by cause", "kuntur why"],
)


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    selecting.selection(arguments.operands, [])  # A mistake shows without a pool.
    pool = selecting.chosen_pool(arguments)
    named = arguments.operands or [pool.info().user]
    selection = selecting.selection(named, arguments.values("constraint"))
    answer = pool.findings(JobQuery(selection))
    if not answer.findings:
        if selection.ids:
            raise KunturError(f"No job {' or '.join(named)} is in the queue or the history. See `kuntur q`.")
        print("No such job is in the queue. For a finished one, give its id: see `kuntur history`.")
        return 0
    _tell(pool, answer, selection, arguments.values("constraint"), tells_stories=True)
    if (nodes := nodes_within(pool, selection.ids)) and (answer := pool.findings(JobQuery(nodes))).findings:
        write(["\nIts nodes in the queue:\n\n"])
        _tell(pool, answer, nodes, [nodes.constraint or ""], tells_stories=False)
    return 0


def _tell(
    pool: Pool, answer: Findings, selection: Selection, given: list[str], *, tells_stories: bool
) -> None:
    is_alone = len(answer.findings) == 1
    for index, finding in enumerate(answer.findings):
        constraints = [*given, *[finding.constraint] * (not is_alone)]
        jobs = f"{finding.cluster}.{finding.proc}" if finding.count == 1 else _words(selection, constraints)
        write(["\n"] * (index > 0))
        write(printable(line) + "\n" for line in _lines(pool, finding, jobs, is_alone and tells_stories))
    if answer.others:
        write([f"\nOther causes account for {count_of(answer.others, 'job')}. Ask about fewer at a time.\n"])


def _words(selection: Selection, constraints: list[str]) -> str:
    """In a form that `qedit` takes too, which cannot tell a user's name from an attribute's."""
    ids = list(map(str, selection.ids))
    if selection.owners:
        terms = [f"Owner == {engine.to_old(engine.quote(owner))}" for owner in selection.owners]
        terms += [
            f"ClusterId == {job.cluster}" + f" && ProcId == {job.proc}" * (job.proc is not None)
            for job in selection.ids
        ]
        ids, constraints = [], [" || ".join(terms), *constraints]
    return shlex.join([*ids, *(word for text in constraints for word in ("-constraint", text))])


def _lines(pool: Pool, finding: Finding, jobs: str, is_alone: bool) -> Iterator[str]:
    first, sentence = f"{finding.cluster}.{finding.proc}", finding.sentence.rstrip(".")
    if finding.count == 1:
        yield f"Job {first} {sentence}."
    else:
        yield f"{finding.count:,} jobs are like {first}, which {sentence}."
    if finding.stderr and isinstance(path := engine.evaluate(engine.parse(finding.stderr)), str):
        yield from (f"  {line}" for line in stderr_lines(path, STDERR_LINES if is_alone else 1))
    yield from (f"  {note}" for note in finding.notes)
    if finding.count == 1 and (picture := pool.dag_picture(finding.cluster)):
        for failure in picture.failures[:EXAMPLES]:
            yield from (f"  {line}" for line in failure_lines(pool, failure))
    for index, remedy in enumerate(finding.remedies):
        yield f"  {'To do:' if index == 0 else '':6} {remedy.replace('JOBS', jobs)}"
    if is_alone and finding.story:
        yield ""
        yield from (f"  {line}" for line in finding.story)
