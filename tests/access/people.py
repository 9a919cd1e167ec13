"""Real Unix accounts, each at a shell of its own."""

import fcntl
import os
import pwd
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.pools import DEADLINE, KUNTUR, LivePool, write


def _change_accounts(*command):
    """One at a time, since the tools give up when they find the account files locked."""
    with open("/etc/login.defs") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        subprocess.run(command, check=True, timeout=DEADLINE)


@contextmanager
def account():
    assert os.geteuid() == 0, "these tests make accounts, and so need root"
    name = f"kuntur{os.urandom(4).hex()}"
    _change_accounts("useradd", "--no-create-home", "--no-log-init", "--user-group", name)
    try:
        yield name
    finally:
        _change_accounts("userdel", "--force", name)


def as_user(name):
    return [sys.executable, "-P", str(Path(__file__).with_name("become.py")), name]


class Person(LivePool):
    """Types commands in a new folder, `here`, that only they can enter."""

    def __init__(self, name, net):
        super().__init__(net.server.home)
        self.name = name
        self.uid, self.gid = pwd.getpwnam(name)[2:4]
        self.here = Path(tempfile.mkdtemp(dir=net.folder))
        os.chown(self.here, self.uid, self.gid)

    def write(self, name, text="", mode=0o644):
        os.chown(write(self.here / name, text, mode), self.uid, self.gid)
        return self.here / name

    def read(self, name):
        return (self.here / name).read_text()

    def run(self, *argv, check=True, stdin="", env=None):
        result = subprocess.run(
            [*as_user(self.name), *KUNTUR, *map(str, argv)],
            input=stdin,
            env={**os.environ, **self.env, **(env or {})},
            cwd=self.here,
            capture_output=True,
            text=True,
            timeout=2 * DEADLINE,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, f"{argv}: {result.stdout}{result.stderr}"
        return result

    def refused(self, *argv, **options):
        result = self.run(*argv, check=False, **options)
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stdout + result.stderr
