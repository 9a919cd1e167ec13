"""Lets latent jobs into the queue as far as max_materialize and max_idle allow."""

from kuntur.core import values
from kuntur.core.queue import PROC_BITS
from kuntur.core.state import State
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Span

KEYS = frozenset({"jobmaterializelimit", "jobmaterializemaxidle"})


def top_up(state: State) -> bool:
    """Returns whether any job came in."""
    if not (queue := state.queue).latent:
        return False
    before = queue.totals.total()
    for cluster in list(queue.latent):
        for span in queue.within(cluster, state.first_latent.get(cluster, 0), 1 << PROC_BITS - 1):
            state.first_latent[cluster] = span.start
            if span.latent:
                if (room := _room(state, cluster, span.start)) <= 0:
                    break
                span = queue.isolate(cluster, span.start, min(span.stop, span.start + room))
                queue.materialize(span)
                if span.status is Status.IDLE:
                    state.matchmaker.enqueue(span)
                if room == span.count:
                    break
    state.first_latent = {cluster: state.first_latent.get(cluster, 0) for cluster in queue.latent}
    return queue.totals.total() > before


def next_in(state: State, cluster: int) -> tuple[Span, bool] | None:
    """The latent jobs that come next, and whether there is room for the first of them."""
    if cluster not in state.queue.latent:
        return None
    spans = state.queue.within(cluster, state.first_latent.get(cluster, 0), 1 << PROC_BITS - 1)
    return next(((span, _room(state, cluster, span.start) > 0) for span in spans if span.latent), None)


def _room(state: State, cluster: int, proc: int) -> int:
    span = state.queue.at_or_after(cluster, proc)
    assert span is not None
    job, totals = state.queue.job(span), state.queue.cluster_totals[cluster]
    room = 1 << PROC_BITS
    if (most := values.whole(job, "jobmaterializelimit")) is not None and most >= 0:
        room = most - totals.total()
    if (most := values.whole(job, "jobmaterializemaxidle")) is not None and most >= 0:
        room = min(room, most - totals[Status.IDLE] - totals[Status.HELD])
    return room
