"""Real faults half-way through large files, and full disks. TRANSFER_MB in the environment sets the size."""

import hashlib
import os
import random
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from kuntur.protocol.access import parse_join
from kuntur.protocol.transfer import PREAMBLE, File, WriteOutputs
from kuntur.transfer.errors import FileError
from kuntur.transfer.temporaries import Temporaries
from tests.access.people import Person, account
from tests.faults.waiting import PATIENCE, eventually
from tests.support.pools import script, write
from tests.transfer.test_urls import serving

MB = 1 << 20
SIZE = int(os.environ.get("TRANSFER_MB", 200)) * MB
DEADLINE = PATIENCE + SIZE // (5 * MB)
TRANSFER = "executable = work.sh\nshould_transfer_files = YES\n"
FAULTS = ["courier", "lane", "scheduler", "worker", "link"]

pytestmark = [pytest.mark.lab, pytest.mark.timeout(4 * DEADLINE)]


class Link:
    """Stands between a worker and its pool, counts file data, and holds it up once `limit` has crossed."""

    def __init__(self, address):
        self.crossed, self.limit = 0, float("inf")
        self._address = address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends = []
        self._changed = threading.Condition()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, near):
        with near, suppress(OSError), socket.create_connection(self._address) as far:
            self._ends += [near, far]
            is_files = near.recv(1, socket.MSG_PEEK) == PREAMBLE
            (back := threading.Thread(target=self._pump, args=(far, near, is_files), daemon=True)).start()
            self._pump(near, far, is_files)
            back.join()

    def _pump(self, source, target, is_files):
        with suppress(OSError):
            while data := source.recv(MB):
                if is_files:
                    with self._changed:
                        self._changed.wait_for(lambda: self.crossed < self.limit)
                        self.crossed += len(data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def go_on(self):
        with self._changed:
            self.limit = float("inf")
            self._changed.notify_all()

    def cut(self):
        while self._ends:
            with suppress(OSError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.go_on()


@contextmanager
def linked_worker(net, *options, **more):
    net.start_server(*options)
    join = parse_join(net.invite(), "", "")
    link = Link((join.endpoint.host, join.endpoint.port))
    try:
        join = replace(join, endpoint=replace(join.endpoint, port=link.port))
        yield link, net.start_worker("node", join=str(join), **more)
    finally:
        link.close()


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """A file whose blocks all differ, and its checksum."""
    path, block = tmp_path_factory.mktemp("big") / "big", random.Random(1).randbytes(MB - 8)
    with path.open("wb") as file:
        for number in range(SIZE // MB):
            file.write(number.to_bytes(8) + block)
    yield path, checksum(path)
    path.unlink()


def checksum(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def strike(fault, server, worker, link):
    if fault == "link":
        link.cut()
    elif fault in ("scheduler", "worker"):
        daemon = server if fault == "scheduler" else worker
        daemon.kill()
        daemon.start()
    else:
        for process in server.process("scheduler").children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if f"kuntur.courier.{'main' if fault == 'courier' else 'lane'}" in process.cmdline():
                    process.kill()
    link.go_on()


def assert_resumed_and_tidy(net, worker, link, cluster):
    eventually(lambda: "Job terminated" in Path("job.log").read_text(), "the job to end", DEADLINE)
    (ad,) = net.server.settle(cluster)
    assert (ad["ExitCode"], Path("runs").read_text()) == (0, "ran\n")
    # Starting again would make it 1.5. What was in the sockets' buffers may cross twice.
    assert SIZE < link.crossed < SIZE * 1.01 + 50 * MB
    print(f"{link.crossed / SIZE:.3f} of the file crossed")
    eventually(lambda: set(os.listdir(worker.home / "execute")) <= {"cache"}, "the sandboxes to go")
    assert not list(Path().glob(".kuntur-*"))
    eventually(lambda: not os.listdir(net.server.home / "transfers"), "the journals to go")


@pytest.mark.parametrize("fault", FAULTS)
def test_an_output_resumes(net, big, fault, tmp_path):
    write("result", "old")
    script("work.sh", f"echo ran >> {tmp_path}/runs; ln -s {big[0]} result")
    with linked_worker(net) as (link, worker):
        link.limit = SIZE // 2
        cluster = net.server.submit(TRANSFER + "queue")
        eventually(lambda: link.crossed >= link.limit, "half of the output", DEADLINE)
        if fault == "worker":
            eventually(lambda: os.listdir(worker.home / "worker/results"), "the result to be written down")
        assert Path("result").read_text() == "old"
        strike(fault, net.server, worker, link)
        eventually(lambda: os.path.getsize("result") != len("old"), "the new file", DEADLINE)
        assert os.path.getsize("result") == SIZE
        assert_resumed_and_tidy(net, worker, link, cluster)
    assert checksum("result") == big[1]
    os.unlink("result")


@pytest.mark.parametrize("fault", FAULTS)
def test_an_input_resumes(net, big, fault, tmp_path):
    script("work.sh", f"echo ran >> {tmp_path}/runs; md5sum < big")
    # Only a run that is lost may need the cache.
    cache = {"_CONDOR_KUNTUR_INPUT_CACHE_MB": str(SIZE // MB if fault == "worker" else 0)}
    with linked_worker(net, env=cache) as (link, worker):
        link.limit = SIZE // 2
        cluster = net.server.submit(TRANSFER + f"transfer_input_files = {big[0]}\noutput = sum\nqueue")
        eventually(lambda: link.crossed >= link.limit, "half of the input", DEADLINE)
        strike(fault, net.server, worker, link)
        assert_resumed_and_tidy(net, worker, link, cluster)
    assert Path("sum").read_text().split()[0] == big[1]


def test_a_job_that_is_removed_half_way_leaves_nothing(net, big):
    script("work.sh", f"ln -s {big[0]} result")
    with linked_worker(net) as (link, _):
        link.limit = SIZE // 2
        cluster = net.server.submit(TRANSFER + "queue")
        eventually(
            lambda: link.crossed >= link.limit and list(Path().glob(".kuntur-*")), "half of it", DEADLINE
        )
        net.server.run("rm", cluster)
        eventually(lambda: sorted(os.listdir()) == ["job.log", "work.sh"], "the temporary to go")


def test_slot_accounts_get_their_owners_cache_and_only_their_own_rights(net):
    data = random.Random(1).randbytes(size := 20 * MB)
    elsewhere = {"_CONDOR_UID_DOMAIN": "elsewhere"}
    with (
        account() as one,
        account() as other,
        linked_worker(net, "--multi-user", cpus=3, env=elsewhere) as pair,
    ):
        link, worker = pair
        for owners, name in enumerate((one, other), 1):
            person = Person(name, net)
            person.write("data").write_bytes(data)
            body = f"md5sum < data; echo mine > data; rm data; ! ls {worker.home}/execute/cache"
            person.write("work.sh", f"#!/bin/sh\n{body}\n", 0o755)
            cluster = person.submit(
                TRANSFER + "transfer_input_files = data\noutput = out.$(Process)\nqueue 4"
            )
            assert [ad["ExitCode"] for ad in person.settle(cluster)] == [0] * 4
            assert {person.read(f"out.{proc}")[:32] for proc in range(4)} == {hashlib.md5(data).hexdigest()}
            assert link.crossed // size == owners

        secret = write(net.folder / "secret", "root's", 0o600)
        with serving() as server:
            web, local = (
                person.finish(TRANSFER + f"transfer_input_files = {url}\nqueue")
                for url in (f"http://{server.address}/data", f"file://{secret}")
            )
        assert web["ExitCode"] == 0 and (local["HoldReasonCode"], local["HoldReasonSubCode"]) == (13, 13)


@contextmanager
def small_disk(path, megabytes):
    """Yields a function that resizes it."""
    os.makedirs(path)

    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", path], check=True)

    mount(f"size={megabytes}m,mode=755")
    try:
        yield lambda megabytes: mount(f"remount,size={megabytes}m")
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def test_a_full_disk_at_either_end_holds_the_job_and_release_goes_on(net, tmp_path):
    Path("input").write_bytes(bytes(size := 6 * MB))
    script("work.sh", f"echo ran >> {tmp_path}/runs")
    with small_disk(net.folder / "disk", 4) as resize_workers, small_disk("results", 4) as resize_users:
        server = net.start_server()
        net.start_worker("node", env={"_CONDOR_EXECUTE": str(net.folder / "disk"), "_CONDOR_DISK": "1000000"})
        ad = server.finish(
            TRANSFER
            + """transfer_input_files = input
            transfer_output_files = input
            transfer_output_remaps = "input = results/copy"
            request_disk = 20MB
            queue"""
        )
        for code, path, resize in (
            (13, f"{net.folder}/disk/", resize_workers),
            (12, f"{tmp_path}/results/copy", resize_users),
        ):
            assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (code, 28)
            assert path in ad["HoldReason"] and f"needs {size:,} bytes" in ad["HoldReason"]
            assert os.listdir("results") == []
            resize(8)
            server.run("release", ad["ClusterId"])
            (ad,) = server.settle(ad["ClusterId"])
        assert (ad["ExitCode"], Path("runs").read_text(), os.path.getsize("results/copy")) == (
            0,
            "ran\n",
            size,
        )


def test_a_disk_that_fills_up_in_mid_write_and_the_spools_reserve(tmp_path):
    def store(announced, size, in_spool):
        sink = Temporaries(WriteOutputs(1, "salt", in_spool=in_spool))
        with sink.file(File(os.fsencode(tmp_path / "disk/file"), 0o644, announced)) as writer:
            for _ in range(size // MB):
                writer.write(bytes(MB))
        sink.discard()

    with small_disk(tmp_path / "disk", 40):
        store(39 * MB, 39 * MB, in_spool=False)
        store(37 * MB, 37 * MB, in_spool=True)
        for *case, words in (
            (MB, 41 * MB, False, "No space left on device, and it needs"),
            (39 * MB, 0, True, "keeps for its queue"),
            (MB, 39 * MB, True, "keeps for its queue"),
        ):
            with pytest.raises(FileError, match=f"disk/file: .*{words}"):
                store(*case)
            assert os.listdir(tmp_path / "disk") == []
