"""What a DAG's runner tells the pool of its progress, and how others ask for that."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from kuntur.protocol.api import Acted, Number, Request
from kuntur.protocol.jobs import Ad
from kuntur.protocol.route import Route

BOXES_MAX = 150
ARROWS_MAX = 600
FAILURES_MAX = 25
TEXT_MAX = 300

NodeState = Literal["waiting", "ready", "pre", "idle", "running", "held", "post", "done", "failed", "futile"]
Text = Annotated[str, Meta(max_length=TEXT_MAX)]
Position = Annotated[int, Meta(ge=0, lt=BOXES_MAX)]


class Box(Struct, frozen=True, omit_defaults=True):
    """A node or, in a large DAG, several like ones. `cluster` is a single node's latest, or 0."""

    label: Text
    layer: Position
    states: dict[NodeState, Number]
    cluster: Number = 0
    detail: Text = ""


class Failure(Struct, frozen=True):
    """`cluster` is 0 if the node had no jobs. Otherwise `proc` is the first of them that failed."""

    node: Text
    reason: Text
    cluster: Number = 0
    proc: Number = 0


class Picture(Struct, frozen=True):
    """A DAG at the Unix time `time`. An arrow leads from a box to one of a later layer, by their positions.

    `failures` has the first few failed nodes. `rescue` names the rescue file, once there is one.
    """

    time: int
    boxes: Annotated[list[Box], Meta(max_length=BOXES_MAX)]
    arrows: Annotated[list[tuple[Position, Position]], Meta(max_length=ARROWS_MAX)]
    failures: Annotated[list[Failure], Meta(max_length=FAILURES_MAX)] = []
    rescue: Text = ""

    def count(self, *states: NodeState) -> int:
        """Of all nodes, if no state is given."""
        return sum(
            n for box in self.boxes for state, n in box.states.items() if not states or state in states
        )


class DagReport(Request, frozen=True):
    """`edits` are for the ad of the DAG's own job."""

    cluster: Number
    picture: Picture
    edits: Ad


class DagQuery(Request, frozen=True):
    cluster: Number


class DagAnswer(Struct, frozen=True):
    """There is no picture before a DAG has started. That of a finished one is kept only in memory."""

    picture: Picture | None


DAGS = Route("/v1/dags", "Get a DAG's nodes and their states", "user", DagQuery, DagAnswer, browsers=True)
DAG_REPORT = Route(
    "/v1/dag-reports",
    "Tell the pool how a DAG stands",
    "user",
    DagReport,
    Acted,
    internal=True,
    request_bytes_max=1 << 20,
)
