"""One job as the dashboard shows it. Times are Unix times, and all text is valid Unicode."""

from typing import Literal

from msgspec import Struct

from kuntur.protocol.api import Finding, Number, Request
from kuntur.protocol.peek import Piece, Window
from kuntur.protocol.route import Route
from kuntur.protocol.views import JobRow, Standing


class Stretch(Struct, frozen=True):
    """A run has at least one. `lost` is work that had to be done again."""

    kind: Literal["inputs", "running", "lost", "outputs", "disconnected", "suspended"]
    start: float
    end: float


class RunBar(Struct, frozen=True):
    number: int
    machine: str
    stretches: list[Stretch]
    checkpoints: list[int]


class Happening(Struct, frozen=True):
    time: float
    tone: Standing
    text: str


class NodeRow(Struct, frozen=True):
    node: int
    machine: str
    standing: Standing
    detail: str
    memory: int | None


class JobReportQuery(Request, frozen=True):
    """The list of a parallel job's nodes begins at `first_node`."""

    cluster: Number
    proc: Number
    first_node: Number = 0


class JobReport(Struct, frozen=True):
    """Only its owner and administrators get `attributes`, since these hold the environment."""

    batch: str
    batch_size: int
    parent: int | None
    owner: str
    row: JobRow
    is_queued: bool
    finding: Finding
    facts: list[tuple[str, str]]
    runs: list[RunBar]
    happenings: list[Happening]
    nodes: list[NodeRow]
    node_count: int
    more_nodes: int | None
    attributes: list[tuple[str, str]]


class OutputQuery(Request, frozen=True):
    cluster: Number
    proc: Number
    stream: Literal["out", "err"]
    window: Window
    node: Number = 0


class Output(Struct, frozen=True):
    """From the job's machine if `is_live`, and otherwise from `path`, which is empty if it is not kept."""

    path: str
    is_live: bool
    piece: Piece


JOB = Route(
    "/v1/views/job", "Tell a job's story", "user", JobReportQuery, JobReport, internal=True, browsers=True
)
OUTPUT = Route(
    "/v1/views/output",
    "Read a job's output, wherever it is",
    "user",
    OutputQuery,
    Output,
    internal=True,
    browsers=True,
)
