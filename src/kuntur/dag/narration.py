"""The .dagman.out file and the job state log, in the words of HTCondor's that tools look for."""

import os
import re
import time
from typing import IO

from kuntur import __version__
from kuntur.core.dag.attempts import Fare
from kuntur.core.dag.effects import Happened
from kuntur.core.dag.workflow import Workflow
from kuntur.language.dag.model import Node
from kuntur.protocol.dag_journal import Stage
from kuntur.protocol.version import CONDOR_VERSION

# From this -debug level on, the file tells of every node. Below it has errors, warnings and the table.
VERBOSITY_OF_EVENTS = 2
WARNINGS_MAX = 1000

_USER_LOG_EVENTS = frozenset(
    [
        "SUBMIT",
        "EXECUTE",
        "JOB_EVICTED",
        "JOB_HELD",
        "JOB_RELEASED",
        "JOB_TERMINATED",
        "JOB_ABORTED",
        "POST_SCRIPT_TERMINATED",
    ]
)
_COLUMNS = (
    (Stage.DONE, 5),
    (Stage.PRERUN, 8),
    (Stage.SUBMITTED, 9),
    (Stage.POSTRUN, 8),
    (Stage.READY, 8),
    (Stage.NOT_READY, 11),
    (Stage.ERROR, 9),
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def _append_to(path: str) -> IO[str]:
    return open(path, "a", encoding="utf-8", errors="backslashreplace")


class Narrator:
    """Every line begins with its date, and whole lines are written, for the sake of those who read along."""

    def __init__(self, path: str, cluster: int, verbosity: int) -> None:
        self._out = _append_to(path)
        self._job = f"condor_scheduniv_exec.{cluster}.0"
        self._cluster = cluster
        self._is_wordy = verbosity >= VERBOSITY_OF_EVENTS
        self._lines: list[str] = []
        self._date = (0, "")
        self._warned: set[str] = set()
        self._states: IO[str] | None = None
        self._tries: dict[Node, tuple[int, int]] = {}
        self._sequence = 0

    def say(self, text: str) -> None:
        date = self._now()
        self._lines += (f"{date} {line}\n" for line in _CONTROL.sub("?", text).split("\n"))

    def remark(self, text: str) -> None:
        if self._is_wordy or text.startswith("ERROR"):
            self.say(text)

    def warn(self, text: str) -> None:
        """Once, since nodes share their submit files."""
        if text not in self._warned and len(self._warned) < WARNINGS_MAX:
            self._warned.add(text)
            self.say(f"Warning: {text}")

    def flush(self) -> None:
        self._out.write("".join(self._lines))
        self._lines.clear()
        for file in filter(None, (self._out, self._states)):
            file.flush()

    def start(self) -> None:
        rule = "*" * 54
        self.say(f"{rule}\n** {self._job} (CONDOR_DAGMAN) STARTING UP\n** Kuntur {__version__}")
        self.say(f"** {CONDOR_VERSION}\n** PID = {os.getpid()}\n{rule}")
        self.flush()

    def keep_states(self, path: str, *, is_recovering: bool) -> None:
        """The tries are numbered on from those that the log already has."""
        try:
            self._states = _append_to(path)
            with open(path, "rb") as file:
                ends = (line.rpartition(b" ")[2].strip() for line in file)
                self._sequence = max((int(end) for end in ends if end.isdigit()), default=0)
        except OSError as error:
            self.warn(f"Cannot write the job state log {path}: {error.strerror}.")
        self._state(f"INTERNAL *** DAGMAN_STARTED {self._cluster}.0 ***")
        for step in ("STARTED", "FINISHED") if is_recovering else ():
            self._state(f"INTERNAL *** RECOVERY_{step} ***")

    def tell(self, event: Happened) -> None:
        job = event.job and f"{event.job[0]}.{event.job[1]}"
        if job and event.event in _USER_LOG_EVENTS:
            self.remark(
                f"Event: ULOG_{event.event} for HTCondor Node {event.node.name} ({job}.0) {{{self._now()}}}"
            )
        if self._states:
            if self._tries.get(event.node, (-1,))[0] != event.retry:
                self._sequence += 1
                self._tries[event.node] = (event.retry, self._sequence)
            subject = (job or "-") if event.value is None else event.value
            self._state(f"{event.node.name} {event.event} {subject} - - {self._tries[event.node][1]}")

    def table(self, workflow: Workflow) -> None:
        counts, status = {stage: workflow.board.counts[stage] for stage, _ in _COLUMNS}, workflow.status
        # HTCondor has added an eighth column for these, on which `pycondor monitor` crashes.
        counts[Stage.NOT_READY] += workflow.board.counts[Stage.FUTILE]
        self.say(f"DAG status: {status:d} (DAG_STATUS_{status.name})\nOf {workflow.board.total} nodes total:")
        self.say(" Done     Pre   Queued    Post   Ready   Un-Ready   Failed")
        self.say("  ===     ===      ===     ===     ===        ===      ===")
        self.say("".join(f" {counts[stage]:{width - 1}}" for stage, width in _COLUMNS))
        self.say(f"{workflow.tracker.jobs[Fare.HELD]} job proc(s) currently held")
        if futile := workflow.board.counts[Stage.FUTILE]:
            self.say(f"{futile} node(s) will never run, since an ancestor failed")

    def sum_up(self, workflow: Workflow) -> None:
        if workflow.failed:
            self.say("ERROR: the following job(s) failed:")
        for node in workflow.failed:
            self.say(f"      Node Name: {node.name}\n          Error: {workflow.ended[node].detail}")
        if workflow.exit_value == 0:
            self.say("All jobs Completed!")
        self.table(workflow)

    def finish(self, exit_value: int) -> None:
        self._state(f"INTERNAL *** DAGMAN_FINISHED {exit_value} ***")
        self.say(f"**** {self._job} (condor_DAGMAN) pid {os.getpid()} EXITING WITH STATUS {exit_value}")
        self.flush()

    def _state(self, text: str) -> None:
        if self._states:
            self._states.write(f"{int(time.time())} {text}\n")

    def _now(self) -> str:
        if (second := int(time.time())) != self._date[0]:
            self._date = (second, time.strftime("%m/%d/%y %H:%M:%S", time.localtime(second)))
        return self._date[1]
