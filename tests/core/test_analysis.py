import pytest

from kuntur.core import analysis
from tests.core.bench import ids


def analyses(bench, cluster):
    found = bench.found(ids(str(cluster)))
    return [each for job, ranges in found for each in analysis.analyse(bench.state, job, ranges, 10)]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"RequestMemory": 900 << 20}, ["900 TB of memory", "the largest of 2 machines has 2 GB"]),
        ({"RequestMemory": 2049}, ["2049 MB of memory", "has 2048 MB"]),
        ({"RequestCpus": "4 * 4"}, ["16 CPUs", "has 8"]),
        ({"Requirements": 'true && TARGET.Site == "c"'}, ['requires TARGET.Site == "c"', '"a" or "b"']),
        ({"Requirements": "Speed > 99"}, ["Speed is 9 at least and 10 at most"]),
        ({"Requirements": "TARGET.HasTape"}, ["none defines HasTape"]),
        ({"RequestCpus": 8, "RequestMemory": 2048}, ["no one machine meets together"]),
        ({"Rude": "true"}, ["START"]),
    ],
)
def test_the_obstacle_is_named(bench, job, words):
    bench.join("wide", cpus=8, memory=1024, Site='"a"', Speed=9, Start="Rude =!= true")
    bench.join("deep", cpus=1, memory=2048, Site='"b"', Speed=10, Start="Rude =!= true")
    cluster = bench.submit(3, **job)
    (found,) = analyses(bench, cluster)
    assert (found.count, found.machines, found.able) == (3, 2, 0)
    assert [word for word in words if word not in found.obstacle] == []
    assert analysis.unmatched(bench.state, [cluster]) == (3, f"job 1.0 {found.obstacle}")


def test_drained_machines_are_named(bench):
    bench.join("small")
    bench.join("large", cpus=4).draining = True
    (found,) = analyses(bench, bench.submit(RequestCpus=2))
    assert found.able == 0
    assert "drained or shutting down (large)" in found.obstacle


@pytest.mark.parametrize(("cpus", "words"), [(1, "waiting for a CPU"), (4, "unused CPU is 512 MB")])
def test_a_job_that_only_has_to_wait_is_told_what_for(bench, cpus, words):
    bench.join(cpus=cpus, disk=1536 << 10)
    running, idle = analyses(bench, bench.submit(2, RequestDisk=1 << 20))
    assert (running.obstacle, idle.able) == ("", 1)
    assert words in idle.obstacle


def test_the_count_follows_the_machines_that_come_and_go(bench):
    bench.submit(4, RequestCpus=[1, 2])
    assert analysis.unmatched(bench.state, [1]) == (
        4,
        "job 1.0 has no machine to run on: no worker is connected",
    )
    bench.join("small")
    assert analysis.unmatched(bench.state, [1])[0] == 2
    large = bench.join("large", cpus=2)
    assert analysis.unmatched(bench.state, [1]) == (0, "")
    bench.leave(large)
    assert analysis.unmatched(bench.state, [1])[0] == 1


def test_polling_gets_through_more_groups_than_one_answer_may_try(bench, monkeypatch):
    monkeypatch.setattr(analysis, "PAIRS_MAX", 4)
    bench.join()
    bench.submit(10, Requirements="ProcId < 0")
    assert [analysis.unmatched(bench.state, [1])[0] for _ in range(4)] == [4, 8, 10, 10]
