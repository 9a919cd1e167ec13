"""The rules by which a pool is shared."""

from msgspec import Struct


class SharingRules(Struct, frozen=True):
    pass
