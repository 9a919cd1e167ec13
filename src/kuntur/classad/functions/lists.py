"""Functions on lists."""

from collections.abc import Callable, Sequence
from functools import reduce

from kuntur.classad.errors import BadArgument
from kuntur.classad.operators import BINARY, COMPARISONS
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, ListValue, Val, to_bytes


def size(value: Val) -> int:
    if isinstance(value, str):
        return len(to_bytes(value))
    if isinstance(value, ListValue):
        return len(value.expr.children)
    if isinstance(value, AdValue) and (record := value.frame.record()):
        value.frame.evaluation.spend(record.weight)
        return len(record.children)
    raise BadArgument


def member(sought: Val, members: list[Val]) -> bool:
    if sought is ERROR:
        raise BadArgument
    return _contains(members, "==", sought)


def identical_member(sought: Val, members: list[Val]) -> bool:
    return _contains(members, "is", sought)


def _contains(members: list[Val], operator: str, sought: Val) -> bool:
    if isinstance(sought, (ListValue, AdValue)):
        raise BadArgument
    compare = COMPARISONS[operator]
    return any(compare(candidate, sought) is True for candidate in members)


def compare_each(decisive: bool, operator: Val, collection: Val, other: Val) -> Val:
    """Compare each member with `other` until the outcome is `decisive`. An undefined one ends it as false."""
    if operator is UNDEFINED or (operator in COMPARISONS and collection is UNDEFINED):
        return UNDEFINED
    if not isinstance(operator, str) or operator not in COMPARISONS or not isinstance(collection, ListValue):
        raise BadArgument
    for candidate in collection.members():
        outcome = COMPARISONS[operator](candidate, other)
        if outcome is UNDEFINED:
            return False
        if outcome is decisive or outcome is ERROR:
            return outcome
    return not decisive


def total(members: list[Val]) -> Val:
    numbers: Sequence[Val] = _numbers(members)
    return reduce(BINARY["+"], numbers) if numbers else 0


def average(members: list[Val]) -> Val:
    count = len(_numbers(members))
    return BINARY["/"](total(members), float(count)) if count else 0


def extreme(choose: Callable[[list[float]], float], members: list[Val]) -> Val:
    """The result is a real if any member is."""
    numbers = _numbers(members)
    if len(numbers) < 2:
        return numbers[0] if numbers else UNDEFINED
    return (float if float in map(type, numbers) else int)(choose(numbers))


def _numbers(members: list[Val]) -> list[float]:
    """The members that are not undefined, which must all be numbers."""
    numbers = [number for number in members if isinstance(number, (int, float))]
    if len(numbers) + members.count(UNDEFINED) != len(members):
        raise BadArgument
    return numbers
