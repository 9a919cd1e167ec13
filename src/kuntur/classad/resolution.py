"""Follows references to the expressions that they name, without evaluating those."""

from typing import NamedTuple

from kuntur.classad.frames import RESERVED, Frame
from kuntur.classad.syntax import Expr, Literal, Name, Record, Select
from kuntur.classad.values import UNDEFINED, AdValue


class Located(NamedTuple):
    frame: Frame
    expr: Expr


def locate(frame: Frame, reference: Name | Select, *, in_target: bool = True) -> Located | None:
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
            return Located(home, found if isinstance(found, Expr) else Literal(found))
    return None


def trace(frame: Frame, expr: Expr) -> tuple[list[str], list[str]]:
    """The names that `expr` leads to, directly or through other attributes: those found, those missing."""
    found: dict[str, str] = {}
    missing: dict[str, str] = {}
    # Holding each scope keeps its id from being reused.
    followed: dict[tuple[int, str], Frame] = {}
    pending = [(frame, expr)]
    while pending:
        frame, expr = pending.pop()
        frame.evaluation.spend(1)
        if not isinstance(expr, (Name, Select)):
            inner = frame.nested(expr) if isinstance(expr, Record) else frame
            pending += [(inner, child) for child in reversed(expr.children)]
        elif located := locate(frame, expr, in_target=False):
            found.setdefault(expr.key, expr.name)
            if (attribute := (id(located.frame.scope), expr.key)) not in followed:
                followed[attribute] = located.frame
                pending.append(located)
        elif expr.key not in RESERVED:
            baseless = isinstance(expr, Select) and frame.evaluate(expr.base) is UNDEFINED
            name = expr.text if baseless else expr.name
            missing.setdefault(name.lower(), name)
    return [found[key] for key in sorted(found)], [missing[key] for key in sorted(missing)]
