"""condor_watch_q's conditions for exiting, as in `-exit all,done,0`."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from kuntur.cli.flags import UsageError
from kuntur.cli.watch.session import Ending
from kuntur.cli.watch.sources import Tracked
from kuntur.protocol.views import Counts

_STATES = {"active": {"idle", "running", "held"}, "done": {"completed"}, "idle": {"idle"}, "held": {"held"}}


class Condition(NamedTuple):
    grouper: str
    state: str
    status: int

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = re.fullmatch(r"(all|any|none),(active|done|idle|held)(?:,([0-9]{1,3}))?", text)
        if match is None or int(match[3] or 0) > 255:
            raise UsageError(
                f"-exit cannot be {text!r}. Give all, any or none; then active, done, idle or held; and "
                "then, if not 0, the exit status, as in -exit any,held,1."
            )
        return cls(match[1], match[2], int(match[3] or 0))

    def holds_for(self, states: set[str]) -> bool:
        wanted = _STATES[self.state]
        return (
            states <= wanted
            if self.grouper == "all"
            else states.isdisjoint(wanted) == (self.grouper == "none")
        )


def first_met(conditions: Sequence[Condition], batches: Sequence[Tracked]) -> Ending | None:
    states = {state for batch in batches for state in _states_in(batch)}
    for condition in conditions:
        if condition.holds_for(states):
            cause = (
                f'condition "{condition.grouper} {condition.state}" at {time.strftime("%Y-%m-%d %H:%M:%S")}'
            )
            return Ending(condition.status, f"Exiting with code {condition.status} because of {cause}")
    return None


def _states_in(batch: Tracked) -> list[str]:
    """As in HTCondor, a job that has failed is done, and one that was removed never is."""
    counts, removed = batch.row.batch.counts, batch.removed or 0
    nodes = Counts() if batch.row.has_left else batch.row.batch.nodes or Counts()
    jobs = {
        "completed": counts.done + counts.failed - removed + nodes.done + nodes.failed,
        "removed": removed,
        "running": counts.running,
        "held": counts.held + nodes.held,
        "idle": counts.idle + nodes.idle,
    }
    return [state for state, count in jobs.items() if count]
