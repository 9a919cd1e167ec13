"""How a mistake in a file gets from the function that finds it to the person who can mend it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kuntur.errors import InputError, KunturError, Location

_EXCERPT_LENGTH = 120


class BadValue(KunturError):
    """Raised by code that sees only some text. Its caller knows the line, and adds it with `located`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}.")
        self.cause = cause
        self.remedy = remedy

    def at(self, where: Location) -> InputError:
        return InputError(where, cause=self.cause, remedy=self.remedy)


@contextmanager
def located(where: Location) -> Iterator[None]:
    try:
        yield
    except BadValue as mistake:
        raise mistake.at(where) from None


class Warnings:
    """Keeps the first warning on each topic and counts the rest, since a sweep repeats its mistakes."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, where: Location, *, cause: str, remedy: str = "", topic: str = "") -> None:
        topic = topic or cause
        self._counts[topic] += 1
        if topic not in self._first:
            self._first[topic] = f"{where}: {cause}." + (f" {remedy}." if remedy else "")

    def lines(self) -> list[str]:
        return [
            f"{text} ({more:,} more like this.)" if (more := self._counts[topic] - 1) else text
            for topic, text in self._first.items()
        ]


def excerpt(text: str) -> str:
    """Enough of `text` to recognise it by, on one line."""
    text = text.replace("\n", " ")
    return text if len(text) <= _EXCERPT_LENGTH else text[:_EXCERPT_LENGTH] + "..."


def closest(word: str, choices: Iterable[str], cutoff: float = 0.75) -> str | None:
    from difflib import get_close_matches  # Only mistakes pay for this import.

    return next(iter(get_close_matches(excerpt(word).lower(), list(choices), n=1, cutoff=cutoff)), None)
