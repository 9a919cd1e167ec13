"""Parallel jobs on several hosts: losing a node, and large results from every node."""

import os
import re
from pathlib import Path

import pytest

from tests.faults.waiting import eventually
from tests.support.pools import processes_with, script, write

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]

MEGABYTES = int(os.environ.get("TRANSFER_MB", "200"))
HEAD = "universe = parallel\nexecutable = node.sh\nshould_transfer_files = YES\nmachine_count = 2\n"


def test_losing_a_node_fences_all_and_the_gang_resumes_from_its_checkpoints(lab):
    first, second = (lab.add_machine(name) for name in ("a", "b"))
    beats = write(lab.shared / "beats", mode=0o666)
    script(
        "node.sh",
        f"""
        [ -e state ] || {{ echo "saved by $_CONDOR_PROCNO" > state; exit 85; }}
        start=${{_CONDOR_REMOTE_SPOOL_DIR##*-}}
        until [ -e "$1/go" ]; do echo "$start $_CONDOR_PROCNO" >> {beats}; sleep 0.2; done
        echo "$(cat state), $(grep -c '^NumCkpts = 2' .job.ad) resumed"
        """,
    )
    lines = f"arguments = {lab.shared}\ncheckpoint_exit_code = 85\njob_lease_duration = 20\n"
    lines += "output = out.$(NODE)\n"
    cluster = lab.server.submit(HEAD + lines + '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nqueue')
    eventually(lambda: lab.server.ads("q", cluster)[0]["NumCkpts"] == 2, "both nodes' checkpoints")
    hosts = lab.server.ads("q", cluster)[0]["RemoteHosts"].split(",")
    victim = second if hosts[1].endswith("@b") else first
    lab.add_machine("spare")
    victim.suffer("cut")
    eventually(lambda: {"3 0", "3 1"} <= set(beats.read_text().splitlines()), "the second start")
    lab.let_finish()

    (ad,) = lab.server.settle(cluster)
    starts = [line.split()[0] for line in beats.read_text().splitlines()]
    assert starts == sorted(starts), "a node of the first start outlived the beginning of the second"
    assert (ad["ExitCode"], ad["NumJobStarts"], "FailedNodes" in ad) == (0, 2, False)
    assert [Path(f"out.{node}").read_text() for node in (0, 1)] == [
        f"saved by {node}, 1 resumed\n" for node in (0, 1)
    ]
    assert re.search("Node 1 on . was lost with its machine: the job's lease", Path("job.log").read_text())
    assert len(lab.as_htcondor_reads("015")) == 4
    assert processes_with(str(lab.shared)) == []


def test_large_results_from_every_node_take_turns_and_disturb_nobody(net):
    config = write(net.folder / "config", "MAX_CONCURRENT_DOWNLOADS = 1\n")
    server = net.start_server("--config", config)
    net.start_worker("a", cpus=3)
    script("node.sh", f"head -c {MEGABYTES}M /dev/urandom > big.$_CONDOR_PROCNO; cksum big.*")
    policy = '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
    cluster = server.submit(HEAD + policy + "output = sum.$(NODE)\nqueue")
    short = server.submit("executable = /bin/true\nshould_transfer_files = YES\nlog = short.log\nqueue 100")
    eventually(lambda: not server.client.progress([cluster], 1).queued, "the results", 300)

    assert {(ad["ExitCode"], ad["NumJobStarts"]) for ad in server.settle(short) + server.settle(cluster)} == {
        (0, 1)
    }
    for node in (0, 1):
        assert os.popen(f"cksum big.{node}").read() == Path(f"sum.{node}").read_text()
        os.unlink(f"big.{node}")
