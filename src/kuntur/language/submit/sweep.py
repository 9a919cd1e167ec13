"""Expands macros for all the jobs of a `queue` statement at once."""

from collections.abc import Callable, Iterator

from kuntur.language.macros import Expansion, Macros, Variables, check_length
from kuntur.language.mistakes import BadValue, excerpt
from kuntur.language.submit.items import Items
from kuntur.language.submit.series import Series, check_total_length, collect, has_marks, shortest, spread
from kuntur.language.templates import Part, Reference, parse_template
from kuntur.protocol.jobs import PROC_MARK, STEP_MARK

# A file may define these for its own ends, though it cannot define Process or Cluster.
_YIELDING = ("procid", "clusterid", "step", "row", "itemindex", "node")
_SYNONYMS = {"procid": "process", "clusterid": "cluster", "itemindex": "row"}
_MARKS = {"process": PROC_MARK, "step": STEP_MARK}


class Sweep:
    """The jobs `first` to `first + count - 1`. `cluster` is asked for their number only if a macro is."""

    def __init__(self, macros: Macros, items: Items, first: int, cluster: Callable[[], int]) -> None:
        self.macros = macros
        self.first = first
        self.repeat = items.repeat
        self.count = items.repeat * len(items.numbers)
        self.item_names = {name.lower(): name for name in items.names}
        self.names = {"process", "cluster", *self.item_names}
        self.names.update(key for key in _YIELDING if key not in macros.defined)
        self.directories = [macros.host.cwd]
        self.node = ""
        self._items = items
        self._cluster = cluster
        self._known = {
            name.lower(): shortest(column) for name, column in zip(items.names, items.columns, strict=True)
        }

    def expand(self, text: str, *, marks: bool) -> Series[str]:
        """With `marks`, a job's number that is merely copied into the text appears there as a mark."""
        if "$" not in text:
            return [_without_marks(text)]
        expansion = Expansion(self.macros, _Job(self, length=1))
        pieces: list[Series[str]] = []
        length = 0.0  # Of the average job's value.
        for part in expansion.inline(parse_template(text)):
            piece = self._mark(part) if marks else None
            if piece is None:
                piece = self._expand_part(part, expansion)
                length += len(_without_marks("".join(piece))) / len(piece)
            pieces.append(piece)
            check_length(int(length))
            check_total_length(int(length * len(piece)))
        check_total_length(int(length * max(map(len, pieces), default=0)))
        return _concatenate(pieces)

    def variable(self, key: str) -> Series[str]:
        self.macros.used.add(key)
        if key == "node" and key not in self.item_names:
            return [self.node]
        if key not in self._known:
            self._known[key] = self._numbers(_SYNONYMS.get(key, key))
        return self._known[key]

    def resolve(self, series: Series[str], stop: int | None = None) -> Series[str]:
        """Fills in the marks, for the jobs before the `stop`-th."""
        if not has_marks("".join(series)):
            return series
        jobs = zip(range(self.count)[:stop], spread(series, self.count), strict=False)
        return [
            text.replace(PROC_MARK, str(self.first + index)).replace(STEP_MARK, str(index % self.repeat))
            for index, text in jobs
        ]

    def describe(self, index: int, length: int) -> str:
        """Which job the `index`-th element of a series of `length` belongs to."""
        job = index * self.count // length
        item = f", item {excerpt(self._items.rows[job // self.repeat])!r}" if self._items.rows else ""
        return f"job {self.first + job}{item}"

    def _numbers(self, key: str) -> Series[str]:
        if key == "cluster":
            return [str(self._cluster())]
        if key == "step":
            return list(map(str, range(self.repeat))) * len(self._items.numbers) if self.repeat > 1 else ["0"]
        return list(
            map(str, self._items.numbers if key == "row" else range(self.first, self.first + self.count))
        )

    def _plain_variable(self, part: Part) -> str | None:
        match part:
            case Reference((str(name),), None, False):
                return name.lower()
        return None

    def _mark(self, part: Part) -> Series[str] | None:
        key = self._plain_variable(part)
        if key is None or key in self.item_names or self.count == 1:
            return None
        mark = _MARKS.get(_SYNONYMS.get(key, key))
        return None if mark is None else [mark]

    def _expand_part(self, part: Part, for_all: Expansion) -> Series[str]:
        if isinstance(part, str):
            return [part]
        if (key := self._plain_variable(part)) and "$" not in "".join(series := self.variable(key)):
            return series
        # Which variables a function reads can depend on their values, so the only way to learn is to try.
        length = 1
        while True:
            try:
                return (
                    collect(self._for_each(part, length), length) if length > 1 else [for_all.text((part,))]
                )
            except _Varies as varies:
                length = varies.length

    def _for_each(self, part: Part, length: int) -> Iterator[str]:
        job, total = _Job(self, length), 0
        for index in range(length):
            job.index = index
            text = Expansion(self.macros, job).text((part,))
            total += len(text)
            check_total_length(total)
            yield text


class _Varies(Exception):
    """The value needs a longer series than the one being tried."""

    def __init__(self, length: int) -> None:
        self.length = length


class _Job(Variables):
    """Stands for the jobs that share the `index`-th element of a series of `length`."""

    def __init__(self, sweep: Sweep, length: int) -> None:
        super().__init__(sweep.macros.host)
        self.names = sweep.names
        self.index = 0
        self._sweep = sweep
        self._length = length

    def raw(self, key: str) -> str:
        return self._element(self._sweep.variable(key))

    def pick(self, count: int) -> int:
        if self._length < self._sweep.count:
            raise _Varies(self._sweep.count)
        return super().pick(count)

    def directory(self) -> str:
        if has_marks(self._element(self._sweep.directories)):
            self._sweep.directories = self._sweep.resolve(self._sweep.directories)
        return self._element(self._sweep.directories)

    def _element(self, series: Series[str]) -> str:
        if len(series) > self._length:
            raise _Varies(len(series))
        return series[self.index * len(series) // self._length]


def _without_marks(text: str) -> str:
    """Files cannot hold these characters, but the command line, the environment and file names can."""
    if has_marks(text):
        raise BadValue("the value holds the control character 0x01 or 0x02", "Remove it")
    return text


def _concatenate(pieces: list[Series[str]]) -> Series[str]:
    length = max(map(len, pieces), default=1)
    if length == 1:
        return ["".join(piece[0] for piece in pieces).strip()]
    rows = zip(*(spread(piece, length) for piece in pieces), strict=True)
    return shortest(list(map(str.strip, map("".join, rows))))
