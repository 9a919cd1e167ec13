"""Takes charge of a DAG's journal, and settles whatever an earlier runner left in doubt."""

import math
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from kuntur.classad.engine import quote
from kuntur.client.connection import NoPool
from kuntur.client.pool import Pool, Submission
from kuntur.dag.journal import Journal, Past, read_journal
from kuntur.dag.options import DagOptions
from kuntur.errors import KunturError
from kuntur.protocol.api import IDS_MAX, Act, HistoryQuery, JobId, Selection
from kuntur.protocol.dag_journal import Begun, Claim, Saved, Stage
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update


def take_charge(pool: Pool, options: DagOptions, claim: Claim) -> tuple[Journal, Past]:
    """Raises KunturError if another job is running the DAG."""
    journal = Journal(options.file("journal"))
    journal.add([claim])
    past = read_journal(options.file("journal"))
    if (holder := past.holder(pool)) and holder != claim:
        raise KunturError(f"{options.files[0]} is already being run by job {holder.cluster}.0.")
    return journal, past


def begin(
    pool: Pool,
    journal: Journal,
    earlier: Past,
    claim: Claim,
    rescue: str,
    next_rescue: int,
    *,
    inherits: bool,
) -> Past:
    """Starts a new run. If it `inherits`, what an unfinished one has done stays done."""
    done: list[Saved] = []
    if earlier.begun and earlier.is_unfinished:
        _remove_orphans(pool, earlier.begun)
        done = [
            Saved(node, Stage.DONE)
            for node, last in earlier.saved.items()
            if inherits and last.stage is Stage.DONE
        ]
    past = Past(
        [claim],
        Begun(claim.cluster, claim.job, time.time(), rescue, next_rescue),
        {last.node: last for last in done},
    )
    assert past.begun
    journal.start_over([claim, past.begun, *done])
    return past


def _remove_orphans(pool: Pool, begun: Begun) -> None:
    """They must be gone before their nodes run again. The number may be another pool's, so it is checked."""
    same_job = Selection([JobId(begun.cluster)], constraint=f"GlobalJobId =?= {quote(begun.job)}")
    if not list(pool.history(HistoryQuery(same_job, []))):
        return
    # Anybody's job can claim to be a node, and we could neither remove nor outwait another user's.
    with pool.follow(Selection(owners=[pool.info().user]), dag=begun.cluster, patience=math.inf) as feed:
        alive = [update for update in feed.present() if not update.has_ended]
        if left := sum(update.count for update in alive):
            remove(
                pool,
                [JobId(cluster) for cluster in {update.cluster for update in alive}],
                "its DAG is being run again",
            )
        while left > 0:
            left -= sum(update.count for update in feed.take() if update.has_ended)


def remove(pool: Pool, jobs: list[JobId], reason: str) -> None:
    """Jobs that have completed stay, for whoever asked them to."""
    while jobs:
        with suppress(NoPool):
            some = Selection(jobs[:IDS_MAX], constraint=f"JobStatus != {Status.COMPLETED:d}")
            pool.act(Act("remove", some, reason))
            jobs = jobs[IDS_MAX:]


def settle_doubts(pool: Pool, journal: Journal, past: Past) -> list[Update]:
    """Completes `past.saved`, and returns how the jobs of its submitted nodes stand."""
    for key in {key for key, _ in past.doubtful.values()}:
        _use_up(pool, key)
    submitted = [last for last in past.saved.values() if last.stage is Stage.SUBMITTED]
    doubtful = [node for _, node in past.doubtful.values()]
    updates = _standing(pool, {last.cluster for last in (*submitted, *doubtful)})
    known: defaultdict[int, set[int]] = defaultdict(set)
    for update in updates:
        known[update.cluster].update(range(update.start, update.stop))
    confirmed = [node for node in doubtful if node.cluster in known]
    journal.add(confirmed)
    past.saved |= {node.node: node for node in confirmed}
    forgotten = [
        Update(last.cluster, proc, proc + 1, Status.REMOVED, 0, reason="the pool's history no longer has it")
        for last in (*submitted, *confirmed)
        for proc in range(last.count)
        if proc not in known[last.cluster]
    ]
    return updates + forgotten


def _use_up(pool: Pool, key: str) -> None:
    """A dead runner's request may still be on its way. After an empty one with its key, it queues nothing."""
    try:
        Submission(pool.connection, spool=False, key=key).commit([], saw_hang=True)
    except NoPool:
        raise
    except KunturError:
        pass  # The key has expired, which serves as well.


def _standing(pool: Pool, clusters: Collection[int]) -> list[Update]:
    ids, updates = list(map(JobId, clusters)), []
    for start in range(0, len(ids), IDS_MAX):
        with pool.follow(Selection(ids[start : start + IDS_MAX]), patience=math.inf) as feed:
            updates += feed.present()
    return updates
