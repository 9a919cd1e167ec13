"""The knobs with which a machine's owner says when jobs may run there."""

from msgspec import Struct

from kuntur.language import policies
from kuntur.protocol.jobs import Ad
from kuntur.settings.equipment import ContainerSettings, GpuSettings, read_containers, read_gpus
from kuntur.settings.knobs import Knobs

# Each with its default. While all are left at that, they stay out of the ad and cost nothing.
POLICY_KNOBS = {
    "WANT_SUSPEND": "false",
    "SUSPEND": "false",
    "CONTINUE": "true",
    "PREEMPT": "false",
    "WANT_VACATE": "true",
    "KILL": "false",
}


class MachineSettings(Struct, frozen=True):
    """`attributes` go into the machine's ad, from which the worker reads its policy."""

    attributes: Ad
    console_devices: list[str]
    gpus: GpuSettings
    containers: ContainerSettings


def read_machine(knobs: Knobs) -> MachineSettings:
    for name in policies.MACROS:
        knobs.text(name)  # Setting one of these is no mistake to warn of.
    vacate_knob = "MachineMaxVacateTime" if knobs.text("MachineMaxVacateTime") else "MaxVacateTime"
    attributes = {
        "MachineMaxVacateTime": str(knobs.number(vacate_knob, least=0) or 0),
        "Requirements": "START",
        "Start": _for_vanilla(knobs, "START") or "true",
        "Rank": knobs.expression("RANK") or "0.0",
        "MaxJobRetirementTime": knobs.expression("MaxJobRetirementTime") or "0",
    }
    policy = {name: _for_vanilla(knobs, name) or default for name, default in POLICY_KNOBS.items()}
    if policy != POLICY_KNOBS:
        attributes |= policy  # All of them, since each may name another.
    attributes |= knobs.attributes("STARTD_ATTRS")
    return MachineSettings(
        attributes, knobs.words("CONSOLE_DEVICES"), read_gpus(knobs), read_containers(knobs)
    )


def _for_vanilla(knobs: Knobs, name: str) -> str | None:
    general = knobs.expression(name)
    return knobs.expression(f"{name}_VANILLA") or general
