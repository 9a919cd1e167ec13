"""Has lanes carry out those of the scheduler's orders that are answered with a receipt."""

import errno
import logging
import os
import time
from contextlib import suppress

from msgspec import msgpack

from kuntur.core.values import readable
from kuntur.courier import relay
from kuntur.courier.routing import NoAccount, Router
from kuntur.protocol.courier import ORDER_ROWS, AppendLog, LogWritten, PruneCheckpoints, Publish, Published
from kuntur.protocol.link import Hold, HoldCode

LANE_RETRY_SECONDS = 0.5
# The busier a log, the longer its receipt is held back, so that more entries share the next write and sync.
PAUSE_SECONDS_PER_ENTRY = 0.003
PAUSE_SECONDS_MAX = 0.12

log = logging.getLogger(__name__)
_log_receipts = msgpack.Decoder(LogWritten)
_publications = msgpack.Decoder(Published)


def append(router: Router, order: AppendLog) -> LogWritten:
    try:
        with router.call(order.owner, router.mount(order.path)) as lane:
            lane.send(order)
            receipt = lane.receive(_log_receipts)
    except OSError as error:
        receipt = LogWritten(order.owner, order.path, 0, readable(str(error)))
    if receipt.error:
        log.warning("Cannot write the job log %r: %s", os.fsdecode(order.path[-1000:]), receipt.error)
    if len(order.entries) < ORDER_ROWS:
        time.sleep(min(PAUSE_SECONDS_PER_ENTRY * (len(order.entries) - 1), PAUSE_SECONDS_MAX))
    return receipt


def publish(router: Router, order: Publish) -> Published:
    receipt = Published(order.run)
    parts = list(relay.by_mount(router, order.renames).items())
    while parts:
        mount, renames = parts[-1]
        try:
            with router.call(order.owner, mount) as lane:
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
    with suppress(OSError), router.call(order.owner, router.mount(order.folder)) as lane:
        lane.send(order)
