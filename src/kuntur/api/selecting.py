"""From the ways in which a caller may name jobs to what the pool expects."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from kuntur.api.jobs import JobId, Submission
from kuntur.classad import ExprTree, engine
from kuntur.errors import KunturError
from kuntur.protocol import api

Jobs: TypeAlias = Submission | JobId | int | str | Iterable[Submission | JobId | int | str]
Expression: TypeAlias = str | ExprTree

ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")
NUMBER_MAX = (1 << 31) - 1


def selection(jobs: Jobs | None, where: Expression | None = None) -> api.Selection:
    """None is every job, but an empty list is none."""
    constraint = None if where is None else expression(where)
    ids = [] if jobs is None else list(_ids(jobs))
    return api.Selection(ids, constraint=constraint if ids or jobs is None else "false")


def expression(given: Expression) -> str:
    """A str is read as on a command line, where a backslash escapes only a quote."""
    if isinstance(given, ExprTree):
        return engine.parse(repr(given)).text
    if not isinstance(given, str):
        raise TypeError(f"an expression is a str or an ExprTree, not {type(given).__name__}")
    try:
        return engine.parse_old(given).text
    except engine.ExpressionError as error:
        raise KunturError(f"The expression is not valid: {error}. Put text in double quotes.") from None


def _ids(jobs: Jobs) -> Iterator[api.JobId]:
    match jobs:
        case Submission():
            yield from map(api.JobId, jobs.clusters)
        case JobId():
            yield _checked(jobs.cluster, jobs.proc)
        case int() if not isinstance(jobs, bool):
            yield _checked(jobs, None)
        case str():
            if not (found := ID.fullmatch(jobs)):
                raise KunturError(f"{jobs!r} is not a job. Give '12' or '12.3', or an expression as where=.")
            yield _checked(int(found[1]), int(found[2]) if found[2] else None)
        case tuple((int(), int())):
            raise TypeError(f"{jobs} could be one job or two clusters: give JobId{jobs} or {list(jobs)}")
        case Iterable() if not isinstance(jobs, bytes | dict):
            for member in jobs:
                yield from _ids(member)
        case _:
            raise TypeError(f"jobs are named by a Submission, JobId, int or str, not {type(jobs).__name__}")


def _checked(cluster: int, proc: int | None) -> api.JobId:
    job = api.JobId(cluster, proc)
    if not (0 <= cluster <= NUMBER_MAX and 0 <= (proc or 0) <= NUMBER_MAX):
        raise KunturError(f"No job can have the number {job}. Check where it came from.")
    return job
