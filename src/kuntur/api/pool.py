"""`connect`, and the `Pool` that it returns."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from kuntur.api import ads, describing, submitting, watching
from kuntur.api.describing import Command, Item
from kuntur.api.errors import warn
from kuntur.api.jobs import JobState, Submission
from kuntur.api.selecting import Expression, Jobs, expression, selection
from kuntur.client import personal
from kuntur.client import pool as client
from kuntur.client.connection import Connection
from kuntur.errors import KunturError, Location
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.mistakes import located
from kuntur.language.submit.clusters import FROM_PYTHON, Options
from kuntur.protocol import api
from kuntur.protocol.jobs import ABSENT, SPOOLED, JobRows
from kuntur.system.home import Home


def connect(
    *, home: str | os.PathLike[str] | None = None, token: str | None = None, start: bool = False
) -> "Pool":
    """The pool in `home`, the one that issued `token`, or else the one that the commands would use.

    With `start`, a personal pool is started if none runs there. It runs until `kuntur down`.
    """
    if token is not None:
        if home is not None:
            raise TypeError("give either home or token")
        connection = Connection.to_remote(token, "token")
    elif home is not None:
        connection = Connection.to_home(Home(os.path.expanduser(home)))
    else:
        connection = Connection.from_environment()
    pool = client.Pool(connection)
    if start and connection.home and personal.is_missing(pool):
        personal.start(connection.home, warn)
    return Pool(pool)


class Pool:
    """Get one from `connect`. It holds no connection open, and any number of threads may share it.

    `jobs` is a Submission, a JobId, a cluster's number, text such as "12.3", or a list of these. `where` is a
    ClassAd expression that the jobs must meet.
    """

    def __init__(self, pool: client.Pool) -> None:
        self._client = pool
        self._name = pool.info().name

    def __repr__(self) -> str:
        return f"<kuntur.Pool {self._name}>"

    def submit(
        self,
        text: str = "",
        /,
        *,
        count: int | None = None,
        items: Iterable[Item] | None = None,
        attributes: Mapping[str, object] | None = None,
        spool: bool = False,
        **commands: Command,
    ) -> Submission:
        """Queues `count` jobs for each of the `items`: all of them or, with an error, none.

        `text` is that of a submit file. `commands` add to it and override it.
        """
        if not isinstance(text, str):
            raise TypeError("give a submit file's text, or commands as keywords, or call submit_file")
        data = text.encode(errors="surrogateescape")
        return self._submit(data, FROM_PYTHON, _options(count, items, attributes, commands), spool)

    def submit_file(
        self,
        path: str | os.PathLike[str],
        /,
        *,
        count: int | None = None,
        items: Iterable[Item] | None = None,
        attributes: Mapping[str, object] | None = None,
        spool: bool = False,
        **commands: Command,
    ) -> Submission:
        """Like `submit`, with the text of a file."""
        with located(Location(name := os.fspath(path))):
            data = Host().read(name)
        return self._submit(data, name, _options(count, items, attributes, commands), spool)

    def _submit(self, data: bytes, name: str, options: Options, spool: bool) -> Submission:
        batch = submitting.Batch(self._client, warn, spool=spool)
        specs = batch.add(decode(data, name), options, name)
        batch.commit()
        return Submission(clusters=[spec.cluster for spec in specs], count=sum(spec.count for spec in specs))

    def submit_dag(
        self,
        path: str | os.PathLike[str],
        /,
        *,
        force: bool = False,
        max_jobs: int | None = None,
        max_idle: int | None = None,
        priority: int | None = None,
        batch_name: str | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> Submission:
        """Checks a DAG and queues its own job, which succeeds if the DAG does."""
        from kuntur.api.dags import checked  # Only DAGs need their reader.
        from kuntur.dag.launch import submit_dag
        from kuntur.dag.options import DagOptions

        numbers = {"nodes_max": max_jobs, "idle_max": max_idle, "priority": priority}
        options = DagOptions(
            [os.fspath(path)],
            {field: number for field, number in numbers.items() if number is not None},
            config=os.fspath(config or ""),
            is_forced=force,
            batch_name=batch_name or "",
        )
        return Submission(clusters=[submit_dag(checked(options), self._client, warn).cluster], count=1)

    def wait(
        self, jobs: Jobs, *, timeout: float | None = None, through_holds: bool = False
    ) -> list[JobState]:
        """Each job's state, in the order of ids, once all have ended or are held. May raise WaitTimeout."""
        if jobs is None:
            raise TypeError("say which jobs to wait for")
        return watching.wait(self._client, selection(jobs), timeout, through_holds=through_holds)

    def follow(
        self, jobs: Jobs | None = None, *, timeout: float | None = None
    ) -> Generator[JobState, None, None]:
        """Each job's present state and then its changes, until all have ended. May raise WaitTimeout.

        Without `jobs` it follows the whole queue, later jobs too, and does not end.
        """
        return watching.follow(self._client, selection(jobs), timeout)

    def query(
        self,
        jobs: Jobs | None = None,
        *,
        where: Expression | None = None,
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The jobs in the queue, in the order of ids. An attribute with no value is None."""
        query = api.JobQuery(selection(jobs, where), ads.projection(attributes), limit)
        return ads.job_values(_begun(self._client.jobs(query)), query.projection)

    def history(
        self,
        jobs: Jobs | None = None,
        *,
        where: Expression | None = None,
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Like `query`, for the jobs that have left the queue, newest first."""
        query = api.HistoryQuery(selection(jobs, where), ads.projection(attributes), limit)
        return ads.job_values(_begun(self._client.history(query)), query.projection)

    def machines(
        self, *, where: Expression | None = None, attributes: Iterable[str] | None = None
    ) -> list[dict[str, Any]]:
        """One ad for each machine. `Cpus` is what is free, and `TotalCpus` what it has."""
        names = ads.projection(attributes)
        found = self._client.machines(
            f"PartitionableSlot && ({'true' if where is None else expression(where)})"
        )
        return [ads.values(ad, ad if names is None else ["Name", *names]) for ad in found]

    def remove(
        self,
        jobs: Jobs | None = None,
        *,
        where: Expression | None = None,
        reason: str | None = None,
    ) -> int:
        """Like the other actions, it needs `jobs` or `where`, and returns how many jobs it changed."""
        return self._act(api.Act("remove", _chosen(jobs, where), reason))

    def hold(
        self, jobs: Jobs | None = None, *, where: Expression | None = None, reason: str | None = None
    ) -> int:
        """Stops jobs, and keeps them in the queue until they are released."""
        return self._act(api.Act("hold", _chosen(jobs, where), reason))

    def release(
        self, jobs: Jobs | None = None, *, where: Expression | None = None, reason: str | None = None
    ) -> int:
        """Lets held jobs run again."""
        return self._act(api.Act("release", _chosen(jobs, where), reason))

    def vacate(
        self, jobs: Jobs | None = None, *, where: Expression | None = None, reason: str | None = None
    ) -> int:
        """Moves jobs off their machines, to run again."""
        return self._act(api.Act("vacate", _chosen(jobs, where), reason))

    def suspend(self, jobs: Jobs | None = None, *, where: Expression | None = None) -> int:
        """Pauses running jobs where they are."""
        return self._act(api.Act("suspend", _chosen(jobs, where)))

    def resume(self, jobs: Jobs | None = None, *, where: Expression | None = None) -> int:
        """Lets suspended jobs go on."""
        return self._act(api.Act("continue", _chosen(jobs, where)))

    def edit(
        self, jobs: Jobs | None = None, *, where: Expression | None = None, attributes: Mapping[str, object]
    ) -> int:
        """Sets attributes to Python values or ExprTrees. None deletes one."""
        edits = {name: ABSENT if value is None else ads.text_of(value) for name, value in attributes.items()}
        return self._act(api.Act("edit", _chosen(jobs, where), edits=edits))

    def _act(self, request: api.Act) -> int:
        acted = self._client.act(request)
        for warning in acted.warnings:
            warn(warning)
        if acted.denied:
            raise KunturError(
                f"{acted.denied:,} of the jobs are other users', and stayed untouched, while {acted.done:,} "
                "changed. Name only your own, or ask an administrator."
            )
        return acted.done

    def retrieve(self, jobs: Jobs | None = None, *, where: Expression | None = None) -> int:
        """Collects the outputs of jobs that were submitted with `spool`. They stay queued until removed."""
        from kuntur.client.spool import fetch_outputs  # Only spooling needs the transfer code.

        chosen = _chosen(jobs, where)
        owners = [] if chosen.ids else [self._client.info().user]
        spooled = api.Selection(chosen.ids, owners, f"{SPOOLED} && ({chosen.constraint or 'true'})")
        found = list(self._client.jobs(api.JobQuery(spooled)))
        fetch_outputs(self._client.connection, found)
        return sum(rows.count for rows in found)


def _begun(answer: Iterator[JobRows]) -> Iterator[JobRows]:
    """Asks now, so that a refusal is raised by the call and not by a later loop."""
    return chain(list(islice(answer, 1)), answer)


def _options(
    count: int | None,
    items: Iterable[Item] | None,
    attributes: Mapping[str, object] | None,
    commands: Mapping[str, Command],
) -> Options:
    described = describing.commands(commands, attributes)
    return Options(commands=described, items=describing.items(count, items), needs_queue=False)


def _chosen(jobs: Jobs | None, where: Expression | None) -> api.Selection:
    if jobs is None and where is None:
        raise TypeError("say which jobs, or where='true' for all of yours")
    return selection(jobs, where)
