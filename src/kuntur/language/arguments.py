"""The old and the new syntax of a job's arguments and environment.

The old syntax splits at white space and cannot group. In the new one, single quotes group and a
doubled single quote stands for itself. A submit file adds a layer of its own to each, for double quotes.
"""

import re
from collections.abc import Iterable, Mapping

from kuntur.language.mistakes import BadValue, excerpt

# Not str.split's idea of white space, which would break a file name at a no-break space.
_BLANKS = " \t\r\n"
_OLD_WORD = re.compile(r"[^ \t\r\n]+")
_NEW_WORD = re.compile(r"(?:[^ \t\r\n']++|'[^']*+')++")
_GROUP = re.compile(r"'((?:[^']++|'')*+)'")
_NEEDS_GROUPING = re.compile(r"[ \t\r\n']+")
_DOUBLE_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')

# No file can hold it. A program puts it round words, which then need no quoting, whatever macros bring in.
FENCE = "\x03"


def fenced(words: Iterable[str]) -> str:
    return FENCE + "".join(word + FENCE for word in words)


def split_fenced(text: str) -> list[str]:
    return text.split(FENCE)[1:-1]


def split_old_arguments(text: str) -> list[str]:
    """The words of the job attribute `Args`."""
    return _OLD_WORD.findall(text)


def split_new_arguments(text: str) -> list[str]:
    """The words of the job attribute `Arguments`."""
    if "'" not in text:
        return _OLD_WORD.findall(text)
    if text.count("'") % 2:
        raise BadValue(
            f"a single quote is never closed in {excerpt(text)}",
            "Close it, or for an apostrophe double it inside single quotes: 'it''s'",
        )
    return [_GROUP.sub(lambda group: group[1].replace("''", "'"), word) for word in _NEW_WORD.findall(text)]


def split_environment(text: str) -> dict[str, str]:
    """The variables of the job attribute `Environment`."""
    return _variables(split_new_arguments(text))


def split_fenced_environment(text: str) -> dict[str, str]:
    return _variables(split_fenced(text))


def split_old_environment(text: str) -> dict[str, str]:
    """The variables of the job attribute `Env`. A leading `|` or `;` chooses the separator."""
    separator = "|" if text.startswith("|") else ";"
    entries = (entry.lstrip(_BLANKS) for entry in text.replace("\n", separator).split(separator))
    return _variables(filter(None, entries))


def join_new_arguments(words: Iterable[str]) -> str:
    return " ".join([_NEEDS_GROUPING.sub(_grouped, word) or "''" for word in words])


def join_environment(variables: Mapping[str, str]) -> str:
    return join_new_arguments(
        name if _is_match_macro(name) and not value else f"{name}={value}"
        for name, value in sorted(variables.items())
    )


def unwrap_new_syntax(text: str) -> str:
    """Takes off the double quotes that announce the new syntax in a submit file."""
    quoted = _DOUBLE_QUOTED.match(text)
    if quoted is None:
        raise BadValue(
            f"the opening double quote is never closed in {excerpt(text)}", "End the value with one"
        )
    if rest := text[quoted.end() :].strip(_BLANKS):
        raise BadValue(
            f"{excerpt(rest)} comes after the closing double quote",
            "Put double quotes round the whole value, group words with single quotes, "
            'and write "" for a double quote',
        )
    return quoted[1].replace('""', '"')


def unescape_old_syntax(text: str) -> str:
    """Turns the `\\"` of a submit file's old-style arguments into double quotes."""
    if '"' not in text:
        return text
    if '"' in text.replace('\\"', ""):
        raise BadValue(
            f"double quotes cannot group words in {excerpt(text)}",
            f"Write: arguments = {in_new_syntax(text)}",
        )
    return text.replace('\\"', '"')


def in_new_syntax(text: str) -> str:
    """What somebody who quoted `text` as for a shell has to write in a submit file."""
    import shlex  # Only mistakes pay for this import.

    text = excerpt(text)
    try:
        words = shlex.split(text)
    except ValueError:
        words = split_old_arguments(text)
    grouped = (
        "'" + word.replace("'", "''") + "'" if not word or _NEEDS_GROUPING.search(word) else word
        for word in words
    )
    return '"' + " ".join(grouped).replace('"', '""') + '"'


def _grouped(run: re.Match[str]) -> str:
    return "'" + run[0].replace("'", "''") + "'"


def _is_match_macro(entry: str) -> bool:
    """`$$(Name)` may stand for a whole NAME=value, which only the matched machine can supply."""
    return "$$" in entry


def _variables(entries: Iterable[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (name and (equals or _is_match_macro(entry))):
            raise BadValue(
                f"the environment entry {excerpt(entry)!r} is not NAME=value",
                "Put single quotes round a value with spaces: \"TITLE='two words' MODE=quick\"",
            )
        variables[name] = value
    return variables
