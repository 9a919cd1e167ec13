"""Folds a DAG of any size into a graph that a person can look at."""

import re
from collections.abc import Callable, Hashable
from itertools import product

from kuntur.language.dag.model import Dag, Node, Role
from kuntur.protocol.dags import ARROWS_MAX, BOXES_MAX, TEXT_MAX

_DIGITS = re.compile("[0-9]+")
# With an arrow between any two, this many boxes still fit.
_BANDS = 30


def _family(node: Node) -> str:
    return _DIGITS.sub("*", node.name)


class Folding:
    """A box for each node or, if that is too many, for like names at one depth, or for a band of depths.

    `boxes` has each node's box, and `firsts` each box's first node. SERVICE nodes are in none.
    """

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._nodes = [node for node in dag.nodes if node.role is not Role.SERVICE]
        self._final_depth = max((node.depth for node in self._nodes), default=0) + 1
        band = self._final_depth // _BANDS + 1
        foldings: list[Callable[[Node], tuple[int, Hashable]]] = [
            lambda node: (self._depth(node), node.index),
            lambda node: (self._depth(node), _family(node)),
            lambda node: (self._depth(node) // band, node is dag.final),
        ]
        self.boxes = [0] * len(dag.nodes)
        self.firsts: list[Node] = []
        self.sizes: list[int] = []
        self.labels: list[str] = []
        self.layers: list[int] = []
        self.arrows: list[tuple[int, int]] = []
        next(folding for folding in foldings if self._try(folding))

    def _depth(self, node: Node) -> int:
        return self._final_depth if node is self._dag.final else node.depth

    def _try(self, key_of: Callable[[Node], tuple[int, Hashable]]) -> bool:
        members: dict[tuple[int, Hashable], list[Node]] = {}
        for node in self._nodes:
            members.setdefault(key_of(node), []).append(node)
            if len(members) > BOXES_MAX:
                return False
        for box, nodes in enumerate(members.values()):
            for node in nodes:
                self.boxes[node.index] = box
        arrows: set[tuple[int, int]] = set()
        for join in self._dag.joins:
            sides = ({self.boxes[index] for index in side} for side in (join.parents, join.children))
            arrows.update((start, end) for start, end in product(*sides) if start != end)
            if len(arrows) > ARROWS_MAX:
                return False
        depths = sorted({depth for depth, _ in members})
        self.layers = [depths.index(depth) for depth, _ in members]
        self.firsts = [nodes[0] for nodes in members.values()]
        self.sizes = list(map(len, members.values()))
        self.labels = [_label(nodes)[:TEXT_MAX] for nodes in members.values()]
        self.arrows = sorted(arrows)
        return True


def _label(nodes: list[Node]) -> str:
    if len(nodes) == 1:
        return nodes[0].name
    family = _family(nodes[0])
    return family if all(_family(node) == family for node in nodes) else f"{nodes[0].name} and others"
