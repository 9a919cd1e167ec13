"""Machines that fail every job."""

import random

import pytest

from kuntur.core.drain import drain_machine
from kuntur.protocol.link import Cause, Hold


def work(stage, rounds, fails):
    for _ in range(rounds):
        for run in stage.runs:
            stage.exit(run, int(fails(run)))


def test_a_black_hole_is_set_aside_and_tried_again_less_and_less(stage):
    bad = stage.join("bad")
    stage.join("good")
    stage.submit(1000)
    work(stage, 30, lambda run: run.host.name == "bad")
    assert "while their like work on other machines" in bad.set_aside
    assert stage.state.queue.failures[1] <= 8
    for seconds in (30, 60):
        stage.wait(seconds - 5, step=5)
        assert not bad.runs
        stage.wait(5, step=5)
        stage.exit(*bad.runs.values(), 1)
    drain_machine(stage.state, bad, cancel=True)
    stage.settle()

    assert bad.runs


def test_long_jobs_elsewhere_are_evidence_too(stage):
    bad = stage.join("bad")
    good = stage.join("good", cpus=8)
    stage.submit(1000)
    for run in good.runs.values():
        stage.execute(run)
    stage.wait(15, step=5)
    for _ in range(7):
        for run in list(bad.runs.values()):
            stage.exit(run, 1)

    assert bad.set_aside


@pytest.mark.parametrize("kind", ["all", "half", "later"])
def test_jobs_that_fail_everywhere_set_no_machine_aside(stage, kind):
    chance = random.Random(1)
    machines = [stage.join(name) for name in "abc"]
    stage.submit(1000)
    fails = {
        "all": lambda run: True,
        "half": lambda run: chance.random() < 0.5,
        "later": lambda run: run.proc > 90,
    }
    work(stage, 60, fails[kind])

    assert [machine.set_aside for machine in machines] == [""] * 3


def test_a_machine_that_takes_the_blame_holds_no_job(stage):
    machine = stage.join()
    stage.submit(2)
    stage.fail(stage.runs[0], Cause.MACHINE_FAULT, Hold("Cannot fork", 6))

    assert (stage.values("1", "JobStatus"), machine.set_aside) == (
        [1, 1],
        "it could not start a job: Cannot fork",
    )
