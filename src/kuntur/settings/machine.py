"""The knobs with which a machine's owner says when jobs may run there."""

from msgspec import Struct

from kuntur.protocol.jobs import Ad
from kuntur.settings.knobs import Knobs


class MachineSettings(Struct, frozen=True):
    """`attributes` go into the machine's ad."""

    vacate_seconds: int
    attributes: Ad


def read_machine(knobs: Knobs) -> MachineSettings:
    vacate_seconds = 600 if (given := knobs.number("MachineMaxVacateTime", least=0)) is None else given
    attributes = {
        "MachineMaxVacateTime": str(vacate_seconds),
        "Requirements": "START",
        "Start": knobs.expression("START") or "true",
        "Rank": knobs.expression("RANK") or "0.0",
        "MaxJobRetirementTime": knobs.expression("MaxJobRetirementTime") or "0",
    }
    return MachineSettings(vacate_seconds, attributes | knobs.attributes("STARTD_ATTRS"))
