"""GPUs and their properties: how a machine's ad lists them, which suit a job, and what a run is told.

As in HTCondor, each device has a nested ad, `GPUs_<id>`, and `AvailableGPUs` lists those of a slot.
"""

import re
from collections.abc import Mapping, Sequence

from kuntur.classad.engine import (
    Expr,
    ListValue,
    Record,
    Scope,
    TextScope,
    binding,
    evaluate,
    is_attribute_name,
    is_true,
    parse,
    quote,
    to_old,
)
from kuntur.core import values
from kuntur.protocol.jobs import Ad
from kuntur.protocol.resources import GPU_ID_LENGTH_MAX, GPUS_MAX

NAME = "GPUs"
AVAILABLE = "availablegpus"
TERMS = "requiregpus"
# What HTCondor gives a job that has none: the number of a device that no machine has.
NO_DEVICE = b"10000"
# Submit files from before there were nested ads ask for these, as CUDACapability and so on.
_OLD_STYLE = (
    "Capability",
    "DeviceName",
    "DriverVersion",
    "ECCEnabled",
    "GlobalMemoryMb",
    "MaxSupportedVersion",
)
_NONE_VISIBLE = {
    b"CUDA_VISIBLE_DEVICES": NO_DEVICE,
    b"GPU_DEVICE_ORDINAL": NO_DEVICE,
    b"NVIDIA_VISIBLE_DEVICES": b"none",
    b"_CONDOR_AssignedGPUs": NO_DEVICE,
}
_SUITS = parse("evalInEachContext(MY.RequireGPUs, TARGET.AvailableGPUs)")

# Each device's properties, by its id.
Devices = Mapping[str, Ad]


def attribute_of(device: str) -> str:
    return f"{NAME}_{re.sub(r'[^A-Za-z0-9]', '_', device)}"


def advertise(devices: Devices) -> Ad:
    ad = {
        attribute_of(device): _record(properties | {"Id": quote(device)})
        for device, properties in devices.items()
    }
    common = _common(list(devices.values()))
    ad |= {f"CUDA{name}": common[name] for name in _OLD_STYLE if name in common}
    return ad | slot_attributes(devices, list(devices))


def read(ad: Scope, ids: Sequence[str]) -> dict[str, Ad]:
    """The reverse of `advertise`. The least capable come first, as they are given out."""
    found = {
        device: properties_in(ad.lookup(attribute_of(device).lower())) or {}
        for device in ids[:GPUS_MAX]
        if len(device) <= GPU_ID_LENGTH_MAX
    }

    def worth(device: str) -> list[float]:
        given = (_plain(found[device], key) for key in ("globalmemorymb", "capability"))
        return [value if isinstance(value, int | float) else 0 for value in given]

    return {device: found[device] for device in sorted(found, key=worth)}


def _plain(properties: Ad, key: str) -> object:
    """Not evaluated, since a worker could make that slow, once for each of its devices."""
    return TextScope(properties).lookup(key)


def properties_in(value: object) -> Ad | None:
    if not isinstance(value, Record):
        return None
    return {name: each.text for name, each in value.bindings() if is_attribute_name(name)}


def slot_attributes(devices: Devices, ids: Sequence[str]) -> Ad:
    """What a slot that has these devices says of them."""
    common = _common([devices.get(device, {}) for device in ids])
    shared = {f"{NAME}_{name}": text for name, text in common.items() if name.lower() != "id"}
    return shared | {"AvailableGPUs": listing(ids).text}


def listing(ids: Sequence[str]) -> Expr:
    return parse(f"{{{','.join(map(attribute_of, ids))}}}")


def _record(properties: Ad) -> str:
    return parse(f"[{'; '.join(f'{name} = {text}' for name, text in properties.items())}]").text


def _common(ads: list[Ad]) -> Ad:
    first, *others = ads or [{}]
    return {name: text for name, text in first.items() if all(ad.get(name) == text for ad in others)}


class _Overlaid:
    def __init__(self, key: str, value: Expr, below: Scope) -> None:
        self._key, self._value, self._below = key, value, below

    def lookup(self, key: str) -> Expr | bool | int | float | str | None:
        return self._value if key == self._key else self._below.lookup(key)


def meeting(
    job: Scope, machine: Scope, ids: Sequence[str], wall: float, term: Expr | None = None
) -> tuple[str, ...]:
    """The devices that meet a term, or else all of the job's. They share the budget of one evaluation."""
    asking = job if term is None else _Overlaid(TERMS, term, job)
    found = evaluate(_SUITS, asking, _Overlaid(AVAILABLE, listing(ids), machine), now=wall)
    if not isinstance(found, ListValue):
        return ()
    verdicts = zip(ids, map(binding, found.expr.children), strict=True)
    return tuple(device for device, each in verdicts if not isinstance(each, Expr) and is_true(each))


def describe(properties: Ad) -> str:
    kind = _plain(properties, "devicename")
    facts = (
        f"{name} {to_old(text)}"
        for name, text in properties.items()
        if name in ("Capability", "GlobalMemoryMb")
    )
    return f"{kind if isinstance(kind, str) else 'GPU'} ({', '.join(facts)})".removesuffix(" ()")


def ids_in(assigned: Mapping[str, str]) -> list[str]:
    listed = next((ids for name, ids in assigned.items() if name.lower() == "gpus"), "")
    return listed.split(",") if listed else []


def environment(machine: Scope, ids: Sequence[str]) -> Mapping[bytes, bytes]:
    """The variables that show a run its own devices and no others."""
    if not ids:
        return _NONE_VISIBLE
    devices = read(machine, ids)
    visible = values.raw(",".join(visible_name(device, devices.get(device, {})) for device in ids))
    short = values.raw(",".join(ids))
    return {
        b"CUDA_VISIBLE_DEVICES": visible,
        b"GPU_DEVICE_ORDINAL": re.sub(rb"\b(CUDA|OCL)(?=[0-9])", b"", short),
        b"NVIDIA_VISIBLE_DEVICES": visible,
        b"_CONDOR_AssignedGPUs": short,
    }


def visible_name(device: str, properties: Ad) -> str:
    """What CUDA is to call it. NVIDIA's container tools take no shortened UUID."""
    if not (uuid := values.string(TextScope(properties), "deviceuuid")):
        return re.sub(r"^CUDA(?=[0-9]+$)", "", device)
    return uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"
