"""What a job asks of a machine: CPUs, memory, disk, GPUs and resources of a site's own."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from kuntur.classad import engine
from kuntur.language import values
from kuntur.language.mistakes import BadValue, closest, excerpt
from kuntur.language.submit.commands import COMMANDS
from kuntur.language.submit.draft import Draft
from kuntur.language.submit.series import string
from kuntur.protocol.jobs import ABSENT, DEFAULT_REQUESTS, Ad


class _Space(NamedTuple):
    """Memory or disk. A bare number below `plausible` was more likely meant in `likely_unit`."""

    command: str
    attribute: str
    unit: int
    unit_name: str
    plausible: int
    likely_unit: str
    exceeded_subcode: int


_MEMORY = _Space("request_memory", "RequestMemory", values.MIB, "MiB", 64, "GB", 102)
_DISK = _Space("request_disk", "RequestDisk", values.KIB, "KiB", 16_384, "MB", 104)

_STANDARD_RESOURCES = ("cpus", "memory", "disk", "gpus")
# HTCondor ignores these, rather than take them for resources that no machine has.
_KNOWN_SLIPS = ("request_cpu", "request_gpu", "request_gpu_memory", "request_gpus_memory")
_CUSTOM_REQUEST = re.compile(r"request_([a-z0-9]\w+)", re.IGNORECASE)
_VERSION = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,2}))?")
_TRANSFORM_SEPARATOR = "\x1e"


def set_resources(draft: Draft) -> None:
    draft.set("RequestCpus", draft.derive("request_cpus", _amount, draft.text("request_cpus"), ["1"]))
    for space in (_MEMORY, _DISK):
        _set_space(draft, space)
    draft.set("ImageSize", draft.read("image_size", _positive_kib))
    draft.set("DiskUsage", draft.read("disk_usage", _positive_kib))
    draft.set("CUDAVersion", draft.read("cuda_version", partial(_version, 1)))
    draft.set("RequestGPUs", draft.read("request_gpus", _amount))
    for name in draft.family("request_"):
        _set_custom_request(draft, name)


def _amount(text: str, default: str = ABSENT) -> str:
    return ABSENT if text.lower() == "undefined" else values.expression(text) if text else default


def _sized(unit: int, text: str) -> str:
    if (count := values.size(text, unit)) is not None:
        return str(count)
    try:
        return _amount(text)
    except BadValue:
        raise BadValue(
            f"{excerpt(text)!r} is neither a size nor an expression",
            "Give a number and one of the units KB, MB, GB and TB, such as 1.5 GB",
        ) from None


def _positive_kib(text: str) -> str:
    if not (count := values.size(text, values.KIB)):
        raise BadValue(f"{excerpt(text)!r} is not a size above zero", "Write, say, 200 MB")
    return str(count)


def _set_space(draft: Draft, space: _Space) -> None:
    texts = draft.text(space.command)
    retries = [draft.text(f"retry_{space.command}{suffix}") for suffix in ("", "_increase", "_max")]
    draft.update(draft.derive(space.command, partial(_space_request, space), texts, *retries))
    if any(bodies := draft.get(f"TransformBody_{space.attribute}")):
        earlier = draft.get("TransformOnEvict")
        draft.set("TransformOnEvict", draft.derive(space.command, partial(_listed, space), bodies, earlier))
    for text in dict.fromkeys(texts):
        if text.isascii() and text.isdigit() and 0 < int(text[:20]) < space.plausible:
            draft.warn(
                space.command,
                cause=f"{space.command} = {text} asks for {text} {space.unit_name}",
                remedy=f"If you meant {text} {space.likely_unit}, write the unit",
                topic="no unit",
            )
            break


def _listed(space: _Space, body: str, earlier: str) -> str:
    return string(f"{earlier[1:-1]} {space.attribute}".lstrip()) if body else ABSENT


@lru_cache(maxsize=64)
def _space_request(space: _Space, text: str, retry: str, increase: str, most: str) -> Ad:
    default = DEFAULT_REQUESTS[space.attribute]
    first, *later = _sequence(space, text or default)
    later = later or (_sequence(space, retry) if retry else [])
    request = {space.attribute: first}
    if first == default and (text or later or increase or most):
        request[f"{space.attribute}IsStated"] = "true"  # Only a request that was stated is a limit.
    if not later and not increase and not most:
        return request
    ad, steps = _growth(
        space, first, later or ([] if increase else [_sized(space.unit, most)]), increase, most
    )
    exceeded = "REQUIREMENTS (VacateReasonCode==21 || VacateReasonCode == 34) && VacateReasonSubCode == "
    body = _TRANSFORM_SEPARATOR.join([f"{exceeded}{space.exceeded_subcode}", *steps])
    return {**request, f"TransformBody_{space.attribute}": string(body), **ad}


def _sequence(space: _Space, text: str) -> list[str]:
    """Sizes with commas between them, of which the last may be an expression."""
    amounts = []
    while True:
        head, comma, rest = text.partition(",")
        if not (comma and rest.strip()) or values.size(head.strip(), space.unit) is None:
            break
        amounts.append(_sized(space.unit, head.strip()))
        text = rest
    return [*amounts, _sized(space.unit, text.strip().removesuffix(","))]


def _growth(space: _Space, first: str, later: list[str], increase: str, most: str) -> tuple[Ad, list[str]]:
    """HTCondor's attributes and transform steps for a larger request after each eviction for overuse."""
    name = space.attribute
    if len(later) == 1:
        return {}, [f"{'SET' if later[0].isdigit() else 'EVALSET'} {name} {later[0]}"]
    if later:
        if any(low >= high for low, high in pairwise(map(int, filter(str.isdigit, later)))):
            raise BadValue("the sizes to retry with do not increase", "List them from the smallest up")
        index = f"Retry{name}Index"
        return {f"Retry{name}": engine.parse(f"{{{','.join(later)}}}").text}, [
            f"EVALSET {name} Retry{name}[{index}?:0]",
            f"EVALSET {index} MIN({{size(Retry{name})-1, ({index}?:0)+1}})",
        ]
    step = _sized(space.unit, increase)
    following = f"{name} + {step}" if step.isdigit() else step
    if not most:  # Without a bound, the request grows once.
        grown = values.evaluated(following, {name: first})
        if type(grown) not in (int, float):
            raise BadValue(f"{excerpt(increase)} does not come to a size", "Give a size, such as 1 GB")
        return {}, [f"SET {name} {values.integer(str(grown))}"]
    ad = {f"Next{name}": following, f"Max{name}": _sized(space.unit, most)}
    return ad, [f"EVALSET {name} MIN({{Next{name}, Max{name}}})"]


def _set_custom_request(draft: Draft, name: str) -> None:
    key, resource = name.lower(), _CUSTOM_REQUEST.fullmatch(name)
    if resource is None or key in COMMANDS or key in _KNOWN_SLIPS:
        return
    likely = _likely_resource(resource[1])
    draft.set(f"Request{resource[1]}", draft.read(name, partial(_custom_amount, likely)))
    if likely:
        draft.warn(
            name,
            cause=f"{name} makes the job wait for a machine with a resource called {resource[1]}",
            remedy=f"If you meant request_{likely}, correct it",
            topic="misspelt",
        )
    draft.set(f"Require{resource[1]}", draft.read(f"require_{resource[1]}", values.expression))


@lru_cache(maxsize=64)
def _likely_resource(name: str) -> str | None:
    """The standard resource of which `name` looks like a misspelling or an abbreviation."""
    shortened = (resource for resource in _STANDARD_RESOURCES if resource.startswith(name.lower()))
    return next(shortened, None) or closest(name, _STANDARD_RESOURCES)


def _custom_amount(likely: str | None, text: str) -> str:
    try:
        return values.expression(text)
    except BadValue as mistake:
        remedy = f"If you meant request_{likely}, correct it" if likely else mistake.remedy
        raise BadValue(mistake.cause, remedy) from None


def _version(minor_scale: int, text: str) -> str:
    """11.2 as the single number that machines advertise."""
    if (match := _VERSION.fullmatch(text)) is None:
        return values.expression(text)
    major, minor = int(match[1]), int(match[2] or 0)
    return str(major if major > 1000 else major * 1000 + minor * minor_scale)


# Each limit's reader, and the property of a GPU that it bounds.
_GPU_LIMITS: dict[str, tuple[Callable[[str], str], str, str]] = {
    "gpus_minimum_capability": (values.expression, "Capability", ">="),
    "gpus_maximum_capability": (values.expression, "Capability", "<="),
    "gpus_minimum_memory": (partial(_sized, values.MIB), "GlobalMemoryMb", ">="),
    "gpus_minimum_runtime": (partial(_version, 10), "MaxSupportedVersion", ">="),
}


def set_gpu_constraints(draft: Draft) -> None:
    if not any(draft.get("RequestGPUs")):
        return
    limits = [draft.read(command, reader) for command, (reader, _, _) in _GPU_LIMITS.items()]
    for command, limit in zip(_GPU_LIMITS, limits, strict=True):
        draft.set(COMMANDS[command].attribute, limit)
    own = draft.read("require_gpus", values.expression)
    draft.set("RequireGPUs", draft.derive("require_gpus", _gpu_constraint, own, *limits))


def _gpu_constraint(own: str | None, *limits: str | None) -> str:
    mentioned = engine.references(engine.parse(own)).bare if own else frozenset()
    clauses = [
        f"{bounded} {operator} {COMMANDS[command].attribute}"
        for (command, (_, bounded, operator)), limit in zip(_GPU_LIMITS.items(), limits, strict=True)
        if limit and bounded.lower() not in mentioned
    ]
    if own:
        clauses.insert(0, f"({own})" if clauses and ("||" in own or " ? " in own) else own)
    return " && ".join(clauses)
