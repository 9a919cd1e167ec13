"""The stage of each node, which changes here and nowhere else, and what it means for later nodes."""

from collections import Counter

from kuntur.core.dag.folding import Folding
from kuntur.language.dag.model import Dag, Node, Role
from kuntur.protocol.dag_journal import Stage


class Board:
    """As in HTCondor, `counts` leaves out SERVICE nodes. `edition` grows with every change."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.folding = Folding(dag)
        self.edition = 0
        self.total = sum(node.role is not Role.SERVICE for node in dag.nodes)
        self.counts = Counter({Stage.NOT_READY: self.total})
        self.box_counts = [Counter({Stage.NOT_READY: size}) for size in self.folding.sizes]
        self._stages = [Stage.NOT_READY] * len(dag.nodes)
        self._joins_left = [len(node.inbound) for node in dag.nodes]
        self._parents_left = [len(join.parents) for join in dag.joins]
        self._dead_joins: set[int] = set()

    def stage(self, node: Node) -> Stage:
        return self._stages[node.index]

    def set(self, node: Node, stage: Stage) -> None:
        before, self._stages[node.index] = self._stages[node.index], stage
        self.edition += 1
        if node.role is not Role.SERVICE:
            for counts in (self.counts, self.box_counts[self.folding.boxes[node.index]]):
                counts[before] -= 1
                counts[stage] += 1

    def is_free(self, node: Node) -> bool:
        return self.stage(node) is Stage.NOT_READY and not self._joins_left[node.index]

    def pass_on(self, node: Node) -> list[Node]:
        """Call it once, when the node is done or has failed for good. Returns the nodes that this frees."""
        freed = []
        for number in node.outbound:
            join = self.dag.joins[number]
            if self.stage(node) is Stage.ERROR and not join.is_weak:
                self._doom(number)
                continue
            self._parents_left[number] -= 1
            for child in () if self._parents_left[number] else join.children:
                self._joins_left[child] -= 1
                if self.is_free(self.dag.nodes[child]):
                    freed.append(self.dag.nodes[child])
        return freed

    def _doom(self, first: int) -> None:
        numbers = [first]
        for number in numbers:
            if number not in self._dead_joins:
                self._dead_joins.add(number)
                for child in map(self.dag.nodes.__getitem__, self.dag.joins[number].children):
                    if self.stage(child) is Stage.NOT_READY:
                        self.set(child, Stage.FUTILE)
                        numbers += child.outbound

    def need_not_rerun(self, node: Node) -> bool:
        """A node that failed has still done all that its children ask, if they all depend on it weakly."""
        if self.stage(node) is Stage.ERROR and node.outbound:
            return all(self.dag.joins[number].is_weak for number in node.outbound)
        return self.stage(node) is Stage.DONE and node.role in (Role.JOB, Role.SUBDAG)
