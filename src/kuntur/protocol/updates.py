"""The stream through which a client learns of changes to jobs as they are committed."""

from msgspec import Struct

from kuntur.protocol.api import Number, Request, Selection
from kuntur.protocol.jobs import Status
from kuntur.protocol.route import Route

HEARTBEAT_SECONDS = 5.0


class Follow(Request, frozen=True):
    """Asks how the selected jobs stand, and then for every change.

    With `dag`, only that DAG's own job and its nodes count. Of the jobs that have already left the queue it
    tells those that are named by id and, to a client that comes back with the last `mark` that it saw, those
    that have left since.
    """

    selection: Selection = Selection()
    dag: Number | None = None
    mark: int | None = None


class Update(Struct, frozen=True, omit_defaults=True):
    """How procs `start` to `stop - 1` have stood since the Unix time `time`.

    `reason` is why they are held or removed, `runs` how often they were started, and `host` where last. A
    removed job `is_stopping` while its program may still be running, and has not ended until then.
    """

    cluster: int
    start: int
    stop: int
    status: Status
    time: int
    has_left: bool = False
    has_succeeded: bool = False
    exit_code: int | None = None
    signal: int | None = None
    reason: str = ""
    hold_code: int = 0
    runs: int = 0
    holds: int = 0
    host: str = ""
    is_stopping: bool = False

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def has_ended(self) -> bool:
        return self.status in (Status.COMPLETED, Status.REMOVED) and not self.is_stopping


class Updates(Struct, frozen=True, omit_defaults=True):
    """A line of the stream. With `is_current`, the present state has been told in full.

    A state that lasts only a moment may be skipped, and a state may be told twice. An end is never skipped.
    """

    updates: list[Update] = []
    mark: int | None = None
    is_current: bool = False


UPDATES = Route("/v1/updates", "Follow jobs as they change", "user", Follow, Updates, form="lines")
