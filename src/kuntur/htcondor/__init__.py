"""The part of HTCondor's `htcondor2` that tools use, so that a script needs only a new import."""

from typing import TYPE_CHECKING

from kuntur import classad as classad
from kuntur.htcondor.collector import Collector
from kuntur.htcondor.enums import (
    AdType,
    AdTypes,
    DaemonType,
    DaemonTypes,
    FileTransferEventType,
    JobAction,
    JobEventType,
    JobStatus,
    QueryOpt,
    QueryOpts,
    TransactionFlag,
    TransactionFlags,
)
from kuntur.htcondor.errors import HTCondorException, HTCondorIOError, not_offered
from kuntur.htcondor.event_log import JobEvent, JobEventLog
from kuntur.htcondor.schedd import Schedd
from kuntur.htcondor.submit import Submit, SubmitResult
from kuntur.protocol.version import CONDOR_VERSION, condor_platform

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "DaemonType",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorException",
    "HTCondorIOError",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "QueryOpt",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitResult",
    "TransactionFlag",
    "TransactionFlags",
    "classad",
    "platform",
    "version",
]


def version() -> str:
    return CONDOR_VERSION


def platform() -> str:
    return condor_platform()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise not_offered(name)
