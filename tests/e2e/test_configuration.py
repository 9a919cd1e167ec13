"""Knobs: warnings about them, reading them, and changing them in a running pool."""

import pytest

from kuntur.settings import load_settings
from kuntur.system.home import Home
from tests.support.pools import personal_pool, script, until, write


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("NUM_CPU = 3", "there is no knob NUM_CPU. Did you mean NUM_CPUS?"),
        ("SYSTEM_PERIODIC_HLD = true", "Did you mean SYSTEM_PERIODIC_HOLD?"),
        ("Colour = blue", "there is no knob Colour, and nothing uses it as a macro."),
        ("NEGOTIATOR_INTERVAL = 5", "HTCondor knob that has no meaning in Kuntur: there are no cycles"),
        ("SEC_DEFAULT_AUTHENTICATION = REQUIRED", "invites and tokens"),
        ("MAX_HISTORY_LOG = 5", "KUNTUR_HISTORY_DAYS"),
        ("SLOT_TYPE_1 = cpus=1", "one partitionable slot"),
        ("SLOT_WEIGHT = Memory", "as much as its CPUs"),
        ("GROUP_QUOTA_bio = 5", "GROUP_NAMES lists no such group"),
        ("Half = 2\nNUM_CPUS = $(Half) * 2\nLOCAL_CONFIG_FILE = /dev/null", None),
    ],
)
def test_a_knob_that_does_nothing_is_warned_of(tmp_path, text, words):
    warnings = load_settings(Home(str(tmp_path)), str(write(tmp_path / "file", text))).warnings

    assert [f"{tmp_path}/file:1: " in warning and words in warning for warning in warnings] == [True] * bool(
        words
    )


def test_a_running_pool_takes_a_new_configuration_and_refuses_a_bad_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write(tmp_path / "config", "Seats = 1\nMATLAB_LIMIT = $(Seats)\n")
    script("wait.sh", f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    with personal_pool("--config", config) as pool:
        cluster = pool.submit("executable = wait.sh\nconcurrency_limits = matlab\nqueue 2")
        until(lambda: pool.client.progress([cluster]).queued == {1: 1, 2: 1}, "one job to run")
        assert "first in line for limit `matlab` (1 of 1 in use)" in pool.run("why", f"{cluster}.1").stdout

        write(config, "MATLAB_LIMIT = 5\nSYSTEM_PERIODIC_HOLD = 1 +\n")
        assert (
            f"{config}:2: SYSTEM_PERIODIC_HOLD is not an expression"
            in pool.run("reconfig", check=False).stderr
        )
        shown = pool.run("config_val", "matlab_limit", "Nothing", check=False)
        assert (shown.stdout, shown.stderr, shown.returncode) == ("1\n", "Not defined: Nothing\n", 1)

        write(config, 'MATLAB_LIMIT = 2\nRoom = "attic"\nSTARTD_ATTRS = Room\nUID_DOMAIN = elsewhere\n')
        assert "UID_DOMAIN takes effect when" in pool.run("reconfig").stderr
        until(lambda: pool.client.progress([cluster]).queued == {2: 2}, "both jobs to run")
        until(lambda: pool.client.machines('Room == "attic"'), "the machine's new ad")
        write("go")
        assert [(ad["ExitCode"], ad["NumJobStarts"]) for ad in pool.settle(cluster)] == [(0, 1)] * 2
