"""What `why` adds for a DAG's job and for its nodes, from their ads."""

from collections.abc import Iterator

from kuntur.core import values
from kuntur.core.following import dag_of
from kuntur.core.job import Job

_STAGES = {
    "done": "done",
    "failed": "failed",
    "futile": "left out after a failure",
    "queued": "in the queue",
    "prerun": "at a PRE script",
    "postrun": "at a POST script",
    "ready": "ready to be submitted",
    "unready": "not begun",
}


def dag_notes(job: Job) -> Iterator[str]:
    own = f"{job.span.cluster}.{job.proc}"
    if (dag := dag_of(job)) and (name := values.string(job, "dagnodename")):
        yield f"{own} is node {name} of the DAG {dag}.0."
    if values.whole(job, "dag_nodestotal"):
        counts = ((values.whole(job, f"dag_nodes{stage}"), words) for stage, words in _STAGES.items())
        nodes = ", ".join(f"{count:,} {words}" for count, words in counts if count)
        yield f"{own} runs a DAG, and its .dagman.out file tells the whole story. Nodes: {nodes}."
