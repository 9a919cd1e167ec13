"""Finds a path's mount from its text and the mount table, since even `realpath` can hang."""

import os
import re
from typing import NamedTuple

_REMOTE_KINDS = (
    b"nfs",
    b"fuse",
    b"cifs",
    b"smb",
    b"ceph",
    b"lustre",
    b"gpfs",
    b"beegfs",
    b"afs",
    b"9p",
    b"autofs",
)


class Mount(NamedTuple):
    """`root` is the folder of the file system that shows at `point`."""

    root: bytes
    point: bytes
    kind: bytes
    options: list[bytes]


def read_table(process: int | str = "self") -> bytes:
    """Empty if the process is gone, or the system has no such table."""
    try:
        with open(f"/proc/{process}/mountinfo", "rb") as table:
            return table.read()
    except OSError:
        return b""


def parse_mounts(mountinfo: bytes) -> list[Mount]:
    mounts = []
    for line in mountinfo.split(b"\n"):
        if line:
            fields = line.split(b" ")
            kind, _source, options = fields[fields.index(b"-", 6) + 1 :][:3]
            mounts.append(Mount(_unescaped(fields[3]), _unescaped(fields[4]), kind, options.split(b",")))
    return mounts


def parse_mount_points(mountinfo: bytes) -> frozenset[bytes]:
    return frozenset(_unescaped(line.split(b" ")[4]) for line in mountinfo.split(b"\n") if line)


def parse_remote_points(mountinfo: bytes) -> frozenset[bytes]:
    """The mounts that depend on a server."""
    return frozenset(mount.point for mount in parse_mounts(mountinfo) if mount.kind.startswith(_REMOTE_KINDS))


def mount_of(path: bytes, mount_points: frozenset[bytes]) -> bytes:
    path = b"/" + os.path.normpath(path).lstrip(b"/")
    while path != b"/" and path not in mount_points:
        path = os.path.dirname(path)
    return path


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)
