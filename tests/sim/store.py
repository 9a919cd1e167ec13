"""The store, in memory. It holds bytes, so that nothing uncommitted can reach it through a shared object."""

from collections import Counter

from msgspec import msgpack

from kuntur.protocol.records import ClusterRecord, Counters, Reservation, Run, Snapshot, Span
from kuntur.protocol.resources import Share

_DECODERS = {
    table: msgpack.Decoder(kind)
    for table, kind in {
        "counters": Counters,
        "reservations": Reservation,
        "clusters": ClusterRecord,
        "spans": Span,
        "runs": Run,
    }.items()
}
_encode = msgpack.Encoder().encode


class Store:
    """`entries` keeps every log entry that was ever committed, for the invariants."""

    def __init__(self):
        self.tables = {
            table: {} for table in (*_DECODERS, "failures", "offsets", "history", "drained", "shares")
        }
        self.rows = []
        self.entries = {}

    def prepare(self, changes):
        """Encodes the records now, since the core goes on changing them during the commit."""
        records = {
            "counters": {"": changes.counters},
            "reservations": changes.reservations,
            "clusters": {record.spec.cluster: record for record in changes.clusters},
            "spans": changes.spans,
            "runs": changes.runs,
            "shares": changes.shares,
            "history": {(span.cluster, span.stop): span for span in changes.history},
        }
        writes = [
            (table, key, record and _encode(record))
            for table, changed in records.items()
            for key, record in changed.items()
        ]
        writes += [("failures", *item) for item in changes.failures.items()]
        writes += [("offsets", *item) for item in changes.offsets.items()]
        writes += [("drained", identity, drained or None) for identity, drained in changes.drained.items()]
        return writes, changes.outbox, changes.written

    def commit(self, prepared):
        writes, rows, written = prepared
        for table, key, value in writes:
            if value is None:
                self.tables[table].pop(key, None)
            else:
                assert table not in ("clusters", "history") or key not in self.tables[table], (table, key)
                self.tables[table][key] = value
        for row in rows:
            self.entries.setdefault(row.log, []).append(row.entry)
        self.rows = [row for row in self.rows + rows if row.serial > written.get(row.log, 0)]

    def _records(self, table):
        return [_DECODERS[table].decode(record) for _, record in sorted(self.tables[table].items())]

    def run(self, number):
        return _DECODERS["runs"].decode(self.tables["runs"][number])

    def load(self):
        queued = {cluster for cluster, _ in self.tables["spans"]}
        return Snapshot(
            next(iter(self._records("counters")), Counters()),
            self._records("reservations"),
            [record for record in self._records("clusters") if record.spec.cluster in queued],
            self._records("spans"),
            {cluster: jobs for cluster, jobs in self.tables["failures"].items() if cluster in queued},
            self._records("runs"),
            dict(Counter(row.log for row in self.rows)),
            dict(self.tables["offsets"]),
            drained=sorted(self.tables["drained"]),
            shares={
                name: msgpack.decode(kept, type=Share) for name, kept in sorted(self.tables["shares"].items())
            },
        )

    def outbox(self, log, limit):
        return [row for row in self.rows if row.log == log][:limit]
