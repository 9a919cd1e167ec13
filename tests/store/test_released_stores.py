"""Each version-N.sql is the same small pool, as the release with that schema version stored it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import msgpack

from kuntur.joblog.render import render
from kuntur.protocol.joblog import Entry
from kuntur.protocol.records import LogKey
from tests.core.bench import Bench, ids


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).parent.glob("version-*.sql")), ids=lambda path: path.stem
)
def test_a_released_store_opens_whole(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store")) as db:
        db.executescript(dump.read_text())
    bench = Bench(tmp_path / "store")

    queued = [(ad["Args"], ad["JobStatus"]) for ad in bench.ads(ids("1"))]
    assert queued == [('"case 1"', "2"), ('"case 2"', "1"), ('"case 3"', "1"), ('"case 4"', "5")]
    assert [(run.proc, run.host.name) for run in bench.runs] == [(1, "node")]
    finished, removed = bench.store.history(bench.store.history_serials())
    assert (finished.start, finished.exit.code, removed.start, removed.status) == (0, 3, 5, 3)
    rows = bench.store.outbox(LogKey("ana", b"/data/job.log"), 100)
    codes = [event[:3] for row in rows for event in render(msgpack.decode(row.entry, type=Entry))]
    assert codes == [b"000"] * 6 + [b"001", b"005", b"012", b"009"]
    assert [held.name for held in bench.state.credentials.values()] == ["ana"]
    assert bench.state.drained == {"node"}
    assert (bench.state.counters.cluster, bench.state.counters.run) == (1, 2)
    assert [held.clusters for held in bench.state.reservations.values()] == [[1]]
