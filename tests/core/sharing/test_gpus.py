"""A machine with unlike GPUs, on every path of the matchmaker."""

import random

import pytest

from kuntur.classad.engine import TextScope, quote
from kuntur.classad.frames import Evaluation
from kuntur.classad.limits import TEXT_LENGTH_MAX
from kuntur.core import analysis, gpus
from kuntur.protocol.link import Cause, Hello, Renew
from kuntur.protocol.resources import SURVEYING, pick_devices
from tests.core.bench import ids

A100 = {"Capability": "8.0", "GlobalMemoryMb": "40960", "DeviceName": '"A100"'}
L4 = {"Capability": "8.9", "GlobalMemoryMb": "23034", "DeviceName": '"L4"'}
T4 = {"Capability": "7.5", "GlobalMemoryMb": "15360", "DeviceName": '"T4"'}
MIXED = {"big": A100, "new": L4, "old": T4}
LARGE, MODERN = "GlobalMemoryMb > 30000", "Capability >= 8"


def join(pool, devices=MIXED, name="node", **attributes):
    ad = gpus.advertise(devices) | {"MachineResources": '"GPUs"', "AssignedGPUs": quote(",".join(devices))}
    return pool.join(name, cpus=8, memory=8192, custom=(("gpus", len(devices)),), **ad, **attributes)


def announce(pool, machine, devices):
    """A changed ad, on the link that is open."""
    ad, renewal = machine.ad | gpus.advertise(devices), Renew(0.0, list(machine.runs))
    pool._report(machine.link, Hello("node", machine.attempt + 1, "node", machine.capacity, ad, [], renewal))


def asking(terms, count=1):
    counted = "countMatches(MY.RequireGPUs,TARGET.AvailableGPUs) >= RequestGPUs"
    return {"RequestGPUs": count, "RequireGPUs": terms, "Requirements": counted}


def held(pool):
    return {f"{run.cluster}.{run.proc}": run.claim.assigned.get("GPUs") for run in pool.runs}


def test_a_job_gets_the_least_device_that_meets_its_terms_even_after_a_restart(department):
    pool = department()
    join(pool)
    pool.submit(3, **asking("Capability >= Least"), Least=8, Args='"$$(GPUs_DeviceName)"')
    assert held(pool) == {"1.0": "new", "1.1": "big"}
    assert pool.run_of("1.1").claim.attributes["Args"] == '"A100"'
    pool.restart()
    machine = join(pool)
    assert pool.obstacle("1.2").sentence == "is waiting for GPUs with Capability >= Least to come free"
    whole, *slots = machine.slot_ads(0)
    assert gpus.listing(["old"]).text == whole["AvailableGPUs"] and "GPUs_DeviceName" not in whole
    assert [slot["GPUs_DeviceName"] for slot in slots] == ['"L4"', '"A100"']
    pool.finish("1.1")
    assert held(pool) == {"1.0": "new", "1.2": "big"}


def test_terms_hold_though_requirements_do_not_mention_them(department):
    pool = department()
    join(pool)
    pool.join("counted", cpus=8, custom=(("gpus", 4),))
    pool.submit(2, RequestGPUs=1, RequireGPUs='Id == "big"')
    assert held(pool) == {"1.0": "big"}


def test_a_reservation_saves_only_the_devices_that_its_job_can_use(department):
    pool = department()
    join(pool)
    pool.submit(3, RequestGPUs=1)
    pool.submit(**asking(MODERN, 2))
    pool.submit(9, RequestGPUs=1)
    for job in ("1.1", "1.0", "3.0"):
        pool.finish(job)
    assert held(pool) == {"1.2": "big", "3.1": "old"}
    pool.finish("1.2")
    assert held(pool) == {"2.0": "big,new", "3.1": "old"}


def test_a_reservation_follows_a_change_of_the_devices(department):
    pool = department()
    machine = join(pool)
    pool.submit(3, RequestGPUs=1)
    pool.submit(**asking(MODERN, 2))
    pool.submit(9, RequestGPUs=1)
    pool.finish("1.1")
    announce(pool, machine, {"big": T4, "new": L4, "old": A100})
    pool.finish("1.2")
    assert held(pool) == {"1.0": "old", "3.0": "big"}
    pool.finish("1.0")
    assert held(pool) == {"2.0": "new,old", "3.0": "big"}


def test_a_worker_has_only_one_new_ad_taken_in_each_second(department):
    pool = department()
    machine = join(pool)
    for kind in (T4, L4):
        announce(pool, machine, dict.fromkeys(MIXED, kind))
    assert machine.ad["CUDADeviceName"] == '"T4"'
    pool.wait(2)
    announce(pool, machine, dict.fromkeys(MIXED, L4))
    assert machine.ad["CUDADeviceName"] == '"L4"'


def test_an_id_that_is_too_long_to_be_listed_is_no_device(department):
    pool = department()
    ids = quote("x" * (TEXT_LENGTH_MAX - 3))
    pool.join(custom=(("gpus", 1),), AssignedGPUs=ids)
    pool.submit(**asking(MODERN))
    assert pool.obstacle("1.0").sentence == "asks for a GPU, and no machine has one"


def test_more_devices_buy_an_ad_no_more_evaluations(department, monkeypatch):
    """Each one may take a second, if the ad is made to be slow."""
    pool, made, begin = department(), [], Evaluation.__init__
    monkeypatch.setattr(Evaluation, "__init__", lambda *given: made.append(begin(*given)))
    kinds = ({"Capability": "4 + 4", "DeviceName": 'strcat("A")'}, {"GlobalMemoryMb": "40000 + 0"})
    join(pool, {f"d{number}": kinds[number % 2] for number in range(128)})
    pool.submit(**asking(f"{MODERN} && {LARGE}"))
    assert "no one GPU meets all of that" in pool.obstacle("1.0").sentence
    assert len(made) < 128


def test_preemption_evicts_the_holder_of_the_device_that_is_wanted(department):
    pool = department("NEGOTIATOR_CONSIDER_PREEMPTION = true")
    join(pool, Rank="TARGET.Urgent ?: 0")
    pool.submit(**asking(LARGE))
    pool.submit(RequestGPUs=1)
    pool.submit(Urgent=1, **asking(LARGE))
    pool.wait(2)
    assert pool.stopping == [pool.run_of("1.0")] and "3.0" not in held(pool)
    pool.end(pool.run_of("1.0"), Cause.STOPPED)
    assert held(pool) == {"2.0": "old", "3.0": "big"}


def test_each_node_of_a_gang_leaves_the_later_ones_their_devices(department):
    pool = department()
    join(pool)
    pool.submit(
        3, JobUniverse=11, RequestGPUs=1, RequireGPUs=["true", MODERN, "Capability < 8 || Capability > 8.5"]
    )
    assert sorted(held(pool).values()) == ["big", "new", "old"]
    assert held(pool)["1.1"] != "old" and held(pool)["1.2"] != "big"
    pool.submit(JobUniverse=11, MinHosts=3, **asking(MODERN))
    assert pool.obstacle("2.0").sentence.endswith("even an empty pool has room for 2")


def test_a_device_stays_taken_while_its_run_may_be_alive(department):
    pool = department()
    machine = join(pool, {"only": T4})
    pool.submit(2, RequestGPUs=1)
    run = pool.run_of("1.0")
    for action in ("remove", "force_remove"):
        pool.act(action, ids("1.0"))
        pool.renew(machine)
        assert pool.runs == [run]
    pool.end(run, Cause.STOPPED)
    assert held(pool) == {"1.1": "only"}


@pytest.mark.parametrize(
    ("terms", "count", "sentence"),
    [
        (
            "GlobalMemoryMb > 1 && Capability >= Least",
            1,
            "with Capability >= Least, which no GPU meets "
            "(Least is 9.0; Capability is 7.5 at least and 8.9 at most)",
        ),
        ("Colour > 1", 1, "(none defines Colour)"),
        (MODERN, 3, "needs 3 GPUs with Capability >= 8, and no machine has more than 2 of those"),
        (f"Capability > 8 && {LARGE}", 1, "there are A100 (Capability 8.0, GlobalMemoryMb 40960), L4"),
    ],
)
def test_the_failing_term_and_the_best_on_offer_are_named(department, terms, count, sentence):
    pool = department()
    pool.join("plain")
    pool.submit(**asking(terms, count), Least="9.0")
    assert pool.obstacle("1.0").sentence == "asks for a GPU, and no machine has one"
    join(pool)
    assert sentence in pool.obstacle("1.0").sentence


def test_no_job_is_given_up_while_a_worker_is_still_looking(department):
    pool = department()
    pool.join(**{SURVEYING: "true"})
    pool.submit(RequestGPUs=1, Requirements="TARGET.GPUs >= 1")
    assert analysis.unmatched(pool.state, [1])[0] == 0
    pool.join()
    assert analysis.unmatched(pool.state, [1])[0] == 1


def test_a_want_gives_way_to_one_with_less_choice():
    assert pick_devices([(2, "abc"), (1, "ad"), (1, "d")], "abcd") == [["b", "c"], ["a"], ["d"]]
    assert pick_devices([(10**15, "ab")], "bc") == [["b"]]


@pytest.mark.parametrize("seed", range(3))
def test_at_random_no_device_is_shared_or_misgiven_and_every_job_runs(department, seed):
    pick, pool = random.Random(seed), department("PREEMPTION_REQUIREMENTS = true")
    machines = {"mixed": MIXED, "pair": {"x": T4, "y": A100}}
    allowed = {"true": {*MIXED, "x", "y"}, MODERN: {"big", "new", "y"}, LARGE: {"big", "y"}}
    terms_of = {}
    for cluster in range(1, 21):
        terms_of[cluster] = terms = pick.choice(list(allowed))
        gang = {"JobUniverse": 11, "MinHosts": 2} if cluster % 7 == 0 else {}
        pool.submit(
            1, pick.choice("ab"), **asking(terms, 1 if gang or terms == LARGE else pick.randint(1, 2)), **gang
        )
    for name, devices in machines.items():
        join(pool, devices, name)
    started = set()
    while pool.runs:
        given = [
            (run.cluster, device) for run in pool.runs for device in run.claim.assigned["GPUs"].split(",")
        ]
        assert (
            len({device for _, device in given})
            == len(given)
            == sum(r.allocation.amount("gpus") for r in pool.runs)
        )
        assert all(device in allowed[terms_of[cluster]] for cluster, device in given)
        started |= {cluster for cluster, _ in given}
        run = pick.choice(pool.stopping or pool.runs)
        pool.end(run, Cause.EXITED if run.stop_reason is None else Cause.STOPPED)
        pool.wait(1)
    assert started == set(terms_of)


def test_a_run_is_shown_whole_uuids():
    machine = TextScope(
        gpus.advertise({"GPU-0a": {"DeviceUuid": '"0a-1b"'}, "MIG-2": {"DeviceUuid": '"MIG-2"'}})
    )
    shown = gpus.environment(machine, ["GPU-0a", "MIG-2", "CUDA3"])
    assert shown[b"CUDA_VISIBLE_DEVICES"] == shown[b"NVIDIA_VISIBLE_DEVICES"] == b"GPU-0a-1b,MIG-2,3"
