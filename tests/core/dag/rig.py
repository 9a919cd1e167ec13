"""A workflow with a make-believe pool and scripts, which end when and how the test says."""

from kuntur.core.dag.effects import KillScripts, RemoveJobs, RunScript, WriteRescue
from kuntur.core.dag.workflow import Workflow
from kuntur.dag.journal import Past
from kuntur.language.dag.reader import read_dag
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.mistakes import Warnings
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update


class _Text(Host):
    def __init__(self, text):
        super().__init__(cwd="/")
        self._text = text

    def read(self, path):
        return self._text.encode()


def jobs(names):
    return "".join(f"JOB {name} x\n" for name in names.split())


class Rig:
    """`placed` has (name, retry) for each submission, and `clusters` the latest of each node."""

    def __init__(self, text, sizes=None, **rules):
        self._text, self._sizes, self._rules = text, sizes or {}, Rules(**rules)
        self.past = Past()
        self.placed, self.clusters, self.standing, self.removals, self.rescues = [], {}, {}, [], []
        self.now = 0.0
        self.restart()

    def restart(self):
        self.scripts = {}
        self.flow = Workflow(read_dag(_Text(self._text), ["flow.dag"], Warnings()), self._rules, 1)
        self.flow.now = self.now
        self.flow.start(dict(self.past.saved), self.past.ending)
        for update in list(self.standing.values()):
            self.flow.on_update(update)
        self.settle()

    def settle(self, seconds=0.0):
        self.now += seconds
        self.flow.now = self.now
        for _ in range(10_000):
            for attempt in self.flow.advance():
                name = attempt.node.name
                self.placed.append((name, attempt.retry))
                cluster = self.clusters[name] = 100 + len(self.placed)
                self.flow.on_placed(attempt, cluster, size := self._sizes.get(name, 1))
                self.standing |= {
                    (cluster, p): Update(cluster, p, p + 1, Status.IDLE, 0) for p in range(size)
                }
            self._perform()
            if self.flow.next_turn() > self.now:
                return
        raise AssertionError("the workflow never rests")

    def _perform(self):
        records, effects = self.flow.out.take()
        for record in records:
            self.past.add(record)
        for effect in effects:
            match effect:
                case RunScript(number, node, kind, argv):
                    self.scripts[node.name, kind] = (number, argv)
                case KillScripts():
                    self.scripts.clear()
                case RemoveJobs(doomed, _):
                    self.removals += doomed
                case WriteRescue(node):
                    self.rescues.append((node and node.name, self.done()))

    def done(self):
        return [node.name for node in self.flow.dag.nodes if self.flow.board.need_not_rerun(node)]

    def stages(self):
        return " ".join(self.flow.board.stage(node).name for node in self.flow.dag.nodes)

    def queued(self):
        return [attempt.node.name for attempt in self.flow.tracker.queued.values()]

    def tell(self, name, status, proc=0, **fields):
        update = Update(self.clusters[name], proc, proc + 1, status, 0, **fields)
        self.standing[update.cluster, proc] = update
        self.flow.on_update(update)
        self.settle()

    def exit(self, name, code=0, proc=0):
        self.tell(name, Status.COMPLETED, proc, exit_code=code, has_succeeded=not code)

    def script(self, name, kind, value=0):
        number, argv = self.scripts.pop((name, kind))
        self.flow.on_script_end(number, value)
        self.settle()
        return " ".join(argv[1:])
