"""A real file system that can fall ill: a FUSE mount that passes through to a folder. It needs root.

    with sick_file_system(tmp_path) as fs:
        ...  # Give the product paths in fs.mount.
        fs.stall()
        ...
        fs.recover()

The test itself must use only `fs.backing`, where the same files are, or it would hang too.
"""

import ctypes
import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

PR_SET_PDEATHSIG, MNT_DETACH, UMOUNT_NOFOLLOW = 1, 2, 8
SLOW_SECONDS = 3


class SickFileSystem:
    def __init__(self, folder):
        self.mount, self.backing, self._switches = folder / "mount", folder / "backing", folder / "switches"
        for each in (self.mount, self.backing, self._switches):
            each.mkdir(parents=True)
        self.backing.chmod(0o777)
        self.server = subprocess.Popen(
            [sys.executable, "-P", __file__, self.mount, self.backing, self._switches],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env={**os.environ, "FUSE_LIBRARY_NAME": "fuse3"},
        )

    def stall(self, only_data=False):
        """Calls hang inside the server, or only reads and writes do. Their callers survive SIGKILL."""
        (self._switches / ("stall-data" if only_data else "stall")).touch()

    def stop_server(self):
        """New calls hang before the server has seen them. Their callers can be killed."""
        from tests.support.pools import until

        self.server.send_signal(signal.SIGSTOP)
        options = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        until(lambda: os.waitid(os.P_PID, self.server.pid, options), "the file server to stop")

    def slow_down(self):
        """Each read takes SLOW_SECONDS."""
        (self._switches / "slow").touch()

    def refuse_locks(self):
        """flock and fcntl locks fail with ENOLCK. Otherwise they are granted, and exclude nobody."""
        (self._switches / "no-locks").touch()

    def recover(self):
        for switch in ("stall", "stall-data", "slow", "no-locks"):
            (self._switches / switch).unlink(missing_ok=True)
        self.server.send_signal(signal.SIGCONT)

    def stalled_calls(self):
        """The calls that hang inside the server now, such as "write /job.log"."""
        calls = []
        for note in self._switches.glob("call-*"):
            try:
                calls.append(os.readlink(note))
            except FileNotFoundError:
                continue
        return calls

    def is_mounted(self):
        assert self.server.poll() is None, "the file server has died"
        return (self._switches / "ready").exists()

    def close(self):
        """The server's death fails every call that hangs."""
        self.server.kill()
        ctypes.CDLL(None).umount2(bytes(self.mount), MNT_DETACH | UMOUNT_NOFOLLOW)
        self.server.wait()


@contextmanager
def sick_file_system(folder, name="sick"):
    from tests.support.pools import until  # The server runs this file too, and needs no Kuntur.

    fs = SickFileSystem(Path(folder, name))
    try:
        until(fs.is_mounted, "the mount")
        yield fs
    finally:
        fs.close()


def serve(mount, backing, switches):
    import threading

    import mfusepy as fuse

    def is_on(switch):
        return os.path.exists(f"{switches}/{switch}")

    def wait_until_well(name, path):
        def is_stalled():
            return is_on("stall") or (name in ("read", "write", "fsync") and is_on("stall-data"))

        if name == "read" and is_on("slow"):
            time.sleep(SLOW_SECONDS)
        if is_stalled():
            note = f"{switches}/call-{threading.get_native_id()}"
            os.symlink(f"{name} {path}", note)
            while is_stalled():
                time.sleep(0.02)
            os.unlink(note)

    def own(path):
        os.chown(path, *fuse.fuse_get_context()[:2], follow_symlinks=False)

    def getattr_(path, handle=None):
        status = os.lstat(path)
        fields = {name: getattr(status, name) for name in ("st_mode", "st_nlink", "st_size", "st_blocks")}
        times = {name: getattr(status, f"{name}_ns") for name in ("st_atime", "st_mtime", "st_ctime")}
        return {**fields, **times, "st_uid": status.st_uid, "st_gid": status.st_gid, "st_ino": status.st_ino}

    def create(path, mode, *_):
        handle = os.open(path, os.O_RDWR | os.O_CREAT, mode)
        own(path)
        return handle

    def lock(*_):
        if is_on("no-locks"):
            raise OSError(errno.ENOLCK, "No locks available")

    def statfs(path):
        status = os.statvfs(path)
        return {name: getattr(status, name) for name in dir(status) if name.startswith("f_")}

    calls = {
        "getattr": getattr_,
        "readdir": lambda path, *_: [(each.name, {"st_ino": each.inode()}, 0) for each in os.scandir(path)],
        "readlink": os.readlink,
        "statfs": statfs,
        "create": create,
        "open": os.open,
        "read": lambda _, size, offset, handle: os.pread(handle, size, offset),
        "write": lambda _, data, offset, handle: os.pwrite(handle, data, offset),
        "fsync": lambda _, data_only, handle: os.fsync(handle),
        "flush": lambda *_: None,
        "release": lambda _, handle: os.close(handle),
        "truncate": lambda path, length, handle=None: os.truncate(path, length),
        "mkdir": lambda path, mode: os.mkdir(path, mode) or own(path),
        "symlink": lambda path, target: os.symlink(target, path) or own(path),
        "link": lambda path, old: os.link(backing + old, path),
        "rename": lambda path, new: os.rename(path, backing + new),
        "unlink": os.unlink,
        "rmdir": os.rmdir,
        "chmod": os.chmod,
        "chown": os.lchown,
        "utimens": lambda path, times=None: os.utime(path, ns=times) if times else os.utime(path),
        "lock": lock,
        "flock": lock,
    }

    def handler(name, call):
        def handle(_, path, *arguments):
            wait_until_well(name, path)
            return call(backing + (path or ""), *arguments) or 0

        return handle

    members = {name: handler(name, call) for name, call in calls.items()}
    members |= {"use_ns": True, "init": lambda *_: Path(switches, "ready").touch()}
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    os.umask(0)
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}
    shared = {"allow_other": True, "default_permissions": True, "use_ino": True}
    operations = type("PassThrough", (fuse.Operations,), members)()
    fuse.FUSE(operations, mount, foreground=True, max_threads=200, max_idle_threads=200, **uncached, **shared)


if __name__ == "__main__":
    serve(*sys.argv[1:])
