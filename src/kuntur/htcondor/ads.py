"""The pool's ads as ClassAds, and the ways in which `htcondor2` names jobs."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

from kuntur.api import selecting
from kuntur.classad import ClassAd, ExprTree
from kuntur.errors import KunturError
from kuntur.protocol.api import Selection
from kuntur.protocol.jobs import ABSENT, Ad, JobRows

JobSpec: TypeAlias = list[str] | str | int | ExprTree
Constraint: TypeAlias = str | bool | ExprTree | None

_tree = lru_cache(maxsize=4096)(ExprTree)


def class_ad(ad: Ad) -> ClassAd:
    return ClassAd({name: _tree(text) for name, text in ad.items() if text != ABSENT})


def job_ads(answer: Iterable[JobRows]) -> Iterator[ClassAd]:
    return (class_ad(ad) for rows in answer for ad in rows.ads())


def constraint_text(constraint: Constraint) -> str | None:
    if constraint is None or constraint == "":
        return None
    return selecting.expression(str(constraint) if isinstance(constraint, bool) else constraint)


def selection(job_spec: JobSpec) -> Selection:
    if not isinstance(job_spec, list | str | int | ExprTree):
        raise TypeError("job_spec must be a list of strings, a string, an int or an ExprTree")
    try:
        if isinstance(job_spec, ExprTree) or (
            isinstance(job_spec, str) and not selecting.ID.fullmatch(job_spec)
        ):
            return selecting.selection(None, job_spec)
        return selecting.selection(job_spec)
    except KunturError as error:
        raise ValueError(
            f"job_spec must be CLUSTER, CLUSTER.PROC, a list of those or an expression. {error}"
        ) from None
