"""A pool as its users see it: one method for each route of the HTTP API."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from kuntur.client.connection import RESTART_SECONDS, Connection
from kuntur.protocol import api
from kuntur.protocol.jobs import Ad, ClusterSpec, JobRows
from kuntur.system import native

if TYPE_CHECKING:
    from kuntur.client.following import Feed
    from kuntur.protocol.dags import Picture


class Pool:
    """Every method raises KunturError on a refusal, and its subclass NoPool if nothing answers."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def info(self) -> api.PoolInfo:
        return self.connection.call("/v1/pool", None, api.PoolInfo)

    def submission(self, *, spool: bool = False) -> "Submission":
        """With `spool`, the jobs' input files are sent to the pool along with them."""
        return Submission(self.connection, spool or not native.RUNS_SCHEDULERS)

    def jobs(self, query: api.JobQuery) -> Iterator[JobRows]:
        return self.connection.stream("/v1/jobs", query, JobRows)

    def history(self, query: api.HistoryQuery) -> Iterator[JobRows]:
        return self.connection.stream("/v1/history", query, JobRows)

    def machines(self, constraint: str | None = None) -> list[Ad]:
        return self.connection.call("/v1/machines", api.MachineQuery(constraint), api.Machines).ads

    def analyses(self, query: api.JobQuery) -> Iterator[api.Analysis]:
        return self.connection.stream("/v1/analyses", query, api.Analysis)

    def findings(self, query: api.JobQuery) -> api.Findings:
        """Jobs that have left the queue are included if they are named by id."""
        return self.connection.call("/v1/findings", query, api.Findings)

    def act(self, request: api.Act) -> api.Acted:
        return self.connection.call("/v1/actions", request, api.Acted, repeatable=False)

    def progress(self, clusters: list[int], wait: float = 0.0) -> api.Progress:
        return self.connection.call("/v1/progress", api.ProgressQuery(clusters, wait), api.Progress)

    def follow(
        self,
        selection: api.Selection,
        *,
        dag: int | None = None,
        patience: float = RESTART_SECONDS,
        wake: Callable[[], None] = lambda: None,
    ) -> "Feed":
        """Jobs that have already left the queue are included if they are named by id."""
        from kuntur.client.following import Feed  # Short commands need no threads.
        from kuntur.protocol.updates import Follow

        return Feed(self.connection, Follow(selection, dag), patience, wake)

    def dag_picture(self, cluster: int) -> "Picture | None":
        from kuntur.protocol.dags import DAGS, DagAnswer, DagQuery

        return self.connection.call(DAGS.path, DagQuery(cluster), DagAnswer).picture

    def drain(self, request: api.Drain) -> api.Draining:
        return self.connection.call("/v1/drains", request, api.Draining)

    def log_backlog(self, query: api.LogQuery) -> api.LogBacklog:
        return self.connection.call("/v1/log-backlog", query, api.LogBacklog)


class Submission:
    """One all-or-nothing submission, whose key makes it safe to send again after a crash."""

    def __init__(self, connection: Connection, spool: bool, key: str = "") -> None:
        self._connection = connection
        self._spool = spool
        self.key = key or os.urandom(16).hex()
        self._reserved = 0

    def next_cluster(self) -> int:
        return self.next_clusters(1)[0]

    def next_clusters(self, count: int) -> range:
        request = api.Reserve(self.key, self._reserved, count)
        first = self._connection.call("/v1/reservations", request, api.Reserved).cluster
        self._reserved += count
        return range(first, first + count)

    def commit(self, clusters: list[ClusterSpec], *, saw_hang: bool = False) -> list[str]:
        """Queues the clusters, durably, and returns the scheduler's warnings."""
        if self._spool:
            from kuntur.client.spool import send_inputs  # Only these submissions need the transfer code.

            clusters = [send_inputs(self._connection, self.key, cluster) for cluster in clusters]
        request = api.Submit(self.key, clusters, saw_hang)
        return self._connection.call("/v1/submissions", request, api.Submitted).warnings


def connect(name: str | None = None) -> Pool:
    """The pool that the environment names. `name` is the value of a `-name` or `-pool` flag."""
    pool = Pool(Connection.from_environment())
    if name is not None:
        pool.connection.expect(name, pool.info())
    return pool
