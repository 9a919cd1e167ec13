import re
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuntur.joblog import reader
from kuntur.joblog.reader import EventParser, LogReader

LIFECYCLE = (Path(__file__).parent / "reference" / "lifecycle.txt").read_bytes()


def event(cluster, code=0, time="2026-12-25 10:25:20"):
    return f"{code:03} ({cluster:03}.000.000) {time} Something happened.\n\tIn detail.\n...\n".encode()


def clusters(log):
    return [event.cluster for events in iter(log.read, []) for event in events]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def in_pieces(data, cuts):
    parser = EventParser()
    ends = [0, *sorted(cuts), len(data)]
    return [event for start, stop in pairwise(ends) for event in parser.feed(data[start:stop])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.log"


@pytest.fixture
def log(path):
    path.touch()
    with closing(LogReader(str(path))) as log:
        yield log


def test_a_real_log_is_read_whole():
    events = EventParser().feed(LIFECYCLE)
    assert "".join(event.text + "...\n" for event in events).encode() == LIFECYCLE
    assert [event.code for event in events] == [
        int(code) for code in re.findall(rb"(?m)^(\d+) \(", LIFECYCLE)
    ]
    assert events[-1][:4] == (5, 8, 0, 0)
    assert events[-1].headline == "Job terminated."


def test_a_byte_at_a_time():
    assert in_pieces(LIFECYCLE, range(len(LIFECYCLE))) == EventParser().feed(LIFECYCLE)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2026-12-25 10:25:20", datetime(2026, 12, 25, 10, 25, 20)),
        ("12/25 10:25:20", datetime(2019, 12, 25, 10, 25, 20)),
        ("2026-12-25T10:25:20.250Z", datetime(2026, 12, 25, 10, 25, 20, 250000, UTC)),
    ],
)
def test_each_form_of_date(written, meant):
    (parsed,) = EventParser().feed(event(1, time=written))
    assert parsed.time(year=2019) == meant


def test_a_clusters_event_and_windows_line_ends():
    (parsed,) = EventParser().feed(b"035 (004.-01.000) 2026-12-25 10:25:42 Cluster submitted\r\n...\r\n")
    assert (parsed.proc, parsed.headline) == (-1, "Cluster submitted")


def test_a_torn_last_event_waits_for_its_end(path, log):
    path.write_bytes(event(1) + event(2)[:-1])
    assert clusters(log) == [1]
    append(path, b"\n")
    assert clusters(log) == [2]


def test_an_event_that_its_writer_abandoned_is_passed_over():
    abandoned = event(1, code=5).removesuffix(b"...\n")
    assert [e.cluster for e in EventParser().feed(abandoned + event(2) + b"noise\n...\n" + event(3))] == [
        2,
        3,
    ]


@pytest.mark.parametrize("after", [[7], [7, 8], [7, 8, 9]])
def test_a_rewritten_log_is_read_from_its_start_whatever_its_size(path, log, after):
    path.write_bytes(event(1) + event(2))
    assert clusters(log) == [1, 2]
    path.write_bytes(b"".join(map(event, after)))
    assert clusters(log) == after


def test_a_replaced_log_is_finished_before_its_successor(path, log):
    path.write_bytes(event(1))
    assert clusters(log) == [1]
    append(path, event(2))
    path.rename(path.with_suffix(".old"))
    assert clusters(log) == [2]
    path.write_bytes(event(3))
    assert clusters(log) == [3]


def test_a_long_log_comes_in_bounded_parts(path, log):
    count = 2 * reader.READ_BYTES // len(event(1))
    path.write_bytes(event(1) * count)
    first = len(log.read())
    assert 0 < first < count
    assert first + len(clusters(log)) == count


def test_endless_noise_does_not_fill_memory():
    parser, noise = EventParser(), b"x" * reader.EVENT_BYTES_MAX
    tracemalloc.start()
    for _ in range(12):
        parser.feed(noise)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 4 * reader.EVENT_BYTES_MAX
    assert [parsed.cluster for parsed in parser.feed(b"\n" + event(1))] == [1]


FRAGMENTS = st.sampled_from([b"\n", b"\r", b"...", b"...\n", b"\0", event(1), event(2)[:45], event(3)[:9]])


@given(st.lists(FRAGMENTS | st.binary(max_size=8)).map(b"".join), st.lists(st.integers(0, 500)))
def test_damage_never_hides_a_later_event_nor_depends_on_how_it_is_cut(damage, cuts):
    data = damage + b"\n" + event(9)
    events = EventParser().feed(data)
    assert events[-1].text.encode() + b"...\n" == event(9)
    assert in_pieces(data, [min(cut, len(data)) for cut in cuts]) == events
