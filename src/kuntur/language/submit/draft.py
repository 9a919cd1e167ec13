"""The attributes of a `queue` statement's jobs, while the rules are filling them in."""

from collections.abc import Callable
from typing import Any, TypeVar

from kuntur.errors import InputError, Location
from kuntur.language.mistakes import BadValue, Warnings
from kuntur.language.submit.commands import COMMAND_BY_KEY, COMMANDS, SPELLINGS
from kuntur.language.submit.series import (
    BadElement,
    Series,
    combine,
    has_marks,
    shortest,
    with_macros_for_marks,
)
from kuntur.language.submit.sweep import Sweep
from kuntur.protocol.jobs import ABSENT, Ad

T = TypeVar("T")


class Draft:
    """A method that takes a `command` blames that command's line for any BadValue.

    A command that is missing or empty reads as "" or None. An ABSENT element sets nothing.
    """

    def __init__(self, sweep: Sweep, queue_line: Location, warnings: Warnings) -> None:
        self.sweep = sweep
        self.host = sweep.macros.host
        self.attributes: dict[str, Series[str]] = {}
        self.spellings: dict[str, str] = {}
        self._macros = sweep.macros
        self._queue_line = queue_line
        self._warnings = warnings
        present = (COMMAND_BY_KEY.keys() & self._macros.defined.keys()) | (
            COMMAND_BY_KEY.keys() & sweep.item_names.keys()
        )
        self._keys = {
            command: next(key for key in SPELLINGS[command] if key in present)
            for command in map(COMMAND_BY_KEY.__getitem__, sorted(present))
        }

    def commands(self) -> list[str]:
        """The commands of the table that these jobs have."""
        return list(self._keys)

    def has(self, *commands: str) -> bool:
        return not self._keys.keys().isdisjoint(commands)

    def family(self, prefix: str) -> list[str]:
        """The names, as written, that begin with `prefix`. Each can serve as a command."""
        names = {key: self._macros.defined[key].name for key in self._macros.starting_with(prefix)}
        names.update((key, name) for key, name in self.sweep.item_names.items() if key.startswith(prefix))
        return list(names.values())

    def where(self, command: str) -> Location:
        key = self._key(command)
        macro = None if key in self.sweep.item_names else self._macros.defined.get(key)
        return macro.where if macro else self._queue_line

    def text(self, command: str, *, marks: bool = False) -> Series[str]:
        if command in COMMANDS and command not in self._keys:
            return [""]
        key = self._key(command)
        raw = f"$({key})" if key in self.sweep.item_names else self._macros.raw(key) or ""
        try:
            return self.sweep.expand(raw, marks=marks)
        except BadValue as mistake:
            raise self.blame(command, mistake) from None

    def read(self, command: str, reader: Callable[[str], T], *, marks: bool = False) -> Series[T | None]:
        """With `marks`, a `reader` that refuses a mark is tried again on each job's own text."""
        texts = self.text(command, marks=marks)
        if texts == [""]:
            return [None]
        try:
            return combine(reader if all(texts) else lambda text: reader(text) if text else None, texts)
        except BadValue as mistake:
            if marks and has_marks("".join(texts)):
                return self.read(command, reader)
            raise self.blame(command, mistake) from None

    def derive(self, command: str, function: Callable[..., T], *inputs: Series[Any]) -> Series[T]:
        try:
            return combine(function, *inputs)
        except BadValue as mistake:
            raise self.blame(command, mistake) from None

    def get(self, attribute: str) -> Series[str]:
        return self.attributes.get(attribute.lower()) or [ABSENT]

    def set(self, attribute: str, texts: Series[str] | Series[str | None]) -> None:
        key = attribute.lower()
        if not all(texts):
            if not any(texts):
                return
            texts = combine(_first_given, texts, self.get(key))
        self.spellings.setdefault(key, attribute)
        self.attributes[key] = texts  # type: ignore[assignment]  # No element is None any more.

    def update(self, ads: Series[Ad] | Series[Ad | None]) -> None:
        if len(ads) == 1:
            for attribute, text in (ads[0] or {}).items():
                self.set(attribute, [text])
            return
        for attribute in dict.fromkeys(attribute for ad in ads if ad for attribute in ad):
            self.set(attribute, shortest([ad.get(attribute, ABSENT) if ad else ABSENT for ad in ads]))

    def warn(self, command: str, *, cause: str, remedy: str, topic: str) -> None:
        self._warnings.add(self.where(command), cause=cause, remedy=remedy, topic=f"{command}: {topic}")

    def blame(self, command: str, mistake: BadValue) -> InputError:
        macro = self._macros.defined.get(self._key(command))
        name = macro.name.replace("MY.", "+", 1) if macro else command
        if isinstance(mistake, BadElement):
            name += f" ({self.sweep.describe(mistake.index, mistake.length)})"
        cause, remedy = map(with_macros_for_marks, (f"{name}: {mistake.cause}", mistake.remedy))
        return InputError(self.where(command), cause=cause, remedy=remedy)

    def _key(self, command: str) -> str:
        return self._keys.get(command) or command.lower()


def _first_given(text: str | None, earlier: str) -> str:
    return text or earlier
