"""Following jobs: each change is told once, and no end is missed."""

import os
import random

import pytest

from kuntur.client.connection import NoPool
from kuntur.client.following import Told
from kuntur.errors import KunturError
from kuntur.protocol.api import Act, JobId, Selection
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update
from tests.support.pools import DEADLINE, until

HELD = "executable = /bin/true\nhold = true\n"


def gather(feed, enough):
    seen = []
    while not enough(seen):
        news = feed.take(DEADLINE)
        assert news, f"nothing came after {seen}"
        seen += news
    return seen


def ended(updates):
    return sorted((u.cluster, proc) for u in updates if u.has_ended for proc in range(u.start, u.stop))


@pytest.mark.parametrize("seed", range(20))
def test_only_news_is_passed_on(seed):
    chance, told, last = random.Random(seed), Told(), {}
    for _ in range(60):
        start = chance.randrange(30)
        status = chance.choices([Status.IDLE, Status.HELD, Status.COMPLETED], [8, 8, 1])[0]
        update = Update(1, start, start + chance.randint(1, 8), status, 0)
        expected = [p for p in range(start, update.stop) if last.get(p) not in (status, Status.COMPLETED)]
        assert [p for part in told.news_in(update) for p in range(part.start, part.stop)] == expected
        last |= dict.fromkeys(expected, status)


def test_jobs_are_forgotten_once_a_mark_covers_their_leaving():
    told, gone = Told(), Update(1, 0, 1, Status.COMPLETED, 0, has_left=True)
    staying = Update(2, 0, 1, Status.COMPLETED, 0)
    updates = [gone, staying, Update(2, 1, 2, Status.COMPLETED, 0, has_left=True)]

    def news(marks):
        for _ in range(marks):
            told.pass_mark()
        return [part for update in updates for part in told.news_in(update)]

    assert (news(0), news(1), news(2)) == (updates, [], [gone])


def test_the_present_comes_first_and_then_each_change(pool):
    over = pool.finish("executable = /bin/false\nqueue")["ClusterId"]
    cluster, other = pool.submit(HELD + "queue 1000"), pool.submit(HELD + "queue")
    with pool.client.follow(Selection([JobId(over), JobId(cluster)])) as feed:
        held, failed = feed.present()
        assert (held.count, held.status, held.hold_code) == (1000, Status.HELD, 15)
        assert (failed.has_left, failed.exit_code, failed.has_succeeded) == (True, 1, False)

        pool.client.act(Act("release", Selection([JobId(other), JobId(cluster, 7)])))
        last = gather(feed, ended)[-1]
        assert (last.cluster, last.start, last.count, last.has_succeeded) == (cluster, 7, 1, True)

        pool.client.act(Act("remove", Selection([JobId(cluster)]), "enough"))
        removed = gather(feed, lambda seen: len(ended(seen)) == 999)
        assert [(u.start, u.stop, u.reason[:6]) for u in removed] == [(0, 7, "enough"), (8, 1000, "enough")]


def test_a_bad_constraint_is_refused(pool):
    with (
        pool.client.follow(Selection(constraint="1 +")) as feed,
        pytest.raises(KunturError, match="at character 4"),
    ):
        feed.present()


@pytest.mark.lab
def test_jobs_that_come_and_go_while_the_follower_is_away_are_told(own_pool, monkeypatch):
    with own_pool.client.follow(Selection(), dag=77) as feed:
        assert feed.present() == []
        stream, is_away = own_pool.client.connection.stream, True

        def blocked(*arguments, **options):
            if is_away:
                raise NoPool("away")
            return stream(*arguments, **options)

        monkeypatch.setattr(own_pool.client.connection, "stream", blocked)
        os.kill(own_pool.process("scheduler").pid, 9)
        until(lambda: not feed.is_connected, "the stream to break")
        node = own_pool.finish("executable = /bin/true\n+DAGManJobId = 77\nqueue")["ClusterId"]
        own_pool.finish("executable = /bin/true\n+DAGManJobId = 78\nqueue")
        is_away = False
        assert ended(gather(feed, ended)) == [(node, 0)]


def test_a_removed_job_that_stays_in_the_queue_has_ended_once_it_has_stopped(pool):
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nleave_in_queue = true\nqueue")
    with pool.client.follow(Selection([JobId(cluster)])) as feed:
        gather(feed, lambda seen: any(update.status is Status.RUNNING for update in seen))
        pool.client.act(Act("remove", Selection([JobId(cluster)])))
        last = gather(feed, ended)[-1]
    assert (last.status, last.has_left, len(pool.ads("q"))) == (Status.REMOVED, False, 1)
