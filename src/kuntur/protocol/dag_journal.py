"""The lines of a DAG's journal. Later releases must read them, so they may only gain fields with defaults."""

from enum import IntEnum

from msgspec import Struct


class Stage(IntEnum):
    """HTCondor's `NodeStatus`."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


class DagStatus(IntEnum):
    """HTCondor's `DAG_Status`."""

    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    CYCLE = 5
    HALTED = 6


class Record(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Claim(Record, frozen=True):
    """A DAG's job wants to run the DAG. `job` is its GlobalJobId."""

    cluster: int
    job: str


class Begun(Record, frozen=True):
    """The lines that follow are of this job's run, which started from `rescue`, if that names a file."""

    cluster: int
    job: str
    time: float
    rescue: str
    next_rescue: int


class Saved(Record, frozen=True):
    """Where to take a node up again. NOT_READY is before its PRE script, and READY is after it."""

    node: str
    stage: Stage
    retry: int = 0
    cluster: int = 0
    count: int = 0
    pre_return: int = -1
    detail: str = ""
    proc: int = 0


class Placing(Record, frozen=True):
    """These nodes are about to be submitted under this key. Only the pool knows whether they were."""

    key: str
    nodes: list[Saved]


class Ending(Record, frozen=True):
    """No node but the FINAL one starts any more."""

    status: DagStatus
    exit_value: int


class Finished(Record, frozen=True):
    exit_value: int


AnyRecord = Claim | Begun | Saved | Placing | Ending | Finished
