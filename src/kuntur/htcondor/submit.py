"""`Submit`, a description as a mapping, and `SubmitResult`."""

import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

from kuntur.api import describing
from kuntur.api.errors import warn
from kuntur.api.submitting import Batch
from kuntur.classad import ClassAd, ExprTree
from kuntur.errors import KunturError, Location
from kuntur.htcondor.ads import class_ad
from kuntur.htcondor.errors import HTCondorException, Partial, translated
from kuntur.language.host import Host
from kuntur.language.lines import Lines, decode
from kuntur.language.macros import Macros
from kuntur.language.mistakes import Warnings
from kuntur.language.reader import Reader
from kuntur.language.submit.advice import not_understood
from kuntur.language.submit.clusters import FROM_PYTHON, QUEUE_STATEMENT, Options
from kuntur.language.submit.items import Items, QueueStatement
from kuntur.protocol.jobs import ClusterSpec

ItemData = Iterable[str] | Iterable[Mapping[str, str]]

_WHERE = Location(FROM_PYTHON)
_FIRST_JOB = {"cluster": "1", "clusterid": "1", "process": "0", "procid": "0", "step": "0", "row": "0"}
_END_OF_BLOCK = "end-of-value"


class SubmitResult(Partial):
    def __init__(self, spec: ClusterSpec) -> None:
        self._cluster, self._count = spec.cluster, spec.count
        self._ad = {**spec.ad, "ClusterId": str(spec.cluster)}

    def cluster(self) -> int:
        return self._cluster

    def first_proc(self) -> int:
        return 0

    def num_procs(self) -> int:
        return self._count

    def clusterad(self) -> ClassAd:
        """The attributes that all the jobs of the first queue statement share."""
        return class_ad(self._ad)

    def __int__(self) -> int:
        return self._cluster

    def __repr__(self) -> str:
        return f"SubmitResult(cluster={self._cluster}, first_proc=0, num_procs={self._count})"


class Submit(MutableMapping[str, str], Partial):
    """Names are case-blind, and `+Name` is `MY.Name`. What follows the first `queue` is kept as text."""

    def __init__(
        self, input: Mapping[str, Any] | str | None = None, queue: str | None = None, **kwargs: Any
    ) -> None:
        self._commands: dict[str, tuple[str, str]] = {}
        self._queue = self._rest = ""
        if isinstance(input, str):
            self._read(input)
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise TypeError("input must be a dict, the text of a submit file, or None")
        self.update(kwargs)
        if queue is not None:
            self.setQArgs(queue)

    @staticmethod
    def from_dag(
        filename: str | os.PathLike[str], options: Mapping[str, int | bool | str] | None = None
    ) -> "Submit":
        """The description of the job that runs a DAG."""
        from kuntur.htcondor.dags import submit_text  # Only DAGs need their reader.

        return Submit(submit_text(os.fspath(filename), options or {}))

    def _read(self, text: str) -> None:
        with self._reader() as (reader, macros, _):
            lines = Lines(decode(text.encode(errors="surrogateescape"), FROM_PYTHON), FROM_PYTHON)
            if line := next(reader.read(lines), None):
                if not (statement := QUEUE_STATEMENT.fullmatch(line.text)):
                    raise not_understood(line.text).at(line.where)
                following = [*line.rest, *lines]
                self._queue, self._rest = statement[1] or "", "".join(f"{text}\n" for text in following)
        self._commands = {key: (macro.name, macro.text) for key, macro in macros.defined.items()}

    @contextmanager
    def _reader(self) -> Iterator[tuple[Reader, Macros, Warnings]]:
        try:
            macros, warnings = Macros(Host(), _FIRST_JOB.get), Warnings()
            for name, text in self._commands.values():
                macros.define(name, text, _WHERE)
            yield Reader(macros, warnings), macros, warnings
        except KunturError as error:
            raise ValueError(str(error)) from None
        for warning in warnings.lines():
            warn(warning)

    def __getitem__(self, key: str) -> str:
        if _key(key) not in self._commands:
            raise KeyError(key)
        return self._commands[_key(key)][1]

    def __setitem__(self, key: str, value: Any) -> None:
        if _key(key) == "queue":
            raise ValueError("the queue statement is not a command: give queue= or count=")
        with self._reader() as (reader, macros, _):
            reader.assign(key.strip(), _text(key, value), _WHERE)
        self._commands = {key: (macro.name, macro.text) for key, macro in macros.defined.items()}

    def __delitem__(self, key: str) -> None:
        if self._commands.pop(_key(key), None) is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, _ in self._commands.values()])

    def __len__(self) -> int:
        return len(self._commands)

    def __str__(self) -> str:
        return f"{self._definitions()}{f'queue {self._queue}'.strip()}\n{self._rest}"

    def __repr__(self) -> str:
        return f"Submit({self})"

    def _definitions(self) -> str:
        return "".join(
            f"{name} @={_END_OF_BLOCK}\n{text}\n@{_END_OF_BLOCK}\n" if "\n" in text else f"{name} = {text}\n"
            for name, text in self._commands.values()
        )

    def expand(self, attr: str) -> str:
        """The value with its macros expanded, as for job 1.0."""
        with self._reader() as (_, macros, _):
            return macros.expand(self[attr])

    def getQArgs(self) -> str:
        return self._queue

    def setQArgs(self, args: str) -> None:
        if not isinstance(args, str):
            raise TypeError("args must be a string")
        statement = QUEUE_STATEMENT.fullmatch(args.strip())
        self._queue, _, rest = (args.strip() if statement is None else statement[1] or "").partition("\n")
        self._rest = rest and f"{rest}\n"

    def itemdata(self, qargs: str | None = None) -> Iterator[dict[str, str]] | None:
        """The items of the queue statement, or None if it has only a count."""
        items, _ = (self if qargs is None else Submit(self, qargs))._items()
        rows = (dict(zip(items.names, row, strict=True)) for row in zip(*items.columns, strict=True))
        return rows if items.names else None

    def _items(self) -> tuple[Items, bool]:
        """Those of the first queue statement, and whether anything follows it."""
        with self._reader() as (_, macros, warnings):
            rest = Lines(self._rest, FROM_PYTHON)
            items = QueueStatement(macros, warnings, _WHERE).read(self._queue, rest)
        return items, any(rest)

    def queue(self, txn: Batch, count: int = 0) -> int:
        """The older module's way to submit, within `Schedd.transaction()`. Returns the cluster."""
        return add_to(txn, self, count, None).cluster()


def add_to(batch: Batch, description: Submit, count: int, itemdata: ItemData | None) -> SubmitResult:
    """As in HTCondor, `count` and `itemdata` replace the queue statement's, and items may hold macros."""
    with translated():
        items = describing.items(
            count or None, None if itemdata is None else _filled(itemdata), are_literal=False
        )
        if items and (itemdata is None or description._rest):
            own, has_more = description._items()
            if has_more:
                raise ValueError("count and itemdata cannot go with text after the first queue statement")
            items = own._replace(repeat=count) if itemdata is None else items
        text = description._definitions() if items else str(description)
        if not (specs := batch.add(text, Options(items=items, single_cluster=True))):
            raise HTCondorException("The description makes no jobs. Check its count and its items.")
    return SubmitResult(specs[0])


def _filled(itemdata: ItemData) -> list[describing.Item]:
    """A name that only the first item has is empty in the others."""
    if isinstance(itemdata, str | Mapping):
        raise TypeError("itemdata must give strings or dicts")
    rows: list[describing.Item] = list(itemdata)
    blank = dict.fromkeys(rows[0], "") if rows and isinstance(rows[0], Mapping) else {}
    return [{**blank, **row} if isinstance(row, Mapping) else row for row in rows]


def _key(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError("a command's name must be a string")
    key = name.strip().lower()
    return f"my.{key[1:]}" if key.startswith("+") else key


def _text(name: str, value: object) -> str:
    if isinstance(value, ClassAd | ExprTree):
        value = repr(value)
    text = describing.text(os.fsdecode(value) if isinstance(value, bytes) else value, name).strip()
    if text.endswith("\\"):
        raise ValueError(f"the value of {name} ends in a backslash, which would join the next line to it")
    return text
