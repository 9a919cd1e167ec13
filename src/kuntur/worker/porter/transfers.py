"""Moves files between a sandbox and the courier."""

import encodings.idna  # noqa: F401  Connecting to a host by name would import it after we have lost our rights.
import errno
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from kuntur.core.files import JOB_AD, MACHINE_AD, STDERR, STDOUT, is_inside, travelling_name
from kuntur.core.values import readable
from kuntur.protocol import transfer
from kuntur.protocol.courier import Cargo
from kuntur.protocol.link import TEXT_LENGTH_MAX, Hold, HoldCode
from kuntur.protocol.transfer import Baseline, Done, Failed, Fetch, Fetched, Interrupted, Upload
from kuntur.system import tls  # noqa: F401  Likewise.
from kuntur.system.wire import Broken, Wire
from kuntur.transfer.connect import RECEIPTS, open_transfer
from kuntur.transfer.stream import FileError, blaming, read_tree, write_stream
from kuntur.worker.porter.disk import disk_kib

# Inputs are dated this far back, so that any write by the job changes the date, however coarse the clock.
BACKDATE_SECONDS = 2
MISSING_SHOWN = 5


Call = Fetch | Upload | transfer.Save | transfer.Stream
Answer = Fetched | Done | Failed | Interrupted


def answer(call: Call, worker: Wire) -> Answer:
    """Raises OSError if another try may succeed."""
    if isinstance(call, transfer.Save):
        return _save(call, worker)
    if isinstance(call, transfer.Stream):
        return _stream(call)
    return _fetch(call, worker) if isinstance(call, Fetch) else _upload(call, worker)


def _check_wanted(worker: Wire) -> None:
    if worker.has_news():
        raise Broken("the files are no longer wanted")


class _Sandbox:
    def __init__(self, path: bytes, keep_times: bool) -> None:
        self._path = path
        self._keep_times = keep_times
        self.names: set[bytes] = set()

    def folder(self, item: transfer.Folder) -> None:
        path = self._place(item.name)
        with blaming(path):
            os.makedirs(path, item.mode & 0o777 | 0o700, exist_ok=True)

    @contextmanager
    def file(self, item: transfer.File) -> Iterator[BinaryIO]:
        path = self._place(item.name)
        with blaming(path):
            if b"/" in item.name:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileNotFoundError):
                os.unlink(path)
            with open(path, "xb") as file:
                yield file
            os.chmod(path, item.mode & 0o777 | 0o400)
            now = time.time_ns()
            os.utime(path, ns=(now, item.modified if self._keep_times else now - BACKDATE_SECONDS * 10**9))

    def _place(self, name: bytes) -> bytes:
        if not is_inside(name):
            raise FileError("write", name, errno.EINVAL)
        self.names.add(name.partition(b"/")[0])
        return os.path.join(self._path, name)


def _fetch(call: Fetch, worker: Wire) -> Fetched | Failed:
    sink = _Sandbox(call.sandbox, call.cargo is Cargo.CHECKPOINT)
    try:
        with open_transfer(call.endpoint, call.ticket, output=False, cargo=call.cargo) as courier:
            last, size = write_stream(courier, sink, lambda: _check_wanted(worker))
    except FileError as error:
        return Failed(error.hold(HoldCode.INPUT_TRANSFER, "Transfer of input files failed: "))
    if isinstance(last, Failed):
        return last
    baseline = _top_level_files(call.sandbox)
    if call.cargo is Cargo.CHECKPOINT:
        baseline = {name: baseline.get(name, (0, 0, 0)) for name in sink.names}
    return Fetched(size, baseline)


def _save(call: transfer.Save, worker: Wire) -> Done | Failed:
    try:
        with open_transfer(
            call.endpoint, call.ticket, output=True, cargo=Cargo.CHECKPOINT, number=call.number
        ) as courier:
            for item in read_tree(call.folder, b""):
                _check_wanted(worker)
                if courier.has_news():
                    return courier.receive(RECEIPTS)
                courier.put(item)
            courier.send(Done())
            return courier.receive(RECEIPTS)
    except FileError as error:
        return Failed(error.hold(HoldCode.OUTPUT_TRANSFER))


def _stream(call: transfer.Stream) -> Fetched | Failed:
    sent = dict(call.sent)
    paths = {name: os.path.join(call.sandbox, name) for name in sent}
    grown = [
        name for name, path in paths.items() if os.path.isfile(path) and os.path.getsize(path) != sent[name]
    ]
    if grown:
        with open_transfer(call.endpoint, call.ticket, output=True, cargo=Cargo.STREAMS) as courier:
            for name in grown:
                with open(paths[name], "rb") as file:
                    start = file.seek(sent[name] if sent[name] <= os.path.getsize(paths[name]) else 0)
                    courier.put(transfer.File(name, 0o644, 0, start))
                    digest = hashlib.sha256()
                    while data := file.read(transfer.CHUNK_BYTES):
                        digest.update(data)
                        courier.put(transfer.Chunk(memoryview(data)))
                    courier.put(transfer.FileEnd(digest.digest()))
                    sent[name] = file.tell()
            courier.send(Done())
            if isinstance(receipt := courier.receive(RECEIPTS), Failed):
                return receipt
    return Fetched(0, {name: (0, size, 0) for name, size in sent.items()})


def _top_level_files(sandbox: bytes) -> Baseline:
    found = {}
    with os.scandir(sandbox) as entries:
        for entry in entries:
            # A link that leads nowhere is listed, so that it is reported rather than silently missing.
            if os.path.isfile(entry.path) or not os.path.exists(entry.path):
                status = entry.stat(follow_symlinks=False)
                found[entry.name] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return found


def _outputs(call: Upload) -> list[tuple[bytes, bytes]]:
    """Each output as the job knows it, and the name under which it travels."""
    streams = [name for name in (STDOUT, STDERR) if name in call.plan.remaps]
    if call.plan.outputs is not None:
        listed = [(name, travelling_name(name, call.plan.keep_paths)) for name in call.plan.outputs]
        return [(name, name) for name in streams] + listed
    never = {
        JOB_AD,
        MACHINE_AD,
        STDOUT,
        STDERR,
        *(given.name for given in call.plan.inputs if given.executable),
    }
    changed = (name for name, now in _top_level_files(call.sandbox).items() if now != call.baseline.get(name))
    return [(name, name) for name in (*streams, *sorted(set(changed) - never))]


def _upload(call: Upload, worker: Wire) -> Done | Failed:
    missing = []
    unreadable: list[FileError] = []
    try:
        outputs = []
        try:
            os.chmod(call.sandbox, 0o700)
            outputs = _outputs(call)
        except FileNotFoundError:
            unreadable.append(FileError("read", call.sandbox, errno.ENOENT, "the sandbox was deleted"))
        with open_transfer(call.endpoint, call.ticket, output=True) as courier:
            for source, name in outputs:
                path = os.path.join(call.sandbox, source)
                if not os.path.lexists(path):
                    # A job may tidy its own stdout away, with `rm *`. That is no reason to hold it.
                    missing += [] if source in (STDOUT, STDERR) else [source]
                    continue
                for item in _readable_items(path, name, unreadable):
                    if isinstance(item, transfer.Chunk):
                        _check_wanted(worker)
                        if courier.has_news():
                            return courier.receive(RECEIPTS)
                    courier.put(item)
            courier.send(Done(disk_kib(call.sandbox), _not_written(missing) or _not_read(unreadable)))
            return courier.receive(RECEIPTS)
    except FileError as error:
        return Failed(error.hold(HoldCode.OUTPUT_TRANSFER))


def _readable_items(path: bytes, name: bytes, unreadable: list[FileError]) -> Iterator[transfer.Item]:
    """What the job itself has left unreadable will stay so: the rest must come back, and release rerun it."""
    try:
        yield from read_tree(path, name)
    except FileError as error:
        if error.number not in (errno.ENOENT, errno.ELOOP, errno.EACCES, errno.EINVAL):
            raise
        unreadable.append(error)


def _not_read(errors: list[FileError]) -> Hold | None:
    return errors[0].hold(HoldCode.OUTPUT_TRANSFER, "and left a bad output: ") if errors else None


def _not_written(missing: list[bytes]) -> Hold | None:
    if not missing:
        return None
    names = ", ".join(readable(name[:500]) for name in missing[:MISSING_SHOWN])
    more = f" and {len(missing) - MISSING_SHOWN} more" if len(missing) > MISSING_SHOWN else ""
    reason = f"without writing {names}{more}, which transfer_output_files asks for"
    return Hold(reason[:TEXT_LENGTH_MAX], HoldCode.OUTPUT_TRANSFER, errno.ENOENT)
