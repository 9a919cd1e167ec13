"""Partial evaluation: works out what an ad can settle, and leaves the rest as an expression."""

from collections.abc import Sequence
from itertools import takewhile

from kuntur.classad.frames import Frame
from kuntur.classad.resolution import Trace
from kuntur.classad.syntax import Call, Chain, Conditional, Expr, Group, ListExpr, Literal, Subscript, Unary
from kuntur.classad.values import UNDEFINED, AdValue, ListValue, truth

_TAKE_EXPRESSIONS = frozenset({"countmatches", "evalineachcontext", "unparse", "unresolved"})


def flatten(frame: Frame, expr: Expr) -> Expr:
    if Trace(frame, expr).self_contained:
        value = frame.evaluate(expr)
        if not isinstance(value, (ListValue, AdValue)):
            return Literal(value)
    match expr:
        case Chain():
            return _chain(frame, _flatten_each(frame, expr), expr.operators)
        case Conditional():
            return _conditional(_flatten_each(frame, expr))
        case Unary():
            return Unary(expr.operator, flatten(frame, expr.children[0]))
        case Call() if expr.key not in _TAKE_EXPRESSIONS:
            return Call(expr.name, _flatten_each(frame, expr))
        case Group() | ListExpr() | Subscript():
            return type(expr)(_flatten_each(frame, expr))
    return expr


def _flatten_each(frame: Frame, expr: Expr) -> list[Expr]:
    return [flatten(frame, child) for child in expr.children]


def _chain(frame: Frame, operands: list[Expr], operators: Sequence[str]) -> Expr:
    """Only leading constants are combined, since overflow and errors make the order of operands matter."""
    count = len(list(takewhile(lambda operand: isinstance(operand, Literal), operands)))
    if count == 0:
        return Chain(operands, operators)
    head = operands[0] if count == 1 else flatten(frame, Chain(operands[:count], operators[: count - 1]))
    assert isinstance(head, Literal)
    if (operators[0], truth(head.value)) in (("&&", False), ("||", True)):
        return Literal(truth(head.value))
    if count == len(operands) or (operators[0] == "?:" and head.value is not UNDEFINED):
        return head
    return Chain([head, *operands[count:]], operators[count - 1 :])


def _conditional(parts: list[Expr]) -> Expr:
    while len(parts) > 1 and isinstance(parts[0], Literal):
        holds = truth(parts[0].value)
        if holds is not False:
            return parts[1] if holds is True else Literal(holds)
        parts = parts[2:]
    return Conditional(parts) if len(parts) > 1 else parts[0]
