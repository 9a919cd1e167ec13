"""How a DAG is run, beyond what its file says: the configuration and the command line decide this."""

from typing import NamedTuple


class Rules(NamedTuple):
    """A limit of 0 is no limit."""

    idle_max: int = 1000
    nodes_max: int = 0
    pre_max: int = 20
    post_max: int = 20
    hold_max: int = 20
    priority: int = 0
    submit_attempts: int = 6
    submit_delay: int = 0
    job_holds_max: int = 100
    failures_tolerated: int = 0
    fails_fast: bool = True
    is_depth_first: bool = False
    retries_first: bool = False
    always_runs_post: bool = False
    appends_vars: bool = False
    suppresses_mail: bool = False
    suppresses_logs: bool = False
    rescues: bool = True
    rescues_max: int = 100
    resets_retries: bool = True
    writes_subdag_submits: bool = True
