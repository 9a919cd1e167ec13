"""A pool with the real Apptainer, in a network that has only loopback."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.devices import registry
from tests.support.hosts import AS_NOBODY, NOBODY, Namespaces
from tests.support.network import network
from tests.support.pools import until, write

INSTALLED = Path(__file__).parents[2] / "build/lab/apptainer"
APPLETS = "sh cat echo env sleep mv ls pwd touch dd setsid ip id"


def make_root(root):
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "usr/bin", "var/tmp"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in APPLETS.split():
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("../../bin/busybox")
    write(root / "etc/motto", "from the image\n")
    return root


class Site:
    def __init__(self, net, host):
        self.net, self.host, self.folder = net, host, net.folder
        # The checkout may lie below a folder that only root can enter.
        (self.folder / "apptainer").mkdir()
        host.run("mount", "--bind", INSTALLED, self.folder / "apptainer")
        self.apptainer = self.folder / "apptainer/bin/apptainer"
        self.root = make_root(self.folder / "root")
        self.shelf = write(self.folder / "registry/requests").parent
        (self.shelf / "v2").mkdir()

    def start(self, *options, config="", as_nobody=True):
        self.pool = self.net.start_server(*options, prefix=self.host.prefix)
        write(self.folder / "node/config", config)
        if as_nobody:
            os.chown(self.folder / "node", NOBODY, NOBODY)
        path = {"PATH": f"{self.apptainer.parent}:{os.environ['PATH']}"}
        prefix = [*self.host.prefix, *AS_NOBODY * as_nobody]
        self.worker = self.net.start_worker("node", cpus=4, prefix=prefix, env=path)
        until(lambda: self.pool.client.machines("KunturIsSurveying is undefined"), "the worker's test")
        assert self.pool.client.machines("HasContainer && HasSIF"), self.worker.said()
        self.execute = self.folder / "node/execute"
        return self

    def build_sif(self, path):
        (scratch := self.folder / "building").mkdir(exist_ok=True)
        own = [f"APPTAINER_{name}={scratch}" for name in ("CACHEDIR", "CONFIGDIR", "TMPDIR")]
        own.append(f"PATH={self.apptainer.parent}:{os.environ['PATH']}")
        self.host.run("env", *own, self.apptainer, "build", path, self.root)

    def publish(self, name, **settings):
        return registry.publish(self.shelf, name, self.root, **settings)

    def requests(self, path):
        return (self.shelf / "requests").read_text().count(f"GET /v2/{path}/")

    def pulls(self, name):
        return self.requests(f"{name}/blobs")


@contextmanager
def container_site():
    assert INSTALLED.exists() and shutil.which("busybox"), "These tests need Apptainer. Run `make test-lab`."
    host, mask, server = Namespaces(), os.umask(0o022), None
    try:
        host.ip("link set lo up")
        with network() as net:
            site = Site(net, host)
            command = [*host.prefix, "env", "--chdir", site.shelf, sys.executable, registry.__file__]
            server = subprocess.Popen(command, stdout=subprocess.PIPE)
            assert server.stdout.readline() == b"ready\n"
            yield site
    finally:
        if server:
            server.kill()
            server.communicate()
        host.close()
        os.umask(mask)
