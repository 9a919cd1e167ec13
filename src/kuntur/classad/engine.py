"""The ClassAd language as the rest of Kuntur uses it. The modules behind this one are its own affair.

Only short commands go to `values` and `spelling` directly, to be spared loading the rest.
"""

from collections.abc import Callable

from kuntur.classad.errors import ExpressionError
from kuntur.classad.frames import Evaluation, Frame
from kuntur.classad.parser import enlarge_cache, parse, parse_old
from kuntur.classad.references import References, conjuncts, disjuncts, equated, references
from kuntur.classad.scopes import EMPTY, Scope, TextScope, binding, binding_of, parse_or_error
from kuntur.classad.series import evaluate_series
from kuntur.classad.spelling import is_attribute_name, quote
from kuntur.classad.syntax import Expr, Literal, Record, as_expr
from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, ListValue, Val, is_true

__all__ = [
    "EMPTY",
    "ERROR",
    "UNDEFINED",
    "AbsTime",
    "AdValue",
    "Expr",
    "ExpressionError",
    "ListValue",
    "Record",
    "References",
    "RelTime",
    "Scope",
    "TextScope",
    "Val",
    "binding",
    "binding_of",
    "conjuncts",
    "disjuncts",
    "enlarge_cache",
    "equated",
    "evaluate",
    "evaluate_attribute",
    "evaluate_series",
    "evaluator",
    "is_attribute_name",
    "is_true",
    "parse",
    "parse_old",
    "parse_or_error",
    "quote",
    "references",
    "to_old",
    "value_text",
]


def evaluate(expr: Expr, my: Scope = EMPTY, target: Scope | None = None, *, now: float | None = None) -> Val:
    """The value of `expr` in `my`, matched against `target`. Never raises.

    Given `now`, in seconds since the epoch, the expression takes the time from it and not from a clock.
    """
    return Frame(Evaluation(now), my, target).guarded(expr)


def evaluator(expr: Expr, my: Scope, *, now: float) -> Callable[[], Val]:
    """`evaluate`, at less cost, for a scope that stands for many ads in turn. Each has the whole budget."""
    frame = Frame(evaluation := Evaluation(now), my, None)

    def evaluate_again() -> Val:
        evaluation.begin()
        return frame.guarded(expr)

    return evaluate_again


def evaluate_attribute(key: str, my: Scope, target: Scope | None = None, *, now: float | None = None) -> Val:
    """The value of the attribute of `my` whose lower-case name is `key`, or UNDEFINED. Never raises."""
    found = my.lookup(key)
    if type(found) is Literal:
        return found.value
    if isinstance(found, Expr):
        return Frame(Evaluation(now), my, target).guarded(found, key)
    return UNDEFINED if found is None else found


def value_text(value: Val) -> str:
    """Canonical text for any value. The members of a list or an ad appear as they were written."""
    if type(value) is int and value >= 0:
        return str(value)
    return quote(value) if isinstance(value, str) else as_expr(value).text


def to_old(text: str) -> str:
    """Canonical text in the old syntax. The two differ only in escapes, reals, `is` and `isnt`."""
    if "\\" in text or " is" in text or "E+" in text or "E-" in text:
        return parse(text).old_text
    return text
