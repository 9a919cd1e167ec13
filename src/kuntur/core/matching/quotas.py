"""Accounting groups: a tree that divides the pool's CPUs."""

import math
from collections.abc import Iterable

from kuntur.core.sharing import GroupRule

# Where a quota stands among its siblings, for each level of the tree. The lowest goes first.
Standing = tuple[tuple[float, str], ...]
NO_GROUP = "<none>"
# A group with no quota comes after all that have one, and shares what is left equally with its like.
_NO_QUOTA = 1e-9


class Quota:
    """A group and its subgroups, or else the submitters who belong to the group itself: its `members`.

    `promised` CPUs are reserved for its jobs, and `leaving` ones are being taken from them.
    """

    def __init__(self, rule: GroupRule, parent: "Quota | None", *, is_group: bool = True) -> None:
        self.rule = rule
        self.path: tuple[Quota, ...] = (*parent.path, self) if parent else ()
        self.cpus = 0.0
        self.in_use = self.promised = self.leaving = 0
        self.children: list[Quota] = []
        self.is_group = is_group
        self.members: Quota = Quota(rule, self, is_group=False) if is_group else self
        groups = [each for each in self.path if each.is_group]
        regroups = bool(groups) and groups[-1].rule.regroups
        self.caps: list[Quota] = [each for each in groups if not each.rule.accepts_surplus and not regroups]

    @property
    def most(self) -> int:
        """A fraction of a CPU would be of no use to a job."""
        return math.ceil(self.cpus - 1e-6)

    @property
    def load(self) -> int:
        return self.in_use + self.promised - self.leaving

    def standing(self) -> Standing:
        return tuple(((each.load + 0.5) / (each.cpus or _NO_QUOTA), each.rule.name) for each in self.path)

    def divide(self, cpus: float) -> None:
        """As in HTCondor, fixed quotas are never scaled, and dynamic ones divide what those leave."""
        self.cpus = cpus
        rules = [child.rule for child in self.children]
        left = max(0.0, cpus - sum(rule.quota for rule in rules if not rule.is_dynamic))
        fractions = sum(rule.quota for rule in rules if rule.is_dynamic)
        for child in self.children:
            child.divide(child.rule.quota * (left / max(1.0, fractions) if child.rule.is_dynamic else 1))
        self.members.cpus = left * max(0.0, round(1 - fractions, 9))


class Quotas:
    def __init__(self, rules: Iterable[GroupRule]) -> None:
        self.root = Quota(GroupRule(NO_GROUP, accepts_surplus=True), None)
        self.groups: dict[str, Quota] = {}
        for rule in sorted(rules, key=lambda rule: rule.name.lower()):
            parent = self.groups.get(rule.name.lower().rpartition(".")[0], self.root)
            parent.children.append(Quota(rule, parent))
            self.groups[rule.name.lower()] = parent.children[-1]

    def of(self, submitter: str) -> Quota:
        """The members of the deepest group whose name begins the submitter's."""
        name = submitter.lower()
        while name and name not in self.groups:
            name = name.rpartition(".")[0]
        return self.groups.get(name, self.root).members


def parting(one: Quota, other: Quota) -> tuple[Quota, Quota] | None:
    """The siblings under which the two lie."""
    return next(((a, b) for a, b in zip(one.path, other.path, strict=False) if a is not b), None)
