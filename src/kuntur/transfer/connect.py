"""Opens a file stream to or from a pool's courier."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import msgpack

from kuntur.protocol import transfer
from kuntur.protocol.courier import Cargo
from kuntur.protocol.transfer import Accepted, Done, Endpoint, Failed, Interrupted
from kuntur.system.sockets import dial
from kuntur.system.wire import Broken, Wire

RECEIPTS: msgpack.Decoder[Done | Failed] = msgpack.Decoder(Done | Failed)
_verdicts: msgpack.Decoder[Accepted | Interrupted] = msgpack.Decoder(Accepted | Interrupted)


@contextmanager
def open_transfer(
    endpoint: Endpoint, ticket: str, *, output: bool, cargo: Cargo = Cargo.FILES, number: int = 0
) -> Iterator[Wire]:
    """With `output` we send, and get a receipt. Raises OSError if another try may succeed."""
    with Wire(dial(endpoint, transfer.PREAMBLE), transfer.FRAME_BYTES_MAX) as courier:
        courier.connection.settimeout(transfer.STALL_SECONDS)
        courier.send(transfer.Ask(ticket, output, cargo, number))
        if isinstance(verdict := courier.receive(_verdicts), Interrupted):
            raise Broken(verdict.reason)
        yield courier
