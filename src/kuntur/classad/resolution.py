"""Follows references to the expressions that they name, without evaluating those."""

from kuntur.classad.frames import RESERVED, Frame
from kuntur.classad.syntax import Call, Expr, Literal, Name, Record, Select
from kuntur.classad.values import UNDEFINED, AdValue


def locate(frame: Frame, reference: Name | Select, *, in_target: bool = True) -> tuple[Frame, Expr] | None:
    """The attribute that `reference` names. Without `in_target`, only a qualified name leaves this side."""
    if isinstance(reference, Select):
        base = frame.evaluate(reference.base)
        places = [base.frame] if isinstance(base, AdValue) else []
    elif reference.outermost:
        places = [frame.outermost()]
    else:
        opposite = frame.opposite() if in_target and frame.sees_target else None
        places = [frame] if opposite is None else [frame, opposite]
    for place in places:
        if located := place.find(reference.key):
            home, found = located
            return home, found if isinstance(found, Expr) else Literal(found)
    return None


class Trace:
    """The names that an expression leads to, directly or through other attributes, in order of name.

    It is `self_contained` if no target could change its value.
    """

    def __init__(self, frame: Frame, expr: Expr) -> None:
        self.self_contained = True
        self._found: set[str] = set()
        self._missing: set[str] = set()
        # Holding each frame keeps the id of its scope from being reused.
        self._followed: dict[tuple[int, str], Frame] = {}
        self._pending = [(frame, expr)]
        while self._pending:
            self._visit(*self._pending.pop())
        self.found = _without_case(self._found)
        self.missing = _without_case(self._missing)

    def _visit(self, frame: Frame, expr: Expr) -> None:
        frame.evaluation.spend(1)
        if isinstance(expr, Select) and frame.evaluate(expr.base) is UNDEFINED:
            self._miss(expr.text)
            return
        if isinstance(expr, (Name, Select)):
            self._follow(frame, expr)
        elif isinstance(expr, Call) and expr.key == "eval":
            self.self_contained = False
        inner = frame.nested(expr) if isinstance(expr, Record) else frame
        self._pending += [(inner, child) for child in expr.children]

    def _follow(self, frame: Frame, reference: Name | Select) -> None:
        if located := locate(frame, reference, in_target=False):
            self._found.add(reference.name)
            attribute = (id(located[0].scope), reference.key)
            if attribute not in self._followed:
                self._followed[attribute] = located[0]
                self._pending.append(located)
        elif reference.key not in RESERVED:
            self._miss(reference.name)
        elif reference.key in ("target", "other"):
            self.self_contained = False

    def _miss(self, name: str) -> None:
        self._missing.add(name)
        self.self_contained = False


def _without_case(names: set[str]) -> list[str]:
    spellings = {name.lower(): name for name in sorted(names)}
    return [spellings[key] for key in sorted(spellings)]
