import os
import socket
import subprocess
import sys
import time

import pytest

from kuntur.courier.fences import Fences
from kuntur.courier.sickness import Sickness, Stuck
from kuntur.protocol.transfer import Hang, Health, Purpose
from kuntur.system import mounts
from kuntur.system.wire import Broken
from kuntur.transfer.calls import Call
from kuntur.transfer.lanes import LaneKey
from kuntur.transfer.pipe import Pipe

NFS = LaneKey(None, "", b"/nfs")


def gate(owner, path, mount):
    return b"/home/link" if path.startswith(b"/home/link/") else mount


def listed(sickness, health=None):
    stalls = sickness.stalls({} if health is None else {NFS: health})
    return {(stall.path, stall.below, stall.run) for stall in stalls.get("ana", ())}


def hang(path, run=0):
    return Hang(path, time.monotonic(), Purpose("ana", run))


def test_one_path_that_hangs_keeps_out_only_what_is_below_it():
    sickness = Sickness(gate)
    assert listed(sickness, Health([hang(b"/nfs/tape/", 1)])) == {(b"/nfs/tape/", b"/nfs/tape", 1)}
    sickness.check(NFS, Purpose("ana", 2), [b"/nfs/tapes", b"/nfs"])
    with pytest.raises(Stuck):
        sickness.check(NFS, Purpose("ana", 3), [b"/nfs/other", b"/nfs/tape/file"])
    assert (b"/nfs/tape/file", b"/nfs/tape", 3) in listed(sickness)
    assert listed(sickness, Health()) == set()
    sickness.check(NFS, Purpose("ana", 3), [b"/nfs/tape/file"])


def test_a_stuck_mount_is_listed_once_and_so_is_each_link_to_it():
    sickness = Sickness(gate)
    listed(sickness, Health([hang(b"/nfs/%d.log" % number) for number in range(100)], is_stuck=True))
    for path in (b"/nfs/new.log", b"/home/link/1.log", b"/home/link/2.log"):
        with pytest.raises(Stuck):
            sickness.check(NFS, Purpose("ana"), [path])
    sickness.check(LaneKey(None, "", b"/home"), Purpose("ana"), [b"/home/job.log"])
    assert sorted(below for _, below, _ in listed(sickness)) == [b"/home/link", b"/nfs"]


@pytest.mark.parametrize(
    ("path", "link"),
    [("data/x/y", "data"), ("a/b/x", "a/b"), ("file", "file"), ("a/x", None), ("loop/x", None)],
)
def test_the_link_that_leads_to_a_server_is_found(tmp_path, monkeypatch, path, link):
    table = b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:2 / %s/nfs rw - nfs server:/ rw\n" % bytes(tmp_path)
    monkeypatch.setattr(mounts, "read_table", lambda process="self": table)
    (tmp_path / "real").mkdir()
    links = {"data": "nfs/data", "a": "real", "real/b": "../data", "file": "data/file", "loop": "loop"}
    for name, target in links.items():
        os.symlink(target, tmp_path / name)
    way = mounts.follow_to_server(written := bytes(tmp_path / path), mounts.Table())
    assert (way and way.gate(written)) == (link and bytes(tmp_path / link))


HOLDER = """
import socket, sys
from kuntur.courier.fences import Call, Fences, Pipe
ends = socket.socketpair()
with Fences(sys.argv[1]).around(b"job.log", Call(None), Pipe(ends[0])):
    print(flush=True)
    sys.stdin.read()
"""


def test_an_older_lane_keeps_out_only_the_writers_of_its_own_log(tmp_path):
    path, call = str(tmp_path / "fences"), Call(Purpose("ana"))
    ours, theirs = socket.socketpair()
    argv = [sys.executable, "-c", HOLDER, path]
    with Pipe(ours) as front, subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as older:
        older.stdout.readline()
        fences = Fences(path)
        with theirs, fences.around(b"other.log", call, front):
            assert not call.is_fenced
        with pytest.raises(Broken), fences.around(b"job.log", call, front):
            pass
        assert call.is_fenced
