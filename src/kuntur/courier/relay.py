"""Carries a run's inputs, or its checkpoint, from the lanes that read them to a worker's connection."""

import errno
from collections.abc import Iterable
from contextlib import ExitStack

from msgspec import msgpack

from kuntur.core.files import output_places
from kuntur.courier.routing import LaneCall, Trip
from kuntur.courier.traffic import Transfer
from kuntur.protocol.courier import Cargo, FilePlan, Input
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.transfer import (
    CHUNK_BYTES,
    DIGEST_BYTES,
    LARGE_BYTES,
    LARGE_FILES_MAX,
    Accepted,
    Done,
    Failed,
    File,
    Held,
    Item,
    ReadInputs,
    Ready,
)
from kuntur.transfer.blocks import Inventory
from kuntur.transfer.pipe import Pipe
from kuntur.transfer.receiving import ITEMS

_offers: msgpack.Decoder[Accepted | Failed] = msgpack.Decoder(Accepted | Failed)


class Undeliverable(Exception):
    def __init__(self, hold: Hold) -> None:
        self.hold = hold


def send_inputs(transfer: Transfer, trip: Trip, plan: FilePlan, more: Iterable[Item] = ()) -> None:
    """One stream, whichever mounts the files are on, and then `more`. Raises Undeliverable, or Broken."""
    ask = transfer.ask
    with ExitStack() as stack:
        offers: list[tuple[LaneCall, Accepted]] = []
        for mount, steps in _by_mount(trip, plan, ask.cargo).items():
            lane = stack.enter_context(trip.stream(mount, map(_path_of, steps)))
            inputs = [step for step in steps if isinstance(step, Input)]
            places = [step for step in steps if isinstance(step, bytes)]
            lane.send(ReadInputs(inputs, places, ask.holds, ask.cache_bytes))
            if isinstance(offer := lane.receive(_offers), Failed):
                raise Undeliverable(offer.hold)
            offers.append((lane, offer))
        large = [file for _, offer in offers for file in offer.large][:LARGE_FILES_MAX]
        transfer.announce(sum(offer.size for _, offer in offers))
        _check_size(transfer.total, transfer.grant.size)
        needs_inventory = ask.holds or bool(large)
        transfer.accept(Accepted(transfer.total, large), with_files=not needs_inventory)
        held = Inventory()
        if needs_inventory:
            held.receive(transfer.peer)
        transfer.expect(transfer.total - sum(map(len, held.files.values())) // DIGEST_BYTES * CHUNK_BYTES)
        for lane, offer in offers:
            if ask.holds or offer.large:
                for name, digests in held.files.items():
                    lane.put(Held(name, bytes(digests)))
                lane.send(Ready())
            _pass_on(transfer, lane, held)
            lane.is_done = offer.size < LARGE_BYTES  # Or else its thread has stepped back.
    for item in more:
        transfer.count(item)
        transfer.peer.put(item)
    transfer.peer.send(Done())


def _check_size(found: int, saved: int | None) -> None:
    if saved not in (None, found):
        reason = f"its files have {found:,} bytes, but had {saved:,} when they were saved"
        raise Undeliverable(Hold(reason, HoldCode.INPUT_TRANSFER, errno.EIO))


def _by_mount(trip: Trip, plan: FilePlan, cargo: Cargo) -> dict[bytes, list[bytes | Input]]:
    """The mount of the last input comes last, since a later file replaces an earlier one of its name."""
    steps: list[bytes | Input] = [*(output_places(plan) if cargo is Cargo.FILES else ()), *plan.inputs]
    trip.foresee(map(_path_of, steps))
    parts: dict[bytes, list[bytes | Input]] = {}
    for step in steps:
        mount = trip.mount(_path_of(step))
        parts[mount] = parts.pop(mount, [])
        parts[mount].append(step)
    return parts


def _path_of(step: bytes | Input) -> bytes:
    return step.source if isinstance(step, Input) else step


def _pass_on(transfer: Transfer, lane: Pipe, held: Inventory) -> None:
    while not isinstance(item := lane.receive(ITEMS), Done):
        if isinstance(item, Failed):
            raise Undeliverable(item.hold)
        if isinstance(item, File):
            held.files.pop(item.name, None)
        transfer.count(item)
        transfer.peer.put(item)
