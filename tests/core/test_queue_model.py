"""Spans, blocks and columns against the obvious queue: one dictionary for each job."""

import random
from collections import Counter

import pytest

from kuntur.classad.engine import TextScope, evaluate, is_true, parse
from kuntur.core import selection
from kuntur.core.job import Cluster, Job
from kuntur.protocol.api import Acted, JobId, Selection
from kuntur.protocol.jobs import ABSENT, PROC_MARK, STEP_MARK, Column, JobBlock

CONSTRAINTS = [
    *[None] * 4,
    "ProcId % 3 == 1",
    "JobStatus == 5",
    "JobStatus == 1 && Size > 2",
    "Size =?= undefined || ClusterId % 2 == 0",
    "Twice >= 4",
    'Colour == "red"',
    'eval("Size") == 1',
    "NumHolds >= 1",
]
CELLS = {
    "Size": ["1", "2", "3", ABSENT, PROC_MARK, STEP_MARK, "ProcId + 1", "size(Colour)"],
    "Colour": ['"red"', '"blue"', f'"tint{PROC_MARK}"', ABSENT],
    "JobStatus": ["1", "5"],
}
COMPARED = [
    "ClusterId",
    "ProcId",
    "Owner",
    "JobStatus",
    "HoldReasonCode",
    "NumHolds",
    "Size",
    "Colour",
    "Twice",
]
# For each action: the statuses that it changes, and the one that it gives.
MOVES = {"hold": ("1", "5"), "release": ("5", "1"), "remove": ("15", "3")}


def seen(ads, names=COMPARED):
    return [[evaluate(parse(name), TextScope(ad)) for name in ["ClusterId", "ProcId", *names]] for ad in ads]


class Trial:
    def __init__(self, bench, seed):
        self.bench = bench
        self.random = random.Random(seed)
        self.queued = []
        self.removed = []

    def submit(self):
        pick, owner = self.random, self.random.choice(["ana", "bo"])
        shared, blocks, jobs = {"Twice": "2 * Size", "Size": "7"}, [], []
        for _ in range(pick.randint(1, 3)):
            repeat, own, columns = pick.randint(1, 3), {}, {}
            for name in pick.sample(sorted(CELLS), pick.randint(0, 3)):
                cells = pick.choices(CELLS[name], k=pick.randint(1, 4))
                if len(cells) == 1 and cells[0].isprintable():
                    own[name] = cells[0]
                else:
                    columns[name] = Column(cells, pick.choice([1, repeat]))
            blocks.append(JobBlock(len(jobs), repeat * pick.randint(1, 5), repeat, own, columns))
            for index in range(blocks[-1].count):
                job = {"JobStatus": "1", **shared, **own, "ProcId": str(len(jobs)), "Owner": f'"{owner}"'}
                for name, column in columns.items():
                    cell = column.values[index // column.stride % len(column.values)]
                    job[name] = cell.replace(PROC_MARK, job["ProcId"]).replace(STEP_MARK, str(index % repeat))
                job["HoldReasonCode"] = "15" if job["JobStatus"] == "5" else ABSENT
                jobs.append({name: text for name, text in job.items() if text})
        cluster = self.bench.submit_blocks(shared, blocks, owner)
        self.queued += [job | {"ClusterId": str(cluster)} for job in jobs]

    def choose(self):
        pick, last = self.random, self.bench.state.counters.cluster
        ids = [
            JobId(pick.randint(1, last + 1), pick.choice([None, *range(14)]))
            for _ in range(pick.choice([0, 1, 3, 20]))
        ]
        chosen = Selection(ids, pick.choice([[], [], [], ["ana"]]), pick.choice(CONSTRAINTS))

        def is_chosen(job):
            cluster, proc = int(job["ClusterId"]), int(job["ProcId"])
            named = {JobId(cluster), JobId(cluster, proc)} & set(ids) or job["Owner"][1:-1] in chosen.owners
            wanted = is_true(evaluate(parse(chosen.constraint or "true"), TextScope(job)))
            return wanted and (named or not (ids or chosen.owners))

        return chosen, list(filter(is_chosen, self.queued))

    def act(self):
        (chosen, jobs), expected = self.choose(), Acted()
        action = self.random.choice(["hold", "hold", "release", "release", "remove"])
        user, (before, after) = self.random.choice(["root", "ana", "bo"]), MOVES[action]
        for job in jobs:
            if user not in ("root", job["Owner"][1:-1]):
                expected.denied += bool(chosen.ids or chosen.owners)
            elif job["JobStatus"] in before:
                expected.done += 1
                job["JobStatus"] = after
                job.pop("HoldReasonCode", None)
                if action == "hold":
                    job |= {"HoldReasonCode": "1", "NumHolds": str(int(job.get("NumHolds", 0)) + 1)}
            else:
                expected.already_done += action == "hold"
                expected.wrong_status += action != "hold"
        assert self.bench.act(action, chosen, user) == expected
        self.removed += [job for job in self.queued if job["JobStatus"] == "3"]
        self.queued = [job for job in self.queued if job["JobStatus"] != "3"]

    def query(self):
        (chosen, jobs), limit = self.choose(), self.random.choice([0, 1, 7, 1000, 1000])
        names = self.random.choice([None, [], ["twice"], self.random.sample(COMPARED, 3)])
        compared = COMPARED if names is None else names
        assert seen(self.bench.ads(chosen, names, limit), compared) == seen(jobs[:limit], compared)

    def check_everything(self):
        store = self.bench.store
        assert seen(self.bench.ads(Selection(), COMPARED)) == seen(self.queued)
        assert +self.bench.state.queue.totals == Counter(int(job["JobStatus"]) for job in self.queued)
        past = []
        for span in store.history(store.history_serials()):
            job = Job(Cluster(store.cluster(span.cluster), "pool"), span)
            past += [job.ad() for job.proc in range(span.start, span.stop)]
        assert sorted(seen(past), key=lambda row: row[:2]) == sorted(
            seen(self.removed), key=lambda row: row[:2]
        )


@pytest.mark.parametrize("seed", range(15))
def test_the_queue_agrees_with_a_dictionary_for_each_job(bench, seed, monkeypatch):
    monkeypatch.setattr(selection, "PIECE_JOBS", [2, 5, 2000][seed % 3])
    trial = Trial(bench, seed)
    trial.submit()
    for step in trial.random.choices(
        [trial.submit, trial.act, trial.query, bench.restart], [3, 8, 6, 1], k=50
    ):
        step()
    trial.check_everything()
    if seed % 2:
        bench.restart()
        trial.check_everything()

    bench.join(cpus=1000, memory=1 << 20)
    idle = ["{ClusterId}.{ProcId}".format(**job) for job in trial.queued if job["JobStatus"] == "1"]
    assert sorted(bench.started) == sorted(idle)
