"""HTCondor-style command lines, parsed from a table.

A flag takes one dash or two and may be abbreviated. Flags and operands mix freely until `--`.

    SYNTAX = Syntax(
        "q", "[JOB...]", "Lists jobs.",
        flags=[Flag("lim[it]", "N", "Show at most N jobs"), Flag("l[ong]", "", "Show whole ads")],
    )
    arguments = SYNTAX.parse(["-l", "--limit=3", "12.0"])
    arguments.has("long"), arguments.integer("limit"), arguments.operands   # True, 3, ["12.0"]

argparse can express neither the abbreviations nor the modifiers, and costs milliseconds to import.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kuntur.errors import KunturError

_HELP_COLUMN_MAX = 30


class UsageError(KunturError):
    """A command line that cannot be understood."""


class Flag(NamedTuple):
    """A row of a command's table.

    `spellings` are separated by spaces, and the first is the flag's name. The part in brackets may be
    cut short: "autof[ormat] af" accepts -autof, -autofo... -autoformat and -af. If a word fits several
    flags, one that it spells in full wins, and otherwise the first in the table.

    `values` names what follows: "" for nothing, "N" for one word, "FORMAT EXPR" for two, and "EXPR..."
    for every word up to the next flag. `modifiers` allows a suffix, as in -af:jr.
    """

    spellings: str
    values: str
    help: str
    modifiers: bool = False

    @property
    def names(self) -> list[str]:
        return self.spellings.replace("[", "").replace("]", "").split()

    def abbreviates_to(self, word: str) -> bool:
        for spelling in self.spellings.split():
            required, _, optional = spelling.rstrip("]").partition("[")
            if word.startswith(required) and (required + optional).startswith(word):
                return True
        return False


class Given(NamedTuple):
    """One use of a flag, under its full name."""

    name: str
    values: list[str]
    modifiers: str = ""


class Arguments(NamedTuple):
    """Where a flag that takes one value is repeated, `value`, `integer` and `number` give the last."""

    given: list[Given]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(flag.name in names for flag in self.given)

    def last(self, *names: str) -> str | None:
        """Which of several rival flags came last."""
        return next((flag.name for flag in reversed(self.given) if flag.name in names), None)

    def values(self, name: str) -> list[str]:
        return [value for flag in self.given if flag.name == name for value in flag.values]

    def value(self, name: str) -> str | None:
        values = self.values(name)
        return values[-1] if values else None

    def integer(self, name: str, *, least: int = 0, most: int = 2**63 - 1) -> int | None:
        if (text := self.value(name)) is None:
            return None
        try:
            number = int(text)
        except ValueError:
            raise UsageError(f"-{name} needs a whole number, not {text!r}.") from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise UsageError(f"-{name} must be {bound}, not {text}.")
        return number

    def number(self, name: str) -> float | None:
        if (text := self.value(name)) is None:
            return None
        try:
            if (number := float(text)) >= 0:
                return number
        except ValueError:
            pass
        raise UsageError(f"-{name} needs a number, zero or more, not {text!r}.")


HELP = Flag("h[elp]", "", "Show this text")


class Syntax(NamedTuple):
    """What a command accepts. An empty `operands` refuses them.

    `unsupported` holds the spellings of HTCondor's flags that Kuntur lacks, so that they are refused
    as such and not as misspellings.
    """

    command: str
    operands: str
    description: str
    flags: Sequence[Flag] = ()
    examples: Sequence[str] = ()
    unsupported: str = ""

    def parse(self, argv: Sequence[str]) -> Arguments:
        """Raises UsageError, or on -help prints the help and raises SystemExit."""
        arguments = Arguments([], [])
        words = list(reversed(argv))
        while words:
            word = words.pop()
            if word == "--":
                arguments.operands.extend(reversed(words))
                break
            if _is_flag(word):
                arguments.given.append(self._take(word, words))
            else:
                arguments.operands.append(word)
        if arguments.operands and not self.operands:
            raise self.error(f"Unexpected argument {arguments.operands[0]!r}.")
        return arguments

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{cause} See `kuntur {self.command} -help`.")

    def help(self) -> str:
        lines = [f"Usage: kuntur {self.command} [FLAG...] {self.operands}".rstrip(), "", self.description, ""]
        rows = [(_synopsis(flag), flag.help) for flag in (*self.flags, HELP)]
        width = max(len(synopsis) for synopsis, _ in rows if len(synopsis) <= _HELP_COLUMN_MAX)
        for synopsis, text in rows:
            if len(synopsis) > width:
                lines.append(f"  {synopsis}")
                synopsis = ""
            lines.append(f"  {synopsis:{width}}  " + text.replace("\n", "\n" + " " * (width + 4)))
        if self.examples:
            lines += ["", "Examples:", *(f"  {example}" for example in self.examples)]
        return "\n".join(lines)

    def _take(self, word: str, words: list[str]) -> Given:
        """Reads the flag `word`, and pops its values from `words`, which is in reverse order."""
        head, equals, attached = word.removeprefix("-").removeprefix("-").partition("=")
        spelling, colon, modifiers = head.partition(":")
        flag = self.find(spelling)
        name = flag.names[0]
        if flag is HELP:
            print(self.help())
            raise SystemExit(0)
        if colon and not flag.modifiers:
            raise self.error(f"-{name} takes no modifiers, so it cannot be followed by ':{modifiers}'.")
        if equals and not flag.values:
            raise self.error(f"-{name} takes no value.")
        values = [attached] if equals else []
        wanted = len(flag.values.split())
        is_run = flag.values.endswith("...")
        while words and (not _is_flag(words[-1]) if is_run else len(values) < wanted):
            values.append(words.pop())
        if len(values) < wanted:
            raise self.error(f"-{name} must be followed by {flag.values}.")
        return Given(name, values, modifiers)

    def find(self, word: str) -> Flag:
        lacking = [Flag(spelling, "", "") for spelling in self.unsupported.split()]
        fitting = [flag for flag in (*self.flags, HELP, *lacking) if flag.abbreviates_to(word)]
        if not fitting:
            names = [f"-{name}" for flag in self.flags for name in flag.names]
            raise self.error(f"Unknown flag -{word}.{suggestion(f'-{word}', names)}")
        flag = next((flag for flag in fitting if word in flag.names), fitting[0])
        if flag in lacking:
            raise self.error(f"Kuntur does not support HTCondor's flag -{flag.names[0]}.")
        return flag


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence, with a space before it, that offers the likeliest choices; or nothing."""
    from difflib import get_close_matches  # Only mistakes pay for this import.

    choices, word = list(choices), word.lower()
    likely = [choice for choice in choices if choice.startswith(word)][:3]
    likely = likely or get_close_matches(word, choices, n=1, cutoff=cutoff)
    return f" Did you mean {' or '.join(likely)}?" if likely else ""


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _synopsis(flag: Flag) -> str:
    names = ", ".join(f"-{name}" for name in flag.names)
    return f"{names}{'[:...]' if flag.modifiers else ''} {flag.values}".rstrip()
