"""`Schedd`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kuntur.api import selecting
from kuntur.api.ads import projection as names_of
from kuntur.api.errors import warn
from kuntur.api.pool import Pool
from kuntur.api.submitting import Batch
from kuntur.classad import ClassAd, ExprTree
from kuntur.client.pool import connect
from kuntur.htcondor.ads import Constraint, JobSpec, constraint_text, job_ads, selection
from kuntur.htcondor.enums import JobAction, QueryOpt, TransactionFlag
from kuntur.htcondor.errors import HTCondorException, Partial, lacks, translated
from kuntur.htcondor.submit import ItemData, Submit, SubmitResult, add_to
from kuntur.protocol import api

_ACTIONS: dict[JobAction, api.Action] = {
    JobAction.Hold: "hold",
    JobAction.Release: "release",
    JobAction.Remove: "remove",
    JobAction.RemoveX: "force_remove",
    JobAction.Vacate: "vacate",
    JobAction.VacateFast: "vacate_fast",
    JobAction.Suspend: "suspend",
    JobAction.Continue: "continue",
}
_FROM_DESCRIPTION: Any = object()


class Schedd(Partial):
    """The environment chooses the pool. A `location` from `Collector.locate` must be that pool's."""

    def __init__(self, location: ClassAd | None = None) -> None:
        if location is not None and not (isinstance(location, ClassAd) and "Name" in location):
            raise TypeError("location must be a ClassAd with a Name, such as Collector.locate gives")
        with translated():
            self._client = connect(None if location is None else location["Name"])
            self._pool = Pool(self._client)

    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: ItemData | None = _FROM_DESCRIPTION,
        queue: str | None = None,
    ) -> SubmitResult:
        """With `spool` the input files are sent at once."""
        if not isinstance(description, Submit):
            raise TypeError("description must be a kuntur.htcondor.Submit")
        if queue is not None and (count or itemdata is not _FROM_DESCRIPTION):
            raise ValueError("give either queue, or count and itemdata")
        if queue is not None or itemdata is None:
            description = Submit(description, queue or "")
        batch = Batch(self._client, warn, spool=spool)
        result = add_to(batch, description, count, None if itemdata is _FROM_DESCRIPTION else itemdata)
        with translated():
            batch.commit()
        return result

    @contextmanager
    def transaction(self) -> Iterator[Batch]:
        """What `Submit.queue` adds is queued when the block ends, unless that is by an exception."""
        yield (batch := Batch(self._client, warn))
        with translated():
            batch.commit()

    def query(
        self,
        constraint: Constraint = "True",
        projection: list[str] | None = None,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
    ) -> list[Any]:
        """The ads or, if there is a `callback`, what it returns for them other than None."""
        ads = list(self.xquery(constraint, projection, limit, opts))
        return ads if callback is None else [result for ad in ads if (result := callback(ad)) is not None]

    def xquery(
        self,
        requirements: Constraint = None,
        projection: list[str] | None = None,
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
        *,
        constraint: Constraint = None,
    ) -> Iterator[ClassAd]:
        """The older module's query. Its releases had either name for the first argument."""
        if requirements is not None and constraint is not None:
            raise TypeError("give either requirements or constraint")
        if opts not in (QueryOpt.Default, QueryOpt.DefaultMyJobsOnly):
            raise HTCondorException(lacks(f"queries with {QueryOpt(opts)!r}"))
        with translated():
            text = constraint_text(constraint if requirements is None else requirements)
            chosen = api.Selection(owners=[self._client.info().user] if opts else [], constraint=text)
            query = api.JobQuery(chosen, names_of(projection) or None, None if limit < 0 else limit)
            return job_ads(list(self._client.jobs(query)))

    def history(
        self,
        constraint: Constraint = None,
        projection: list[str] | None = None,
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> list[ClassAd]:
        """Newest first, and stopping before the job that `since` names or is true of."""
        if isinstance(since, int | str) and (job := selecting.ID.fullmatch(str(since))):
            since = f"ClusterId == {int(job[1])}" + (f" && ProcId == {int(job[2])}" if job[2] else "")
        elif isinstance(since, int):
            raise ValueError(f"since cannot be {since}")
        with translated():
            chosen = api.Selection(constraint=constraint_text(constraint))
            limit, until = None if match < 0 else match, constraint_text(since)
            query = api.HistoryQuery(chosen, names_of(projection) or None, limit, until)
            return list(job_ads(self._client.history(query)))

    def act(
        self, action: JobAction, job_spec: JobSpec, reason: str | tuple[str, int] | None = None
    ) -> ClassAd:
        """A hold's `reason` may be a pair with its subcode."""
        if not isinstance(action, JobAction):
            raise TypeError("action must be a JobAction")
        if isinstance(reason, tuple) and action is not JobAction.Hold:
            raise TypeError("only a hold's reason has a code")
        text, subcode = reason if isinstance(reason, tuple) else (reason, 0)
        chosen = selection(job_spec)
        with translated():
            request = api.Act(_ACTIONS[action], chosen, text or "Python-initiated action", int(subcode))
            acted, queued = self._client.act(request), sum(self._client.info().totals.values())
        found = acted.done + acted.already_done + acted.wrong_status + acted.denied
        named = 0 if any(job.proc is None for job in chosen.ids) else len(set(chosen.ids))
        return ClassAd(
            {
                "TotalError": 0,
                "TotalSuccess": acted.done,
                "TotalNotFound": max(0, named - found),
                "TotalBadStatus": acted.wrong_status,
                "TotalAlreadyDone": acted.already_done,
                "TotalPermissionDenied": acted.denied,
                "TotalJobAds": queued,
                "TotalChangedAds": int(acted.done > 0),
            }
        )

    def edit(
        self,
        job_spec: JobSpec,
        attr: str,
        value: str | int | float | ExprTree,
        flags: TransactionFlag = TransactionFlag.Default,
    ) -> int:
        """`value` is an expression, so text needs its quotes. Returns how many jobs changed."""
        if flags not in (TransactionFlag.Default, TransactionFlag.NonDurable):
            raise HTCondorException(lacks(f"edits with {TransactionFlag(flags)!r}"))
        jobs, where = _jobs_and_constraint(job_spec)
        with translated():
            tree = value if isinstance(value, ExprTree) else ExprTree(selecting.expression(str(value)))
            return self._pool.edit(jobs, where=where, attributes={attr: tree})

    def spool(self, result: SubmitResult) -> None:
        """`submit` has sent the files already."""

    def retrieve(self, job_spec: JobSpec) -> None:
        jobs, where = _jobs_and_constraint(job_spec)
        with translated():
            self._pool.retrieve(jobs, where=where)

    def reschedule(self) -> None:
        """The pool matches jobs whenever something changes, so there is no cycle to hasten."""


def _jobs_and_constraint(job_spec: JobSpec) -> tuple[list[str] | None, ExprTree]:
    chosen = selection(job_spec)
    return list(map(str, chosen.ids)) or None, ExprTree(chosen.constraint or "true")
