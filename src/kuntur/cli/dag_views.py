"""How `kuntur q` shows DAGs: with their nodes, and those beneath them."""

from collections.abc import Iterable

from msgspec.structs import replace

from kuntur.cli.records import Record, job_records
from kuntur.cli.tables import Column, Heading
from kuntur.client.pool import Pool
from kuntur.protocol.api import JobId, JobQuery, Selection

# Only a DAG's own job has it.
DAG_MARK = "OtherJobRemoveRequirements"
_INDENT_MAX = 10


def nodes_within(pool: Pool, ids: list[JobId]) -> Selection | None:
    """The nodes of the queued DAGs among these jobs, and those of their sub-DAGs, if there are such DAGs."""
    dags, selection = set[int](), Selection(ids)
    while ids:
        records = job_records(pool.jobs(JobQuery(selection, [DAG_MARK])))
        if not (found := {record.rows.cluster for record in records if record.text(DAG_MARK)} - dags):
            break
        dags |= found
        selection = Selection(constraint=f"member(DAGManJobId, {{{','.join(map(str, sorted(dags)))}}})")
    return selection if dags else None


def with_nodes(pool: Pool, query: JobQuery) -> JobQuery:
    """Where the query names a DAG's job, it gets the DAG's nodes too."""
    if (nodes := nodes_within(pool, query.selection.ids)) is None:
        return query
    clusters = sorted({rows.cluster for rows in pool.jobs(JobQuery(nodes, []))})
    return replace(
        query, selection=replace(query.selection, ids=[*query.selection.ids, *map(JobId, clusters)])
    )


class Tree:
    def __init__(self, records: Iterable[Record]) -> None:
        self._records = list(records)
        parents = {record.rows.cluster: record.integer("DAGManJobId") for record in self._records}
        self._paths: dict[int, tuple[int, ...]] = {}
        # A DAG is older than its nodes, so it comes first, and what a job claims cannot make a cycle.
        for cluster in sorted(parents):
            self._paths[cluster] = (*self._paths.get(parents[cluster], ())[:_INDENT_MAX], cluster)

    def in_order(self) -> list[Record]:
        return sorted(self._records, key=lambda record: self._paths[record.rows.cluster])

    def column(self) -> Column:
        def cell(job: Record) -> str:
            if not (name := job.string("DAGNodeName")):
                return job.string("Owner")
            return f"{' ' * max(1, len(self._paths[job.rows.cluster]) - 1)}|-{name}"

        return Column(Heading("OWNER/NODENAME", 17), "Owner DAGNodeName DAGManJobId", cell)
