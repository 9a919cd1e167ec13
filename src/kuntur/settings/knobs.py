"""Typed reads of configuration knobs, which remember what was read so that the rest can be warned of."""

from collections.abc import Mapping
from contextlib import suppress

from kuntur.classad.engine import ExpressionError, evaluate, is_attribute_name, parse_old
from kuntur.core.values import readable
from kuntur.errors import InputError
from kuntur.language.config import Config
from kuntur.language.filelists import split_file_list
from kuntur.language.mistakes import closest
from kuntur.protocol.configuration import Knob
from kuntur.protocol.jobs import Ad
from kuntur.settings import foreign

_PER_GROUP = ("GROUP_QUOTA_", "GROUP_PRIO_FACTOR_", "GROUP_ACCEPT_SURPLUS_", "GROUP_AUTOREGROUP_")


class Knobs:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.read: set[str] = set()

    def text(self, name: str) -> str | None:
        self.read.add(name.lower())
        return self._config.get(name) or None

    def names(self) -> list[str]:
        """All that the configuration sets, as it spells them."""
        return list(self._config.names())

    def flag(self, name: str, default: bool) -> bool:
        if (text := self.text(name)) is None:
            return default
        if not isinstance(value := {"yes": True, "no": False}.get(text.lower(), _value(text)), int):
            raise self.error(name, f"cannot be {text!r}", "Write true or false")
        return bool(value)

    def real(self, name: str, *, least: float = 0) -> float | None:
        if (text := self.text(name)) is None:
            return None
        value = _value(text)
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 1 << 53:
            raise self.error(name, f"cannot be {text!r}", f"Give a number with no unit, {least} or more")
        return value

    def words(self, name: str) -> list[str]:
        return [word for item in split_file_list(self.text(name) or "") for word in item.split()]

    def expression(self, name: str) -> str | None:
        if (text := self.text(name)) is None:
            return None
        try:
            return parse_old(text).text
        except ExpressionError as error:
            raise self.error(
                name, f"is not an expression ({error.cause})", "Put text in double quotes"
            ) from None

    def number(self, name: str, *, least: int = 1) -> int | None:
        value = self.real(name, least=least)
        return None if value is None else int(value)

    def attributes(self, name: str) -> Ad:
        for word in self.words(name):
            if not is_attribute_name(word):
                raise self.error(name, f"lists {word!r}", "List names of letters, digits and underscores")
        return {word: text for word in self.words(name) if (text := self.expression(word))}

    def warnings(self) -> list[str]:
        """Call it after every other read."""
        idle = self._config.unused()
        return self._config.warnings + [
            f"{self._config.where(name)}: {self._complaint(name)}" for name in idle
        ]

    def _complaint(self, name: str) -> str:
        if likely := closest(name.lower(), tuple(sorted(self.read)), cutoff=0.9):
            return f"there is no knob {name}. Did you mean {likely.upper()}?"
        if name.upper().startswith(_PER_GROUP):
            return f"{name} has no effect, since GROUP_NAMES lists no such group."
        return foreign.explain(name) or f"there is no knob {name}, and nothing uses it as a macro."

    def listing(self, implied: Mapping[str, str]) -> list[Knob]:
        """For `config_val`. `implied` has values for knobs that nothing sets. Call it last of all."""
        found = {name.lower(): Knob(name, value, value) for name, value in implied.items()}
        for name, raw, source in self._config.definitions():
            with suppress(InputError):  # A macro that nothing uses may be broken.
                if value := self._config.get(name):
                    found[name.lower()] = Knob(name, readable(value), readable(raw), readable(source))
        return sorted(found.values(), key=lambda knob: knob.name.lower())

    def error(self, name: str, cause: str, remedy: str) -> InputError:
        return InputError(self._config.where(name), cause=f"{name} {cause}", remedy=remedy)


def _value(text: str) -> object:
    try:
        return evaluate(parse_old(text))
    except ExpressionError:
        return None
