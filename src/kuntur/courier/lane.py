"""A courier's lane: the process that touches one owner's files on one mount."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import msgpack

from kuntur.courier import job_log, remote_files, spool
from kuntur.courier.digests import Digests
from kuntur.protocol.chirp import FileCall
from kuntur.protocol.courier import (
    AppendLog,
    Cargo,
    Discard,
    LogWritten,
    PruneCheckpoints,
    Publish,
    Published,
)
from kuntur.protocol.link import HoldCode
from kuntur.protocol.transfer import (
    LARGE_BYTES,
    LARGE_FILES_MAX,
    Abandon,
    Accepted,
    Done,
    Failed,
    Large,
    ReadInputs,
    WriteOutputs,
    Written,
)
from kuntur.system.wire import Wire
from kuntur.transfer import lanes, outputs
from kuntur.transfer.blocks import Inventory, digest_of
from kuntur.transfer.errors import FileError
from kuntur.transfer.pipe import TICK_SECONDS, Pipe
from kuntur.transfer.receiving import write_stream
from kuntur.transfer.sending import Listing
from kuntur.transfer.temporaries import Temporaries

Call = AppendLog | Publish | Discard | PruneCheckpoints | ReadInputs | WriteOutputs | Abandon | FileCall

_calls: msgpack.Decoder[Call] = msgpack.Decoder(Call)
_digests = Digests()
_writers: set[tuple[str, Cargo]] = set()
_writer_left = threading.Condition()


def answer(wire: Wire) -> None:
    front = Pipe(wire.connection)
    call = front.receive(_calls)
    if isinstance(call, AppendLog):
        front.send(_append(call))
    elif isinstance(call, Publish):
        front.send(_publish(call))
    elif isinstance(call, ReadInputs):
        front.send(_read_inputs(call, front))
    elif isinstance(call, WriteOutputs):
        with _as_sole_writer(call, front):
            _write_outputs(call, front)
    elif isinstance(call, Abandon):
        with _as_sole_writer(call.call, front):
            Temporaries(call.call).discard()
        front.send(Done())
    elif isinstance(call, FileCall):
        front.send(remote_files.perform(call))
    elif isinstance(call, PruneCheckpoints):
        spool.prune_checkpoints(call)
    else:
        outputs.discard(call.renames)


@contextmanager
def _as_sole_writer(call: WriteOutputs, front: Pipe) -> Iterator[None]:
    """The front does not wait for a try that it has cut off, which may be stuck in the middle of a write."""
    key = call.salt, call.cargo
    with _writer_left:
        while not _writer_left.wait_for(lambda: key not in _writers, TICK_SECONDS):
            front.check_open()
        front.check_open()
        _writers.add(key)
    try:
        yield
    finally:
        with _writer_left:
            _writers.remove(key)
            _writer_left.notify_all()


def _append(call: AppendLog) -> LogWritten:
    try:
        return LogWritten(call.owner, call.path, job_log.append(call))
    except (OSError, ValueError) as error:
        return LogWritten(call.owner, call.path, 0, getattr(error, "strerror", None) or str(error))


def _publish(call: Publish) -> Published:
    try:
        outputs.publish(call.renames)
    except FileError as error:
        outputs.discard_small(rename.temporary for rename in call.renames)
        return Published(call.run, error.hold(HoldCode.OUTPUT_TRANSFER))
    return Published(call.run)


def _read_inputs(call: ReadInputs, front: Pipe) -> Done | Failed:
    try:
        for place in call.output_places:
            outputs.check_place(place)
    except FileError as error:
        return Failed(error.hold(HoldCode.OUTPUT_TRANSFER, "The job's output would have nowhere to go: "))
    listing, held = Listing(), Inventory()
    try:
        for wanted in call.inputs:
            if not wanted.optional or os.path.lexists(wanted.source):
                listing.add(wanted.source, wanted.name, executable=wanted.executable)
        large = _large_files(listing, call.cache_bytes, front)
        front.send(Accepted(listing.size, large))
        if call.holds or large:
            held.receive(front)
        for item in listing.items(held, _digests.known):
            front.put(item)
    except FileError as error:
        return Failed(error.hold(HoldCode.INPUT_TRANSFER, "Transfer of input files failed: "))
    return Done()


def _large_files(listing: Listing, cache_bytes: int, front: Pipe) -> list[Large]:
    """The largest that fit in the worker's cache."""
    sizes = {entry: entry.size for entry in listing.entries if entry.size and entry.size >= LARGE_BYTES}
    large: list[Large] = []
    for entry, size in sorted(sizes.items(), key=lambda pair: -pair[1]):
        if size <= cache_bytes and len(large) < LARGE_FILES_MAX:
            cache_bytes -= size
            large.append(Large(entry.name, size, digest_of(_digests.of(entry.source, front.check_open))))
    return large


def _write_outputs(call: WriteOutputs, front: Pipe) -> None:
    temporaries = Temporaries(call)
    whole = False
    try:
        if call.earlier or call.basis:
            temporaries.send_inventory(front)
        last, size = write_stream(front, temporaries)
        if isinstance(last, Done):
            front.send(Written(temporaries.sync(), size))
            whole = True
    except FileError as error:
        temporaries.discard_small()
        front.send(Failed(error.hold(HoldCode.OUTPUT_TRANSFER)))
    finally:
        # Only runs have journals.
        if not whole and not call.run:
            temporaries.discard()


if __name__ == "__main__":
    lanes.serve(answer)
