"""A real keeper, with the test as its worker. It has a PID namespace as root, or else is a subreaper."""

import os
import random
import socket
import sys
from unittest import mock

import psutil
from msgspec import msgpack
from msgspec.structs import replace

from kuntur.protocol.keeper import Extend, Gone, KeeperReport, Launch, Measured, Program
from kuntur.system import children
from kuntur.system.wire import Wire
from kuntur.worker.keeper import processes
from tests.support.pools import DEADLINE, processes_with

REPORTS = msgpack.Decoder(KeeperReport)


def without_cgroups(module, *arguments):
    program = (
        f"from {module} import main; from kuntur.worker.keeper.cgroups import Cgroups; "
        "Cgroups.find = lambda key: None; main()"
    )
    return [sys.executable, "-P", "-c", program, *arguments]


class Keeper:
    def __init__(self, folder, has_cgroups=True):
        self.folder = folder
        self.key = random.SystemRandom().getrandbits(processes.WORKER_BITS)
        ours, theirs = socket.socketpair()
        ours.settimeout(DEADLINE)
        command = children.command if has_cgroups else without_cgroups
        with mock.patch.object(children, "command", command):
            self.process = children.start("kuntur.worker.keeper.main", [theirs], str(self.key))
        self.wire = Wire(ours)
        self.reports = []

    def launch(self, run, command="", lease=600, limit=0, **changes):
        folder, arguments = os.fsencode(self.folder), [b"/bin/sh", b"-c", command.encode()]
        out = b"%s/out%d" % (folder, run)
        program = Program(b"/bin/sh", arguments, {b"PATH": b"/usr/bin:/bin"}, folder, b"/dev/null", out, out)
        self.wire.send(Launch(run, processes.boot_time() + lease, replace(program, **changes), limit))

    def seen(self, kind, run):
        return next((each for each in self.reports if isinstance(each, kind) and each.run == run), None)

    def wait(self, kind, run):
        while not self.seen(kind, run):
            self.reports.append(self.wire.receive(REPORTS))
        return self.seen(kind, run)

    def run(self, run, command="", **changes):
        self.launch(run, command, **changes)
        return self.wait(Gone, run)

    def measure(self):
        return self._ask().usages

    def stalls(self):
        return {stall.run: stall for stall in self._ask().stalls}

    def _ask(self):
        self.wire.send(Extend({}))
        while not isinstance(report := self.wire.receive(REPORTS), Measured):
            self.reports.append(report)
        return report

    def real(self):
        """As root, the process that we started only waits for the one that does the work."""
        outer = psutil.Process(self.process.pid)
        return next((child for child in outer.children() if child.cmdline() == outer.cmdline()), outer)

    def output(self, run):
        path = self.folder / f"out{run}"
        return path.read_text() if path.exists() else ""


def long_time():
    """An argument for `sleep` by which its process can be found."""
    return f"600.{random.SystemRandom().getrandbits(48)}"


def running(word):
    return [process for process in processes_with(word) if process.info["cmdline"][0] == "sleep"]
