"""Shares converge on their targets, with jobs of mixed lengths and sizes and machines that come and go."""

import pytest

from kuntur.core import userprio
from kuntur.protocol.shares import EditShare
from tests.core.sharing.department import Simulation

GROUPS = "GROUP_NAMES = bio, phys, phys.hep, phys.astro; "
DYNAMIC = GROUPS + (
    "GROUP_QUOTA_DYNAMIC_bio = 0.4; GROUP_QUOTA_DYNAMIC_phys = 0.6; "
    "GROUP_QUOTA_DYNAMIC_phys.hep = 0.75; GROUP_QUOTA_DYNAMIC_phys.astro = 0.25; "
)
# Each submitter's CPUs a job, mean seconds a job, priority factor and target, as a fraction of 120 CPUs.
SCENARIOS = {
    "equals": (
        "",
        {"a": (1, 300, 1000, 1 / 3), "b": (4, 1800, 1000, 1 / 3), "c": ([1, 2], 900, 1000, 1 / 3)},
    ),
    # Real priority follows use, so use that is inverse to factor times use is inverse to the factor's root.
    "factors": ("", {"a": (1, 900, 1000, 6 / 11), "b": (2, 300, 4000, 3 / 11), "c": (4, 900, 9000, 2 / 11)}),
    "quotas": (
        DYNAMIC,
        {
            "bio.a": (4, 900, 1000, 0.4),
            "phys.hep.b": (1, 600, 1000, 0.45),
            "phys.astro.c": (2, 300, 1000, 0.15),
        },
    ),
    "no surplus": (
        GROUPS + "GROUP_QUOTA_bio = 48; GROUP_QUOTA_phys = 24",
        {"bio.a": (1, 600, 1000, 0.2), "bio.b": (2, 900, 1000, 0.2), "phys.c": ([1, 2], 600, 1000, 0.2)},
    ),
    "surplus stays in the family": (
        DYNAMIC + "GROUP_ACCEPT_SURPLUS = true",
        {"bio.a": (1, 600, 1000, 0.4), "phys.astro.c": (4, 900, 1000, 0.6)},
    ),
    "surplus goes by quota": (
        "GROUP_NAMES = a, b, idle; GROUP_QUOTA_a = 40; GROUP_QUOTA_b = 20; GROUP_QUOTA_idle = 60; "
        "GROUP_ACCEPT_SURPLUS = true",
        {"a.x": (2, 900, 1000, 2 / 3), "b.y": (1, 300, 1000, 1 / 3)},
    ),
}


def simulate(folder, scenario, seed, hours):
    config, submitters = SCENARIOS[scenario]
    pool = Simulation(folder, config, seed)
    for name, (cpus, seconds, factor, _) in submitters.items():
        userprio.edit(pool.state, EditShare("setfactor", name, factor))
        pool.flood(name, cpus, seconds)
    pool.go(hours / 2)
    return pool.go(hours), {name: row[3] for name, row in submitters.items()}


@pytest.mark.lab
@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_shares_come_within_a_twentieth_of_their_targets(tmp_path, scenario, seed):
    shares, targets = simulate(tmp_path, scenario, seed, hours=8)
    assert shares == pytest.approx(targets, rel=0.05)


def test_quotas_are_met_within_hours(tmp_path):
    shares, targets = simulate(tmp_path, "quotas", 0, hours=2)
    assert shares == pytest.approx(targets, rel=0.05)


@pytest.mark.lab
def test_a_newcomer_gets_more_than_a_heavy_user_until_they_are_even(tmp_path):
    pool = Simulation(tmp_path, "", 0, sizes=(8, 8, 8))
    pool.flood("old")
    pool.go(2)
    pool.flood("new")
    assert pool.go(0.5)["new"] > 0.6
    pool.go(2)
    assert pool.go(2) == pytest.approx({"old": 0.5, "new": 0.5}, rel=0.05)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("config", "names"),
    [("", "abc"), (DYNAMIC + "GROUP_ACCEPT_SURPLUS = true", ("bio.a", "phys.hep.b", "phys.astro.c"))],
)
def test_preemption_settles_the_shares_and_then_stops(tmp_path, config, names):
    pool = Simulation(tmp_path, f"PREEMPTION_REQUIREMENTS = true; {config}", 0, sizes=(8,) * 5)
    pool._replace_a_machine = lambda: None
    pool.flood(names[0], 1, 1e9)
    pool.go(1)
    pool.flood(names[1], 2, 1e9)
    pool.flood(names[2], 1, 1e9)
    pool.go(4)
    assert 0 < pool.preemptions < 80
    shares = pool.go(2)
    targets = (0.4, 0.45, 0.15) if config else (1 / 3,) * 3
    assert pool.preemptions == 0
    assert [shares[name] for name in names] == pytest.approx(targets, abs=0.05)
