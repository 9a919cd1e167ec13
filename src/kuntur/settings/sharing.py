"""The knobs that say what there is to share, and how."""

import re

from kuntur.core import gpus
from kuntur.core.sharing import GroupRule, SharingRules
from kuntur.protocol.resources import CUSTOM_RESOURCES_MAX, GPU_ID_LENGTH_MAX, GPUS_MAX, STANDARD_RESOURCES
from kuntur.settings.knobs import Knobs

_RESOURCE = re.compile(r"MACHINE_RESOURCE_(?!INVENTORY_|NAMES$)(.+)", re.IGNORECASE)
_RESOURCE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{1,79}")
_LIMIT = re.compile(r"(.+)_LIMIT", re.IGNORECASE)
_FAMILY_LIMIT = re.compile(r"CONCURRENCY_LIMIT_DEFAULT_(.+)", re.IGNORECASE)
_GROUP_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")
# Knobs that HTCondor has for other purposes.
_NO_LICENCES = re.compile(r"(KUNTUR_.*|CGROUP_.*|DETECTED_CPUS|ARC_GAHP_COMMAND)_LIMIT", re.IGNORECASE)


def read_resources(knobs: Knobs) -> dict[str, int | list[str]]:
    """For each resource of the site's own, how many the machine has, or their ids."""
    listed = {name.lower() for name in knobs.words("MACHINE_RESOURCE_NAMES")}
    resources: dict[str, int | list[str]] = {}
    for knob in knobs.names():
        found = _RESOURCE.fullmatch(knob)
        if not found or (listed and found[1].lower() not in listed) or not knobs.text(knob):
            continue
        if not _RESOURCE_NAME.fullmatch(found[1]):
            raise knobs.error(knob, "names no resource", "Use two or more letters, digits and underscores")
        if found[1].lower() in STANDARD_RESOURCES:
            raise knobs.error(knob, "names a standard resource", "Set NUM_CPUS, MEMORY or DISK instead")
        if len(resources) == CUSTOM_RESOURCES_MAX:
            raise knobs.error(knob, "is one resource too many", f"Define {CUSTOM_RESOURCES_MAX} at most")
        name = gpus.NAME if found[1].lower() == "gpus" else found[1]
        resources[name] = _amount_or_ids(knobs, knob)
    _check_gpus(knobs, resources.get(gpus.NAME, 0))
    return resources


def _check_gpus(knobs: Knobs, declared: int | list[str]) -> None:
    knob = "MACHINE_RESOURCE_GPUs"
    if (declared if isinstance(declared, int) else len(declared)) > GPUS_MAX:
        raise knobs.error(knob, "has too many GPUs", f"Give {GPUS_MAX} at most")
    ids = declared if isinstance(declared, list) else []
    if any(len(each) > GPU_ID_LENGTH_MAX for each in ids):
        raise knobs.error(knob, "has an id that is too long", f"Keep to {GPU_ID_LENGTH_MAX} characters")
    if len({gpus.attribute_of(each).lower() for each in ids}) < len(ids):
        raise knobs.error(knob, "lists ids that differ only in case or punctuation", "Rename one of them")


def _amount_or_ids(knobs: Knobs, knob: str) -> int | list[str]:
    text = knobs.text(knob) or ""
    if re.fullmatch(r"-?[0-9.]+|[0-9. ()]*[*/+][0-9. ()*/+-]*", text):
        return knobs.number(knob, least=0) or 0
    ids = re.findall(r'[^\s,"]+', text)
    if len(set(ids)) < len(ids):
        raise knobs.error(knob, "lists an id twice", "Give each id once, or give a number")
    return ids


def read_sharing(knobs: Knobs) -> SharingRules:
    usual = SharingRules()
    preemption = knobs.expression("PREEMPTION_REQUIREMENTS") or "false"
    preemption = "" if preemption == "false" else preemption
    return SharingRules(
        limits=_sizes(knobs, _LIMIT),
        family_limits=_sizes(knobs, _FAMILY_LIMIT),
        default_limit=knobs.real("CONCURRENCY_LIMIT_DEFAULT"),
        half_life=knobs.real("PRIORITY_HALFLIFE", least=1) or usual.half_life,
        default_factor=knobs.real("DEFAULT_PRIO_FACTOR", least=1) or usual.default_factor,
        nice_factor=knobs.real("NICE_USER_PRIO_FACTOR", least=1) or usual.nice_factor,
        groups=_groups(knobs),
        pre_job_rank=knobs.expression("NEGOTIATOR_PRE_JOB_RANK") or "",
        post_job_rank=knobs.expression("NEGOTIATOR_POST_JOB_RANK") or "",
        reservations=knobs.number("KUNTUR_MAX_RESERVATIONS", least=0),
        considers_preemption=knobs.flag("NEGOTIATOR_CONSIDER_PREEMPTION", bool(preemption)),
        preemption_requirements=preemption,
    )


def _sizes(knobs: Knobs, pattern: re.Pattern[str]) -> dict[str, float]:
    return {
        found[1].lower(): size
        for knob in knobs.names()
        if (found := pattern.fullmatch(knob))
        and not _NO_LICENCES.fullmatch(knob)
        and (size := knobs.real(knob)) is not None
    }


def _groups(knobs: Knobs) -> tuple[GroupRule, ...]:
    names = {name.lower(): name for name in knobs.words("GROUP_NAMES")}
    accepts_surplus = knobs.flag("GROUP_ACCEPT_SURPLUS", False)
    regroups = knobs.flag("GROUP_AUTOREGROUP", False)
    groups = []
    for name in names.values():
        if not _GROUP_NAME.fullmatch(name):
            raise knobs.error("GROUP_NAMES", f"lists {name!r}", "Use letters, digits and underscores")
        if (parent := name.rpartition(".")[0]) and parent.lower() not in names:
            raise knobs.error("GROUP_NAMES", f"lists {name} without its parent", f"Add {parent}")
        fixed, dynamic = f"GROUP_QUOTA_{name}", f"GROUP_QUOTA_DYNAMIC_{name}"
        cpus, fraction = knobs.real(fixed), knobs.real(dynamic)
        if fraction is not None and cpus is not None:
            raise knobs.error(dynamic, f"contradicts {fixed}", "Keep one of them")
        if fraction is not None and fraction > 1:
            raise knobs.error(dynamic, f"cannot be {fraction}", "Give a fraction between 0 and 1")
        groups.append(
            GroupRule(
                name,
                quota=fraction or cpus or 0.0,
                is_dynamic=fraction is not None,
                accepts_surplus=knobs.flag(f"GROUP_ACCEPT_SURPLUS_{name}", accepts_surplus),
                regroups=knobs.flag(f"GROUP_AUTOREGROUP_{name}", regroups),
                factor=knobs.real(f"GROUP_PRIO_FACTOR_{name}", least=1),
            )
        )
    return tuple(groups)
