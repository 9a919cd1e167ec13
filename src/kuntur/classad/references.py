"""What an expression may read, as far as its text shows."""

from collections.abc import Sequence

from kuntur.classad.frames import RESERVED
from kuntur.classad.syntax import Call, Chain, Expr, ListExpr, Literal, Name, Select, ungrouped

_CLOCK_NAME = "currenttime"
_AD_NAMES = RESERVED.keys() - {_CLOCK_NAME}
_VOLATILE_FUNCTIONS = frozenset({"currenttime", "daytime", "eval", "random", "time", "timezoneoffset"})
_VOLATILE_WITHOUT_ARGUMENTS = frozenset({"abstime", "formattime"})


class References:
    """Lower-case names, which may be more than are read, and are fewer only if `dynamic` is set.

    `my` and `target` were qualified so. `bare` names are sought in MY, then in TARGET. A `volatile`
    expression may change its value though no attribute does: it reads the clock or a random number.
    """

    __slots__ = ("bare", "dynamic", "my", "target", "volatile")

    def __init__(self, expr: Expr) -> None:
        names: dict[str, set[str]] = {"my": set(), "target": set(), "bare": set()}
        self.dynamic = self.volatile = False
        pending = [expr]
        while pending:
            node = pending.pop()
            if isinstance(node, (Name, Select)):
                side, keys, base = _path(node)
                names[side].update(keys)
                self.dynamic |= not _AD_NAMES.isdisjoint(keys)
                self.volatile |= _CLOCK_NAME in keys
                pending += base
                continue
            if isinstance(node, Call):
                self.dynamic |= node.key == "eval"
                self.volatile |= node.key in _VOLATILE_FUNCTIONS
                self.volatile |= node.key in _VOLATILE_WITHOUT_ARGUMENTS and not node.children
            pending += node.children
        self.my = frozenset(names["my"])
        self.target = frozenset(names["target"])
        self.bare = frozenset(names["bare"])


def _path(expr: Expr) -> tuple[str, list[str], list[Expr]]:
    """The side and the names of a path such as `TARGET.Gpu.Memory`, and its base if that is no name.

    Every name counts, since one that a nested ad lacks is sought in the ad round it.
    """
    keys = []
    while isinstance(expr, Select):
        keys.append(expr.key)
        if expr.side:
            return expr.side, keys, []
        expr = expr.base
    return ("bare", [*keys, expr.key], []) if isinstance(expr, Name) else ("bare", keys, [expr])


def references(expr: Expr) -> References:
    if expr.cached_references is None:
        expr.cached_references = References(expr)
    return expr.cached_references


def conjuncts(expr: Expr) -> list[Expr]:
    """The conditions that `&&` joins, looking through parentheses, which are dropped."""
    return _operands(expr, "&&")


def disjuncts(expr: Expr) -> list[Expr]:
    return _operands(expr, "||")


def _operands(expr: Expr, operator: str) -> list[Expr]:
    expr = ungrouped(expr)
    if isinstance(expr, Chain) and expr.operators[0] == operator:
        return [operand for child in expr.children for operand in _operands(child, operator)]
    return [expr]


def equated(expr: Expr) -> tuple[str, set[int]] | None:
    """For `Name == 3` or `member(Name, {3, 4})`: the name, and the whole numbers for which it is true."""
    sides = [ungrouped(child) for child in expr.children]
    if isinstance(expr, Chain) and list(expr.operators) in (["=="], ["=?="], ["is"]):
        name, other = sides if isinstance(sides[1], Literal) else reversed(sides)
        choices: Sequence[Expr] = [other]
    elif (
        isinstance(expr, Call) and expr.key == "member" and len(sides) == 2 and isinstance(sides[1], ListExpr)
    ):
        name, choices = sides[0], sides[1].children
    else:
        return None
    numbers = [each.value for each in choices if isinstance(each, Literal) and type(each.value) is int]
    if len(numbers) == len(choices) and (
        isinstance(name, Name) or (isinstance(name, Select) and name.side == "my")
    ):
        return name.key, set(numbers)
    return None
