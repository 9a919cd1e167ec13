"""The owner's keyboard and load. The machine may have a real owner, so no test expects it to be idle."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from kuntur.worker import senses
from kuntur.worker.keeper import processes
from kuntur.worker.presence import Load, Presence, Reading
from kuntur.worker.senses import IdleHint, Interrupts
from tests.support.pools import script, until, write


@contextmanager
def terminal(tag=None):
    """A `cat` with a terminal of its own. Gives its keyboard and its path."""
    keyboard, device = os.openpty()
    path = os.ttyname(device)
    limit = ["prlimit", f"--locks={tag or 'unlimited'}:"]
    reader = subprocess.Popen([*limit, "setsid", "--ctty", "cat"], stdin=device, stdout=subprocess.DEVNULL)
    try:
        until(lambda: processes.look_up(reader.pid).terminal, "the login")
        yield keyboard, path
    finally:
        reader.kill()
        reader.wait()
        os.close(keyboard)
        os.close(device)


def test_typing_at_a_login_counts_and_at_a_jobs_terminal_does_not(monkeypatch):
    with terminal() as (keyboard, owners), terminal(processes.tag_for(1, 1)) as (jobs_keyboard, jobs):
        ours = [os.path.basename(owners), os.path.basename(jobs)]
        monkeypatch.setattr(senses, "_list", lambda folder: ours if folder == "/dev/pts" else [])
        long_ago = time.time() - 5000
        for path in (owners, jobs):
            os.utime(path, (long_ago, long_ago))
        terminals, watcher = senses.Terminals(), Presence([])

        def type_at(keys, path):
            os.write(keys, b"hello\n")
            until(lambda: os.stat(path).st_atime > long_ago + 1, "the line to be read")

        type_at(jobs_keyboard, jobs)
        assert 5000 <= terminals.idle_seconds() < 6000
        type_at(keyboard, owners)
        assert terminals.idle_seconds() < 1000
        assert watcher.read(0, 0)["KeyboardIdle"] <= terminals.idle_seconds()


def test_a_console_device_counts_for_both_and_is_remembered(tmp_path):
    mouse = write(tmp_path / "mouse")
    watcher = Presence([str(mouse), "no-such-device"])
    os.utime(mouse, (time.time() + 100, 0))
    seen = watcher.read(0, 0)
    assert (seen["KeyboardIdle"], seen["ConsoleIdle"]) == (0, 0)
    mouse.unlink()
    assert watcher.read(0, 3)["ConsoleIdle"] <= 3


def test_only_input_interrupts_count(tmp_path, monkeypatch):
    def count(keys, disk, at):
        write(tmp_path / "table", f"  1: {keys} 0 IO-APIC 1-edge i8042\n 24: {disk} 0 PCI-MSI xhci_hcd\n")
        monkeypatch.setattr(time, "monotonic", lambda: at)

    count(9, 9, at=0)
    interrupts = Interrupts(str(tmp_path / "table"))
    count(9, 50, at=60)
    assert interrupts.idle_seconds() == 60
    count(11, 50, at=70)
    assert interrupts.idle_seconds() == 0


@pytest.mark.parametrize(("hint", "since"), [("no", 1), ("yes", 1), ("no", 0)])
def test_the_desktops_hint_counts_if_it_gives_one(tmp_path, monkeypatch, hint, since):
    script(tmp_path / "loginctl", f"echo IdleHint={hint}; echo IdleSinceHintMonotonic={since}")
    monkeypatch.setenv("PATH", str(tmp_path))
    watcher = IdleHint(str(write(tmp_path / "seat", "IS_SEAT0=1\nACTIVE=2\n")))
    began = time.monotonic()
    until(lambda: watcher.idle_seconds(0) and watcher._question is None, "the answer")
    idle = watcher.idle_seconds(0)
    assert (idle < began - 1, idle == float("inf")) == ((hint, since) == ("no", 1), not since)


@pytest.mark.parametrize("seed", range(20))
def test_jobs_that_are_measured_late_are_not_taken_for_the_owner(seed):
    """16 CPUs of jobs start at 10 s and are measured every 2 s. The owner uses one from 60 s to 90 s."""
    rng = random.Random(seed)
    phase = rng.choice([0, 1, rng.uniform(0, 2)])
    samples = [phase + 2 * beat + rng.uniform(-0.02, 0.02) for beat in range(-1, 70)]
    load = Load()
    for now in range(120):
        measured = max(at for at in samples if at <= now)
        busy = 16 * max(now - 10, 0) + min(max(now - 60, 0), 30)
        load.update(Reading(now, busy, 16 * max(measured - 10, 0)))
        if not (60 < now < 75 or 90 < now < 105):
            assert (load.others >= 0.5) == (60 < now <= 90), now


@pytest.mark.lab
def test_a_burner_is_the_owners_load_unless_it_is_a_job():
    burner = psutil.Popen([sys.executable, "-c", "while True: pass"])
    try:
        as_owner, as_job = Presence([]), Presence([])

        def is_told_apart():
            time.sleep(1)
            owner = as_owner.read(0, time.monotonic())
            job = as_job.read(sum(burner.cpu_times()[:2]), time.monotonic())
            return owner["CpuBusyTime"] and not owner["CondorLoadAvg"] and job["TotalCondorLoadAvg"] > 0.02

        until(is_told_apart, "the load")
    finally:
        burner.kill()
        burner.wait()
