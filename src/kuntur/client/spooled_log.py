"""Keeps a job log on this machine up to date with the one that the pool writes in its spool."""

import time
from contextlib import suppress

from kuntur.classad.engine import quote
from kuntur.client.pool import Pool
from kuntur.client.spool import fetch_log
from kuntur.errors import KunturError
from kuntur.protocol.api import HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.jobs import SPOOLED
from kuntur.system import native

REFRESH_SECONDS = 0.5
# The whole log comes each time, so a long one gets no more than this share of the time.
FETCHING_SHARE = 0.1


class SpooledLog:
    """`queued` are the clusters that write to it, and `gone` those that have left the queue."""

    def __init__(self, pool: Pool, path: str) -> None:
        """Raises KunturError if the pool does not answer: an empty log would pass for a finished one."""
        self.queued: set[int] = set()
        self.gone: set[int] = set()
        self._pool = pool
        self._constraint = f"{SPOOLED} && UserLog == {quote(native.to_wire(path))}"
        self._due = 0.0
        self._fetch()

    def refresh(self, awaited: set[int]) -> None:
        if time.monotonic() >= self._due:
            with suppress(KunturError):
                self._fetch()
                if missing := awaited - self.queued - self.gone:
                    selection = Selection(
                        [JobId(cluster) for cluster in missing], constraint=self._constraint
                    )
                    self.gone |= {rows.cluster for rows in self._pool.history(HistoryQuery(selection, []))}

    def _fetch(self) -> None:
        began = time.monotonic()
        self._due = began + REFRESH_SECONDS
        found = self._pool.jobs(JobQuery(Selection(constraint=self._constraint), ["UserLog"]))
        ads = {rows.cluster: next(rows.ads()) for rows in found}
        self.queued = set(ads)
        for cluster, ad in ads.items():
            fetch_log(self._pool.connection, cluster, ad)
        self._due = began + max(REFRESH_SECONDS, (time.monotonic() - began) / FETCHING_SHARE)
