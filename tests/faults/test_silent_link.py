"""A network that drops every packet in the middle of a transfer, and has forgotten the connection after."""

import os
from pathlib import Path

import pytest

from tests.faults.waiting import eventually
from tests.support.pools import script

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(600)]

LOSSY = """
table ip lossy {
    set old { type inet_service; flags dynamic; }
    chain output {
        type filter hook output priority 0;
        meta l4proto tcp add @old { tcp sport }
    }
    chain input {
        type filter hook input priority 1;
        quota over 10 mbytes drop
    }
}
"""
HEALED = """
flush table ip lossy
add rule ip lossy input tcp dport @old drop
"""


def test_a_transfer_goes_on_as_soon_as_the_workers_link_is_back(lab):
    machine = lab.add_machine("a")
    Path("big").write_bytes(data := os.urandom(30 << 20))
    script("work.sh", "cp big result")
    machine.host.run("nft", "--file", "-", stdin=LOSSY)
    cluster = lab.server.submit("""
        executable = work.sh
        transfer_input_files = big
        should_transfer_files = YES
        queue
    """)
    eventually(lambda: "Trying again" in machine.daemon.said(), "the worker to give its link up")
    assert not Path("result").exists()
    machine.host.run("nft", "--file", "-", stdin=HEALED)
    eventually(Path("result").exists, "the result", deadline=300)
    assert (lab.server.settle(cluster)[0]["NumJobStarts"], Path("result").read_bytes()) == (1, data)
    assert "the connection was silent" not in machine.daemon.said()
