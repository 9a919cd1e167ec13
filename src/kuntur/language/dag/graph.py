"""Finds each node's depth, or else a cycle, in time that follows the length of the PARENT lines."""

from kuntur.errors import InputError
from kuntur.language.dag.model import Dag

_NAMES_SHOWN = 10


def measure_depths(dag: Dag) -> None:
    joins_left = [len(node.inbound) for node in dag.nodes]
    parents_left = [len(join.parents) for join in dag.joins]
    reached = [node for node in dag.nodes if not node.inbound]
    # Nodes are reached in the order of their depth, so the last parent to come is the deepest.
    for node in reached:
        for number in node.outbound:
            parents_left[number] -= 1
            for child in () if parents_left[number] else dag.joins[number].children:
                joins_left[child] -= 1
                if not joins_left[child]:
                    dag.nodes[child].depth = node.depth + 1
                    reached.append(dag.nodes[child])
    if len(reached) < len(dag.nodes):
        raise _cycle(dag, joins_left, parents_left)


def _cycle(dag: Dag, joins_left: list[int], parents_left: list[int]) -> InputError:
    """A node that was not reached has a parent that was not, so going from parent to parent comes round."""
    index = next(index for index, left in enumerate(joins_left) if left)
    trail: dict[int, int] = {}
    while index not in trail:
        trail[index] = next(number for number in dag.nodes[index].inbound if parents_left[number])
        index = next(parent for parent in dag.joins[trail[index]].parents if joins_left[parent])
    cycle = list(trail)[list(trail).index(index) :][::-1]
    closing = max(cycle, key=trail.__getitem__)
    start = cycle.index(closing)
    names = [dag.nodes[index].name for index in (*cycle[start:], *cycle[:start], closing)]
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN // 2 : -_NAMES_SHOWN // 2] = [f"({len(names) - _NAMES_SHOWN:,} more)"]
    return InputError(
        dag.joins[trail[closing]].where,
        cause=f"this line closes a cycle, {' -> '.join(names)}",
        remedy="Remove one of these dependencies",
    )
