"""Reads the statements that submit and configuration files share, and passes on any other line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kuntur.errors import Location
from kuntur.language.arguments import split_new_arguments, split_old_arguments, unwrap_new_syntax
from kuntur.language.conditions import Conditions
from kuntur.language.host import FILE_BYTES_MAX, Host
from kuntur.language.lines import Lines, decode
from kuntur.language.macros import Macros
from kuntur.language.mistakes import BadValue, Warnings, excerpt, located

INCLUDE_DEPTH_MAX = 20
INCLUDES_MAX = 1_000

_CONDITIONAL = re.compile(r"(if|elif|else|endif)(?:\s+(.*))?", re.IGNORECASE)
_DIRECTIVE = re.compile(r"@?(include|use|error|warning)(?:\s([^:=]*+))?:(.*)", re.IGNORECASE)
_INCLUDE_OPTIONS = re.compile(r"(ifexists?)?\s*(?:(command|output)(?:\s+into\s+(\S+))?)?", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"(?P<name>[^\s=:@]++)\s*+(?P<operator>|@|\+(?:[,;|&*]{1,2})?)=(?P<value>.*)", re.DOTALL
)
_NAME = re.compile(r"[\w./]+", re.ASCII)


class OtherLine(NamedTuple):
    """A line that only the caller may understand. It may read on from `rest`."""

    text: str
    where: Location
    rest: Lines


def load(host: Host, source: str) -> str:
    """The text of a file or, if `source` ends in `|`, what that command prints."""
    if source.endswith("|"):
        return decode(_run(host, source[:-1]), source)
    return decode(host.read(source), source)


class Reader:
    """Fills `macros` as it goes, so each OtherLine sees the definitions that came before it."""

    def __init__(self, macros: Macros, warnings: Warnings) -> None:
        self._macros = macros
        self._warnings = warnings
        self._includes = 0
        self._included_length = 0

    def read(self, lines: Lines, depth: int = 0) -> Iterator[OtherLine]:
        conditions = Conditions(self._macros)
        for line in lines:
            where = lines.where
            with located(where):
                if conditional := _CONDITIONAL.fullmatch(line):
                    conditions.follow(conditional[1].lower(), conditional[2] or "", where)
                elif assignment := _ASSIGNMENT.fullmatch(line):
                    name, operator, value = (
                        assignment["name"],
                        assignment["operator"],
                        assignment["value"].strip(),
                    )
                    if operator == "@":
                        value = _read_block(lines, tag=value)
                    if conditions.is_active:
                        self.assign(name, value, where, operator=operator)
                elif not conditions.is_active:
                    continue
                elif directive := _DIRECTIVE.fullmatch(line):
                    keyword, options, operand = map(str.strip, directive.groups(""))
                    if keyword.lower() == "include":
                        yield from self._include(options, self._macros.expand(operand), depth)
                    else:
                        self._announce(keyword.lower(), options, self._macros.expand(operand), where)
                else:
                    yield OtherLine(line, where, lines)
        conditions.finish()

    def assign(self, name: str, value: str, where: Location, *, operator: str = "") -> None:
        name = self._macros.expand(name)
        if name.startswith(("+", "-")):
            name, value = f"MY.{name[1:]}", value if name.startswith("+") else ""
        if not _NAME.fullmatch(name):
            raise BadValue(
                f"{excerpt(name)!r} cannot be a name", "Use only letters without accents, digits, _ and ."
            )
        if operator.startswith("+") and self._macros.raw(name.lower()):
            separator = f" {operator[1:]} " if len(operator) > 2 else operator[1:] or " "
            value = f"$({name}){separator}{value}"
        self._macros.define(name, value, where)

    def _announce(self, keyword: str, options: str, text: str, where: Location) -> None:
        if keyword == "error":
            raise BadValue(text.rstrip(".") or "stopped", "The file's own error statement says so")
        if keyword == "warning":
            self._warnings.add(where, cause=text.rstrip("."))
        else:
            self._warnings.add(
                where,
                cause=f"`use {options} : {excerpt(text)}` has no effect, since Kuntur has no templates",
                remedy="Write out the settings that you need",
            )

    def _include(self, options: str, source: str, depth: int) -> Iterator[OtherLine]:
        chosen = _INCLUDE_OPTIONS.fullmatch(options)
        if chosen is None or not source:
            raise BadValue("this include cannot be understood", "Write `include [ifexist] [command] : NAME`")
        is_optional, is_command, cache = chosen.groups()
        self._includes += 1
        if depth >= INCLUDE_DEPTH_MAX:
            raise BadValue(
                f"includes are nested more than {INCLUDE_DEPTH_MAX} deep",
                "Look for a file that includes itself",
            )
        if self._includes > INCLUDES_MAX or self._included_length > FILE_BYTES_MAX:
            raise BadValue(
                f"the includes are over the limit of {INCLUDES_MAX:,} files or {FILE_BYTES_MAX >> 20} MiB",
                "Include less",
            )
        if is_command and not source.endswith("|"):
            source += " |"
        try:
            text = (
                self._load_cached(source, self._macros.expand(cache)) if cache else load(self._host, source)
            )
        except BadValue:
            if is_optional and (source.endswith("|") or self._host.examine(source) is None):
                return
            raise
        self._included_length += len(text)
        yield from self.read(Lines(text, source), depth + 1)

    def _load_cached(self, command: str, cache: str) -> str:
        if self._host.examine(cache) is None:
            self._host.append(cache, _run(self._host, command[:-1]))
        return load(self._host, cache)

    @property
    def _host(self) -> Host:
        return self._macros.host


def _run(host: Host, command: str) -> bytes:
    command = command.strip()
    is_new_syntax = command.startswith('"')
    words = split_new_arguments(unwrap_new_syntax(command)) if is_new_syntax else split_old_arguments(command)
    if not words:
        raise BadValue("there is no command before the |", "Name a program whose output is to be read")
    return host.run(words)


def _read_block(lines: Lines, tag: str) -> str:
    block: list[str] = []
    for line in lines:
        if line == f"@{tag}":
            return "\n".join(block)
        block.append(line)
    raise BadValue("this value never ends", f"Put @{excerpt(tag)} on a line after it")
