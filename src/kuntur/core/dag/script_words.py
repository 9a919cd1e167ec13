"""A script's command line, with its macros filled in. As in HTCondor, a macro must be a whole word."""

from collections import Counter

from kuntur.core.dag.attempts import REMOVED, Attempt, Fare
from kuntur.core.dag.board import Board
from kuntur.language.dag.model import ScriptKind
from kuntur.protocol.dag_journal import DagStatus, Stage


def script_words(
    attempt: Attempt, kind: ScriptKind, board: Board, dag_id: int, status: DagStatus
) -> list[str]:
    node, counts = attempt.node, board.counts
    macros: dict[str, object] = {
        "$NODE": node.name,
        "$JOB": node.name,
        "$RETRY": attempt.retry,
        "$MAX_RETRIES": node.retries,
        "$DAGID": dag_id,
        "$DAG_STATUS": int(status),
        "$NODE_COUNT": board.total,
        "$QUEUED_COUNT": counts[Stage.SUBMITTED],
        "$DONE_COUNT": counts[Stage.DONE],
        "$FAILED_COUNT": counts[Stage.ERROR],
        "$FUTILE_COUNT": counts[Stage.FUTILE],
        **({} if kind == "PRE" else _job_macros(attempt)),
    }
    return [str(macros.get(word.upper(), word)) for word in node.scripts[kind].words]


def _job_macros(attempt: Attempt) -> dict[str, object]:
    """Those that POST and HOLD scripts get."""
    ended = (proc for proc, fare in enumerate(attempt.fares) if fare == Fare.ENDED)
    values = [attempt.values.get(proc, 0) for proc in ended]
    counts = sorted(Counter(value for value in values if value != REMOVED).items())
    cluster, proc = attempt.last_job or (-1, -1)
    return {
        "$JOBID": f"{cluster}.{proc}",
        "$CLUSTERID": cluster,
        "$JOB_COUNT": len(attempt.fares),
        "$JOB_ABORT_COUNT": values.count(REMOVED),
        "$SUCCESS": not attempt.has_failed,
        "$RETURN": attempt.value if attempt.has_failed else 0,
        "$PRE_SCRIPT_RETURN": attempt.pre_return,
        "$EXIT_CODES": ",".join(str(value) for value, _ in counts),
        "$EXIT_CODE_COUNTS": ",".join(f"{value}:{count}" for value, count in counts),
        "$EXIT_CODE_LIST": ",".join("" if value == REMOVED else str(value) for value in values),
    }
