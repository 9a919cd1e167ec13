"""Time as the core receives it."""

from msgspec import Struct


class Now(Struct, frozen=True):
    """`wall` is for people and may jump. `steady` is for deadlines and means nothing after a restart."""

    wall: float
    steady: float
    utc_offset: int = 0
