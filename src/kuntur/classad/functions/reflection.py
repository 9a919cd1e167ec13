"""Functions that take an expression, and not just its value."""

from kuntur.classad.errors import BadArgument, ExpressionError
from kuntur.classad.frames import Frame
from kuntur.classad.functions.patterns import Matcher
from kuntur.classad.parser import parse
from kuntur.classad.resolution import Trace, locate
from kuntur.classad.spelling import PRETTY
from kuntur.classad.syntax import Expr, Name, Select
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, ListValue, Val, is_true, to_bytes

_STEPS_PER_PARSED_CHARACTER = 5


def evaluate_text(frame: Frame, text: str) -> Val:
    frame.evaluation.spend(len(text) * _STEPS_PER_PARSED_CHARACTER)
    try:
        return frame.evaluate(parse(text))
    except ExpressionError:
        return ERROR


def unparse(frame: Frame, reference: Expr) -> str:
    """The text of an attribute of this very ad. Any other reference gives an empty string."""
    if not isinstance(reference, (Name, Select)):
        raise BadArgument
    located = locate(frame, reference) if isinstance(reference, Name) and not reference.outermost else None
    if located is None or located[0] is not frame:
        return ""
    _, expr = located
    frame.evaluation.spend(expr.weight * expr.height)  # Each level is indented anew.
    return expr.render(PRETTY)


def unresolved(frame: Frame, reference: Expr, pattern: Val | None = None) -> Val:
    """The names that an attribute needs and this ad lacks, or whether `pattern` matches one of them."""
    if not isinstance(reference, (Name, Select)):
        raise BadArgument
    located = locate(frame, reference)
    if located is None:
        return UNDEFINED
    missing = Trace(*located).missing
    names = [name[len("target.") :] if name.lower().startswith("target.") else name for name in missing]
    if pattern is None:
        return ",".join(names)
    if not isinstance(pattern, str):
        raise BadArgument
    matcher = Matcher(frame, pattern, "i")
    return any(match[0] for name in names for match in matcher.matches(to_bytes(name)))


def evaluate_in_each(frame: Frame, expr: Expr, ads: Expr) -> Val | list[Val]:
    """The value of `expr` in each ad of a list. An attribute's name stands for its expression."""
    if isinstance(expr, (Name, Select)):
        if located := locate(frame, expr):
            _, expr = located
        elif isinstance(expr, Name) and isinstance(ads, (Name, Select)) and frame.target is not None:
            return UNDEFINED  # In a match, HTCondor's failed search leaves it where no name can be found.
    collection = frame.evaluate(ads)
    if not isinstance(collection, ListValue):
        return UNDEFINED if collection is UNDEFINED else ERROR
    return [_evaluate_in(ad, expr) for ad in collection.members()]


def _evaluate_in(ad: Val, expr: Expr) -> Val:
    if not isinstance(ad, AdValue):
        return UNDEFINED if ad is UNDEFINED else ERROR
    # Unlike the ad's own attributes, `expr` may name those of the other side without saying TARGET.
    home = ad.frame
    return Frame(home.evaluation, home.scope, home.target, home.parent, sees_target=True).evaluate(expr)


def count_matches(frame: Frame, expr: Expr, ads: Expr) -> Val:
    values = evaluate_in_each(frame, expr, ads)
    if isinstance(values, list):
        return sum(map(is_true, values))
    return 0 if values is UNDEFINED else values
