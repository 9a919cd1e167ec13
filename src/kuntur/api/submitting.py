"""Queues jobs. Unlike the commands it does not fork to check files, since its caller may have threads."""

from collections.abc import Callable
from itertools import count

from kuntur.client.pool import Pool
from kuntur.language.host import Host
from kuntur.language.submit.clusters import FROM_PYTHON, ClusterBuilder, Options
from kuntur.protocol.jobs import ClusterSpec

Warn = Callable[[str], None]


class Batch:
    """Descriptions whose jobs are queued together, or not at all."""

    def __init__(self, pool: Pool, warn: Warn, *, spool: bool = False, cwd: str | None = None) -> None:
        self._submission = pool.submission(spool=spool)
        self._warn = warn
        self._cwd = cwd
        self._clusters: list[ClusterSpec] = []

    def add(self, text: str, options: Options, name: str = FROM_PYTHON) -> list[ClusterSpec]:
        builder = ClusterBuilder(Host(cwd=self._cwd), options, self._submission.next_cluster)
        clusters = _read(builder, text, name, self._warn)
        builder.checks.create_logs()
        self._clusters += clusters
        return clusters

    def commit(self) -> None:
        for warning in self._submission.commit(self._clusters) if self._clusters else ():
            self._warn(warning)


def dry_run(options: Options, warn: Warn) -> list[ClusterSpec]:
    return _read(ClusterBuilder(Host(), options, count(1).__next__), "", FROM_PYTHON, warn)


def _read(builder: ClusterBuilder, text: str, name: str, warn: Warn) -> list[ClusterSpec]:
    try:
        builder.read(text, name)
    finally:
        # One of them may explain a refusal.
        for warning in builder.warnings.lines():
            warn(warning)
    return builder.finish()
