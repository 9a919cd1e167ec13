"""Opens a file stream to or from a pool's courier."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import msgpack

from kuntur.protocol import transfer
from kuntur.protocol.courier import Cargo
from kuntur.protocol.transfer import Accepted, Ask, Endpoint, Held, Interrupted
from kuntur.system.sockets import dial
from kuntur.system.wire import Broken
from kuntur.transfer.blocks import Inventory
from kuntur.transfer.pipe import Pipe

_verdicts: msgpack.Decoder[Held | Accepted | Interrupted] = msgpack.Decoder(Held | Accepted | Interrupted)


class Opened(Pipe):
    """With what the courier holds already, or what it has to offer."""

    held: Inventory
    offer: Accepted


@contextmanager
def open_transfer(
    endpoint: Endpoint,
    ticket: str,
    *,
    output: bool,
    cargo: Cargo = Cargo.FILES,
    check: Callable[[], None] = lambda: None,
    number: int = 0,
    size: int = 0,
    holds: bool = False,
    cache_bytes: int = 0,
) -> Iterator[Opened]:
    """Makes an `Ask`. Raises OSError if another try may succeed. `check` may raise to cut it short."""
    connection = dial(endpoint, transfer.PREAMBLE)
    with Opened(connection, transfer.FRAME_BYTES_MAX, transfer.STALL_SECONDS, check, output) as courier:
        courier.send(Ask(ticket, output, cargo, number, size, holds, cache_bytes))
        courier.held = Inventory()
        while isinstance(verdict := courier.receive(_verdicts), Held):
            courier.held.add(verdict)
        if isinstance(verdict, Interrupted):
            raise Broken(verdict.reason)
        courier.offer = verdict
        yield courier
