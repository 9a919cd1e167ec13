"""What a workflow asks of its runner, which must first write the `records` that came with the request."""

from typing import NamedTuple

from kuntur.core.dag.attempts import Attempt
from kuntur.language.dag.model import Node, ScriptKind
from kuntur.protocol.dag_journal import Ending, Saved


class RunScript(NamedTuple):
    number: int
    node: Node
    kind: ScriptKind
    argv: list[str]


class KillScripts(NamedTuple):
    """Their ends are not to be reported."""


class RemoveJobs(NamedTuple):
    """A proc of None is the whole cluster."""

    jobs: list[tuple[int, int | None]]
    reason: str


class WriteRescue(NamedTuple):
    """With a `node`, it is that node's save point."""

    node: Node | None = None


class Say(NamedTuple):
    """A line for the .dagman.out file. Pegasus and others match these, so they are worded as HTCondor's."""

    text: str


class Happened(NamedTuple):
    """An event of a node, by its name in the job state log. `job` is None for a node that has no jobs."""

    node: Node
    retry: int
    event: str
    job: tuple[int, int] | None = None
    value: int | None = None


Effect = RunScript | KillScripts | RemoveJobs | WriteRescue | Say | Happened


class Outlet:
    def __init__(self) -> None:
        self.records: list[Saved | Ending] = []
        self.effects: list[Effect] = []

    def say(self, text: str) -> None:
        self.effects.append(Say(text))

    def tell(self, attempt: Attempt, event: str, proc: int | None = None, value: int | None = None) -> None:
        job = attempt.last_job if proc is None else (attempt.cluster, proc)
        self.effects.append(Happened(attempt.node, attempt.retry, event, job, value))

    def take(self) -> tuple[list[Saved | Ending], list[Effect]]:
        taken, self.records, self.effects = (self.records, self.effects), [], []
        return taken
