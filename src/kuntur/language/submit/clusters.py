"""Reads submit files into clusters."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from kuntur.errors import InputError, Location
from kuntur.language.host import Host
from kuntur.language.lines import Lines
from kuntur.language.macros import Macro, Macros
from kuntur.language.mistakes import BadValue, Warnings, located
from kuntur.language.reader import OtherLine, Reader
from kuntur.language.submit import advice, attributes
from kuntur.language.submit.builtins import builtin_macros, platform_of
from kuntur.language.submit.checks import FileChecks
from kuntur.language.submit.commands import COMMANDS, SPELLINGS
from kuntur.language.submit.draft import Draft
from kuntur.language.submit.items import Items, QueueStatement
from kuntur.language.submit.series import check_total_length, has_marks, string
from kuntur.language.submit.sweep import Sweep
from kuntur.protocol.jobs import ABSENT, JOBS_PER_SUBMISSION_MAX, Ad, ClusterSpec, Column, JobBlock

QUEUE_STATEMENT = re.compile(r"(?:queue|iterate)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)

FROM_PYTHON = "<python>"

_COMMAND_LINE = "<command line>"
_DEFINING_A_CLUSTER = (*SPELLINGS["executable"], *SPELLINGS["universe"])


class Options(NamedTuple):
    """`assignments` come before each file, `appended` before each `queue`, and `queue` after a file.

    `commands` are like `appended`, but as names and values that are not read as lines. `items` stand for a
    queue statement after the file. A file that has none, and is given none, makes one job unless it
    `needs_queue`. `before` and `after` are like `assignments` and `appended`, and know where they came from.
    No warning is given if the macros with the `optional` keys go unused.
    """

    assignments: Sequence[str] = ()
    appended: Sequence[str] = ()
    queue: str | None = None
    jobs_max: int = JOBS_PER_SUBMISSION_MAX
    single_cluster: bool = False
    check_files: bool = True
    allow_crlf_script: bool = False
    warn_of_unused: bool = True
    commands: Sequence[tuple[str, str]] = ()
    items: Items | None = None
    needs_queue: bool = True
    before: Sequence[Macro] = ()
    after: Sequence[Macro] = ()
    optional: Sequence[str] = ()


class _Cluster:
    def __init__(self, identity: object) -> None:
        self.identity = identity
        self.count = 0
        self.ad: Ad = {}
        self.blocks: list[JobBlock] = []


class ClusterBuilder:
    """One submission. `next_cluster` is called for a number when a macro needs it, or else by `finish`."""

    def __init__(self, host: Host, options: Options, next_cluster: Callable[[], int]) -> None:
        self.warnings = Warnings()
        self.checks = FileChecks(
            host, is_enabled=options.check_files, allow_crlf_script=options.allow_crlf_script
        )
        self._host = host
        self._platform = platform_of(host)
        self._options = options
        self._next_cluster = next_cluster
        self._clusters: list[_Cluster] = []
        self._numbers: list[int] = []
        self._spellings = {command.attribute.lower(): command.attribute for command in COMMANDS.values()}
        self._jobs = 0
        self._length = 0

    @property
    def cluster_count(self) -> int:
        return len(self._clusters)

    def read(self, text: str, name: str, *, first_line: int = 1, shown_as: str = "") -> None:
        """Adds the jobs of a file, which begin a new cluster. Messages may call it by another name."""
        lines = Lines(text, shown_as or name, first_line)
        macros = Macros(self._host, builtin_macros(self._host, self._platform, name))
        reader = Reader(macros, self.warnings)
        _define(reader, self._options.before)
        macros.used.update(self._options.optional)
        _read_definitions(reader, self._options.assignments)
        # Conditions must see them, but one that adds to the file's own value has to wait for that.
        _assign(reader, [command for command in self._options.commands if "$" not in command[1]])
        jobs_before, statements = self._jobs, 0
        variables: dict[str, Location] = {}
        for line in self._statements(reader, lines):
            _define(reader, self._options.after)
            _read_definitions(reader, self._options.appended)
            _assign(reader, self._options.commands)
            with located(line.where):
                statement = QueueStatement(macros, self.warnings, line.where)
                items = self._options.items or statement.read(line.text, line.rest)
                self._add(macros, items, line.where, name)
            variables |= dict.fromkeys(items.names, line.where)
            statements += 1
            macros.recent.clear()
        if not statements:
            mistaken = macros.defined.get("queue")
            raise InputError(
                mistaken.where if mistaken else Location(lines.name),
                cause="there is no queue statement",
                remedy="Leave out the = after queue"
                if mistaken
                else "End the file with a line that says queue",
            )
        if self._jobs == jobs_before:
            self.warnings.add(Location(name), cause="its queue statements make no jobs, so nothing is queued")
        elif self._options.warn_of_unused:
            advice.warn_of_unused(macros, variables, self.warnings)
            advice.warn_of_stray_text(macros, self.warnings)

    def finish(self) -> list[ClusterSpec]:
        return [
            ClusterSpec(self._number(index), cluster.ad, cluster.blocks)
            for index, cluster in enumerate(self._clusters)
        ]

    def _statements(self, reader: Reader, lines: Lines) -> Iterator[OtherLine]:
        """The `queue` statements, each without its first word."""
        has_own = False
        for line in reader.read(lines):
            statement = QUEUE_STATEMENT.fullmatch(line.text)
            if statement is None:
                raise advice.not_understood(line.text).at(line.where)
            if self._options.queue is not None:
                raise InputError(line.where, cause="-queue was given too", remedy="Keep one of the two")
            if self._options.items:
                cause = "this queue statement says which jobs to make, and so does count= or items="
                raise InputError(line.where, cause=cause, remedy="Keep one of the two")
            has_own = True
            yield line._replace(text=statement[1] or "")
        if self._options.queue is not None:
            first, _, rest = self._options.queue.partition("\n")
            yield OtherLine(first, Location(_COMMAND_LINE), Lines(rest, _COMMAND_LINE))
        elif self._options.items or not (has_own or self._options.needs_queue):
            yield OtherLine("", Location(lines.name), Lines("", lines.name))

    def _number(self, index: int) -> int:
        while len(self._numbers) <= index:
            self._numbers.append(self._next_cluster())
        return self._numbers[index]

    def _add(self, macros: Macros, items: Items, where: Location, file: str) -> None:
        count = items.repeat * len(items.numbers)
        if not count:
            return
        self._jobs += count
        if self._jobs > (most := min(self._options.jobs_max, JOBS_PER_SUBMISSION_MAX)):
            raise BadValue(
                f"this makes {self._jobs:,} jobs, over the limit of {most:,} for one submission",
                "Submit them in parts",
            )
        cluster = self._cluster_for(macros)
        sweep = Sweep(macros, items, cluster.count, partial(self._number, len(self._clusters) - 1))
        draft = Draft(sweep, where, self.warnings)
        draft.set("JobSubmitFile", [string(file)])
        attributes.fill_in(draft, self._platform)
        self.checks.check(draft)
        cluster.blocks.append(self._block(cluster, draft))
        cluster.count += count

    def _cluster_for(self, macros: Macros) -> _Cluster:
        """A new file, executable or universe begins a new cluster."""
        defining = map(macros.defined.get, _DEFINING_A_CLUSTER)
        identity = (macros, *(macro and macro.text for macro in defining))
        if not self._clusters or self._clusters[-1].identity != identity:
            if self._clusters and self._options.single_cluster:
                raise BadValue(
                    "this begins a second cluster, against -single-cluster", "Keep to one executable"
                )
            self._clusters.append(_Cluster(identity))
        return self._clusters[-1]

    def _block(self, cluster: _Cluster, draft: Draft) -> JobBlock:
        """The first block gives the cluster its ad, and later ones hold what differs from that."""
        sweep = draft.sweep
        shared: Ad = {}
        columns: dict[str, Column] = {}
        for key, texts in draft.attributes.items():
            name = self._spellings.setdefault(key, draft.spellings[key])
            if len(texts) == 1 and not has_marks(texts[0]):
                shared[name] = texts[0]
            else:
                columns[name] = Column(texts, stride=sweep.count // len(texts))
        if not cluster.blocks:
            cluster.ad = shared
            self._length += sum(map(len, shared.values()))
        own = {name: text for name, text in shared.items() if cluster.ad.get(name) != text}
        own |= {name: ABSENT for name in cluster.ad if name not in shared and name not in columns}
        self._length += sum(map(len, chain(own.values(), *(column.values for column in columns.values()))))
        check_total_length(self._length)
        return JobBlock(sweep.first, sweep.count, sweep.repeat, own, columns)


def _assign(reader: Reader, commands: Sequence[tuple[str, str]]) -> None:
    _define(reader, [Macro(name, value, Location(FROM_PYTHON)) for name, value in commands])


def _define(reader: Reader, macros: Sequence[Macro]) -> None:
    for name, value, where in macros:
        with located(where):
            reader.assign(name, value, where)


def _read_definitions(reader: Reader, definitions: Sequence[str]) -> None:
    for line in reader.read(Lines("\n".join(definitions), _COMMAND_LINE)):
        raise advice.not_understood(line.text).at(line.where)
