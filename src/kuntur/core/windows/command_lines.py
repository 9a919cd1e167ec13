"""A Windows program gets one line, and splits it itself. A batch file's line is read by cmd.exe first."""

import ntpath
import re
from collections.abc import Sequence

from kuntur.errors import KunturError

LINE_LENGTH_MAX = 32766
BATCH_LINE_LENGTH_MAX = 8000
# Without AutoRun commands from the registry, and with `!` as text.
CMD_FLAGS = "/d /e:on /v:off /s /c"
WORD_VARIABLE = "_KUNTUR_ARGUMENT_"

_NEEDS_QUOTES = re.compile(r'[\s"]')
_BEFORE_QUOTE = re.compile(r'(\\*)("|\Z)')
_PLAIN_FOR_CMD = re.compile(r"[\w#$*+\-./:?@\\]+")
_OLD_WORD = re.compile(r'(?:[^ \t"]|"[^"]*(?:"|\Z))+')


def is_batch(path: str) -> bool:
    """Windows tidies a path, and drops dots and spaces at its end, before it hands the file to cmd.exe."""
    return ntpath.normpath(path).rstrip(". ").lower().endswith((".bat", ".cmd"))


def program_line(path: str, words: Sequence[str], verbatim: str = "") -> str:
    """The C library and `CommandLineToArgvW` split this into the same words. `verbatim` follows them."""
    line = " ".join([f'"{path}"', *map(_quoted, words), *filter(None, [verbatim])])
    _check_length(line, LINE_LENGTH_MAX, "a program")
    return line


def _quoted(word: str) -> str:
    if word and not _NEEDS_QUOTES.search(word):
        return word
    # Backslashes are doubled only before a quote, which may be the closing one.
    return '"' + _BEFORE_QUOTE.sub(lambda found: 2 * found[1] + '\\"' * len(found[2]), word) + '"'


def split_for_batch(text: str) -> list[str]:
    """The old syntax reaches Windows as it is written, so there its double quotes group."""
    return [word.replace('"', "") for word in _OLD_WORD.findall(text)]


def batch_line(shell: str, path: str, words: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The line after which `%~1`, `%~2`... are these words, and the variables that it needs.

    Quotes protect everything but `%`. A word with one goes into a variable, since what replaces a
    variable's name is not searched for names again.
    """
    variables, parts = {}, []
    for number, word in enumerate([path, *words]):
        if unsafe := re.search(r'["\r\n\x1a]', word):
            what = "a double quote" if unsafe[0] == '"' else "a line break or Ctrl-Z"
            raise KunturError(
                f"argument {number} has {what}, which cmd.exe cannot pass to a batch file as text. "
                "Put the value in a file or in `environment`, or run an .exe"
            )
        if "%" in word:
            variables[f"{WORD_VARIABLE}{number}"] = word
            word = f"%{WORD_VARIABLE}{number}%"
        parts.append(word if number and _PLAIN_FOR_CMD.fullmatch(word) else f'"{word}"')
    line = f'"{shell}" {CMD_FLAGS} "{" ".join(parts)}"'
    _check_length(line + "".join(variables.values()), BATCH_LINE_LENGTH_MAX, "a batch file")
    return line, variables


def _check_length(line: str, most: int, whose: str) -> None:
    if (length := len(line.encode("utf-16-le")) // 2) > most:
        raise KunturError(
            f"its command line has {length:,} characters, and on Windows that of {whose} may have {most:,}. "
            "Put the values in a file"
        )
