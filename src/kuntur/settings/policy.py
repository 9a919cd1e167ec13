"""The knobs with which an administrator sets policy for every job."""

from kuntur.core.policy import PolicyRules, SystemRule
from kuntur.settings.knobs import Knobs

_SYSTEM_KNOBS = {
    "PeriodicHold": "SYSTEM_PERIODIC_HOLD",
    "PeriodicRelease": "SYSTEM_PERIODIC_RELEASE",
    "PeriodicRemove": "SYSTEM_PERIODIC_REMOVE",
    "PeriodicVacate": "SYSTEM_PERIODIC_VACATE",
    "OnExitHold": "SYSTEM_ON_EXIT_HOLD",
    "OnExitRemove": "SYSTEM_ON_EXIT_REMOVE",
}


def read_policy(knobs: Knobs) -> PolicyRules:
    system = {attribute: rules for attribute, knob in _SYSTEM_KNOBS.items() if (rules := _rules(knobs, knob))}
    return PolicyRules(system, knobs.flag("KUNTUR_ENFORCE_DEFAULT_REQUESTS", False))


def _rules(knobs: Knobs, stem: str) -> list[SystemRule]:
    names = [*(f"{stem}_{tag}" for tag in knobs.words(f"{stem}_NAMES")), stem]
    return [
        SystemRule(name, condition, knobs.expression(f"{name}_REASON"), knobs.expression(f"{name}_SUBCODE"))
        for name in names
        if (condition := knobs.expression(name))
    ]
