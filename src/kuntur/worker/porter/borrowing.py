"""A porter's side of the worker's cache. An entry is never believed: it only saves sending what is right."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import msgpack

from kuntur.protocol.transfer import CHUNK_BYTES, Borrow, CachePass, Large
from kuntur.system import native
from kuntur.transfer.blocks import read_blocks

ANSWER_SECONDS = 60.0
POLL_SECONDS = 0.05


class Loan:
    """An entry holds the beginning of a file, or all of it. `copied` is how much of it we have taken."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.size = size
        self.copied = 0
        self._descriptor = descriptor

    def await_turn(self, attend: Callable[[], None]) -> None:
        """Returns when the entry is full, or ours to fill. So jobs that start together fetch it once."""
        while os.fstat(self._descriptor).st_size < self.size:
            try:
                native.lock_file(self._descriptor)
            except BlockingIOError:
                attend()
                time.sleep(POLL_SECONDS)
                continue
            except OSError:
                pass  # Without locks, each fetches for itself.
            return

    def let_others_in(self) -> None:
        with suppress(OSError):
            native.unlock_file(self._descriptor)

    def blocks(self) -> Iterator[bytes]:
        with suppress(OSError):
            for data in read_blocks(self._descriptor):
                data = data[: self.size - self.copied]
                if not data or len(data) < min(CHUNK_BYTES, self.size - self.copied):
                    return
                self.copied += len(data)
                yield data

    def store(self, data: bytes | memoryview, offset: int) -> None:
        if offset + len(data) <= self.size:
            with suppress(OSError):
                native.write_at(self._descriptor, data, offset)


@contextmanager
def borrow(cache: CachePass, files: list[Large], attend: Callable[[], None]) -> Iterator[dict[bytes, Loan]]:
    """Loans by file name, for those that the cache has room for."""
    # Everybody takes the locks in one order, and each once.
    by_key = {file.key: file for file in {file.name: file for file in files}.values()}
    wanted = [by_key[key] for key in sorted(by_key)]
    loans: dict[bytes, Loan] = {}
    with ExitStack() as stack:
        with suppress(OSError):
            desk = stack.enter_context(native.dial_desk(cache.address, ANSWER_SECONDS))
            nameless = [Large(b"", file.size, file.key) for file in wanted]
            desk.send(msgpack.encode(Borrow(cache.token, nameless, os.getpid())))
            for file in wanted:
                if (descriptor := native.receive_file(desk)) is not None:
                    stack.callback(os.close, descriptor)
                    loans[file.name] = Loan(descriptor, file.size)
        for loan in loans.values():
            loan.await_turn(attend)
        yield loans
