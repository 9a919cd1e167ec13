"""Stands in for ssh: `remote-shell [FLAG...] NODE WORD...` has that node's agent run the words."""

import os
import select
import socket
import ssl
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

from msgspec import msgpack

from kuntur.cli.mpi.messages import PIECE_BYTES, Contact, Data, Execute, Exited, connect
from kuntur.errors import KunturError
from kuntur.system.shims import write_shim
from kuntur.system.wire import Broken, pack, unpack

FLAG = "--remote-shell"
NAME = "kuntur-remote-shell"
# A pipe on which a shell that has failed names its node. MPICH's launcher would wait for that node for ever.
FAILURES = "failures"
FOLDER_VARIABLE = "_KUNTUR_MPI_CONTACTS"

_replies: msgpack.Decoder[Data | Exited] = msgpack.Decoder(Data | Exited)


def install(folder: Path) -> dict[str, str]:
    """Returns the variables with which a launcher can call it by NAME. Its path might hold a space."""
    write_shim(folder / NAME, f"mpirun {FLAG}")
    return {FOLDER_VARIABLE: str(folder), "PATH": f"{folder}:{os.environ.get('PATH', os.defpath)}"}


def introduce(folder: Path, contacts: list[Contact]) -> None:
    os.mkfifo(folder / FAILURES)
    for contact in contacts:
        (folder / f"contact.{contact.node}").write_bytes(msgpack.encode(contact))


def main(argv: list[str]) -> int:
    node, *words = list(dropwhile(lambda word: word.startswith("-"), argv)) or [""]
    path = Path(os.environ.get(FOLDER_VARIABLE, os.devnull), f"contact.{node}")
    if not node.isdecimal() or not path.exists():
        raise KunturError(f"{node!r} is not a node of this job, and `kuntur mpirun` reaches nothing else.")
    status = None
    try:
        with connect(msgpack.decode(path.read_bytes(), type=Contact)) as wire:
            wire.send(Execute(os.fsencode(" ".join(words))))
            return (status := _relay(wire.connection))
    except OSError as error:
        raise KunturError(f"The connection to node {node} failed: {error}.") from None
    finally:
        if status != 0:
            with suppress(OSError):
                os.write(os.open(path.with_name(FAILURES), os.O_WRONLY | os.O_NONBLOCK), f"{node} ".encode())


def _relay(connection: socket.socket) -> int:
    """Never blocks on sending, since the command may want its output read before it reads its input."""
    connection.setblocking(False)
    incoming, outgoing, has_input = bytearray(), bytearray(), True
    while True:
        sources = [connection.fileno(), 0] if has_input and not outgoing else [connection.fileno()]
        if 0 in select.select(sources, [connection] if outgoing else [], [])[0]:
            pack(Data(0, data := os.read(0, PIECE_BYTES)), outgoing)
            has_input = bool(data)
        if outgoing:
            # If the agent has hung up, its last words are still there to read.
            with suppress(OSError):
                del outgoing[: connection.send(outgoing)]
        with suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if not (received := connection.recv(PIECE_BYTES)):
                raise Broken("its agent has gone")
            incoming += received
        for reply in unpack(incoming, _replies):
            if isinstance(reply, Exited):
                return reply.status
            _write(reply.descriptor, reply.data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]
