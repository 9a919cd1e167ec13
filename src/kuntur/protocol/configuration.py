"""Reading a pool's configuration, and having it read again."""

from msgspec import Struct

from kuntur.protocol.api import Request


class Knob(Struct, frozen=True):
    """`value` has its macros expanded, and `raw` has not. `source` is empty for a default."""

    name: str
    value: str
    raw: str
    source: str = ""


class Configuration(Struct, frozen=True):
    knobs: list[Knob]


class Reconfigure(Request, frozen=True):
    """`machines` is None for all of them."""

    scheduler: bool
    machines: list[str] | None
    local_worker: bool = False


class Reconfigured(Struct, frozen=True):
    machines: list[str]
    warnings: list[str]
