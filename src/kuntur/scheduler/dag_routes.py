"""Keeps the latest picture of each DAG, which its runner sends again after a restart."""

from msgspec.structs import replace

from kuntur.core import actions, editing
from kuntur.errors import KunturError
from kuntur.protocol.api import Act, Acted, JobId, Selection
from kuntur.protocol.dags import DAG_REPORT, DAGS, DagAnswer, DagQuery, DagReport, Picture
from kuntur.scheduler.engine import Engine
from kuntur.scheduler.routing import Binding, Call, bind

# Several times the number of DAGs that can run at once. The rest is for those that have finished.
PICTURES_KEPT = 1000


class DagRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pictures: dict[int, tuple[str, Picture]] = {}

    def routes(self) -> list[Binding]:
        return [bind(DAGS, self._picture), bind(DAG_REPORT, self._report)]

    async def _picture(self, call: Call[DagQuery]) -> DagAnswer:
        if (kept := self._pictures.get(call.body.cluster)) is None:
            return DagAnswer(None)
        owner, picture = kept
        return DagAnswer(picture if call.caller.is_admin or call.caller.user == owner else _public(picture))

    async def _report(self, call: Call[DagReport]) -> Acted:
        report, tally = call.body, Acted()
        if any(max(arrow) >= len(report.picture.boxes) for arrow in report.picture.arrows):
            raise KunturError("An arrow of the picture leads to no box.")
        edit = Act("edit", Selection([JobId(report.cluster, 0)]), edits=editing.check(report.edits)[0])
        with self._engine.deciding() as state:
            for span in state.queue.within(report.cluster, 0, 1):
                actions.act(state, call.caller, edit, state.queue.job(span), [(0, 1)], tally)
        if tally.done:
            self._pictures.pop(report.cluster, None)
            self._pictures[report.cluster] = (call.caller.user, report.picture)
            if len(self._pictures) > PICTURES_KEPT:
                del self._pictures[next(iter(self._pictures))]
        await self._engine.committed()
        return tally


def _public(picture: Picture) -> Picture:
    """The reasons for failures quote the owner's files, and what scripts wrote to stderr."""
    boxes = [replace(box, detail="") for box in picture.boxes]
    failures = [
        replace(failure, reason="Only its owner may see why it failed") for failure in picture.failures
    ]
    return replace(picture, boxes=boxes, failures=failures)
