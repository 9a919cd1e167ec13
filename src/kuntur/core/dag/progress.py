"""How a workflow stands, for the pool: a picture, and the attributes of the DAG's job."""

from collections import Counter

from kuntur.core.dag.attempts import Attempt, Fare
from kuntur.core.dag.workflow import Workflow
from kuntur.core.values import readable
from kuntur.language.dag.model import Role
from kuntur.protocol.dag_journal import Stage
from kuntur.protocol.dags import FAILURES_MAX, TEXT_MAX, Box, Failure, NodeState, Picture
from kuntur.protocol.jobs import Ad

_STATES: dict[Stage, NodeState] = {
    Stage.NOT_READY: "waiting",
    Stage.READY: "ready",
    Stage.PRERUN: "pre",
    Stage.POSTRUN: "post",
    Stage.DONE: "done",
    Stage.ERROR: "failed",
    Stage.FUTILE: "futile",
}
_COUNTED = {
    "Unready": Stage.NOT_READY,
    "Ready": Stage.READY,
    "Prerun": Stage.PRERUN,
    "Queued": Stage.SUBMITTED,
    "Postrun": Stage.POSTRUN,
    "Done": Stage.DONE,
    "Failed": Stage.ERROR,
    "Futile": Stage.FUTILE,
}


def queued_state(attempt: Attempt) -> NodeState:
    return "held" if Fare.HELD in attempt.fares else "running" if Fare.RUNNING in attempt.fares else "idle"


def _text(text: str) -> str:
    text = readable(text)
    return text if len(text) <= TEXT_MAX else text[: TEXT_MAX - 3] + "..."


def picture(workflow: Workflow, wall: float, rescue: str) -> Picture:
    board, folding = workflow.board, workflow.board.folding
    states: list[Counter[NodeState]] = [
        Counter({_STATES[stage]: nodes for stage, nodes in counts.items() if nodes and stage in _STATES})
        for counts in board.box_counts
    ]
    for attempt in workflow.tracker.queued.values():
        if attempt.node.role is not Role.SERVICE:
            states[folding.boxes[attempt.node.index]][queued_state(attempt)] += 1
    boxes = []
    for box, node in enumerate(folding.firsts):
        latest = (
            (workflow.attempts.get(node) or workflow.ended.get(node)) if folding.sizes[box] == 1 else None
        )
        cluster, detail = (latest.cluster, _text(latest.detail)) if latest else (0, "")
        boxes.append(Box(_text(folding.labels[box]), folding.layers[box], dict(states[box]), cluster, detail))
    ends = map(workflow.ended.__getitem__, workflow.failed[:FAILURES_MAX])
    failures = [Failure(_text(end.node), _text(end.detail), end.cluster, end.proc) for end in ends]
    return Picture(int(wall), boxes, folding.arrows, failures, _text(rescue))


def attributes(workflow: Workflow, wall: float) -> Ad:
    rules, jobs = workflow.rules, workflow.tracker.jobs
    numbers = {
        "DAG_Status": workflow.status,
        "DAG_AdUpdateTime": wall,
        "DAG_InRecovery": 0,
        "DAG_NodesTotal": workflow.board.total,
        **{f"DAG_Nodes{name}": workflow.board.counts[stage] for name, stage in _COUNTED.items()},
        "DAG_NodesHoldrun": sum(kind == "HOLD" for _, kind in workflow.scripts.running.values()),
        "DAG_JobsSubmitted": jobs.total(),
        "DAG_JobsIdle": jobs[Fare.IDLE],
        "DAG_JobsRunning": jobs[Fare.RUNNING],
        "DAG_JobsHeld": jobs[Fare.HELD],
        "DAG_JobsCompleted": workflow.tracker.succeeded,
        "DAGMan_MaxIdle": rules.idle_max,
        "DAGMan_MaxJobs": rules.nodes_max,
        "DAGMan_MaxPreScripts": rules.pre_max,
        "DAGMan_MaxPostScripts": rules.post_max,
        "DAGMan_MaxHoldScripts": rules.hold_max,
    }
    return {name: str(int(number)) for name, number in numbers.items()}
