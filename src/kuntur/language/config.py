"""Configuration files, in HTCondor's syntax."""

import os
import re
from collections.abc import Mapping, Sequence

from kuntur.errors import Location
from kuntur.language import policies, values
from kuntur.language.host import Host
from kuntur.language.lines import Lines
from kuntur.language.macros import Expansion, Macros
from kuntur.language.mistakes import BadValue, Warnings, excerpt, located
from kuntur.language.reader import INCLUDES_MAX, OtherLine, Reader, load

_OVERRIDE_PREFIX = "_condor_"
_DEFAULTS = Location("the built-in defaults")
_COLON_ASSIGNMENT = re.compile(r"([\w.]+)\s*:(.*)")
_NOT_CONFIGURATION = re.compile(r"[.#].*|.*(?:~|\.rpmsave|\.rpmnew|\.dpkg-old|\.dpkg-dist|\.cfsaved)")


class Config:
    def __init__(self, macros: Macros, names: list[str], warnings: list[str]) -> None:
        self._macros = macros
        self._names = names
        self.warnings = warnings

    def get(self, name: str) -> str | None:
        """The expanded value. As in HTCondor, an empty one counts as not set."""
        with located(self.where(name)):
            return (Expansion(self._macros).value(name) or "").strip() or None

    def where(self, name: str) -> Location:
        macro = self._macros.defined.get(name.lower())
        return macro.where if macro else _DEFAULTS

    def names(self) -> list[str]:
        """The names that the files set."""
        return list(self._names)

    def unused(self) -> list[str]:
        """Those of them that nothing has looked up yet, by name or as a macro."""
        return [name for name in self._names if name.lower() not in self._macros.used]

    def definitions(self) -> list[tuple[str, str, str]]:
        """The name, the unexpanded text and the place of all that files and variables set."""
        return [(macro.name, macro.text, str(macro.where)) for macro in self._macros.defined.values()]


def read_config(paths: Sequence[str], *, defaults: Mapping[str, str], environ: Mapping[str, str]) -> Config:
    """Reads `paths`, then LOCAL_CONFIG_DIR, then LOCAL_CONFIG_FILE, then the variables `_CONDOR_NAME`."""
    loader = _Loader(defaults, environ)
    for path in paths:
        loader.read(path, named_at=Location(path))
    loader.read_local_files()
    return loader.finish()


class _ConfigReader(Reader):
    def _announce(self, keyword: str, options: str, text: str, where: Location) -> None:
        if keyword != "use":
            super()._announce(keyword, options, text, where)
            return
        for name in re.findall(r"\w+\s*\(.*?\)|[^\s,]+", text) or [text]:
            if (template := policies.TEMPLATES.get(f"{options}:{name}".lower())) is None:
                self._warnings.add(
                    where,
                    cause=f"`use {options} : {excerpt(name)}` has no effect, since Kuntur lacks it",
                    remedy="Write out the settings that you need",
                )
            for knob, value in (template or {}).items():
                self.assign(knob, value, where)


class _Loader:
    def __init__(self, defaults: Mapping[str, str], environ: Mapping[str, str]) -> None:
        self._host = Host(environ=environ)
        self._macros = Macros(self._host, {name.lower(): text for name, text in defaults.items()}.get)
        self._warnings = Warnings()
        self._reader = _ConfigReader(self._macros, self._warnings)
        self._so_far = Config(self._macros, [], [])
        self._overrides = {
            variable[len(_OVERRIDE_PREFIX) :].lower(): variable
            for variable in environ
            if variable.lower().startswith(_OVERRIDE_PREFIX)
        }
        self._seen: set[str] = set()

    def read(self, source: str, *, named_at: Location) -> None:
        self._seen.add(source)
        with located(named_at):
            if len(self._seen) > INCLUDES_MAX:
                raise BadValue(f"there are more than {INCLUDES_MAX:,} configuration files", "Use fewer")
            text = load(self._host, source)
        for line in self._reader.read(Lines(text, source)):
            with located(line.where):
                self._accept(line)

    def read_local_files(self) -> None:
        """A local file may change the lists of local files, so they are consulted again after each."""
        while unread := self._next_in_directories() or self._next_listed():
            source, named_at = unread
            self.read(source, named_at=named_at)

    def finish(self) -> Config:
        names = [macro.name for macro in self._macros.defined.values()]
        for key, variable in self._overrides.items():
            self._macros.define(key, self._host.environ[variable], Location(f"${variable}"))
        return Config(self._macros, names, self._warnings.lines())

    def _accept(self, line: OtherLine) -> None:
        if line.text.startswith("["):
            return  # A section heading, for the sake of programs that edit .ini files.
        if old_style := _COLON_ASSIGNMENT.fullmatch(line.text):
            self._reader.assign(old_style[1], old_style[2].strip(), line.where)
        else:
            raise BadValue(
                f"{excerpt(line.text)!r} is not a setting", "Write NAME = value, or # before a comment"
            )

    def _setting(self, name: str) -> str:
        if variable := self._overrides.get(name.lower()):
            return self._macros.expand(self._host.environ[variable]).strip()
        return self._so_far.get(name) or ""

    def _next_in_directories(self) -> tuple[str, Location] | None:
        for directory in self._split(self._setting("LOCAL_CONFIG_DIR")):
            for name in self._host.list_files(directory):
                path = os.path.join(directory, name)
                if path not in self._seen and not _NOT_CONFIGURATION.fullmatch(name):
                    return path, self._so_far.where("LOCAL_CONFIG_DIR")
        return None

    def _next_listed(self) -> tuple[str, Location] | None:
        with located(self._so_far.where("REQUIRE_LOCAL_CONFIG_FILE")):
            is_required = values.boolean(self._setting("REQUIRE_LOCAL_CONFIG_FILE") or "true")
        for source in self._split(self._setting("LOCAL_CONFIG_FILE")):
            if source not in self._seen and (
                is_required or source.endswith("|") or self._host.examine(source)
            ):
                return source, self._so_far.where("LOCAL_CONFIG_FILE")
        return None

    def _split(self, listed: str) -> list[str]:
        """Spaces separate names, except in a command and in the name of something that exists."""
        if listed.endswith("|"):
            return [listed]
        entries = filter(None, map(str.strip, listed.split(",")))
        return [
            name for entry in entries for name in ([entry] if self._host.examine(entry) else entry.split())
        ]
