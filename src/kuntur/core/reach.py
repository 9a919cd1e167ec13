"""All that an expression may read, through the other attributes of its ad."""

from typing import NamedTuple

from kuntur.classad.engine import Expr, Scope, references


class Reach(NamedTuple):
    """`own` names attributes of the ad itself. `is_volatile` means that the clock is read."""

    own: frozenset[str]
    reads_target: bool
    is_volatile: bool

    @property
    def is_fixed(self) -> bool:
        return not self.reads_target and not self.is_volatile


def reach(scope: Scope, *values: object) -> Reach:
    """`values` are what `scope.lookup` gives."""
    own: set[str] = set()
    pending, reads_target, is_volatile = list(values), False, False
    while pending:
        if isinstance(expression := pending.pop(), Expr):
            found = references(expression)
            is_volatile |= found.volatile or found.dynamic
            reads_target |= bool(found.target) or found.dynamic
            reads_target |= any(scope.lookup(key) is None for key in found.bare - {"currenttime"})
            unseen = (found.my | found.bare) - own
            own |= unseen
            pending += map(scope.lookup, unseen)
    return Reach(frozenset(own), reads_target, is_volatile)
