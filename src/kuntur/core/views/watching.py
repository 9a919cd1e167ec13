"""The batches that `kuntur watch` has asked for, with the dashboard's counts."""

from collections.abc import Iterator

from kuntur.core import files, values
from kuntur.core.job import Cluster, Job
from kuntur.core.selection import ALL_PROCS
from kuntur.core.state import State
from kuntur.core.views import Sliced, rows
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Span
from kuntur.protocol.views import BatchRow
from kuntur.protocol.watching import Watched, WatchQuery, WatchRow

RECENT_CLUSTERS_MAX = 100


def _is_chosen(query: WatchQuery, cluster: Cluster) -> bool:
    """Apart from being among the query's clusters."""
    if query.everybody or cluster.owner in query.owners:
        return True
    return bool(query.names) and values.string(_first_job(cluster), "jobbatchname") in query.names


def queued(state: State, query: WatchQuery) -> Sliced[Watched]:
    queue, listed = state.queue, set(query.clusters)
    found, covered = list[WatchRow](), dict[int, str]()
    for number in sorted(queue.clusters):
        if (cluster := queue.clusters.get(number)) is None:
            continue
        is_node = covered.get(rows.parent_of(cluster) or 0) == cluster.owner
        if number in listed or (not is_node and _is_chosen(query, cluster)):
            span = queue.at_or_after(number, 0)
            assert span is not None
            found.append(_row(rows.queued_batch(state, cluster), queue.job(span), has_left=False))
            covered[number] = cluster.owner
        elif is_node:
            covered[number] = cluster.owner
        yield

    def having(status: Status) -> list[int]:
        return [number for number in covered if number in queue.clusters and queue.count(number, status)]

    holding = having(Status.HELD)
    count = sum(queue.cluster_totals[number][Status.HELD] for number in holding)
    held = yield from rows.causes(state, _held_spans(state, holding), count)
    unmatched, reason, _ = yield from rows.unmatched(state, reversed(having(Status.IDLE)))
    return Watched(found, held, unmatched, reason, state.counters.cluster)


def _held_spans(state: State, clusters: list[int]) -> Iterator[Span | None]:
    spans = (span for number in clusters for span in state.queue.within(number, 0, ALL_PROCS))
    return (span if span.status is Status.HELD else None for span in spans)


def departed(query: WatchQuery, watched: Watched) -> list[int]:
    """The clusters to look for in the history: those listed, and those that may have come and gone."""
    after = max(watched.latest if query.after is None else query.after, watched.latest - RECENT_CLUSTERS_MAX)
    wanted = {*query.clusters, *range(after + 1, watched.latest + 1)}
    return sorted(wanted.difference(row.batch.cluster for row in watched.rows))


def _row(batch: BatchRow, job: Job, *, has_left: bool) -> WatchRow:
    log = rows.clip(values.readable(files.log_path(job) or b""), 1000)
    return WatchRow(batch, log, bool(values.string(job, "jobbatchname")), has_left)


def _first_job(cluster: Cluster) -> Job:
    """As it was submitted."""
    return Job(cluster, Span(cluster.id, 0, 1, Status.IDLE, cluster.submitted))


def finished(query: WatchQuery, cluster: Cluster, batch: BatchRow, *, is_listed: bool) -> WatchRow | None:
    if is_listed or (rows.parent_of(cluster) is None and _is_chosen(query, cluster)):
        return _row(batch, _first_job(cluster), has_left=True)
    return None
