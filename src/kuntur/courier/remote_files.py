"""A running job's calls on its files, which `condor_chirp` makes: relayed by the front, done by a lane."""

import errno
import os
import shutil
import time

from msgspec import msgpack
from msgspec.structs import replace

from kuntur.courier.routing import Trip
from kuntur.courier.sickness import Stuck
from kuntur.courier.traffic import Transfer
from kuntur.protocol.chirp import PIECE_BYTES, FileAnswer, FileCall
from kuntur.protocol.courier import FilePlan
from kuntur.protocol.transfer import Accepted, Done
from kuntur.transfer.pipe import TICK_SECONDS, Pipe

_OPEN_FLAGS = {"a": os.O_APPEND, "t": os.O_TRUNC, "c": os.O_CREAT, "x": os.O_EXCL}
_ACCESS_FLAGS = {"r": os.R_OK, "w": os.W_OK, "x": os.X_OK}

_calls: msgpack.Decoder[FileCall | Done] = msgpack.Decoder(FileCall | Done)
_answers = msgpack.Decoder(FileAnswer)


def relay(transfer: Transfer, trip: Trip, plan: FilePlan) -> None:
    transfer.accept(Accepted())
    roots = [plan.directory, *plan.remaps.values()]
    while isinstance(call := transfer.peer.receive(_calls), FileCall):
        path = os.path.join(plan.directory, call.path)
        with _await_lane(transfer, trip, path) as lane:
            lane.send(replace(call, path=path, roots=roots))
            transfer.peer.send(lane.receive(_answers))


def _await_lane(transfer: Transfer, trip: Trip, path: bytes) -> Pipe:
    """The job waits for a file system that hangs, as it would if it opened the file itself."""
    while True:
        try:
            return trip.stream_for(path)
        except Stuck:
            time.sleep(TICK_SECONDS)
            transfer.attend()


def perform(call: FileCall) -> FileAnswer:
    try:
        for shared in call.roots[1:]:
            if call.path.startswith(shared):
                os.makedirs(shared, 0o700, exist_ok=True)
        # What is removed is the name, not what a link by that name leads to.
        folder, name = os.path.split(os.path.normpath(call.path))
        is_removal = call.verb in ("remove", "rmdir", "rmtree")
        path = os.path.join(os.path.realpath(folder), name) if is_removal else os.path.realpath(call.path)
        roots = [os.path.realpath(root) for root in call.roots]
        if not any(os.path.commonpath([root, path]) == root for root in roots) or (
            is_removal and path in roots
        ):
            return FileAnswer(error="it is not below the job's initial directory")
        return FileAnswer(_perform(call, path) or b"")
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        return FileAnswer(error=getattr(error, "strerror", None) or "it is not a usable path")


def _perform(call: FileCall, path: bytes) -> bytes | None:
    match call.verb:
        case "read":
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                return os.pread(file.fileno(), min(call.number, PIECE_BYTES), call.offset)
        case "write":
            _write(call, path)
        case "getdir":
            if len(listing := b"".join(name + b"\n" for name in sorted(os.listdir(path)))) > PIECE_BYTES:
                raise OSError(errno.EFBIG, "it has too many entries")
            return listing
        case "access":
            os.stat(path)
            if not os.access(
                path, sum(flag for letter, flag in _ACCESS_FLAGS.items() if letter in call.mode)
            ):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        case "stat":
            return _described(os.stat(path))
        case "chmod":
            os.chmod(path, call.number & 0o777)
        case "truncate":
            os.truncate(path, call.number)
        case "remove":
            os.unlink(path)
        case "rmdir":
            os.rmdir(path)
        case "rmtree":
            shutil.rmtree(path)
    return None


def _described(status: os.stat_result) -> bytes:
    """As condor_chirp prints it."""
    fields = {"device": "dev", "inode": "ino", "rdevice": "rdev"}
    names = ("device", "inode", "mode", "nlink", "uid", "gid", "rdevice", "size", "blksize", "blocks")
    lines = [f"{name}: {getattr(status, 'st_' + fields.get(name, name))}\n" for name in names]
    lines += [
        f"{name}: {time.ctime(getattr(status, 'st_' + name))}\n" for name in ("atime", "mtime", "ctime")
    ]
    return "".join(lines).encode()


def _write(call: FileCall, path: bytes) -> None:
    flags = sum(flag for letter, flag in _OPEN_FLAGS.items() if letter in call.mode)
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | flags, call.number & 0o777), "wb") as file:
        if "a" not in call.mode:
            file.seek(call.offset)
        file.write(call.data)
