"""A DAG's journal, beside its file: who runs the DAG, and how far it has got.

A line is a record in JSON. Nothing depends on a lock: a runner adds its claim, and the first claim whose
job is still in the queue holds.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import json

from kuntur.classad.engine import TextScope
from kuntur.client.pool import Pool
from kuntur.core import values
from kuntur.protocol.api import JobId, JobQuery, Selection
from kuntur.protocol.dag_journal import AnyRecord, Begun, Claim, Ending, Finished, Placing, Saved
from kuntur.system.home import write_durably

_encoder = json.Encoder()
_decoder: json.Decoder[AnyRecord] = json.Decoder(AnyRecord)


@dataclass
class Past:
    """What a journal says. `doubtful` has the nodes that were about to be submitted, with their keys."""

    claims: list[Claim] = field(default_factory=list)
    begun: Begun | None = None
    saved: dict[str, Saved] = field(default_factory=dict)
    doubtful: dict[str, tuple[str, Saved]] = field(default_factory=dict)
    ending: Ending | None = None
    finished: Finished | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.begun is not None and self.finished is None

    def add(self, record: AnyRecord) -> None:
        match record:
            case Claim():
                self.claims.append(record)
            case Begun():
                self.begun = record
            case Saved():
                self.saved[record.node] = record
                self.doubtful.pop(record.node, None)
            case Placing():
                self.doubtful |= {node.node: (record.key, node) for node in record.nodes}
            case Ending():
                self.ending = record
            case Finished():
                self.finished = record

    def holder(self, pool: Pool) -> Claim | None:
        """The job that runs the DAG, or is reading it in order to."""
        spent = self.begun.job if self.begun and self.finished else None
        if not (claims := [claim for claim in self.claims if claim.job != spent]):
            return None
        selection = Selection([JobId(claim.cluster) for claim in claims], constraint="JobStatus != 4")
        ads = (ad for rows in pool.jobs(JobQuery(selection, ["GlobalJobId"])) for ad in rows.ads())
        queued = {values.string(TextScope(ad), "globaljobid") for ad in ads}
        return next((claim for claim in claims if claim.job in queued), None)


def read_journal(path: str) -> Past:
    past = Past()
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            # Only a write that a crash cut short spoils a line, and nothing was done on the strength of it.
            with suppress(msgspec.DecodeError):
                past.add(_decoder.decode(line))
    return past


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = self._open()
        # In case the last line was cut short.
        self._write(b"\n")

    def add(self, records: Iterable[AnyRecord], *, sync: bool = False) -> None:
        """Without `sync` the records outlast this process, but perhaps not the machine."""
        self._write(_encoder.encode_lines(records))
        if sync:
            os.fsync(self._descriptor)

    def start_over(self, records: Iterable[AnyRecord]) -> None:
        write_durably(os.path.abspath(self._path), _encoder.encode_lines(records))
        os.close(self._descriptor)
        self._descriptor = self._open()

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]
