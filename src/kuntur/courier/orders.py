"""Has lanes carry out the scheduler's orders."""

import errno
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack

from kuntur.core.files import is_object
from kuntur.core.values import readable
from kuntur.courier.intake import places_by_mount
from kuntur.courier.journals import Journals
from kuntur.courier.routing import NoAccount, Router, Trip
from kuntur.courier.sickness import Stuck
from kuntur.protocol.courier import (
    AppendLog,
    Cargo,
    Discard,
    LogWritten,
    PruneCheckpoints,
    Publish,
    Published,
    Rename,
)
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.peek import Answer, Piece, ReadFile
from kuntur.protocol.transfer import Abandon, WriteOutputs
from kuntur.transfer.sending import RECEIPTS
from kuntur.transfer.temporaries import path_of

LANE_RETRY_SECONDS = 0.5
READ_SECONDS = 10.0

log = logging.getLogger(__name__)
_log_receipts = msgpack.Decoder(LogWritten)
_publications = msgpack.Decoder(Published)
_pieces = msgpack.Decoder(Piece)


def append(router: Router, order: AppendLog) -> LogWritten:
    try:
        with Trip(router, order.owner).stream_for(order.path) as lane:
            lane.send(order)
            receipt = lane.receive(_log_receipts)
            lane.is_done = True
    except Stuck as error:
        return LogWritten(order.owner, order.path, 0, str(error))
    except OSError as error:
        receipt = LogWritten(order.owner, order.path, 0, readable(str(error)))
    if receipt.error:
        log.warning("Cannot write the job log %r: %s", os.fsdecode(order.path[-1000:]), receipt.error)
    return receipt


def deadline(path: bytes) -> Callable[[], None]:
    """To attend a read that somebody is waiting for."""
    end = time.monotonic() + READ_SECONDS

    def attend() -> None:
        if time.monotonic() > end:
            raise Stuck(path)

    return attend


def read_file(router: Router, order: ReadFile) -> Answer:
    if is_object(order.read.path):
        return Answer(order.call, Piece(error="it has gone to a bucket"))
    try:
        with Trip(router, order.owner, attend=deadline(order.read.path)).stream_for(order.read.path) as lane:
            lane.send(order.read)
            return Answer(order.call, lane.receive(_pieces))
    except OSError as error:
        return Answer(order.call, Piece(error=readable(str(error))[:2000]))


def publish(router: Router, order: Publish, attend: Callable[[], None] = lambda: None) -> Published:
    receipt, trip = Published(order.run), Trip(router, order.owner, order.run, attend)
    done: set[bytes] = set()
    while True:
        attend()
        try:
            for mount, renames in _by_mount(trip, order.renames).items():
                if mount not in done:
                    with trip.stream(mount, (rename.target for rename in renames)) as lane:
                        lane.send(Publish(order.run, order.owner, renames))
                        if (answer := lane.receive(_publications)).failure:
                            receipt = answer
                        lane.is_done = True
                    done.add(mount)
            return receipt
        except NoAccount as error:
            return Published(order.run, Hold(str(error), HoldCode.OUTPUT_TRANSFER, errno.EPERM))
        except OSError as error:
            if not isinstance(error, Stuck):
                log.warning("Run %d: renaming the outputs was interrupted: %s", order.run, error)
            time.sleep(LANE_RETRY_SECONDS)


def prune_checkpoints(router: Router, order: PruneCheckpoints) -> None:
    with suppress(OSError), Trip(router, order.owner).stream_for(order.folder) as lane:
        lane.send(order)


def discard(router: Router, order: Discard) -> None:
    """What this leaves goes when the run is abandoned."""
    trip = Trip(router, order.owner)
    with suppress(OSError):
        for mount, renames in _by_mount(trip, order.renames).items():
            with suppress(OSError), trip.stream(mount, (rename.target for rename in renames)) as lane:
                lane.send(Discard(order.owner, renames))


def abandon(router: Router, journals: Journals, run: int, cargo: Cargo) -> None:
    """Deletes a run's temporaries, and then their journal. Raises OSError."""
    journal = journals.open(run, cargo)
    trip = Trip(router, journal.owner)
    with suppress(NoAccount):
        for mount, places in places_by_mount(trip, journal.places).items():
            with trip.stream(mount, map(path_of, places)) as lane:
                lane.send(Abandon(WriteOutputs(run, journal.salt, cargo, earlier=dict.fromkeys(places, b""))))
                lane.receive(RECEIPTS)
    journals.delete(run, cargo)


def _by_mount(trip: Trip, renames: list[Rename]) -> dict[bytes, list[Rename]]:
    """A rename follows no link in its last name."""
    trip.foresee({os.path.dirname(rename.target) for rename in renames})
    parts: dict[bytes, list[Rename]] = {}
    for rename in renames:
        parts.setdefault(trip.mount(os.path.dirname(rename.target)), []).append(rename)
    return parts
