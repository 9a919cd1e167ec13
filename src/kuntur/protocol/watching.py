"""What `kuntur watch` asks for, again and again: the progress of chosen batches, and what holds them up."""

from typing import Annotated

from msgspec import Meta, Struct

from kuntur.protocol.api import Number, Request
from kuntur.protocol.route import Route
from kuntur.protocol.views import BatchRow, Causes


class WatchQuery(Request, frozen=True):
    """Selects the queued batches of `owners` or with one of the `names`, and `clusters` wherever they are.

    With `everybody` it selects all. A DAG stands for its nodes, unless they are among `clusters`. Selected
    batches after the cluster `after` are told even if they have left the queue, the last 100 at most.
    """

    owners: list[str]
    names: list[str]
    clusters: Annotated[list[Number], Meta(max_length=200_000)]
    everybody: bool = False
    after: Number | None = None


class WatchRow(Struct, frozen=True):
    """Unless `is_named`, the batch goes by its program's name."""

    batch: BatchRow
    log: str
    is_named: bool
    has_left: bool


class Watched(Struct, frozen=True):
    """`latest` is the highest cluster number that has been given out."""

    rows: list[WatchRow]
    held: Causes
    unmatched: int
    unmatched_reason: str
    latest: int


WATCH = Route("/v1/views/watch", "Sum up chosen batches", "user", WatchQuery, Watched, internal=True)
