"""The text of the files that show a whole DAG at one moment: node status, DOT and metrics."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

from kuntur.classad.engine import quote
from kuntur.core.dag.attempts import Fare
from kuntur.core.dag.workflow import Workflow
from kuntur.language.dag.model import Node, Role
from kuntur.protocol.dag_journal import DagStatus, Stage

# A PARENT line with more pairs than this stays one statement in a DOT file.
DOT_PAIRS_MAX = 1000

_COUNTED = {
    "Done": Stage.DONE,
    "Pre": Stage.PRERUN,
    "Queued": Stage.SUBMITTED,
    "Post": Stage.POSTRUN,
    "Ready": Stage.READY,
    "Unready": Stage.NOT_READY,
    "Futile": Stage.FUTILE,
    "Failed": Stage.ERROR,
}
_DOT_LOOKS = {
    Stage.PRERUN: ("ellipse", "Pre", " style=dotted"),
    Stage.SUBMITTED: ("ellipse", "R", " peripheries=2"),
    Stage.POSTRUN: ("ellipse", "Post", " style=dotted"),
    Stage.DONE: ("ellipse", "Done", " style=bold"),
    Stage.ERROR: ("box", "E", ""),
}

Date = tuple[int, str]
"""A Unix time, and the same for people."""


def status_lines(workflow: Workflow, now: Date, next_update: Date) -> Iterator[str]:
    board, jobs = workflow.board, workflow.tracker.jobs
    stage, remark = _overall(workflow)
    files = ",\n".join(f"    {quote(file)}" for file in workflow.dag.files)
    yield f'[\n  Type = "DagStatus";\n  DagFiles = {{\n{files}\n  }};\n'
    yield f'  Timestamp = {now[0]}; /* "{now[1]}" */\n'
    yield f'  DagStatus = {stage:d}; /* "STATUS_{stage.name} ({remark})" */\n  NodesTotal = {board.total};\n'
    yield from (f"  Nodes{name} = {board.counts[counted]};\n" for name, counted in _COUNTED.items())
    yield f"  JobProcsHeld = {jobs[Fare.HELD]};\n"
    yield f"  JobProcsIdle = {jobs[Fare.IDLE] + jobs[Fare.HELD]}; /* includes held */\n]\n"
    yield from (_node_status(workflow, node) for node in workflow.dag.nodes if node.role is not Role.SERVICE)
    yield f'[\n  Type = "StatusEnd";\n  EndTime = {now[0]}; /* "{now[1]}" */\n'
    yield f'  NextUpdate = {next_update[0]}; /* "{next_update[1]}" */\n]\n'


def _overall(workflow: Workflow) -> tuple[Stage, str]:
    if workflow.exit_value is None:
        return Stage.SUBMITTED, ""
    if workflow.exit_value == 0:
        return Stage.DONE, "success"
    return Stage.ERROR, {DagStatus.RM: "removed", DagStatus.ABORT: "aborted"}.get(workflow.status, "failed")


def _node_status(workflow: Workflow, node: Node) -> str:
    stage, attempt, last = workflow.board.stage(node), workflow.attempts.get(node), workflow.ended.get(node)
    details = last.detail if last else "Had an ancestor node fail" * (stage is Stage.FUTILE)
    if attempt and stage is Stage.SUBMITTED:
        details = "not_idle" if Fare.RUNNING in attempt.fares else "idle"
    latest = attempt or last
    return (
        f'[\n  Type = "NodeStatus";\n  Node = {quote(node.name)};\n'
        f'  NodeStatus = {stage:d}; /* "STATUS_{stage.name}" */\n  StatusDetails = {quote(details)};\n'
        f"  RetryCount = {latest.retry if latest else 0};\n"
        f"  JobProcsQueued = {attempt.jobs_left if attempt else 0};\n"
        f"  JobProcsHeld = {attempt.fares.count(Fare.HELD) if attempt else 0};\n]\n"
    )


def dot_lines(workflow: Workflow, date: str, header: str) -> Iterator[str]:
    names = [node.name.replace("\\", "\\\\").replace('"', '\\"') for node in workflow.dag.nodes]
    yield f'digraph DAG {{\n    label="DAGMan Job status at {date}";\n\n{header}'
    for node, name in zip(workflow.dag.nodes, names, strict=True):
        shape, word, style = _DOT_LOOKS.get(workflow.board.stage(node), ("ellipse", "I", ""))
        yield f'    "{name}" [shape={shape} label="{name} ({word})"{style}];\n'
    yield "\n"
    for join in workflow.dag.joins:
        sides = [[f'"{names[index]}"' for index in side] for side in (join.parents, join.children)]
        if len(join.parents) * len(join.children) > DOT_PAIRS_MAX:
            sides = [[f"{{{' '.join(side)}}}"] for side in sides]
        style = " [style=dashed]" * join.is_weak
        yield from (f"    {parent} -> {child}{style};\n" for parent, child in product(*sides))
    yield "}\n"


def metrics(workflow: Workflow) -> dict[str, int]:
    """The counts of version 2 of HTCondor's metrics file."""
    prefixes = {Role.SUBDAG: "dag_", Role.SERVICE: "service_"}
    counts: Counter[str] = Counter()
    for node in workflow.dag.nodes:
        kind, stage = f"{prefixes.get(node.role, '')}nodes", workflow.board.stage(node)
        counts[kind] += 1
        counts[f"{kind}_failed"] += stage is Stage.ERROR
        counts[f"{kind}_succeeded"] += stage is Stage.DONE
    keys = (
        f"{kind}nodes{fate}" for kind in ("", "dag_", "service_") for fate in ("", "_failed", "_succeeded")
    )
    return {
        "has_final_node": workflow.dag.final is not None,
        **{key: counts[key] for key in keys},
        "total_nodes": len(workflow.dag.nodes),
        "total_nodes_run": len(workflow.ended),
        "jobs_submitted": workflow.tracker.jobs.total(),
        "jobs_succeeded": workflow.tracker.succeeded,
        "jobs_failed": workflow.tracker.jobs[Fare.ENDED] - workflow.tracker.succeeded,
        "DagStatus": int(workflow.status),
    }
