"""What needs no pool, compared with the real `htcondor2`."""

import pickle
from enum import Enum
from pathlib import Path

import htcondor2
import pytest

import kuntur.htcondor as htcondor
from kuntur.protocol import joblog
from tests.joblog.test_render import READ_BY_HTCONDOR, REFERENCE_EVENTS, text_of

REFERENCE = Path(__file__).parents[1] / "joblog" / "reference"


def seen(module, path):
    def plain(value):
        return (
            {name: plain(value[name]) for name in value} if hasattr(value, "keys") else (type(value), value)
        )

    events = module.JobEventLog(str(path)).events(stop_after=0)
    return [(event.type.name, event.cluster, event.proc, event.timestamp, plain(event)) for event in events]


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("*.txt")), ids=lambda path: path.name)
def test_htcondors_own_logs_give_the_same_events(path):
    assert seen(htcondor, path) == seen(htcondor2, path) != []


def test_every_event_that_we_write_gives_the_same_keys(tmp_path):
    events = [row[0] for row in READ_BY_HTCONDOR] + [row[2] for row in REFERENCE_EVENTS]
    # HTCondor cuts a long remark short.
    (path := tmp_path / "log").write_bytes(b"".join(map(text_of, events)).replace(b"x" * 1000, b"x"))
    for ours, theirs in zip(seen(htcondor, path), seen(htcondor2, path), strict=True):
        assert ours == theirs


def test_a_log_is_taken_up_where_it_was_left_even_by_a_copy(tmp_path):
    first, second = (text_of(joblog.JobReleased(reason)) for reason in ("first", "second"))
    (path := tmp_path / "log").write_bytes(first + second[:30])
    with htcondor.JobEventLog(path) as log:
        assert [event["reason"] for event in log.events(stop_after=0)] == ["first"]
        path.write_bytes(first + second)
        for reader in (pickle.loads(pickle.dumps(log)), log):
            assert [event["Reason"] for event in reader.events(stop_after=0)] == ["second"]
    with pytest.raises(htcondor.HTCondorException, match="No such file"):
        htcondor.JobEventLog(tmp_path / "none")


def test_the_enums_have_htcondors_numbers():
    enums = [name for name in htcondor.__all__ if isinstance(getattr(htcondor, name), type(Enum))]
    assert len(enums) > 8
    for name in enums:
        assert dict(getattr(htcondor, name).__members__) == dict(getattr(htcondor2, name).__members__)


@pytest.mark.parametrize(
    "given",
    [
        'a = 1\n+Foo = "x"\nB=$(a) 2\na = $(a) 3\n# c\nif true\nz=$(Cluster).$(Process)\nendif\nqueue 2',
        "a = 1\nqueue 2 x,y from (\n1 2\n3 4 5\n)\n",
        "a = \nqueue in a b",
        "a = b",
        {"a": True, "B": " x ", "+c": 1.5, "d": Path("/p")},
    ],
)
def test_a_description_reads_the_same(given):
    def view(module):
        description = module.Submit(given, extra="$(a)")
        description["A"] = "new"
        expanded = [description.expand(name) for name in description]
        return dict(description), expanded, description.getQArgs(), list(description.itemdata() or ())

    assert view(htcondor) == view(htcondor2)
    assert str(htcondor.Submit(str(htcondor.Submit(given)))) == str(htcondor.Submit(given))


@pytest.mark.parametrize(
    ("given", "error"),
    [("foo bar", ValueError), ({"queue": "1"}, ValueError), ({"a": None}, TypeError), (3, TypeError)],
)
def test_a_bad_description_raises_the_same(given, error):
    for module in (htcondor, htcondor2):
        with pytest.raises(error):
            module.Submit(given)


def test_what_is_not_offered_says_so():
    for owner, name in (
        (htcondor, "Credd"),
        (htcondor.Submit(), "jobs"),
        (htcondor.Collector(), "advertise"),
    ):
        with pytest.raises(AttributeError, match=f"does not offer .*{name}"):
            getattr(owner, name)
    with pytest.raises(htcondor.HTCondorIOError, match="kuntur up"):
        htcondor.Schedd()
