"""Hosts for tests: namespaces on a private switch, with no route to anywhere else.

A namespace has no name. It is held by a process that ends with the test runner, so two tests cannot
collide and none can leave a link or a mount behind.
"""

import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager

from tests.support.pools import DEADLINE

TOOLS = {"ip": "iproute2", "nft": "nftables", "nsenter": "util-linux", "setpriv": "util-linux"}
FILTER = """
table ip cuts {
    set unheard { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @unheard drop; }
}
"""
NOBODY = 65534
# Python may lie in a folder that only root can enter. The right to read gives none to signal or contain.
AS_NOBODY = [
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]


class Namespaces:
    """A network, a mount table and a host name. `prefix` runs a command in them, in the same process."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Until then, `prefix` would lead into the machine's own namespaces.
        assert self._holder.stdout.readline() == b"ready\n", "cannot make namespaces here"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def run(self, *argv, stdin=""):
        command = [*self.prefix, *map(str, argv)]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=DEADLINE)
        assert result.returncode == 0, f"{argv}: {result.stderr}"

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def close(self):
        self._holder.kill()
        self._holder.communicate()


class Host(Namespaces):
    def __init__(self, name, address):
        super().__init__()
        self.name, self.address = name, address
        self._unheard = set()

    def stop_hearing(self, other):
        """Drops packets on arrival, so that their sender gets no error."""
        self._unheard.add(other)
        self.run("nft", f"add element ip cuts unheard {{ {other.address} }}")

    def hear(self, other):
        if other in self._unheard:
            self._unheard.remove(other)
            self.run("nft", f"delete element ip cuts unheard {{ {other.address} }}")

    def change_boot_id(self, folder):
        path = folder / str(uuid.uuid4())
        path.write_text(f"{path.name}\n")
        self.run("mount", "--bind", path, "/proc/sys/kernel/random/boot_id")


class Switch(Namespaces):
    def __init__(self):
        super().__init__()
        self.hosts = []

    def add_host(self, name):
        number = len(self.hosts) + 1
        self.hosts.append(host := Host(name, f"192.0.2.{number}"))
        self.ip(
            f"link add port{number} type veth peer name eth0 netns {host.pid}",
            f"link set port{number} master switch up",
        )
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        host.run("nft", "--file", "-", stdin=FILTER)
        host.run("sh", "-c", f"echo {name} > /proc/sys/kernel/hostname")
        return host


@contextmanager
def switch():
    assert os.geteuid() == 0, "These tests need root. Run `make test-lab` as root."
    missing = sorted({package for tool, package in TOOLS.items() if not shutil.which(tool)})
    assert not missing, f"These tests need {' and '.join(missing)}. Run `make test-lab`."
    made = Switch()
    try:
        made.ip("link add name switch type bridge", "link set switch up")
        yield made
    finally:
        for namespaces in (*made.hosts, made):
            namespaces.close()
