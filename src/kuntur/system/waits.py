"""What Linux says that a thread is waiting for. None of this waits for the thread, or for its files."""

import os

# Most waits for a file system show as state D. These can be interrupted, and so look like any sleep.
_INTERRUPTIBLE_WAITS = (b"request_wait_answer", b"fuse_get_req", b"ptlrpc_set_wait")
_SERVER_WAITS = (
    *_INTERRUPTIBLE_WAITS,
    b"fuse_",
    b"rpc_",
    b"nfs",
    b"ceph_",
    b"autofs",
    b"wait_for_response",
    b"d_alloc_parallel",
)
_VFORK_WAITS = (b"kernel_clone", b"_do_fork", b"do_fork", b"wait_for_vfork_done")


def read_proc(name: str) -> bytes:
    """The start of a file in /proc, or nothing if its process is gone or is not ours to look at."""
    try:
        descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 16384)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def status_field(thread: int, name: bytes) -> bytes:
    return b"".join(read_proc(f"{thread}/status").partition(b"\n%s:" % name)[2].split(maxsplit=1)[:1])


def state(thread: int) -> bytes:
    return status_field(thread, b"State")


def switches(thread: int) -> int:
    """Grows each time that the thread has run and then goes to sleep."""
    return int(status_field(thread, b"voluntary_ctxt_switches") or 0)


def disk_requests(device: bytes) -> bytes:
    """Changes whenever the disk with this `major:minor` completes a read or a write."""
    try:
        with open(b"/sys/dev/block/%s/stat" % device, "rb") as counters:
            return b" ".join(counters.read().split()[0:5:4])
    except OSError:
        return b""


def _place(thread: int) -> bytes:
    return read_proc(f"{thread}/wchan")


def is_in_vfork(thread: int) -> bool:
    return _place(thread).startswith(_VFORK_WAITS)


def is_on_server(thread: int) -> bool:
    """As far as the name of its wait tells."""
    return _place(thread).startswith(_SERVER_WAITS)


def is_on_file_system(thread: int) -> bool:
    place = _place(thread)
    if place.startswith(_INTERRUPTIBLE_WAITS):
        return True
    return state(thread) == b"D" and not place.startswith(_VFORK_WAITS)
