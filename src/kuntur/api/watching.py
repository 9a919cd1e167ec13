"""Following jobs and waiting for them, on the pool's stream of updates."""

import time
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from kuntur.api.errors import WaitTimeout
from kuntur.api.jobs import JobId, JobState, JobStatus
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.protocol.api import Selection
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update

# How long a scheduler may stay away.
PATIENCE_SECONDS = 600.0


class _Watch:
    """Some jobs, from their present state on. `left` has those that are still awaited."""

    def __init__(
        self, pool: Pool, selection: Selection, timeout: float | None, *, through_holds: bool
    ) -> None:
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._through_holds = through_holds
        self._is_endless = selection == Selection()
        self._left: set[tuple[int, int]] = set()
        self._feed = pool.follow(selection, patience=PATIENCE_SECONDS)
        self.close = weakref.finalize(self, self._feed.close)
        try:
            self._present = self._feed.present()
            _check_known(selection, self._present)
        except BaseException:
            self.close()
            raise

    def states(self) -> Generator[JobState, None, None]:
        with closing(self._feed):
            updates, self._present = self._present, []
            yield from self._told(updates)
            while self._left or self._is_endless:
                seconds = None if self._deadline is None else self._deadline - time.monotonic()
                yield from self._told(self._feed.take(seconds))
                if seconds is not None and seconds <= 0 and (self._left or self._is_endless):
                    jobs = f", with {len(self._left):,} of the jobs still to end" * (not self._is_endless)
                    raise WaitTimeout(f"{self._timeout} seconds have passed{jobs}. See `kuntur why`.")

    def _told(self, updates: Iterable[Update]) -> Iterator[JobState]:
        for update in updates:
            is_settled = update.has_ended or (update.status is Status.HELD and not self._through_holds)
            note = self._left.discard if is_settled else self._left.add
            for proc in range(update.start, update.stop):
                note((update.cluster, proc))
                yield JobState(
                    id=JobId(update.cluster, proc),
                    status=JobStatus(update.status),
                    time=update.time,
                    ended=update.has_ended,
                    succeeded=update.has_succeeded,
                    exit_code=update.exit_code,
                    exit_signal=update.signal,
                    reason=update.reason,
                )


def _check_known(selection: Selection, present: list[Update]) -> None:
    """A job that does not exist must not pass for one that has ended."""
    unknown = {(job.cluster, job.proc): job for job in selection.ids}
    names_procs = any(job.proc is not None for job in selection.ids)
    for update in present:
        for proc in (None, *(range(update.start, update.stop) if names_procs else ())):
            unknown.pop((update.cluster, proc), None)
    for job in unknown.values():
        raise KunturError(
            f"There is no job {job} in the queue or the history. Check its number and the pool."
        )


def follow(pool: Pool, selection: Selection, timeout: float | None) -> Generator[JobState, None, None]:
    return _Watch(pool, selection, timeout, through_holds=True).states()


def wait(pool: Pool, selection: Selection, timeout: float | None, *, through_holds: bool) -> list[JobState]:
    with closing(_Watch(pool, selection, timeout, through_holds=through_holds).states()) as states:
        last = {(state.id.cluster, state.id.proc): state for state in states}
    return [last[job] for job in sorted(last)]
