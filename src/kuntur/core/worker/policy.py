"""The machine owner's policy: START, SUSPEND, PREEMPT and their kin, which are attributes of its ad."""

from enum import Enum

from kuntur.classad.engine import Expr, Scope, TextScope, Val, evaluate_attribute, is_true, references
from kuntur.core import values
from kuntur.core.program import vacate_seconds
from kuntur.core.worker.tenancy import Tenancy
from kuntur.protocol.link import Hello

Conditions = dict[str, int | float]
Facts = dict[str, bool | int | float | str]

VACATE_SECONDS_DEFAULT = 600
CONDITIONS = frozenset(
    {
        "keyboardidle",
        "consoleidle",
        "loadavg",
        "condorloadavg",
        "totalloadavg",
        "totalcondorloadavg",
        "cpubusytime",
        "clockmin",
        "clockday",
    }
)


class Move(Enum):
    SUSPEND = "suspend"
    CONTINUE = "continue"
    VACATE = "vacate"
    KILL = "kill"


class _Overlay:
    def __init__(self, facts: Facts, below: Scope) -> None:
        self._facts = facts
        self._below = below

    def lookup(self, key: str) -> Expr | bool | int | float | str | None:
        return self._facts[key] if key in self._facts else self._below.lookup(key)


class _Slot:
    """A run as the policy has seen it so far."""

    def __init__(self, tenancy: Tenancy, now: float) -> None:
        self.job = TextScope(tenancy.order.ad)
        self.is_retiring = False
        self.state, self.activity = "Claimed", "Busy"
        self.entered_state = self.entered_activity = now if tenancy.executed is None else tenancy.executed

    def follow(self, tenancy: Tenancy, now: float) -> None:
        state, activity = "Claimed", "Retiring" if self.is_retiring else "Busy"
        if tenancy.cause:
            state, activity = "Preempting", "Vacating"
        elif tenancy.by_policy:
            activity = "Suspended"
        if state != self.state:
            self.state, self.entered_state = state, now
        if activity != self.activity:
            self.activity, self.entered_activity = activity, now


class Policy:
    def __init__(self, hello: Hello) -> None:
        self.conditions: Conditions = {}
        self._slots: dict[int, _Slot] = {}
        self._numbers: Facts = {}
        self._epoch = 0.0
        self._start: Val = True
        self.adopt(hello)

    def adopt(self, hello: Hello) -> None:
        self._ad, self._hello = TextScope(hello.ad), hello
        self._start_varies = self._varies("start", set())
        self.watches = any(self._ad.lookup(key) is not None for key in ("suspend", "preempt", "kill")) or any(
            self._varies(name.lower(), set()) for name in hello.ad
        )
        if not self.watches:
            self.conditions, self._numbers = {}, {}

    def _varies(self, key: str, seen: set[str]) -> bool:
        if key in CONDITIONS:
            return True
        if key in seen or not isinstance(expression := self._ad.lookup(key), Expr):
            return False
        seen.add(key)
        read = references(expression)
        return read.volatile or any(self._varies(name, seen) for name in read.my | read.bare)

    def on_conditions(self, conditions: Conditions, name: str, wall: float, now: float) -> bool:
        """Returns whether START's answer has changed."""
        self._epoch = wall - now
        self._numbers = {key.lower(): number for key, number in conditions.items()}
        self._numbers |= {
            "machine": name,
            "slotid": 1,
            "totalcpus": float(self._hello.capacity.cpus),
            "totalmemory": self._hello.capacity.memory,
        }
        self.conditions = conditions
        before, self._start = self._start, evaluate_attribute("start", self._unclaimed(), now=wall)
        return before != self._start

    def refuses(self, tenancy: Tenancy, now: float) -> bool:
        """The scheduler knows more of the slot than we do, so only a plain `false` overrules it."""
        if not self._start_varies or not self._numbers:
            return False
        job = TextScope(tenancy.order.ad)
        return evaluate_attribute("start", self._unclaimed(), job, now=self._epoch + now) is False

    def _unclaimed(self) -> Scope:
        return _Overlay(self._numbers | {"state": "Unclaimed", "activity": "Idle"}, self._ad)

    def _scopes(self, tenancy: Tenancy, now: float) -> tuple[Scope, Scope]:
        order, usage = tenancy.order, tenancy.usage
        if (slot := self._slots.get(order.run)) is None:
            slot = self._slots[order.run] = _Slot(tenancy, now)
        slot.follow(tenancy, now)
        facts: Facts = {
            **self._numbers,
            "state": slot.state,
            "activity": slot.activity,
            "enteredcurrentstate": int(self._epoch + slot.entered_state),
            "enteredcurrentactivity": int(self._epoch + slot.entered_activity),
            "totaljobruntime": int(tenancy.seconds_run(now)),
            "remoteowner": order.owner,
            "remoteuser": order.owner,
            "cpus": order.allocation.cpus,
            "memory": order.allocation.memory,
            "disk": order.allocation.disk,
        }
        if tenancy.executed is not None:
            facts["jobstart"] = int(self._epoch + tenancy.executed)
        used: Facts = {"remoteusercpu": usage.user_seconds, "remotesyscpu": usage.system_seconds}
        if usage.resident_kib:
            used |= dict.fromkeys(("imagesize", "residentsetsize"), usage.resident_kib)
            used["memoryusage"] = usage.memory_mib
        if usage.disk_kib:
            used["diskusage"] = usage.disk_kib
        return _Overlay(facts, self._ad), _Overlay(used, slot.job)

    def _holds(self, key: str, my: Scope, job: Scope | None, now: float, default: bool = False) -> bool:
        if my.lookup(key) is None:
            return default
        return is_true(evaluate_attribute(key, my, job, now=self._epoch + now))

    def judge(self, tenancy: Tenancy, now: float) -> Move | None:
        my, job = self._scopes(tenancy, now)
        slot = self._slots[tenancy.order.run]
        if tenancy.cause:
            return Move.KILL if self._holds("kill", my, job, now) else None
        may_suspend = not tenancy.by_policy and self._holds("want_suspend", my, job, now)
        begins_to_retire = not slot.is_retiring and not may_suspend and self._holds("preempt", my, job, now)
        slot.is_retiring |= begins_to_retire
        if slot.is_retiring:
            gently = self._holds("want_vacate", my, job, now, default=True)
            # The signal goes early enough for the grace to end with the retirement.
            if self._retirement_left(tenancy, my, job, now) <= (self.grace(tenancy, now) if gently else 0):
                return Move.VACATE if gently else Move.KILL
        if tenancy.by_policy:
            continues = begins_to_retire or self._holds("continue", my, job, now, default=True)
            return Move.CONTINUE if continues else None
        return Move.SUSPEND if may_suspend and self._holds("suspend", my, job, now) else None

    def on_moved(self, tenancy: Tenancy, now: float) -> None:
        if slot := self._slots.get(tenancy.order.run):
            slot.follow(tenancy, now)

    def _retirement_left(self, tenancy: Tenancy, my: Scope, job: Scope, now: float) -> float:
        wall = self._epoch + now
        granted = values.whole(my, "maxjobretirementtime", job, wall) or 0
        wanted = values.whole(job, "maxjobretirementtime", my, wall)
        return (granted if wanted is None else min(granted, wanted)) - tenancy.seconds_run(now)

    def grace(self, tenancy: Tenancy, now: float) -> float:
        """How long the run has between its signal and its death."""
        my, job = self._scopes(tenancy, now)
        granted = values.whole(my, "machinemaxvacatetime", job, self._epoch + now)
        granted = VACATE_SECONDS_DEFAULT if granted is None else granted
        return vacate_seconds(job, granted, self._retirement_left(tenancy, my, job, now))

    def on_cleared(self, run: int) -> None:
        self._slots.pop(run, None)
