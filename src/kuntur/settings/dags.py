"""The DAGMAN_ knobs. A pool's configuration gives them to all DAGs, and a DAG's CONFIG file to that one."""

from kuntur.language.dag.rules import Rules
from kuntur.settings.knobs import Knobs

# Each field of Rules, with its knob and, for a number, the least that it may be.
_KNOBS: dict[str, tuple[str, int]] = {
    "idle_max": ("DAGMAN_MAX_JOBS_IDLE", 0),
    "nodes_max": ("DAGMAN_MAX_JOBS_SUBMITTED", 0),
    "pre_max": ("DAGMAN_MAX_PRE_SCRIPTS", 0),
    "post_max": ("DAGMAN_MAX_POST_SCRIPTS", 0),
    "hold_max": ("DAGMAN_MAX_HOLD_SCRIPTS", 0),
    "priority": ("DAGMAN_DEFAULT_PRIORITY", -(1 << 31)),
    "submit_attempts": ("DAGMAN_MAX_SUBMIT_ATTEMPTS", 1),
    "submit_delay": ("DAGMAN_SUBMIT_DELAY", 0),
    "job_holds_max": ("DAGMAN_MAX_JOB_HOLDS", 0),
    "failures_tolerated": ("DAGMAN_NODE_JOB_FAILURE_TOLERANCE", 0),
    "fails_fast": ("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE", 0),
    "is_depth_first": ("DAGMAN_SUBMIT_DEPTH_FIRST", 0),
    "retries_first": ("DAGMAN_RETRY_NODE_FIRST", 0),
    "always_runs_post": ("DAGMAN_ALWAYS_RUN_POST", 0),
    "appends_vars": ("DAGMAN_DEFAULT_APPEND_VARS", 0),
    "suppresses_mail": ("DAGMAN_SUPPRESS_NOTIFICATION", 0),
    "suppresses_logs": ("DAGMAN_SUPPRESS_JOB_LOGS", 0),
    "rescues": ("DAGMAN_AUTO_RESCUE", 0),
    "rescues_max": ("DAGMAN_MAX_RESCUE_NUM", 0),
    "resets_retries": ("DAGMAN_RESET_RETRIES_UPON_RESCUE", 0),
    "writes_subdag_submits": ("DAGMAN_GENERATE_SUBDAG_SUBMITS", 0),
}


def read_dag_rules(knobs: Knobs) -> Rules:
    fields = Rules()._asdict()
    for field, (name, least) in _KNOBS.items():
        if isinstance(fields[field], bool):
            fields[field] = knobs.flag(name, fields[field])
        elif (number := knobs.number(name, least=least)) is not None:
            fields[field] = number
    return Rules(**fields)
