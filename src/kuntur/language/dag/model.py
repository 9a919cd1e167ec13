"""What a DAG file says. Nodes are known by their position in `Dag.nodes`."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from kuntur.errors import Location

ScriptKind = Literal["PRE", "POST", "HOLD"]


class Role(Enum):
    JOB = "JOB"
    SUBDAG = "SUBDAG"
    FINAL = "FINAL"
    SERVICE = "SERVICE"


class Inline(NamedTuple):
    """A submit description inside a DAG file, which begins on the line `where`."""

    text: str
    where: Location


class Variable(NamedTuple):
    """`is_appended` is None where the configuration decides. If it `is_for_all`, a node may ignore it."""

    name: str
    value: str
    where: Location
    is_appended: bool | None = None
    is_for_all: bool = False


class Script(NamedTuple):
    """With `defer_status`, that exit status means: run it again in `defer_seconds`."""

    words: list[str]
    where: Location
    defer_status: int | None = None
    defer_seconds: int = 0
    debug_file: str = ""
    debug_stream: str = ""


class Tolerance(NamedTuple):
    """How many of a node's jobs may fail. `fails_fast` is None where the configuration decides."""

    failures: int
    is_percentage: bool = False
    fails_fast: bool | None = None


@dataclass(slots=True, eq=False)
class Node:
    """`description` is a submit file, an inline one or a sub-DAG's file. `directory` starts at the DAG's.

    `inbound` and `outbound` are positions in `Dag.joins`, and `depth` is that of the longest path to here.
    """

    index: int
    name: str
    role: Role
    description: str | Inline
    where: Location
    directory: str = ""
    is_noop: bool = False
    is_done: bool = False
    variables: dict[str, Variable] = field(default_factory=dict)
    scripts: dict[ScriptKind, Script] = field(default_factory=dict)
    retries: int = 0
    unless_exit: int | None = None
    pre_skip: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority: int = 0
    category: str = ""
    tolerance: Tolerance | None = None
    save_file: str = ""
    inbound: list[int] = field(default_factory=list)
    outbound: list[int] = field(default_factory=list)
    depth: int = 0


class Join(NamedTuple):
    """One PARENT ... CHILD line. It stays whole, since its pairs would cost the product of its two sides."""

    parents: list[int]
    children: list[int]
    where: Location
    is_weak: bool = False


class StatusFile(NamedTuple):
    path: str
    seconds: int = 60
    is_always_updated: bool = False


class DotFile(NamedTuple):
    path: str
    is_updated: bool = False
    is_overwritten: bool = True
    header_file: str = ""


@dataclass(slots=True)
class Dag:
    """`attributes`, `imported` and `environment` are for the DAG's own job. `limits` are the categories'."""

    files: list[str]
    nodes: list[Node] = field(default_factory=list)
    by_name: dict[str, Node] = field(default_factory=dict)
    joins: list[Join] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    final: Node | None = None
    config: tuple[str, Location] | None = None
    status_file: StatusFile | None = None
    dot_file: DotFile | None = None
    jobstate_log: str = ""
    attributes: list[Variable] = field(default_factory=list)
    imported: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
