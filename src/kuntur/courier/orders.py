"""Has lanes carry out the scheduler's orders."""

import errno
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack

from kuntur.core.values import readable
from kuntur.courier.intake import places_by_mount
from kuntur.courier.journals import Journals
from kuntur.courier.routing import NoAccount, Router
from kuntur.protocol.courier import (
    ORDER_ROWS,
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
from kuntur.protocol.transfer import Abandon, WriteOutputs
from kuntur.transfer.sending import RECEIPTS

LANE_RETRY_SECONDS = 0.5
# The busier a log, the longer its receipt is held back, so that more entries share the next write and sync.
PAUSE_SECONDS_PER_ENTRY = 0.003
PAUSE_SECONDS_MAX = 0.12

log = logging.getLogger(__name__)
_log_receipts = msgpack.Decoder(LogWritten)
_publications = msgpack.Decoder(Published)


def append(router: Router, order: AppendLog) -> LogWritten:
    try:
        with router.stream(order.owner, router.mount(order.path)) as lane:
            lane.send(order)
            receipt = lane.receive(_log_receipts)
    except OSError as error:
        receipt = LogWritten(order.owner, order.path, 0, readable(str(error)))
    if receipt.error:
        log.warning("Cannot write the job log %r: %s", os.fsdecode(order.path[-1000:]), receipt.error)
    if len(order.entries) < ORDER_ROWS:
        time.sleep(min(PAUSE_SECONDS_PER_ENTRY * (len(order.entries) - 1), PAUSE_SECONDS_MAX))
    return receipt


def publish(router: Router, order: Publish, attend: Callable[[], None] = lambda: None) -> Published:
    receipt = Published(order.run)
    parts = list(_by_mount(router, order.renames).items())
    while parts:
        mount, renames = parts[-1]
        attend()
        try:
            with router.stream(order.owner, mount, attend) as lane:
                lane.send(Publish(order.run, order.owner, renames))
                if (answer := lane.receive(_publications)).failure:
                    receipt = answer
            parts.pop()
        except NoAccount as error:
            return Published(order.run, Hold(str(error), HoldCode.OUTPUT_TRANSFER, errno.EPERM))
        except OSError as error:
            log.warning("Run %d: renaming the outputs was interrupted: %s", order.run, error)
            time.sleep(LANE_RETRY_SECONDS)
    return receipt


def prune_checkpoints(router: Router, order: PruneCheckpoints) -> None:
    with suppress(OSError), router.stream(order.owner, router.mount(order.folder)) as lane:
        lane.send(order)


def discard(router: Router, order: Discard) -> None:
    for mount, renames in _by_mount(router, order.renames).items():
        with suppress(OSError), router.stream(order.owner, mount) as lane:
            lane.send(Discard(order.owner, renames))


def abandon(router: Router, journals: Journals, run: int, cargo: Cargo) -> None:
    """Deletes a run's temporaries, and then their journal. Raises OSError."""
    journal = journals.open(run, cargo)
    with suppress(NoAccount):
        for mount, places in places_by_mount(router, journal.places).items():
            with router.stream(journal.owner, mount) as lane:
                lane.send(Abandon(WriteOutputs(run, journal.salt, cargo, earlier=dict.fromkeys(places, b""))))
                lane.receive(RECEIPTS)
    journals.delete(run, cargo)


def _by_mount(router: Router, renames: list[Rename]) -> dict[bytes, list[Rename]]:
    parts: dict[bytes, list[Rename]] = {}
    for rename in renames:
        parts.setdefault(router.mount(rename.target), []).append(rename)
    return parts
