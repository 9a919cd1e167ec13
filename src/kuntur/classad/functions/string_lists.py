"""Functions on lists that are written as one delimited string, such as "http, https"."""

from collections.abc import Callable, Sequence

from kuntur.classad.functions.conversions import as_real, truncate
from kuntur.classad.values import UNDEFINED, Val, from_bytes, to_bytes

DELIMITERS = ", "
_MEMBERSHIP_DELIMITERS = ", \t\r\n"


def items(string: str, delimiters: str) -> list[bytes]:
    """The items that are not blank, without the space round them."""
    return [item for field in _fields(string, delimiters) if (item := field.strip())]


def _fields(string: str, delimiters: str) -> list[bytes]:
    marks = to_bytes(delimiters)
    return to_bytes(string).translate(bytes.maketrans(marks, bytes(len(marks)))).split(b"\0")


def size(string: str, delimiters: str = DELIMITERS) -> int:
    return len(items(string, delimiters))


def summarize(
    summary: Callable[[list[float]], float], if_empty: Val, string: str, delimiters: str = DELIMITERS
) -> Val:
    """The summary is an integer if it is whole and every item is written as an integer."""
    found = items(string, delimiters)
    if not found:
        return if_empty
    result = summary([as_real(from_bytes(item)) for item in found])
    integers = not any(item.strip(b"+-0123456789") for item in found)
    return truncate(result) if integers and result.is_integer() else result


def mean(numbers: list[float]) -> float:
    return sum(numbers) / len(numbers)


def both_undefined(arguments: Sequence[object]) -> bool:
    return arguments[0] is arguments[1] is UNDEFINED and all(
        value is UNDEFINED or isinstance(value, str) for value in arguments
    )


def member(
    fold: Callable[[bytes], bytes], item: str | None, string: str | None, delimiters: str | None = None
) -> bool:
    return fold(to_bytes(item or "")) in _folded_items(fold, string, delimiters)


def subset(
    fold: Callable[[bytes], bytes], part: str | None, whole: str | None, delimiters: str | None = None
) -> bool:
    wanted = _folded_items(fold, part, delimiters)
    # HTCondor takes "" for a subset of anything, but not a string of bare delimiters.
    return wanted <= _folded_items(fold, whole, delimiters) if wanted else not part


def _folded_items(fold: Callable[[bytes], bytes], string: str | None, delimiters: str | None) -> set[bytes]:
    return set(map(fold, items(string or "", _MEMBERSHIP_DELIMITERS if delimiters is None else delimiters)))


def intersect(left: str, right: str, delimiters: str = "") -> bool:
    first, second = (set(_fields(string, delimiters or DELIMITERS)) for string in (left, right))
    return any(first & second)
