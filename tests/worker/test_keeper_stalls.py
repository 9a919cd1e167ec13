"""Runs that hang in a file system."""

import asyncio
import os
import signal
import sys

import pytest

from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone, Launched, Terminate
from kuntur.worker.custody import sweep
from kuntur.worker.keeper import processes
from tests.support.keepers import Keeper
from tests.support.pools import script, until, write
from tests.support.sickfs import sick_file_system

pytestmark = pytest.mark.lab


@pytest.fixture
def fs(keeper, tmp_path):
    """Mounted after the keeper has started, and gone before it ends."""
    with sick_file_system(tmp_path) as sick:
        yield sick


def stalls(keeper, runs, condition=lambda stall: True):
    def probe():
        found = keeper.stalls()
        return found.keys() == set(runs) and all(map(condition, found.values())) and found

    return until(probe, "the stalls")


@pytest.mark.parametrize("illness", ["stall", "stop_server"])
def test_a_start_that_hangs_is_named_at_each_step_and_goes_on_afterwards(keeper, fs, tmp_path, illness):
    mount = bytes(fs.mount)
    write(fs.backing / "in")
    script(fs.backing / "program", "true")
    (fs.backing / "work").mkdir()
    os.mkfifo(tmp_path / "pipe")
    getattr(fs, illness)()
    steps = {
        "directory": b"/work",
        "stdin": b"/in",
        "stdout": b"/out",
        "stderr": b"/err",
        "path": b"/program",
    }
    for run, (step, name) in enumerate(steps.items(), 1):
        keeper.launch(run, **{step: mount + name})
    keeper.launch(6, stdin=b"pipe")
    assert keeper.run(7, "exit 7").exit == Exit(7)

    found = stalls(keeper, range(1, 7))
    expected = [(mount + name, mount) for name in steps.values()] + [(bytes(tmp_path / "pipe"),) * 2]
    assert [(found[run].path, found[run].below) for run in range(1, 7)] == expected
    assert not any(stall.doomed for stall in found.values())
    fs.recover()
    assert {keeper.wait(Gone, run).exit for run in range(1, 6)} == {Exit(0)}
    assert keeper.stalls().keys() == {6}


@pytest.mark.parametrize("illness", ["stall", "stop_server"])
def test_a_call_that_hangs_is_a_stall_and_other_waits_are_not(keeper, fs, tmp_path, illness):
    write(fs.backing / "data")
    os.mkfifo(tmp_path / "pipe")
    os.mkfifo(tmp_path / "gate")
    gate = "until [ -e go ]; do sleep 0.05; done"
    threaded = f"import os, threading; threading.Thread(target=os.stat, args=['{fs.mount}/seen']).start()"
    keeper.launch(1, f"exec 3>> {fs.mount}/data; echo ready; read line < gate; echo x >&3")
    keeper.launch(5, f"exec 3>> {fs.mount}/closed; echo ready; {gate}; sleep 0")
    keeper.launch(2, f"{gate}; (setsid cat sick/mount/data &); sleep 600")
    keeper.launch(3, f"""{gate}; '{sys.executable}' -S -c "{threaded}" """)
    keeper.launch(4, "cat pipe & sleep 600 | cat & flock lock sleep 600 & flock lock sleep 600")
    until(lambda: keeper.output(1) and keeper.output(5), "the open file")
    getattr(fs, illness)()
    write(tmp_path / "go")
    (tmp_path / "gate").write_text("\n")

    found = stalls(keeper, [1, 2, 3, 5])
    assert [found[run].path for run in (1, 2, 3, 5)] == [
        bytes(fs.mount / name) for name in ("data", "data", "seen", "closed")
    ]
    assert {(stall.below, stall.seconds >= 10, stall.doomed) for stall in found.values()} == {
        (bytes(fs.mount), True, False)
    }
    for run in (1, 2):
        keeper.wire.send(Terminate(run, signal.SIGKILL, 0))
    if illness == "stall":
        stalls(keeper, [1, 2, 3, 5], lambda stall: stall.doomed == (stall.run < 3) and stall.seconds >= 10)
        assert not keeper.seen(Gone, 1) and not keeper.seen(Gone, 2)
    else:
        keeper.wait(Gone, 2)
    fs.recover()
    assert [keeper.wait(Gone, run).interrupted for run in (1, 2, 3, 5)] == [True, True, False, False]
    assert not keeper.stalls()


def test_processes_that_cannot_die_are_doomed_and_do_not_hold_up_a_successor(tmp_path):
    keeper = Keeper(tmp_path)
    with sick_file_system(tmp_path) as fs:
        fs.stall()
        keeper.launch(1, directory=bytes(fs.mount))
        keeper.launch(2, f"cat {fs.mount}/data", limit=100)
        keeper.wait(Launched, 2)
        until(lambda: len(fs.stalled_calls()) == 2, "the calls")
        for run in (1, 2):
            keeper.wire.send(Terminate(run, signal.SIGKILL, 0))
        stalls(keeper, [1, 2], lambda stall: stall.doomed and stall.below == bytes(fs.mount))

        keeper.process.kill()
        keeper.process.wait()
        with pytest.raises(OSError, match="closed"):
            keeper.wait(Gone, 1)
        asyncio.run(asyncio.wait_for(sweep(keeper.key), 60))
        assert processes.kill_tagged(keeper.key)
        fs.recover()
        until(lambda: not processes.kill_tagged(keeper.key), "them to die")
    keeper.wire.close()
