"""The jobs that go when a DAG's job is removed: its nodes, and those of its sub-DAGs."""

from collections import defaultdict
from collections.abc import Iterator

from kuntur.core.job import Job
from kuntur.core.queue import PROC_BITS, Queue
from kuntur.protocol.jobs import Status

_TAKES_NODES_ALONG = "otherjobremoverequirements"


def dependents(queue: Queue, job: Job) -> Iterator[Job]:
    """The caller may remove each. Only the owner's own jobs count, whatever the others say of themselves."""
    if _TAKES_NODES_ALONG not in job.cluster.keys or not job.span.runs:
        return
    nodes: defaultdict[object, list[int]] = defaultdict(list)
    for cluster in queue.clusters.values():
        if cluster.owner == job.cluster.owner and (dag := cluster.layer.get("dagmanjobid")):
            nodes[dag[1]].append(cluster.id)
    doomed = nodes.pop(str(job.cluster.id), [])
    for number in doomed:
        doomed += nodes.pop(str(number), [])
        for span in queue.within(number, 0, 1 << PROC_BITS - 1):
            if span.status not in (Status.REMOVED, Status.COMPLETED):
                yield queue.job(span)
