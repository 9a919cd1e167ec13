"""Internal: the configuration knobs that Kuntur acts on, read from HTCondor's file syntax."""

import os
import socket

from msgspec import Struct

from kuntur.classad.engine import ExpressionError, evaluate, is_attribute_name, parse_old
from kuntur.errors import InputError
from kuntur.language.config import Config, read_config
from kuntur.language.filelists import split_file_list
from kuntur.protocol.jobs import Ad
from kuntur.system.home import Home
from kuntur.system.logs import LOG_BYTES_DEFAULT


class Settings(Struct, frozen=True):
    """Resources that are None are detected. `start` and `attributes` are ClassAd text."""

    cpus: int | None
    memory: int | None
    disk: int | None
    execute: str | None
    file_system_domain: str
    uid_domain: str
    vacate_seconds: int
    start: str
    attributes: Ad
    log_bytes: int
    admins: list[str]
    network_hostname: str | None
    first_slot_uid: int | None
    warnings: list[str]


def load_settings(home: Home, path: str | None) -> Settings:
    """Reads the home's `config`, if there is one, and then the file at `path`."""
    paths = [home.config] * os.path.exists(home.config) + ([path] if path else [])
    host = socket.gethostname()
    defaults = {
        "FULL_HOSTNAME": host,
        "HOSTNAME": host.partition(".")[0],
        "DETECTED_CPUS": str(len(os.sched_getaffinity(0))),
        "DETECTED_MEMORY": str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20),
        "LOCAL_DIR": home.path,
    }
    knobs = _Knobs(read_config(paths, defaults=defaults, environ=os.environ))
    execute = knobs.text("EXECUTE")
    return Settings(
        cpus=knobs.number("NUM_CPUS"),
        memory=knobs.number("MEMORY"),
        disk=knobs.number("DISK"),
        execute=os.path.abspath(execute) if execute else None,
        file_system_domain=knobs.text("FILESYSTEM_DOMAIN") or host,
        uid_domain=knobs.text("UID_DOMAIN") or host,
        vacate_seconds=600 if (given := knobs.number("MachineMaxVacateTime", least=0)) is None else given,
        start=knobs.expression("START") or "true",
        attributes=knobs.attributes("STARTD_ATTRS"),
        log_bytes=knobs.number("MAX_DEFAULT_LOG", least=1000) or LOG_BYTES_DEFAULT,
        admins=knobs.words("QUEUE_SUPER_USERS"),
        network_hostname=knobs.text("NETWORK_HOSTNAME"),
        first_slot_uid=knobs.number("KUNTUR_FIRST_SLOT_UID", least=1000),
        warnings=knobs.warnings(),
    )


class _Knobs:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._read: set[str] = set()

    def text(self, name: str) -> str | None:
        self._read.add(name.lower())
        return self._config.get(name) or None

    def words(self, name: str) -> list[str]:
        return [word for item in split_file_list(self.text(name) or "") for word in item.split()]

    def expression(self, name: str) -> str | None:
        if (text := self.text(name)) is None:
            return None
        try:
            return parse_old(text).text
        except ExpressionError as error:
            raise self._error(
                name, f"is not an expression ({error.cause})", "Put text in double quotes"
            ) from None

    def number(self, name: str, *, least: int = 1) -> int | None:
        if (text := self.text(name)) is None:
            return None
        try:
            value = evaluate(parse_old(text))
        except ExpressionError:
            value = ""
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 1 << 53:
            raise self._error(name, f"cannot be {text!r}", f"Give a number with no unit, {least} or more")
        return int(value)

    def attributes(self, name: str) -> Ad:
        for word in self.words(name):
            if not is_attribute_name(word):
                raise self._error(name, f"lists {word!r}", "List names of letters, digits and underscores")
        return {word: text for word in self.words(name) if (text := self.expression(word))}

    def warnings(self) -> list[str]:
        idle = [name for name in self._config.names() if name.lower() not in self._read]
        return self._config.warnings + [
            f"{self._config.where(name)}: Kuntur does not act on {name}, except as a macro." for name in idle
        ]

    def _error(self, name: str, cause: str, remedy: str) -> InputError:
        return InputError(self._config.where(name), cause=f"{name} {cause}", remedy=remedy)
