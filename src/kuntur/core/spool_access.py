"""Lets a cluster's owner fill and empty its spool, and has spools cleared that nobody needs."""

from msgspec.structs import replace

from kuntur.core import spool
from kuntur.core.state import Caller, State
from kuntur.errors import KunturError
from kuntur.protocol.api import SpoolAccess
from kuntur.protocol.courier import Grant, PruneSpool, Redeem
from kuntur.protocol.jobs import SPOOLED, Status

# A ticket is good once, and so briefly that revoking its holder's token leaves nothing worth having.
TICKET_SECONDS = 30.0
TICKETS_MAX = 10_000


def issue_ticket(state: State, caller: Caller, request: SpoolAccess, random: bytes) -> str:
    root, number = state.settings.spool, request.cluster
    if request.procs is None:
        held = state.reservations.get((caller.user, request.key))
        if held is None or held.used or number not in held.clusters:
            raise KunturError(f"Cluster {number} is not reserved for you. Submit again.")
        owner, plan = caller.user, spool.plan_for_upload(root, number)
    else:
        cluster = state.queue.clusters.get(number)
        if cluster is None or SPOOLED not in cluster.spec.ad:
            raise KunturError(f"Cluster {number} is not in the queue, or was not submitted with -spool.")
        if cluster.owner != caller.user and not caller.is_admin:
            raise KunturError(f"Cluster {number} is {cluster.owner}'s. Only they may collect its files.")
        owner, plan = cluster.owner, spool.plan_for_download(root, number, request.procs)
    tickets = state.spool_tickets
    for stale in [ticket for ticket, (_, _, expires) in tickets.items() if expires < state.now.steady]:
        del tickets[stale]
    if len(tickets) >= TICKETS_MAX:
        raise KunturError("Too many transfers are waiting to start. Try again in a minute.")
    ticket = f"spool.{random.hex()}"
    grant = Grant(0, owner=owner, plan=plan, spool=spool.folder(root, number))
    tickets[ticket] = (grant, request.procs is None, state.now.steady + TICKET_SECONDS)
    return ticket


def redeem(state: State, request: Redeem) -> Grant | None:
    grant, is_upload, expires = state.spool_tickets.pop(request.ticket, (None, False, 0.0))
    if grant is None or is_upload != request.output or expires < state.now.steady:
        return None
    return replace(grant, call=request.call)


def tidy(state: State) -> None:
    queue, horizon = state.queue, state.now.wall - spool.KEPT_SECONDS
    if queue.totals[Status.COMPLETED]:
        for span in [
            span for span in queue.spans() if span.status is Status.COMPLETED and span.entered < horizon
        ]:
            queue.retire(span)
    queue.has_freed_spool = False
    keep = [number for number, cluster in queue.clusters.items() if SPOOLED in cluster.spec.ad]
    keep += [number for held in state.reservations.values() if not held.used for number in held.clusters]
    # Entries on their way to a spooled log need its folder.
    prefix = state.settings.spool + b"/"
    pending = (
        key.path for key, log in state.outbox.logs.items() if log.backlog and key.path.startswith(prefix)
    )
    keep += [int(name) for path in pending if (name := path[len(prefix) :].partition(b"/")[0]).isdigit()]
    state.effects.append(PruneSpool(keep, state.counters.cluster))
