"""Writes the files that show a whole DAG. Each is replaced whole, so a reader never sees half of one."""

import errno
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count

from msgspec import json

from kuntur import __version__
from kuntur.core.dag import snapshots
from kuntur.core.dag.workflow import Workflow
from kuntur.dag.options import DagOptions
from kuntur.language.dag.model import DotFile, Node, StatusFile
from kuntur.language.dag.rescue import rescue_lines, rescue_name, save_path
from kuntur.protocol.dag_journal import Begun

# Writing these files costs as much as the DAG is large, and may take one part in this many of the time.
PAUSE_FACTOR = 20
PAUSE_SECONDS_MIN = 1.0


def _replace(path: str, lines: Iterable[str], *, sync: bool = False) -> None:
    # As root, the rename would even replace /dev/null.
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    with open(temporary := f"{path}.tmp", "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(lines)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    os.replace(temporary, path)


class _Schedule:
    def __init__(self, seconds: float, is_always_due: bool) -> None:
        self._seconds = max(seconds, PAUSE_SECONDS_MIN)
        self._is_always_due = is_always_due
        self._edition = -1
        self._due = 0.0

    def run(self, write: Callable[[], None], edition: int, *, is_last: bool) -> None:
        started = time.monotonic()
        if is_last or (started >= self._due and (self._is_always_due or edition != self._edition)):
            self._edition, self._due = edition, started + self._seconds
            write()
            self._due = max(self._due, started + PAUSE_FACTOR * (time.monotonic() - started))


class SideFiles:
    """Only a rescue file must be written. For the others, a failure is a warning."""

    def __init__(
        self, workflow: Workflow, options: DagOptions, begun: Begun, warn: Callable[[str], None]
    ) -> None:
        self.rescue = ""
        self._workflow = workflow
        self._options = options
        self._begun = begun
        self._warn = warn
        self._dot_numbers = count()
        self._regular: list[tuple[_Schedule, Callable[[], None]]] = []
        if status := workflow.dag.status_file:
            schedule = _Schedule(status.seconds, status.is_always_updated)
            self._regular.append((schedule, lambda: self._write_status(status)))
        if dot := workflow.dag.dot_file:
            if dot.is_updated:
                self._regular.append((_Schedule(0, False), lambda: self._write_dot(dot)))
            else:
                self._optional(lambda: self._write_dot(dot))

    def update(self, *, is_last: bool = False) -> None:
        for schedule, write in self._regular:
            schedule.run(partial(self._optional, write), self._workflow.board.edition, is_last=is_last)

    def write_rescue(self) -> None:
        if self._begun.next_rescue:
            self.rescue = rescue_name(self._options.files, self._begun.next_rescue)
            _replace(self.rescue, self._rescue_lines(with_retries=True), sync=True)

    def write_save_point(self, node: Node) -> None:
        def write() -> None:
            os.makedirs(os.path.dirname(path := save_path(node.save_file)), exist_ok=True)
            if os.path.isfile(path):
                os.replace(path, f"{path}.old")
            _replace(path, self._rescue_lines(with_retries=False))

        self._optional(write)

    def write_metrics(self, parent: int | None) -> None:
        begun, now = self._begun, time.time()
        digits = begun.rescue.rpartition(".rescue")[2]
        found = {
            "client": "condor_dagman",
            "version": f"Kuntur {__version__}",
            "type": "metrics",
            "metrics_version": 2,
            "start_time": round(begun.time, 3),
            "end_time": round(now, 3),
            "duration": round(now - begun.time, 3),
            "exitcode": self._workflow.exit_value,
            "dagman_id": str(begun.cluster),
            "parent_dagman_id": str(parent or ""),
            "rescue_dag_number": int(digits) if digits.isdecimal() else 0,
            **snapshots.metrics(self._workflow),
        }
        text = json.format(json.encode(found), indent=4).decode()
        self._optional(lambda: _replace(self._options.file("metrics"), [text, "\n"]))

    def _optional(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            self._warn(f"Cannot use the file {error.filename}: {error.strerror}.")

    def _rescue_lines(self, *, with_retries: bool) -> Iterable[str]:
        workflow, board = self._workflow, self._workflow.board
        retried = (
            node
            for node in workflow.dag.nodes
            if with_retries and node.retries and not board.need_not_rerun(node)
        )
        left = (
            (node, node.retries - (0 if workflow.rules.resets_retries else self._retry(node)))
            for node in retried
        )
        done = filter(board.need_not_rerun, workflow.dag.nodes)
        return rescue_lines(
            workflow.dag, done, workflow.failed, left, time.strftime("%m/%d/%Y %H:%M:%S", time.gmtime())
        )

    def _retry(self, node: Node) -> int:
        latest = self._workflow.attempts.get(node) or self._workflow.ended.get(node)
        return min(latest.retry, node.retries) if latest else 0

    def _write_status(self, file: StatusFile) -> None:
        now = int(time.time())
        is_last, following = self._workflow.exit_value is not None, now + file.seconds
        dates = (now, time.ctime(now)), ((0, "none") if is_last else (following, time.ctime(following)))
        _replace(file.path, snapshots.status_lines(self._workflow, *dates))

    def _write_dot(self, file: DotFile) -> None:
        header, path = "", file.path
        if file.header_file:
            with open(file.header_file, encoding="utf-8-sig", errors="surrogateescape") as source:
                header = source.read() + "\n"
        if not file.is_overwritten:
            path = next(
                name for number in self._dot_numbers if not os.path.exists(name := f"{file.path}.{number}")
            )
        _replace(path, snapshots.dot_lines(self._workflow, time.ctime(), header))
