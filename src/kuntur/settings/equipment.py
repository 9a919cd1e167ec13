"""The knobs for a machine's GPUs and its container runtime."""

import re
import shlex

from msgspec import Struct

from kuntur.classad.engine import parse
from kuntur.core import gpus
from kuntur.protocol.jobs import Ad
from kuntur.settings.knobs import Knobs

PROPERTIES = "KUNTUR_GPU_PROPERTIES"
# Arguments of HTCondor's condor_gpu_discovery that ask for no more than discovery does anyway.
_USUAL_DISCOVERY = re.compile(r"(\s*-(prop\w*|extra|nested|short-uuid))+\s*")


class GpuSettings(Struct, frozen=True):
    """`properties` are by `gpus.attribute_of` a device, in lower case. All devices have the `common` ones."""

    detects: bool
    common: Ad
    properties: dict[str, Ad]


class ContainerSettings(Struct, frozen=True):
    """`runtime` is None if PATH is to be searched. `binds` is an expression."""

    is_enabled: bool
    runtime: str | None
    arguments: list[str]
    binds: str | None
    cache_mib: int | None


def read_gpus(knobs: Knobs) -> GpuSettings:
    own = {
        gpus.attribute_of(name[len(PROPERTIES) + 1 :]).lower(): _properties(knobs, name)
        for name in knobs.names()
        if name.upper().startswith(f"{PROPERTIES}_")
    }
    return GpuSettings(_detects(knobs), _properties(knobs, PROPERTIES), own)


def _detects(knobs: Knobs) -> bool:
    name = "STARTD_DETECT_GPUS"
    listed = [word.lower() for word in knobs.words("MACHINE_RESOURCE_NAMES")]
    counts = not listed or "gpus" in listed
    if (text := knobs.text(name)) is None:
        return counts and not _is_set(knobs, name)
    return (bool(_USUAL_DISCOVERY.fullmatch(text)) or knobs.flag(name, True)) and counts


def _is_set(knobs: Knobs, name: str) -> bool:
    return name in map(str.upper, knobs.names())


def _properties(knobs: Knobs, name: str) -> Ad:
    found = gpus.properties_in(parse(knobs.expression(name) or "[]"))
    if found is None:
        raise knobs.error(name, "is not an ad", "Write, say, [Capability = 8.0; GlobalMemoryMb = 40960]")
    return found


def read_containers(knobs: Knobs) -> ContainerSettings:
    try:
        arguments = shlex.split(knobs.text("SINGULARITY_EXTRA_ARGUMENTS") or "")
    except ValueError:
        raise knobs.error("SINGULARITY_EXTRA_ARGUMENTS", "has an open quote", "Close it") from None
    runtime = knobs.text("SINGULARITY")
    return ContainerSettings(
        runtime is not None or not _is_set(knobs, "SINGULARITY"),
        runtime,
        arguments,
        knobs.expression("SINGULARITY_BIND_EXPR"),
        knobs.number("KUNTUR_IMAGE_CACHE_MB", least=0),
    )
