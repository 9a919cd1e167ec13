"""Nodes find each other through two files in the job's spool folder.

Each node appends its contact to one, which only node 0 reads. A node that reaches the pool over loopback
cannot know whether the others are on its machine, so it first waits for node 0 to write an address of
theirs in the other file. Node 0 removes both before it lets any node go, so a job can meet again.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec import json

from kuntur.cli.mpi.addresses import LOOPBACK
from kuntur.cli.mpi.messages import Contact
from kuntur.errors import KunturError
from kuntur.protocol.chirp import PIECE_BYTES, FileCall

CONTACTS, PEER = b"kuntur-mpi.contacts", b"kuntur-mpi.peer"
PAUSE_SECONDS_MIN, PAUSE_SECONDS_MAX = 0.02, 2.0


class Rendezvous:
    def __init__(self, call: Callable[[FileCall], bytes], spool: str, seconds: float) -> None:
        self._call = call
        self._spool = os.fsencode(spool)
        self._began, self._seconds = time.monotonic(), seconds
        self._offset = 0
        self.contacts: dict[int, Contact] = {}

    def register(self, contact: Contact) -> None:
        self._append(CONTACTS, json.encode(contact) + b"\n")

    def ask_for_peer(self, node: int) -> str | None:
        """Another node's address, or None if node 0 has given none in time."""
        self._append(PEER, b"")
        self.register(Contact(node))
        for _ in self._tries():
            if (text := self._read(PEER, 0)).endswith(b"\n"):
                return text.split()[-1].decode(errors="replace")
        return None

    def gather(self, count: int, own_ip: str) -> str:
        """For node 0. Waits for `contacts` of the other nodes, and returns an address to aim at."""
        for name in (CONTACTS, PEER):
            self._append(name, b"")
        try:
            self._await(count, lambda contact: True)
            known = [own_ip, *(each.endpoint.host for each in self.contacts.values() if each.endpoint)]
            peer = next((ip for ip in known if not ip.startswith("127.")), LOOPBACK)
            self._append(PEER, f"{peer}\n".encode())
            self._await(count, lambda contact: bool(contact.endpoint or contact.problem))
            return peer
        finally:
            for name in (CONTACTS, PEER):
                with suppress(KunturError, OSError):
                    self._call(FileCall("remove", self._path(name)))

    def _await(self, count: int, is_enough: Callable[[Contact], bool]) -> None:
        for _ in self._tries():
            lines, end, _rest = self._read(CONTACTS, self._offset).rpartition(b"\n")
            self._offset += len(lines + end)
            for line in lines.splitlines():
                with suppress(msgspec.DecodeError):
                    if 0 < (contact := json.decode(line, type=Contact)).node < count:
                        self.contacts[contact.node] = contact
            if sum(map(is_enough, self.contacts.values())) == count - 1:
                return

    def _tries(self) -> Iterator[None]:
        """Ever further apart, so that a long wait costs the pool little."""
        yield
        while (waited := time.monotonic() - self._began) < self._seconds:
            time.sleep(min(max(waited / 10, PAUSE_SECONDS_MIN), PAUSE_SECONDS_MAX))
            yield

    def _append(self, name: bytes, data: bytes) -> None:
        self._call(FileCall("write", self._path(name), "cwa", 0, 0o600, data))

    def _read(self, name: bytes, offset: int) -> bytes:
        return self._call(FileCall("read", self._path(name), offset=offset, number=PIECE_BYTES))

    def _path(self, name: bytes) -> bytes:
        return os.path.join(self._spool, name)
