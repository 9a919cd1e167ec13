"""How `run` and `why` tell of a DAG's failed nodes."""

import os
from collections.abc import Iterator

from kuntur.cli.dag_views import DAG_MARK
from kuntur.cli.records import Record, job_records
from kuntur.cli.stderr_tail import stderr_lines
from kuntur.client.pool import Pool
from kuntur.protocol.api import HistoryQuery, JobId, Selection
from kuntur.protocol.dags import Failure

EXAMPLES = 3


def failure_lines(pool: Pool, failure: Failure) -> Iterator[str]:
    yield f"Node {failure.node}: {failure.reason}"
    query = HistoryQuery(Selection([JobId(failure.cluster, failure.proc)]), ["Iwd", "Err", DAG_MARK])
    for job in job_records(pool.history(query)):
        yield from (f"  {line}" for line in _trace(pool, job))


def _trace(pool: Pool, job: Record) -> Iterator[str]:
    if not job.text(DAG_MARK):
        yield from stderr_lines(os.path.join(job.string("Iwd"), job.string("Err") or os.devnull))
    elif inner := pool.dag_picture(job.rows.cluster):
        for failure in inner.failures[:EXAMPLES]:
            yield from failure_lines(pool, failure)
    else:
        yield f"See {job.string('Err').removesuffix('lib.err')}dagman.out in {job.string('Iwd')}."
