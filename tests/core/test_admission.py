import pytest

from kuntur.errors import KunturError
from kuntur.protocol.api import Selection, Submit
from kuntur.protocol.jobs import PROC_MARK, ClusterSpec, Column, JobBlock

ONE = [JobBlock(0, 1)]


def test_a_submission_sent_again_queues_nothing_more(bench):
    key, cluster = bench.reserve()
    request = Submit(key, [ClusterSpec(cluster, {}, [JobBlock(0, 3)])])
    bench.send(request)
    bench.send(request)
    bench.restart()
    bench.send(request)
    assert bench.act("remove", Selection()).done == 3
    bench.send(request)
    assert bench.ads(Selection()) == []


@pytest.mark.parametrize(
    ("ad", "blocks", "words"),
    [
        ({}, [], "no jobs"),
        ({}, [JobBlock(1, 1)], "malformed block"),
        ({}, [JobBlock(0, 2), JobBlock(1, 2)], "malformed block"),
        ({}, [JobBlock(0, -1)], "malformed block"),
        ({}, [JobBlock(0, 1, repeat=0)], "malformed block"),
        ({}, [JobBlock(0, 1, columns={"A": Column([])})], "malformed block"),
        ({}, [JobBlock(0, 1, columns={"A": Column(["1"], 0)})], "malformed block"),
        ({}, [JobBlock(0, 10**7 + 1)], "at most"),
        ({"two words": "1"}, ONE, "name of an attribute"),
        ({"A": "1 +"}, ONE, "not a ClassAd expression"),
        ({}, [JobBlock(0, 2, columns={"A": Column(["1", "("])})], "not a ClassAd expression"),
        ({"JobUniverse": "9"}, ONE, "grid universe"),
    ],
)
def test_a_malformed_cluster_is_refused_with_the_rest_of_its_submission(bench, ad, blocks, words):
    key, cluster = bench.reserve()
    bench.state.reservations["ana", key].clusters.append(cluster + 1)
    good = ClusterSpec(cluster, {}, ONE)
    with pytest.raises(KunturError, match=words):
        bench.send(Submit(key, [good, ClusterSpec(cluster + 1, ad, blocks)]))
    assert bench.ads(Selection()) == []
    bench.send(Submit(key, [good]))
    assert len(bench.ads(Selection())) == 1


@pytest.mark.parametrize(("numbers", "owner"), [([1, 1], "ana"), ([1, 2], "ana"), ([1], "bo")])
def test_cluster_numbers_must_be_the_callers_own_and_used_once(bench, numbers, owner):
    key, _ = bench.reserve()
    with pytest.raises(KunturError, match=r"twice|not reserved"):
        bench.send(Submit(key, [ClusterSpec(number, {}, ONE) for number in numbers]), owner)
    assert bench.ads(Selection()) == []


def test_a_column_that_parses_for_only_some_procs_is_an_error_for_the_others(bench):
    bench.submit(2, Requirements=[f'"\\{PROC_MARK}" != ""'])
    bench.restart()
    bench.join()
    assert bench.finish_all() == ["1.1"]


def test_an_ad_has_each_attribute_once_whatever_its_spellings(bench):
    bench.submit_blocks({"Size": "1", "owner": '"bo"'}, [JobBlock(0, 1, ad={"SIZE": "2"})])
    job, _ = next(bench.found(Selection()))
    assert {k: v for k, v in job.ad().items() if k.lower() in ("size", "owner")} == {
        "SIZE": "2",
        "Owner": '"ana"',
    }
