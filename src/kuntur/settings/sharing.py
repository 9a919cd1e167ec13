"""The knobs that say what there is to share, and how."""

from kuntur.core.sharing import SharingRules
from kuntur.settings.knobs import Knobs


def read_resources(knobs: Knobs) -> dict[str, int | list[str]]:
    return {}


def read_sharing(knobs: Knobs) -> SharingRules:
    return SharingRules()
