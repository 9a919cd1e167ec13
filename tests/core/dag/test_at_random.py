"""Random DAGs, run in a random order by a runner that dies again and again, against a plain model."""

import random

import pytest

from kuntur.protocol.jobs import Status
from tests.core.dag.rig import Rig

NODES = 14


class Plan:
    """`values[name, part, retry]` is what that part of that try returns, whenever it runs."""

    def __init__(self, chance):
        names = [f"n{n}" for n in range(NODES)]
        self.parents = {
            name: chance.sample(names[:n], min(n, chance.randint(0, 3))) for n, name in enumerate(names)
        }
        self.retries = {name: chance.choice([0, 0, 2]) for name in names}
        self.parts = {
            name: ["PRE"] * chance.randint(0, 1) + ["JOB"] + ["POST"] * chance.randint(0, 1) for name in names
        }
        self.values = {
            (n, part, r): int(chance.random() < 0.12)
            for n in names
            for part in self.parts[n]
            for r in range(3)
        }
        self.category = set(chance.sample(names, 6))
        lines = ["MAXJOBS c 2", "FINAL F x"]
        for name in chance.sample(names, NODES):
            lines += [
                f"JOB {name} x",
                f"RETRY {name} {self.retries[name]}",
                f"PRIORITY {name} {chance.randrange(3)}",
            ]
            lines += [f"SCRIPT {part} {name} s $RETRY" for part in self.parts[name] if part != "JOB"]
            lines += [f"PARENT {' '.join(self.parents[name])} CHILD {name}"] * bool(self.parents[name])
            lines += [f"CATEGORY {name} c"] * (name in self.category)
        self.text = "\n".join(lines)

    def expected(self):
        done, placed = set(), [("F", 0)]
        for name, parents in self.parents.items():
            for retry in range(self.retries[name] + 1 if done.issuperset(parents) else 0):
                if self.values.get((name, "PRE", retry)):
                    continue
                placed.append((name, retry))
                if not self.values[name, self.parts[name][-1], retry]:
                    done.add(name)
                    break
        return done, sorted(placed)


@pytest.mark.parametrize("seed", range(40))
def test_each_try_is_submitted_once_and_in_order(seed):
    chance = random.Random(seed)
    plan = Plan(chance)
    rig = Rig(plan.text, nodes_max=4, post_max=2)
    for _ in range(2000):
        queued = rig.queued()
        assert len(queued) <= 4 and len(plan.category.intersection(queued)) <= 2
        assert all(set(plan.parents.get(name, ())) <= set(rig.done()) for name in queued)
        if rig.flow.exit_value is not None:
            break
        name, part = chance.choice([*rig.scripts, *((name, "JOB") for name in queued)])
        if chance.random() < 0.15:
            rig.restart()
        elif part != "JOB":
            rig.script(name, part, plan.values[name, part, int(rig.scripts[name, part][1][1])])
        elif chance.random() < 0.3:
            rig.tell(name, chance.choice([Status.RUNNING, Status.IDLE, Status.HELD]))
        else:
            rig.exit(name, plan.values.get((name, part, dict(rig.placed)[name]), 0))
    assert (set(rig.done()), sorted(rig.placed)) == plan.expected()
    assert (rig.placed[-1], rig.flow.exit_value) == (("F", 0), 0)
