"""A scheduler on the network and its workers, each a foreground process with a home of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.pools import DEADLINE, KUNTUR, LivePool, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Daemon(LivePool):
    """`prefix` goes before the command, to put it on another host or under another account."""

    def __init__(self, home, *argv, prefix=(), env=None):
        super().__init__(home)
        self.env |= env or {}
        self.argv, self.prefix = [str(word) for word in argv], list(prefix)
        self.stderr = Path(f"{home}.stderr")
        self.start()

    def start(self):
        with self.stderr.open("ab") as stderr:
            self.child = subprocess.Popen(
                [*self.prefix, *KUNTUR, *self.argv],
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )

    def kill(self):
        self.child.kill()
        self.child.wait()

    def exit_status(self):
        return self.child.wait(DEADLINE)

    def said(self):
        return self.stderr.read_text()


class Network:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.daemons = []

    def start(self, name, *argv, **options):
        self.daemons.append(Daemon(self.folder / name, *argv, **options))
        return self.daemons[-1]

    def start_server(self, *argv, listen=None, **options):
        self.address = listen or f"127.0.0.1:{free_port()}"
        self.server = self.start("server", "server", "--listen", self.address, *argv, **options)
        until(lambda: "Workers can join" in self.server.said() or self.server.child.poll(), "the server")
        assert self.server.child.poll() is None, self.server.said()
        return self.server

    def invite(self, *options):
        return self.server.run("invite", *options).stdout.strip()

    def start_worker(self, name, *argv, cpus=2, join=None, **options):
        worker = self.start(
            name, "worker", join or self.invite(), "--name", name, "--cpus", cpus, *argv, **options
        )
        until(lambda: name in self.machines() or worker.child.poll(), f"{name} to join")
        assert worker.child.poll() is None, worker.said()
        return worker

    def machines(self):
        return [ad["Machine"].strip('"') for ad in self.server.client.machines("PartitionableSlot")]

    def remote_user(self, *options):
        """Somebody at a shell with nothing but a token."""
        user = LivePool(self.folder / "no-home")
        user.env["KUNTUR_POOL"] = self.server.run("token", *options).stdout.strip()
        return user

    def stop(self):
        for daemon in self.daemons:
            with suppress(psutil.Error):
                if daemon.child.poll() is None:
                    for process in psutil.Process(daemon.child.pid).children(recursive=True):
                        with suppress(psutil.Error):
                            process.kill()
            daemon.kill()


@contextmanager
def network():
    folder = tempfile.mkdtemp(prefix="kuntur-test-")
    os.chmod(folder, 0o755)
    machines = Network(folder)
    try:
        yield machines
    finally:
        machines.stop()
        said = "".join(daemon.said() + daemon.logs() for daemon in machines.daemons)
        shutil.rmtree(folder, ignore_errors=True)
    assert "Traceback" not in said, said
