"""The rules by which a pool is shared."""

from msgspec import Struct

NICE_GROUP = "nice-user"


class GroupRule(Struct, frozen=True):
    """An accounting group. `quota` counts CPUs or, if it `is_dynamic`, is a fraction of its parent's."""

    name: str
    quota: float = 0.0
    is_dynamic: bool = False
    accepts_surplus: bool = False
    regroups: bool = False
    factor: float | None = None


class SharingRules(Struct, frozen=True):
    """Limits have lower-case names. Expressions are texts, and empty when they are not set.

    `family_limits` has the default for the limits that are named FAMILY.SOMETHING. Without a number of
    `reservations`, that follows the size of the pool.
    """

    limits: dict[str, float] = {}
    family_limits: dict[str, float] = {}
    default_limit: float | None = None
    half_life: float = 86400.0
    default_factor: float = 1000.0
    nice_factor: float = 1e10
    groups: tuple[GroupRule, ...] = ()
    pre_job_rank: str = ""
    post_job_rank: str = ""
    reservations: int | None = None
    considers_preemption: bool = False
    preemption_requirements: str = ""
